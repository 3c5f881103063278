"""Gradients of the gradients of compiled graphs."""

import copy
import weakref

import fxfarm
import pytest
import torch
from fxfarm.fallbacks.double_backward import refusing_double_backward
from support.eager import compile_afresh
from torch import nn
from torch._higher_order_ops import map as map_over_rows
from torch._higher_order_ops import scan
from torch.autograd import grad
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

LARGE = 100_000


def leaf(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def derived_reports(known):
    return [each for each in fxfarm.reports()[known:] if each.function.startswith("the gradient of order")]


def like_eager(program, function, *args, tolerance=None, **settings):
    """`program` takes the function or its compiled form, and the arguments. Gives the reports of what was derived."""
    known, seen = len(fxfarm.reports()), []
    for compiles in (False, True):
        own, *values = copy.deepcopy((function, *args))
        torch.manual_seed(1)
        result = program(compile_afresh(own, **settings) if compiles else own, *values)
        state = own.state_dict() if isinstance(own, nn.Module) else None
        gradients = [each.grad for each in own.parameters()] if isinstance(own, nn.Module) else None
        seen.append((result, state, gradients, torch.rand(())))
    assert_close(seen[1], seen[0], rtol=tolerance, atol=tolerance)
    assert {each.compiled_by for each in fxfarm.reports()[known:]} == {"embedded"}
    return derived_reports(known)


def penalty(function, x):
    (gradient,) = grad(function(x).sum(), x, create_graph=True)
    return (gradient.flatten(1).norm(dim=1) - 1).square().mean()


def second(function, *args):
    firsts = grad(function(*args).sin().sum(), args, create_graph=True)
    return grad(sum(each.square().sum() for each in firsts), args, allow_unused=True)


def test_a_gradient_penalty_draws_once_and_updates_state_once():
    critic = nn.Sequential(
        nn.Conv2d(2, 4, 3),
        nn.BatchNorm2d(4),
        nn.LeakyReLU(0.2, inplace=True),
        nn.Dropout(0.3),
        nn.Flatten(),
        nn.utils.parametrizations.spectral_norm(nn.Linear(36, 1)),
    ).double()

    def steps(model, x):
        for _ in range(2):
            (penalty(model, x) + model(x * 2).mean()).backward()
        return x.grad

    assert like_eager(steps, critic, leaf(3, 2, 5, 5))


def test_a_gradient_penalty_inside_a_compiled_function():
    def step(x, weight):
        return penalty(lambda x: (x @ weight).tanh(), x)

    def program(function, *args):
        return grad(function(*args), args)

    assert like_eager(program, step, leaf(3, 4), leaf(4, 2), fullgraph=False)
    with torch._dynamo.config.patch(trace_autograd_ops=True):
        assert not like_eager(program, step, leaf(3, 4), leaf(4, 2))


def test_third_order():
    def third(function, x):
        value = function(x)
        for _ in range(3):
            (value,) = grad(value.square().sum(), x, create_graph=True)
        return value

    reports = like_eager(third, lambda x: (x * x.sum()).tanh(), leaf(3))
    assert {each.function.split()[4] for each in reports} == {"2", "3"}


def test_learning_to_learn():
    def loss(x, first, last):
        return ((x @ first).tanh() @ last).square().mean()

    def adapt(function, x, *weights):
        fast = weights
        for _ in range(2):
            steps = grad(function(x, *fast), fast, create_graph=True)
            fast = [weight - 0.1 * step for weight, step in zip(fast, steps, strict=True)]
        return grad(function(x, *fast), weights)

    assert like_eager(adapt, loss, leaf(5, 3).detach(), leaf(3, 4), leaf(4, 1))


@pytest.mark.parametrize("tracer", ["native", "client"])
def test_results_that_share_work_or_follow_from_each_other(tracer):
    def heads(x, weight):
        hidden = (x * weight).exp()
        trunk = hidden.sin() * x
        return hidden, trunk[:1].tanh(), trunk.square() + hidden

    def program(function, x, weight):
        hidden, small, large = function(x, weight)
        firsts = grad(small.sum() * large.cos().sum() + hidden.sum(), (x, weight, hidden), create_graph=True)
        return firsts, grad(sum(each.square().sum() for each in firsts), (x, weight, hidden))

    assert like_eager(program, heads, leaf(3), leaf(3), options={"tracer": tracer})


def test_written_inputs_and_returned_views():
    def function(x, weight):
        x.mul_(weight.sin())
        both = (x * x).tanh()
        return both[:2], both[1:]

    def program(function, x, weight):
        written = x.clone()
        front, back = function(written, weight)
        firsts = grad((front.exp().sum() + back.sum()) * written.sum(), (x, weight), create_graph=True)
        return grad(sum(each.square().sum() for each in firsts), (x, weight))

    assert like_eager(program, function, leaf(3), leaf(3))


class Exp(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x, result := x.exp())
        return result

    @staticmethod
    def backward(ctx, gradient):
        x, result = ctx.saved_tensors
        return gradient * result * x


def test_a_custom_function_and_a_checkpoint():
    assert like_eager(second, lambda x: checkpoint(torch.tanh, Exp.apply(x.sin()), use_reentrant=False), leaf(3))


def test_a_scan_and_a_map():
    """The expected values are of plain loops, since PyTorch's own `scan` gives wrong ones."""

    def step(state, item):
        state = (state * item + weight).sin()
        return state, state.square()

    def function(x):
        last, states = scan(step, x[0].cos(), x, reverse=True)
        return last + map_over_rows(lambda row: row.tanh() * weight, states)

    def plain(x):
        state, states = x[0].cos(), []
        for item in x.flip(0):
            state, output = step(state, item)
            states.insert(0, output)
        return state + torch.stack(states).tanh() * weight

    x, weight, known = leaf(3, 2), leaf(2), len(fxfarm.reports())
    for _ in range(2):
        torch.compiler.reset()
        compiled = torch.compile(function, backend="fxfarm", fullgraph=True)
        assert_close(*(second(lambda x, _, it=it: it(x), x, weight) for it in (compiled, plain)))
    assert [each.compiled_by for each in derived_reports(known)] == ["embedded"] * 2


def test_a_branch_that_depends_on_data_runs_eagerly_and_says_so():
    def function(x):
        return torch.cond(x.sum() > 0, lambda x: x.exp() * x, lambda x: x.cos() + 1, (x,))

    def plain(x):
        return x.exp() * x if x.sum() > 0 else x.cos() + 1

    x, known = torch.tensor([0.3, 0.5], dtype=torch.float64, requires_grad=True), len(fxfarm.reports())
    with pytest.raises(fxfarm.UnsupportedError, match="cannot compile the gradient of order 2"):
        second(compile_afresh(function), x)
    compiled = compile_afresh(function, options={"strict": False})
    with pytest.warns(fxfarm.FxfarmWarning, match="gradient of order 2 .* runs eagerly"):
        assert_close(second(compiled, x), second(plain, x))
    assert_close(second(compiled, -x), second(plain, -x))
    assert [each.compiled_by for each in derived_reports(known)] == ["eager"]


class Detached(Exp):
    @staticmethod
    def backward(ctx, gradient):
        with torch.no_grad():
            slope = ctx.saved_tensors[0].exp()
        return gradient * slope


class Once(Exp):
    backward = staticmethod(torch.autograd.function.once_differentiable(Exp.backward))


class Nested(Exp):
    @staticmethod
    def backward(ctx, gradient):
        return gradient * Exp.apply(ctx.saved_tensors[0])


@pytest.mark.parametrize("custom", [Detached, Once, Nested])
def test_a_custom_backward_that_dynamo_simplifies_raises(custom):
    x = leaf(3)
    (gradient,) = grad(compile_afresh(lambda x: custom.apply(x).sum())(x), x, create_graph=True)
    assert_close(gradient, grad(custom.apply(x).sum(), x)[0])
    with pytest.raises(fxfarm.UnsupportedError, match="backward of a custom function"):
        gradient.sum().backward()


def test_autocast_applies_to_the_forward_pass_only():
    def program(function, x, weight):
        with torch.autocast("cpu"):
            result = function(x, weight)
        (first,) = grad(result.float().sum(), x, create_graph=True)
        return grad(first.square().sum(), weight)

    arguments = leaf(2, 3, dtype=torch.float32), leaf(3, 2, dtype=torch.float32)
    assert like_eager(program, lambda x, weight: (x @ weight).sin(), *arguments, tolerance=1e-6)


def test_sizes_and_floats_that_change_need_two_graphs():
    def program(function):
        return [second(lambda x, size=size: function(x, size / 4), leaf(size, 3)) for size in (2, 4, 5, 7)]

    def function(x, scale):
        return nn.functional.dropout((x * scale).tanh().reshape(-1), 0.2) / x.shape[0]

    assert len(like_eager(program, function, dynamic=True)) == 2


def test_a_frame_that_was_loaded_without_dynamo_finds_its_derived_graph_in_the_cache():
    def function(x):
        return x.sinh() * x

    x = leaf(3)
    second(torch.compile(function, backend="fxfarm"), x)
    torch.compiler.reset()
    known = len(fxfarm.reports())
    assert_close(second(torch.compile(function, backend="fxfarm"), x), second(function, x))
    assert [(each.cache, each.level) for each in fxfarm.reports()[known:]] == [("hit", 0), ("hit", 1)]


def test_a_pre_grad_pass_applies_once_whether_or_not_the_compile_ran_it():
    def double_the_sines(graph):
        for node in graph.find_nodes(op="call_method", target="sin"):
            with graph.inserting_before(node):
                node.args = (graph.call_function(torch.mul, (node.args[0], 2)),)

    fxfarm.register_pass("pre_grad", double_the_sines, uuid="1")
    x, known = leaf(3), len(fxfarm.reports())
    for _ in range(2):
        compiled = compile_afresh(lambda x: x.sin() * x, options={"pre_grad_pass_timing": "late"})
        assert_close(second(compiled, x), second(lambda x: (x * 2).sin() * x, x))
    assert [each.cache for each in fxfarm.reports()[known:]] == ["miss", "miss", "hit", "hit"]


def test_batched_gradients():
    def function(x):
        hidden = x.exp() * x.sum()
        return hidden, hidden.sin().sum()

    def program(function, x):
        functional = torch.autograd.functional
        jacobians = functional.jacobian(function, x, vectorize=True, create_graph=True)
        result = function(x)[0]
        return (
            jacobians,
            grad(sum(each.square().sum() for each in jacobians), x),
            functional.hessian(lambda x: function(x)[1], x, vectorize=True),
            torch.vmap(lambda row: grad(result, x, row, retain_graph=True), in_dims=1)(torch.randn(3, 2).double()),
        )

    assert like_eager(program, function, leaf(3))


def test_the_gradient_may_be_differentiated_before_the_result():
    def program(function, x):
        result = function(x).sum()
        grad(result, x, create_graph=True)[0].sum().backward()
        result.backward()
        return x.grad

    assert like_eager(program, lambda x: x.sin(), leaf(3))


def test_a_large_input_that_is_not_saved_is_freed_unless_it_is_asked_for():
    x = nn.Parameter(leaf(LARGE))

    def first_gradient(function):
        storage = weakref.ref((given := x.sin()).untyped_storage())
        result = function(given)
        del given
        return storage() is not None, grad(result.square().sum(), x, create_graph=True)[0]

    def linear(x):
        return nn.functional.dropout(x + 1)

    torch.manual_seed(0)
    is_kept, gradient = first_gradient(compile_afresh(linear))
    torch.manual_seed(0)
    assert not is_kept
    assert_close(grad(gradient.sum(), x), grad(first_gradient(linear)[1].sum(), x))

    is_kept, gradient = first_gradient(compiled := compile_afresh(lambda x: x.tanh()))
    assert not is_kept
    with pytest.raises(fxfarm.UnsupportedError, match="keep_inputs"):
        grad(gradient.sum(), x)
    expected = grad(first_gradient(torch.tanh)[1].sum(), x)
    assert_close(grad(first_gradient(compiled)[1].sum(), x), expected)

    earlier = fxfarm.keep_inputs()
    try:
        assert_close(grad(first_gradient(compile_afresh(lambda x: x.tanh()))[1].sum(), x), expected)
    finally:
        fxfarm.keep_inputs(earlier)


@pytest.mark.parametrize("in_place", [False, True])
def test_large_inputs_that_follow_from_data_are_kept(in_place):
    def program(function, x):
        return second(lambda x: function(x.sin() + 1, torch.full_like(x, 0.5)), x)

    def block(x, shift):
        return (x.add_(shift) if in_place else x + shift).tanh()

    assert like_eager(program, block, leaf(LARGE))


def test_an_input_that_is_written_after_the_call_raises():
    x, shift = leaf(3), torch.ones(3, dtype=torch.float64)
    (gradient,) = grad(compile_afresh(lambda x, shift: (x + shift).exp().sum())(x, shift), x, create_graph=True)
    shift.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        gradient.sum().backward()


def test_a_graph_that_aotautograd_wraps_raises_in_place_of_leaving_terms_out():
    def function(x):
        return (x + 1).sin()

    def backend(gm, inputs):
        return refusing_double_backward(torch._dynamo.lookup_backend("aot_eager")(gm, inputs))

    x = leaf(3)
    (gradient,) = grad(torch.compile(function, backend=backend)(x).sum(), x, create_graph=True)
    assert_close(gradient, (x + 1).cos())
    with pytest.raises(RuntimeError, match="double backward"):
        grad((gradient * x).sum(), x)
