"""`scan`, `associative_scan` and `map` against eager."""

import fxfarm
import pytest
import torch
from support.custom_passes import Scale, fresh_tag
from support.eager import assert_like_eager, compare, compile_afresh
from torch._higher_order_ops import associative_scan, map, scan


def leaf(*sizes):
    return torch.randn(sizes, requires_grad=True)


def recurrence(x, weight):
    def step(state, row):
        state = (state @ weight + row).tanh()
        return state, state.sin()

    return scan(step, x.new_zeros(3, 4), x, dim=1, reverse=True)


def mapped(x, weight):
    return map(lambda row, weight: ((row @ weight).sin(), row.sum()), x.transpose(0, 1), weight)


def decaying(x, weight):
    pair = x.sigmoid(), x @ weight
    results = associative_scan(lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), pair, dim=1)
    return [each.contiguous() for each in results]  # PyTorch's shape rule gives other strides than eager.


@pytest.mark.parametrize("function", [recurrence, mapped, decaying])
def test_one_compile_serves_every_length_with_its_gradients(function):
    known, compiled = len(fxfarm.reports()), compile_afresh(function, dynamic=None)
    for length in (5, 11):
        args = leaf(3, length, 4), leaf(4, 4)
        torch._dynamo.maybe_mark_dynamic(args[0], 1)
        compare(compiled, function, lambda args=args: args)
    (report,) = fxfarm.reports()[known:]
    assert report.compiled_by == "embedded"


def test_the_gradients_of_a_scan_inside_a_scan():
    def layer(rows, weight):
        def step(state, row):
            state = (state @ weight + row).tanh()
            return state, state.clone()

        states = scan(step, torch.zeros(2, 4), rows)[1]
        return states, states.mean()

    assert_like_eager(lambda x, weights: scan(layer, x, weights), leaf(5, 2, 4), leaf(3, 4, 4))


def running_sum(x):
    return associative_scan(torch.add, x, dim=0)


def test_an_associative_scan_rounds_as_eager_does():
    compiled = compile_afresh(running_sum, dynamic=True)
    for length in (2, 3, 6, 64, 1000):
        x = torch.rand(length, dtype=torch.bfloat16)
        assert torch.equal(compiled(x), running_sum(x))


@torch.no_grad()
def test_a_scan_over_nothing():
    assert_like_eager(recurrence, torch.randn(3, 0, 4), torch.randn(4, 4))


def all_three(x, factor=1):
    x = map(lambda row: row.sin() * factor, x)
    _, x = scan(lambda total, row: (total + row, total.sin() * factor), torch.ones(4), x)
    return associative_scan(lambda a, b: a + b.sin() * factor, x, dim=0)


def test_they_are_cached_and_python_passes_see_their_bodies():
    x, options = torch.randn(7, 4), {"cache_tag": fresh_tag()}
    with fxfarm.register_pass("joint", Scale(2), name="a"), fxfarm.register_pass("post_grad", Scale(3), name="b"):
        for cache in ("miss", "hit"):
            result = compile_afresh(all_three, options=options)(x)
            torch.testing.assert_close(result, all_three(x, 6), atol=1e-3, rtol=1e-3)
            assert fxfarm.reports()[-1].cache == cache
    assert fxfarm.reports()[-1].level == 1
