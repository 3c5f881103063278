"""A second call, on inputs that differ in what Dynamo does not guard."""

import fxfarm
import pytest
import torch
from support.eager import compile_afresh

LAYOUTS = {
    "dense": lambda memory: memory[:4],
    "gaps": lambda memory: memory[:8:2],
    "transposed": lambda memory: memory[:4].view(2, 2).t(),
}


def agrees_at_each_offset(function, layout, **settings):
    compiled = compile_afresh(function, **settings)
    for offset in (0, 3, 5, 0):
        results = []
        for run in (function, compiled):
            memory = torch.arange(24.0)
            results.append((run(LAYOUTS[layout](memory[offset:])), memory))
        torch.testing.assert_close(*results)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_as_strided_counts_from_the_start_of_the_storage(layout, dynamic):
    def views(x):
        return x.as_strided((6,), (1,), 0), torch.as_strided_copy(x[1:], (2,), (2,), 2), x.as_strided((9,), (1,)) * 2

    agrees_at_each_offset(views, layout, dynamic=dynamic)


def test_a_view_without_an_offset_serves_all_places():
    known = len(fxfarm.reports())
    agrees_at_each_offset(lambda x: x.as_strided((2, 3), (1, 1)) * 2, "dense")
    assert len(fxfarm.reports()) == known + 1


@pytest.mark.filterwarnings("ignore::fxfarm.errors.FxfarmWarning")
@pytest.mark.parametrize("offset", [None, 1])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "function",
    [
        lambda x, offset: x.add_(100).as_strided((3,), (1,), offset) + 0,
        lambda x, offset: x.as_strided((3,), (1,), offset).add_(100).sum() + x,
    ],
    ids=["read", "written"],
)
def test_as_strided_beside_a_write(function, layout, offset):
    agrees_at_each_offset(lambda x: function(x, offset), layout, options={"strict": False})


@pytest.mark.parametrize("tracer", ["native", "client"])
@pytest.mark.parametrize("leaf_first", [True, False])
def test_a_write_behind_autograd_suits_leaves_and_others(leaf_first, tracer):
    def halve(x):
        x.detach().mul_(0.5)
        return x * 3

    compiled = compile_afresh(halve, options={"tracer": tracer})
    for is_leaf in (leaf_first, not leaf_first):
        a = torch.ones(2, requires_grad=True)
        y = compiled(a if is_leaf else a + 0)
        assert y.tolist() == [1.5, 1.5]
        assert torch.autograd.grad(y.sum(), a)[0].tolist() == [3, 3]
