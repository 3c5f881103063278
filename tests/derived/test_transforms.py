"""The transforms of `torch.func`, around compiled code and inside it."""

import fxfarm
import pytest
import torch
from support.eager import compile_afresh
from torch import func, nn
from torch.testing import assert_close


def wave(x):
    return (x.sin() * x.sum()).tanh()


def total(function):
    return lambda x: function(x).square().sum()


TRANSFORMS = {
    "grad": lambda function, x: func.grad(total(function))(x),
    "vjp": lambda function, x: func.vjp(function, x)[1](x.cos()),
    "jvp": lambda function, x: func.jvp(function, (x,), (x.cos(),)),
    "vmap": lambda function, x: func.vmap(function, in_dims=1)(x),
    "jacrev": lambda function, x: func.jacrev(function)(x),
    "jacfwd": lambda function, x: func.jacfwd(function)(x),
    "hessian": lambda function, x: func.hessian(total(function))(x),
}
NESTED = {
    "jacfwd of jacfwd": lambda function, x: func.jacfwd(func.jacfwd(function))(x),
    "grad of grad": lambda function, x: func.grad(total(func.grad(total(function))))(x),
}


@pytest.fixture
def compilers():
    known = len(fxfarm.reports())
    return lambda: {each.compiled_by for each in fxfarm.reports()[known:]}


@pytest.mark.parametrize("name", TRANSFORMS | NESTED)
def test_around(name, compilers):
    transform, x = (TRANSFORMS | NESTED)[name], torch.randn(2, 3, dtype=torch.float64)
    assert_close(transform(compile_afresh(wave), x), transform(wave, x))
    assert compilers() == {"embedded"}


def test_a_batch_of_hessians_and_its_gradient(compilers):
    def run(function):
        hessians = func.vmap(func.hessian(function))(x)
        return hessians, torch.autograd.grad(hessians.square().sum(), x)

    x = torch.randn(2, 3, dtype=torch.float64, requires_grad=True)
    assert_close(run(compile_afresh(total(wave))), run(total(wave)))
    assert compilers() == {"embedded"}


def test_inside_and_from_the_cache():
    def all_of_them(x):
        return [transform(wave, x) for transform in TRANSFORMS.values()]

    x = torch.randn(2, 3, dtype=torch.float64)
    assert_close(compile_afresh(all_of_them)(x), all_of_them(x))
    for _ in range(2):
        assert_close(compile_afresh(lambda x: TRANSFORMS["grad"](wave, x))(x), TRANSFORMS["grad"](wave, x))
    assert [each.cache for each in fxfarm.reports()[-2:]] == ["miss", "hit"]


@pytest.mark.parametrize("compiled", ["model", "gradient", "all"])
def test_gradients_per_sample_with_dropout(compiled, compilers):
    model = nn.Sequential(nn.Linear(3, 4), nn.Dropout(), nn.Tanh(), nn.Linear(4, 1))
    weights, batch = {name: each.detach() for name, each in model.named_parameters()}, torch.randn(5, 3)

    def run(wrap):
        call = wrap("model", lambda weights, x: func.functional_call(model, weights, x))
        gradient = wrap("gradient", func.grad(lambda weights, x: call(weights, x).square().sum()))
        torch.manual_seed(0)
        return wrap("all", func.vmap(gradient, (None, 0), randomness="different"))(weights, batch), torch.rand(())

    assert_close(run(lambda part, it: compile_afresh(it) if part == compiled else it), run(lambda _, it: it))
    assert compilers() == {"embedded"}


def test_a_jacobian_finds_the_draws_of_the_forward_pass():
    def run(function):
        torch.manual_seed(0)
        return func.jacrev(function)(torch.arange(8.0)), torch.rand(())

    def function(x):
        return nn.functional.dropout(x).square()

    assert_close(run(compile_afresh(function)), run(function))


def test_autograd_around_a_vmap_tells_what_has_no_gradient():
    def function(x, weight, unused):
        return (x * weight).sin(), (x * unused).detach()

    def run(function):
        results = func.vmap(function, (0, None, None))(x, weight, unused)
        gradients = torch.autograd.grad(results[0].sum(), (weight, unused), allow_unused=True)
        return results, [each.requires_grad for each in results], gradients

    x, weight, unused = torch.randn(2, 3), torch.randn(3, requires_grad=True), torch.randn(3, requires_grad=True)
    assert_close(run(compile_afresh(function)), run(function))


class Reversed(torch.autograd.Function):
    generate_vmap_rule = True
    forward = staticmethod(lambda x: x * 1)
    setup_context = staticmethod(lambda *_: None)
    backward = staticmethod(lambda _, gradient: -gradient)


def test_a_custom_function_keeps_its_gradient_below_a_vmap(compilers):
    def function(x):
        return Reversed.apply(x.sin()).exp()

    x = torch.randn(2, 3)
    compiled = compile_afresh(function, fullgraph=False)
    assert_close(func.grad(total(func.vmap(compiled)))(x), func.grad(total(func.vmap(function)))(x))
    assert compilers() == {"embedded"}


def test_a_graph_that_writes_to_an_input_does_not_pass_as_compiled(compilers):
    def function(x):
        return x.add_(1) * 2

    x = torch.zeros(2, 3)
    with pytest.raises(Exception, match="writes to an input"):
        func.vmap(compile_afresh(function))(x)
    with pytest.warns(fxfarm.FxfarmWarning, match="writes to an input"):
        result = func.vmap(compile_afresh(function, fullgraph=False, options={"strict": False}))(x)
    assert (x.unique().tolist(), result.unique().tolist(), compilers()) == ([1], [2], {"eager"})


def test_a_transform_inside_takes_a_slice_of_a_data_set():
    per_sample = torch.vmap(torch.func.grad(lambda weight, x: (weight * x[1:]).sin().sum()), (None, 0))
    compiled, weight, data = compile_afresh(per_sample), torch.randn(3), torch.randn(6, 4)
    for batch in (data[2:4], data[4:], data[:2]):
        torch.testing.assert_close(compiled(weight, batch), per_sample(weight, batch))
