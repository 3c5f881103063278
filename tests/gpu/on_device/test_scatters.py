"""Ops that write to the places that indices name."""

import fxfarm
import pytest
import torch
import torch.nn.functional as F
from support import gpu
from support.eager import assert_like_eager, compile_afresh

DTYPES = (torch.float32, torch.bfloat16, torch.float16)


def eighths(*sizes, dtype=torch.float32):
    """Small sums of them are exact in every dtype, and so the same in any order."""
    return (torch.randint(-8, 9, sizes, device="cuda") / 8).to(dtype).requires_grad_()


def indices(*values):
    return torch.tensor(values, device="cuda")


def left_to_aten(report):
    return [op for op in report.aten_calls if "scatter" in op or "index" in op or "embedding" in op]


SCATTERS = {
    "scatter": lambda x, y, rows: x.scatter(0, rows[:, None].expand(3, 7), y),
    "scatter of a number": lambda x, y, rows: x.t().scatter(1, rows.expand(2, 3), 2.5),
    "scatter_add": lambda x, y, rows: (x * 2).scatter_add(0, rows[:, None].expand(3, 7) // 3, y),
    "index_add": lambda x, y, rows: x.index_add(0, rows.int() // 3, y),
    "index_add to the last element": lambda x, y, rows: x.index_add(0, rows * 0 + 4, y),
    "index_copy in place": lambda x, y, rows: x.detach().index_copy_(0, rows, y.detach()),
    "assignment of rows": lambda x, y, rows: x.index_put((rows - 5,), y[0].detach()),
    "assignment of elements": lambda x, y, rows: x.index_put((rows[:, None], rows + 1), y[:, :3].detach()),
    "the gradient of indexing": lambda x, y, rows: x[rows // 3 - 1],
    "the gradient of gather": lambda x, y, rows: x.gather(1, (rows // 3).expand(5, 3)),
    "the gradient of an embedding": lambda x, y, rows: F.embedding(rows // 3, x, padding_idx=1),
}


@pytest.mark.parametrize("dtype, dynamic", [*((each, False) for each in DTYPES), (torch.bfloat16, True)], ids=str)
def test_scatters_get_kernels(dtype, dynamic):
    def each_scatter(operands):
        return [scatter(*args) for scatter, args in zip(SCATTERS.values(), operands, strict=True)]

    operands = [(eighths(5, 7, dtype=dtype), eighths(3, 7, dtype=dtype), indices(4, 0, 2)) for _ in SCATTERS]
    (report,) = assert_like_eager(each_scatter, operands, dynamic=dynamic)
    assert not left_to_aten(report)


#: Each with the launches that it takes.
FUSED = {
    "messages along edges": (lambda out, x, w, at: out.index_add_(0, at // 2, x[at] * w[:, None]), 1),
    "a transposed source": (lambda out, x, w, at: out.index_copy_(1, at, (x + 1).t()[:5]), 1),
    "a reshaped source": (lambda out, x, w, at: out.view(-1).index_add_(0, at.repeat(6), (x * x).view(-1)), 1),
    "part of a source": (lambda out, x, w, at: out.index_put_((at[:2] - 3,), (x * 2)[1:3], accumulate=True), 1),
    "a source that is also a result": (lambda out, x, w, at: (out.index_add_(0, at, y := x * 2), y), 2),
    "a source that reads the target": (lambda out, x, w, at: out.index_add_(0, at, out[at.flip(0)] * 2), 2),
    "a source that changes in between": (
        lambda out, x, w, at: (y := x * 2, x.index_add_(0, at, out), out.index_add_(0, at, y))[1:],
        None,
    ),
}


@pytest.mark.parametrize("name", FUSED)
@torch.no_grad()
def test_a_scatter_computes_its_own_values_and_indices(name):
    function, launches = FUSED[name]
    args = eighths(5, 6).detach(), eighths(5, 6).detach(), eighths(5).detach(), indices(4, 0, 2, 1, 3)
    (report,) = assert_like_eager(function, *args)
    assert not left_to_aten(report)
    assert launches in (None, len(gpu.launches()))


@torch.no_grad()
def test_a_fused_scatter_takes_scalars_from_the_cpu_and_any_size():
    def weighted(out, x, at, factor):
        return out.index_add_(0, at, x * factor)

    args = eighths(4, 6).detach(), eighths(5, 6).detach(), indices(3, 0, 3, 1, 3), torch.tensor(2.0)
    assert_like_eager(weighted, *args, dynamic=True)
    assert len(gpu.launches()) == 1


@torch.no_grad()
def test_a_bad_index_fails_in_a_part_of_the_source_that_is_not_scattered():
    def scatter_part(out, x, at):
        return out.index_add_(0, at[:2], x[at][:2])

    compile_afresh(scatter_part)(eighths(5, 6).detach(), eighths(5, 6).detach(), indices(0, 1, 9))
    assert gpu.take_fault() is not None


@pytest.mark.parametrize("dtype", DTYPES[1:], ids=str)
@pytest.mark.parametrize("look_up", [F.embedding, lambda at, table: table[at]], ids=["embedding", "indexing"])
def test_many_gradients_of_one_row_are_summed_in_float32(dtype, look_up):
    table = eighths(3, 4, dtype=dtype)
    rows = compile_afresh(lambda at, table: look_up(at, table))(indices(*[1] * 4096), table)
    rows.backward(torch.ones_like(rows))
    assert table.grad[:, 0].tolist() == [0, 4096, 0]


@pytest.mark.parametrize("name", ["index_add", "the gradient of indexing"])
def test_deterministic_algorithms_leave_scatters_to_aten(name):
    torch.use_deterministic_algorithms(True)
    try:
        (report,) = assert_like_eager(SCATTERS[name], eighths(5, 7), eighths(3, 7), indices(4, 0, 2))
    finally:
        torch.use_deterministic_algorithms(False)
    assert left_to_aten(report)


@pytest.mark.parametrize("hints", [{"fuse": False}, {"parallel": False}, {"exact": True}], ids=str)
@torch.no_grad()
def test_a_scatter_heeds_its_hints(hints):
    def hinted(out, x, at):
        shifted = x + 1
        with fxfarm.hints(**hints):
            return out.index_add_(0, at, shifted)

    (report,) = assert_like_eager(hinted, eighths(5, 6).detach(), eighths(3, 6).detach(), indices(4, 0, 4))
    assert (bool(left_to_aten(report)), len(gpu.launches())) == ((True, 1) if "exact" in hints else (False, 2))


@torch.no_grad()
def test_a_kernel_that_checks_indices_has_the_same_bytes_each_time():
    args = eighths(9, 11).detach(), indices(4, 0, 4)
    for _ in range(3):  # An audit that finds other bytes warns.
        assert_like_eager(lambda x, at: x[at].cos(), *args, options={"audit": True})
