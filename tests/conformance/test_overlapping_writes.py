"""A write whose operands overlap gives eager's result or error, and one whose operands only interleave compiles."""

import operator

import fxfarm
import pytest
import torch
from support.eager import assert_like_eager, compare, compile_afresh
from torch.utils.checkpoint import checkpoint

REJECTED = {
    "shifted": lambda x: x[1:].add_(x[:-1]),
    "augmented": lambda x: operator.iadd(x[1:], x[:-1]),
    "assigned": lambda x: operator.setitem(x, slice(1, None), x[:-1]),
    "assigned by index": lambda x: operator.setitem(x, torch.tensor([1, 2]), x[0]),
    "transposed": lambda x: (y := x * 2).t().add_(y),
    "own row": lambda x: (y := x * 2).div_(y[0]),
    "expanded": lambda x: (x * 2).expand(2, 4, 4).add_(1),
    "out is shifted": lambda x: torch.add(x[1:], 1, out=x[:-1]),
    "out is joined": lambda x: torch.cat([x[:0], x], out=x),
    "out has another dtype": lambda x: torch.multinomial(x.abs(), 4, out=torch.empty(4, 4)),
}
ORDERED = {
    "shifted columns": lambda x: x[:, 1:].add_(x[:, :-1]),
    "expanded": lambda x: x[:1].expand(3, 4).zero_(),
    "part of an expanded": lambda x: (y := x + 1e9, y.expand(2, 4, 4)[1].fill_(0.5))[0],
    "sum in a wider out": lambda x: torch.sum(x.half() * 4000, 0, out=torch.empty(4)),
    "sum in an integer out": lambda x: torch.sum(x / 16, 0, out=torch.empty(4, dtype=torch.int64)),
    "broadcast": lambda x: (y := x + 1e9, torch.broadcast_tensors(x, y[0])[1][2].fill_(0.5))[0],
    "gaps": lambda x: x.new_empty_strided((2, 2), (7, 2)).fill_(1),
    "unfolded": lambda x: (y := x.T * 2, y.unfold(1, 2, 2)[0].fill_(1))[0],
    "windows": lambda x: x.as_strided((2, 2), (1, 1)).add_(1),
    "crossed lists": lambda x: torch._foreach_add_([x[0], x[1]], [x[1], x[0]]),
}
HARMLESS = {
    "itself": lambda x: x.mul_(x),
    "out is itself": lambda x: torch.add(x, 1, out=x),
    "running sum": lambda x: torch.cumsum(x, 1, out=x),
    "columns": lambda x: x[:, 0].add_(x[:, 1]),
    "even and odd": lambda x: operator.setitem(x, (..., slice(0, None, 2)), x[:, 1::2]),
    "other row by index": lambda x: operator.setitem(x, (0, torch.tensor([1, 2])), x[1, :2]),
    "rows of one buffer": lambda x: torch._foreach_add_([x[0], x[1]], [x[2], x[3]]),
    "out is wider": lambda x: torch.add(x, 1, out=torch.empty(4, 4, dtype=torch.float64)),
    "out has other strides": lambda x: torch.add(x.T, 1, out=torch.empty(4, 4)).view(16),
    "out is a pair": lambda x: torch.sort(x, out=(torch.empty(4, 4), torch.empty(4, 4, dtype=torch.int64))),
    "expanded by nothing": lambda x: (y := x / 0, y.expand(1, -1, -1).fill_(0.5))[0],
    "broadcast by nothing": lambda x: (y := x / 0, torch.broadcast_tensors(x, y)[1].fill_(0.5))[0],
    "integer out": lambda x: torch.floor_divide(x.long(), x.long().abs() + 1, out=torch.empty(4, 4, dtype=torch.int64)),
    "under vmap": lambda x: torch.vmap(lambda row: (row * 2).add_(1))(x),
    "under grad": lambda x: torch.func.grad(lambda y: (y * 2).add_(1).sin().sum())(x),
    "out is a factor": lambda x: torch.linalg.cholesky(x @ x.T + torch.eye(4), out=torch.empty(4, 4)),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("function", REJECTED.values(), ids=REJECTED)
def test_eagers_error_is_raised(function, dynamic):
    with pytest.raises(RuntimeError) as eager:
        function(torch.randn(4, 4))
    with pytest.raises(RuntimeError) as compiled:
        compile_afresh(function, dynamic=dynamic, options={"strict": False})(torch.randn(4, 4))
    assert str(compiled.value) == str(eager.value)


@pytest.mark.parametrize("function", ORDERED.values(), ids=ORDERED)
def test_eagers_order_is_kept(function):
    compare(compile_afresh(function, options={"strict": False}), function, lambda: [torch.arange(16.0).view(4, 4)])
    assert "writes" in fxfarm.reports()[-1].reason


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("function", HARMLESS.values(), ids=HARMLESS)
@pytest.mark.parametrize("tracer", ["auto", "client"])
def test_other_writes_compile(function, dynamic, tracer):
    assert_like_eager(function, torch.randn(4, 4), dynamic=dynamic, options={"tracer": tracer})


def test_a_write_to_a_list_is_seen_by_the_backward_pass():
    def step(x, w):
        y = x * 2
        loss = (y * w).sum()
        torch._foreach_mul_([y], 3)
        return loss

    loss = compile_afresh(step)(torch.randn(3), torch.randn(3, requires_grad=True))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("write", [lambda y: y.mul_(y), lambda y: y[0].div_(y[1])], ids=["itself", "another row"])
def test_an_op_spoils_the_operand_that_it_saves_and_writes_to(write):
    for wrap in (lambda function: function, compile_afresh):
        result = wrap(lambda x: write(x + 1))(torch.rand(2, 3, requires_grad=True))
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            result.sum().backward()


def test_a_position_from_a_tensor_compiles():
    def count(counts, position):
        counts[position] += 1

    assert_like_eager(count, torch.zeros(3, 2), torch.tensor(1))


def test_an_overlap_that_only_later_sizes_have_is_seen():
    def shift(x, count):
        x[:, 4 : 4 + count] = x[:, :count]

    compiled = compile_afresh(shift, dynamic=True, options={"strict": False})
    known = len(fxfarm.reports())
    for count in (2, 3, 4, 8):
        compare(compiled, shift, lambda count=count: (torch.arange(32.0).view(2, 16), count))
    assert [report.compiled_by for report in fxfarm.reports()[known:]] == ["embedded", "eager"]


def test_a_write_to_a_checkpoints_input_shows_in_the_gradient():
    def function(x):
        y = checkpoint(torch.exp, x, use_reentrant=False)
        x.data.mul_(2)
        return y

    compare(compile_afresh(function, options={"strict": False}), function, lambda: [torch.ones(2, requires_grad=True)])


def test_a_custom_op_sees_which_gradients_are_missing():
    @torch.library.custom_op("fxfarm_tests::double_and_root", mutates_args=())
    def both(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return x * 2, x.sqrt()

    def setup(ctx, inputs, output):
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs)

    both.register_fake(lambda x: (torch.empty_like(x), torch.empty_like(x)))
    both.register_autograd(
        lambda ctx, g, h: g * 2 if h is None else g * 2 + h / (2 * ctx.saved_tensors[0].sqrt()), setup_context=setup
    )
    x = torch.zeros(2, requires_grad=True)
    compile_afresh(lambda x: both(x), options={"strict": False})(x)[0].sum().backward()
    assert x.grad.tolist() == [2, 2]
