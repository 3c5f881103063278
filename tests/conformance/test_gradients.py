"""What a program can see of a compiled graph's history: which gradients it computes, and what hooks are shown."""

import fxfarm
import pytest
import torch
import torch.nn.functional as F
from support.eager import MODIFIED, compile_afresh
from torch.utils.checkpoint import checkpoint


@pytest.fixture(params=["native", "client"])
def tracer(request):
    return request.param


def leaf(*values):
    return torch.tensor(values, requires_grad=True)


def function(forward, backward):
    return type(
        "Custom", (torch.autograd.Function,), {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    ).apply


def like_eager(program, tracer, **settings):
    """`program` takes what wraps its function, and returns all that it saw."""

    def wrap(fn):
        return compile_afresh(fn, options={"tracer": tracer}, **settings)

    known = len(fxfarm.reports())
    want, got = program(lambda fn: fn), program(wrap)
    assert len(fxfarm.reports()) > known
    torch.testing.assert_close(got, want, equal_nan=True)
    return got


def each_subset(fn, *values):
    """For each set of outputs in the loss: what the inputs get, what the outputs retain, and which hooks are called."""

    def program(wrap):
        compiled, seen = wrap(fn), []
        subset, subsets = 1, 2
        while subset < subsets:
            leaves = [torch.as_tensor(each).clone().requires_grad_() for each in values]
            called = []
            for index, each in enumerate(leaves):
                each.register_hook(lambda _, index=index, called=called: called.append(index))
            outputs = [each for each in compiled(*leaves) if each.requires_grad]
            for output in outputs:
                output.retain_grad()
            sum((output * (k + 2)).sum() for k, output in enumerate(outputs) if subset >> k & 1).backward()
            seen.append([[each.grad for each in (*leaves, *outputs)], sorted(called)])
            subset, subsets = subset + 1, 2 ** len(outputs)
        return seen

    return program


REVERSE = function(lambda ctx, t: t.view_as(t), lambda ctx, g: -g)
SAME = function(lambda ctx, t: t, lambda ctx, g: g * 7)
PAIR = function(lambda ctx, t, u: (t * 2, u * 3), lambda ctx, g, h: (g + h, h + 1))
SIDE_LOSS = function(lambda ctx, t, u: t.clone(), lambda ctx, g: (g, torch.full((2,), 0.5)))
BLOCKED = function(lambda ctx, t, u: t + u, lambda ctx, g: (g, None))


def _enabling(ctx, t):
    with torch.enable_grad():
        return t * 3


ENABLING = function(_enabling, lambda ctx, g: g * 10)


def shared_trunk(a, b):
    trunk = (a * b).tanh()
    return trunk * 2, trunk.abs().sqrt() * b, (trunk * a).log()


def chain(a, b):
    h = a * b
    g = h.sin() + a
    return h, g, (g * h).sum()


def views_in_the_middle(a, b):
    h = a * b
    row = h.view(1, 2)
    column = row.t()
    return h, row, column, (column * row).sum()


def view_of_an_input(a, b):
    first = a[:1]
    return first, first * b


def pieces(a, b):
    left, right = (a * b).split(1)
    return left, right, left.sqrt() * 3


def written_through_a_view(a, b):
    h = a * 2
    part = h[1:]
    part.mul_(b[:1])
    return part, h, part.exp()


def views_of_views_after_a_write(a, b):
    row = (a * 2)[None]
    end = row[:, 1:]
    end.mul_(b[:1])
    return row, end


def repeated(a, b):
    h = a * b
    return h, h.contiguous(), h * 3


def checkpointed(a, b):
    h, g = checkpoint(lambda a, b: ((h := (a * b).sin()), h.abs().sqrt()), a, b, use_reentrant=False)
    return h, g, h * b


def detached_beside_reversed(a, b):
    h = a * b
    return h.detach(), REVERSE(h), h


GRAPHS = {
    "a singular head": lambda a, b: (a * 2, a.sqrt(), b * 3),
    "zero derivatives": lambda a, b: (a.floor(), b**0, a * b),
    "shared trunk": shared_trunk,
    "chain": chain,
    "views in the middle": views_in_the_middle,
    "view of an input": view_of_an_input,
    "pieces": pieces,
    "written through a view": written_through_a_view,
    "views of views after a write": views_of_views_after_a_write,
    "repeated": repeated,
    "checkpointed": checkpointed,
    "reversed input": lambda a, b: (REVERSE(a).view(-1), REVERSE(b), SAME(a)[1:]),
    "reversed intermediate": lambda a, b: (REVERSE(h := a * b).view(2, 1), h[:1], SAME(h)),
    "detached beside reversed": detached_beside_reversed,
    "function of two": lambda a, b: (*PAIR(a, b), a.sqrt()),
    "gradient from nowhere": lambda a, b: (SIDE_LOSS(a, b * b), b * 2),
    "enable_grad in a function": lambda a, b: (ENABLING(a), ENABLING(a * b) * 2),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_only_what_the_loss_reaches_gets_a_gradient(name, tracer):
    like_eager(each_subset(GRAPHS[name], [0.0, 1.5], [2.0, 3.0]), tracer)


def test_parts_with_dynamic_shapes(tracer):
    like_eager(each_subset(chain, [0.0, 1.5, 1.0], [2.0, 3.0, 1.0]), tracer, dynamic=True)


def test_an_unused_result_of_one_op_is_left_out():
    like_eager(each_subset(lambda a: (torch.linalg.eigh(a)[0], *torch.std_mean(a[0, 1:])), torch.eye(3)), "client")

    def eigenvalues(wrap):
        a = torch.eye(3, requires_grad=True)
        return torch.autograd.grad(wrap(lambda a: torch.linalg.eigh(a))(a)[0].sum(), a)

    assert like_eager(eigenvalues, "client")[0].isfinite().all()


def test_an_optimizer_leaves_an_idle_head_alone(tracer):
    def program(wrap):
        used, idle = leaf(1.0), leaf(1.0)
        optimizer, heads = torch.optim.AdamW([used, idle], lr=0.1), wrap(lambda u, i: (u * 2, i * 3))
        for _ in range(3):
            heads(used, idle)[0].sum().backward()
            optimizer.step()
        return used, idle

    assert like_eager(program, tracer)[1] == 1


def test_a_hook_on_a_returned_intermediate_changes_what_flows_on(tracer):
    def program(wrap):
        a, b = leaf(0.5, 1.5), leaf(2.0, 3.0)
        h, g, loss = wrap(chain)(a, b)
        h.register_hook(lambda gradient: gradient.clamp(max=1))
        middle = torch.autograd.grad(loss, [g, h], retain_graph=True)
        return middle, torch.autograd.grad(loss, [a, b])

    like_eager(program, tracer)


def test_heads_with_nothing_in_common_need_no_retain_graph(tracer):
    def program(wrap):
        a, b = leaf(0.5), leaf(2.0)
        for head in wrap(lambda a, b: (a.sin(), b.exp()))(a, b):
            head.backward()
        return a.grad, b.grad

    like_eager(program, tracer)


@pytest.mark.parametrize("as_view", [False, True])
def test_a_written_input_sees_the_gradient_of_its_new_value(as_view, tracer):
    def program(wrap):
        a = leaf(1.0, 2.0)
        base = a * 2
        y = wrap(lambda x: x.mul_(3).sin())(base[1:] if as_view else base)
        base.retain_grad()
        y.sum().backward()
        return a.grad, base.grad

    like_eager(program, tracer)


def test_a_write_after_the_call_goes_through_returned_views(tracer):
    def program(wrap):
        a, b = leaf(0.5, 1.5), leaf(2.0, 3.0)
        h, row, y = wrap(lambda a, b: (h := a * b, row := h[None], row * 2))(a, b)
        row.mul_(5)
        return torch.autograd.grad((h * h).sum() + y.sum(), [a, b])

    like_eager(program, tracer)


def test_a_function_may_return_a_view_of_an_input_that_is_written():
    def program(wrap):
        a = leaf(1.0, 2.0)
        y = wrap(lambda a: (y := REVERSE(a), y.data.add_(1))[0])(a)
        return y, y.data_ptr() == a.data_ptr(), torch.autograd.grad(y.sum(), a)

    like_eager(program, "auto")


def test_gradients_of_separate_parts_share_no_memory(tracer):
    def spread(a, b):
        h, g = a.clone(), b.clone()
        return h, g, (h + g).view(-1)

    a, b = leaf(1.0, 2.0), leaf(3.0, 4.0)
    (compile_afresh(spread, options={"tracer": tracer})(a, b)[2] * 2).sum().backward()
    a.grad.add_(1)
    assert b.grad.tolist() == [2, 2]


def test_a_gradient_that_a_function_withholds_is_none(tracer):
    def program(wrap):
        a, b = leaf(1.0), leaf(0.0)
        y, _ = wrap(lambda a, b: (BLOCKED(a, b.sqrt()), b * 2))(a, b)
        return torch.autograd.grad(y, [a, b], allow_unused=True)

    assert like_eager(program, tracer)[1] is None


def test_a_recurrence_that_returns_every_step(tracer):
    def steps(x, w):
        states = [x[0]]
        for row in x[1:]:
            states.append((states[-1] * w + row).tanh())
        return states[1:]

    def program(wrap):
        x, w = torch.linspace(-1, 1, 24).view(8, 3).requires_grad_(), leaf(0.5, -0.5, 2.0)
        states = wrap(steps)(x, w)
        return torch.autograd.grad(states[2].sum() + states[4].sum(), [x, w, *states], allow_unused=True)

    like_eager(program, tracer)


def _keep(ctx, t):
    ctx.save_for_backward(t)
    return t * t


SQUARE = function(_keep, lambda ctx, g: 2 * g * ctx.saved_tensors[0])


def operand(a, write):
    h = a * 2
    y = h * h
    write(h)
    return y


def result(a, write):
    y = a.exp()
    z = y + 1
    write(y)
    return z


def through_a_view(a, write):
    h = a * 2
    y = F.linear(a[None], h[None])
    write(h[1:])
    return y


def result_in_place(a, write):
    h = a * 2
    y = h[1:].sigmoid_() + 1
    write(h)
    return y


def custom(a, write):
    h = a * 2
    y = SQUARE(h)
    write(h)
    return y


def the_input(a, write):
    y = a * a
    write(a)
    return y


SAVERS = [operand, result, through_a_view, result_in_place, custom, the_input]


@pytest.mark.parametrize("saver", SAVERS)
def test_a_write_through_data_shows_in_the_gradient(saver, tracer):
    def program(wrap):
        a = leaf(1.0, 3.0)
        y = wrap(lambda a: saver(a, lambda t: t.data.mul_(10)))(a)
        return y, torch.autograd.grad(y.sum(), a), a, a._version

    like_eager(program, tracer)


def test_a_view_keeps_its_history_after_a_write_through_data(tracer):
    def function(a):
        view = a.t()
        earlier = view.softmax(0)
        view.data[:1].add_(3)
        return view, earlier, view[1] * 2

    def program(wrap):
        view, earlier, later = wrap(function)(torch.arange(4.0).view(2, 2).requires_grad_())
        return view, torch.autograd.grad(earlier.square().sum() + later.sum(), view)

    like_eager(program, tracer)


@pytest.mark.parametrize("tracer", ["auto", "client"])
@pytest.mark.parametrize("saver", SAVERS)
def test_any_other_write_is_an_error_once_the_gradient_is_needed(saver, tracer):
    def both(a, b):
        return saver(a, lambda t: t.detach().mul_(10)), b.sin()

    for run in (both, compile_afresh(both, options={"tracer": tracer})):
        a, b = leaf(1.0, 3.0), leaf(0.0)
        spoilt, fine = run(a, b)
        assert torch.autograd.grad(fine, b)[0] == 1
        with pytest.raises(RuntimeError, match=MODIFIED):
            spoilt.sum().backward()


def test_a_write_to_a_neighbour_before_the_save_is_no_error(tracer):
    def program(wrap):
        w, buffer = leaf(1.0, 2.0), torch.arange(4.0)
        y = wrap(lambda w, counts, scales: counts.add_(1).sum() + w * scales)(w, buffer[:2], buffer[2:])
        return torch.autograd.grad(y.sum(), w), buffer

    like_eager(program, "auto" if tracer == "native" else tracer)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_float32_island_has_a_float32_backward(dtype, tracer):
    def island(a, b):
        with torch.autocast("cpu", enabled=False):
            product = a @ b
        return product, a @ a

    def program(wrap):
        a = torch.tensor([[1.001]], requires_grad=True)
        with torch.autocast("cpu", dtype):
            outputs = wrap(island)(a, torch.tensor([[100001.0]]))
        return [torch.autograd.grad(each.sum(), a) for each in outputs]

    like_eager(program, tracer)


@pytest.mark.parametrize(
    "fn",
    [
        lambda a: (a * 1j).abs(),
        lambda a: (1j * a + (2 - 1j)).exp().real,
        lambda a: (a / (1 + 2j)).imag + ((3j - a) ** 2).real,
        lambda a: torch.where(a > 0, a, 2j).abs() + (2j**a).imag,
    ],
)
def test_complex_numbers_of_python(fn):
    like_eager(each_subset(lambda a, b: (fn(a) + fn(b),), [1.0, -2.0], 0.5), "auto")
