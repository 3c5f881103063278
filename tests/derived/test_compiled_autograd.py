"""Compiled autograd with fxfarm as its backend."""

import copy

import fxfarm
import pytest
import torch
from support.eager import compile_afresh
from torch import nn
from torch._dynamo import compiled_autograd
from torch.testing import assert_close


class Heads(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk, self.unused = nn.Parameter(torch.randn(3, 4)), nn.Parameter(torch.randn(2))

    def forward(self, x):
        hidden = x @ self.trunk
        return hidden.tanh(), hidden.sin(), self.unused.exp()


def step(model, x):
    first, second, _ = model(x)
    (first * second).sum().backward()


def assert_same_gradients(model, twin):
    assert_close(*([each.grad for each in it.parameters()] for it in (model, twin)))


@pytest.mark.parametrize("compiles_forward", [False, True])
def test_one_graph_for_the_backward_pass_which_is_cached(compiles_forward):
    model, x, known = Heads(), torch.randn(5, 3), len(fxfarm.reports())
    step(twin := copy.deepcopy(model), x)
    for _ in range(2):
        torch.compiler.reset()
        model.zero_grad()
        with compiled_autograd._enable(torch.compile(backend="fxfarm", fullgraph=True)):
            step(compile_afresh(model) if compiles_forward else model, x)
        assert_same_gradients(model, twin)
    reports, graphs = fxfarm.reports()[known:], 1 + compiles_forward
    assert [(each.compiled_by, each.cache) for each in reports[graphs - 1 :: graphs]] == [
        ("embedded", "miss"),
        ("embedded", "hit"),
    ]
    assert ("fxfarm_autograd.backward.default" in reports[-1].aten_calls) == compiles_forward


def test_the_setting_with_gradients_that_add_up_over_sizes():
    twin = copy.deepcopy(model := Heads())
    with torch._dynamo.config.patch(compiled_autograd=True):
        compiled = compile_afresh(step, fullgraph=False, dynamic=None)
        for size in (5, 6, 7):
            step(twin, x := torch.randn(size, 3))
            compiled(model, x)
            assert_same_gradients(model, twin)
    assert "fxfarm_autograd.backward.default" in fxfarm.reports()[-1].aten_calls


def test_create_graph_raises_and_names_the_way_out():
    x = torch.randn(3, requires_grad=True)
    loss = compile_afresh(lambda x: x.sin().sum())(x)
    with (
        compiled_autograd._enable(torch.compile(backend="fxfarm")),
        pytest.raises(RuntimeError, match="without compiled"),
    ):
        torch.autograd.grad(loss, x, create_graph=True)
