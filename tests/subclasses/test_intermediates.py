"""A graph that AOTAutograd wraps returns `hidden`, and something that it has computed from it."""

import gc
import warnings
import weakref

import fxfarm
import pytest
import torch
from support.custom_passes import FIRST_LEVEL, Scale, compiled, fresh_tag, last_report
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor

X = torch.randn(4, 4)


def layers(w):
    hidden = w @ w
    return hidden, hidden @ w, w @ X


def leaf(is_pair=True):
    return (TwoTensor(X.clone(), X.t().contiguous()) if is_pair else X.clone()).requires_grad_()


def plain(gradient):
    return getattr(gradient, "b", gradient)


def by_retain_grad(w, hidden, later):
    hidden.retain_grad()
    later.sum().backward(retain_graph=True)
    return hidden.grad


def by_hook(w, hidden, later):
    hidden.register_hook(lambda gradient: None if gradient is None else gradient * 3)
    return torch.autograd.grad(later.sum(), w)[0]


def by_grad(w, hidden, later):
    return torch.autograd.grad(later.sum() + hidden.sum(), (hidden, w))[0]


def by_edge(w, hidden, later):
    return torch.autograd.grad(later.sum() + hidden.sum(), torch.autograd.graph.get_gradient_edge(hidden))[0]


ONLOOKERS = [by_retain_grad, by_hook, by_grad, by_edge]


def check(run, function, is_pair=True):
    """Through the second result each onlooker is refused. Through the third it sees what it does in eager."""
    for look in ONLOOKERS:
        w = leaf(is_pair)
        hidden, later, _ = run(w)
        with pytest.raises(fxfarm.UnsupportedError, match="would miss a part"):
            look(w, hidden, later)
        assert w.grad is None

        def see(each, look=look):
            w = leaf(is_pair)
            hidden, _, apart = each(w)
            return plain(look(w, hidden, apart * hidden))

        assert_close(see(run), see(function))

    w = leaf(is_pair)
    assert_close(*(plain(torch.autograd.grad(each(w)[1].sum(), w)[0]) for each in (run, function)))


@pytest.mark.parametrize("again", [torch.Tensor.float, lambda view: view.view(2, 8)])
def test_two_views_of_an_input(again):
    def function(w):
        view = w.view(16)
        return view, again(view)

    w = leaf(is_pair=False)
    first, second = compiled(function, compiler="inductor")(w)
    with pytest.raises(fxfarm.UnsupportedError, match="would miss a part"):
        torch.autograd.grad(first.sum() + second.sum(), first)
    assert_close(torch.autograd.grad(first.sum() + second.sum(), w)[0], torch.full_like(w, 2))


def test_with_subclasses():
    check(compiled(layers), layers)
    assert "embedded" in {report.compiled_by for report in fxfarm.reports()[-3:]}


def test_with_inductor_also_after_a_hit():
    tag = fresh_tag()
    for level in (None, FIRST_LEVEL):
        torch.compiler.reset()
        run = compiled(layers, compiler="inductor", cache_tag=tag)
        run(leaf(False))
        assert (last_report().compiled_by, last_report().level) == ("inductor", level)
        hidden, later, _ = run(w := leaf(False))
        with pytest.raises(fxfarm.UnsupportedError, match="retain_grad would miss"):
            by_retain_grad(w, hidden, later)


def test_op_by_op_with_a_pass_that_changes_the_graph(monkeypatch):
    def function(w):
        hidden = w.sin()
        return hidden, hidden * 2, torch.ops.higher_order.out_dtype(torch.ops.aten.mm.default, torch.int32, ones, ones)

    monkeypatch.setattr(fxfarm.reporting, "_warned", set())  # Other tests expect this warning.
    ones = torch.ones(32, 32, dtype=torch.int8)
    with fxfarm.register_pass("post_grad", Scale(3)), warnings.catch_warnings(action="ignore"):
        hidden, later, _ = compiled(function, compiler="native", strict=False)(w := leaf(False))
    assert last_report().compiled_by == "eager"
    with pytest.raises(fxfarm.UnsupportedError, match="a hook would miss"):
        by_hook(w, hidden, later)


def test_views():
    def function(w):
        hidden = (w * 2).t()
        return hidden, (hidden + 1).t(), (w + 3).t()

    check(compiled(function), function)
    hidden, later, _ = compiled(function)(w := leaf())
    with pytest.raises(fxfarm.UnsupportedError, match="would miss a part"):
        by_hook(w, hidden, later.mul_(2))


def test_a_view_of_the_intermediate_is_right():
    def function(w):
        hidden = w * 2
        return hidden, hidden[1]

    run = compiled(function)
    for look in ONLOOKERS:
        assert_close(*(plain(look(w := leaf(), *each(w))) for each in (run, function)))


def test_a_written_input():
    hidden = (w := leaf()) + 0
    later = compiled(lambda x: x.mul_(2) + 1)(hidden)
    with pytest.raises(fxfarm.UnsupportedError, match="would miss a part"):
        by_retain_grad(w, hidden, later)


def test_a_hook_counts_after_its_tensor_is_gone_and_until_it_is_removed():
    hidden, later, _ = compiled(layers)(w := leaf())
    handle, alive = hidden.register_hook(lambda gradient: gradient * 3), weakref.ref(hidden)
    del hidden
    gc.collect()
    assert alive() is None
    with pytest.raises(fxfarm.UnsupportedError, match="a hook would miss"):
        later.sum().backward()
    handle.remove()
    later.sum().backward()
    assert_close(plain(w.grad), plain(torch.autograd.grad(layers(w)[1].sum(), w)[0]))


def test_the_graph_break_that_the_error_suggests():
    def function(w):
        hidden = w @ w
        torch._dynamo.graph_break()
        return hidden, hidden @ w

    run = compiled(function)
    for look in ONLOOKERS:
        assert_close(*(plain(look(w := leaf(), *each(w))) for each in (run, function)))
