"""Generated matrix products against eager."""

import fxfarm
import pytest
import torch
import torch.nn.functional as F
from support.accuracy import assert_as_accurate_as_eager as check


def leaf(*sizes):
    return torch.randn(*sizes, requires_grad=True)


@pytest.mark.parametrize(
    "rows, columns, depth", [(1, 77, 130), (3, 5, 1), (16, 200, 96), (131, 45, 1100), (200, 1, 33)]
)
def test_every_transposition_and_its_backward(rows, columns, depth):
    def products(a, at, b, bt):
        return a @ b, at.t() @ b, a @ bt.t(), at.t() @ bt.t()

    assert "mm" not in check(products, leaf(rows, depth), leaf(depth, rows), leaf(depth, columns), leaf(columns, depth))


def test_slices_and_broadcasts_are_read_in_place():
    def products(x, w, row):
        return x[3:, 5:45] @ w[::2, 1:41].t(), row.expand(20, 64) @ w.t(), x[:, ::2] @ w[:32], torch.mv(x, row)

    assert "aten.m" not in check(products, torch.randn(30, 64), torch.randn(50, 64), torch.randn(64))


def test_batches_with_permuted_heads():
    def scores(q, k, bias):
        return torch.baddbmm(bias, q.transpose(0, 1), k.permute(1, 2, 0), beta=0.5, alpha=2).softmax(-1) @ k.transpose(
            0, 1
        )

    assert "mm" not in check(scores, leaf(19, 5, 24), leaf(37, 5, 24), leaf(5, 1, 37))


def test_a_beta_of_zero_ignores_nan():
    def f(addend, a, b):
        return torch.addmm(addend, a, b, beta=0, alpha=3)

    assert "mm" not in check(f, torch.full((9,), torch.nan), torch.randn(7, 20), torch.randn(20, 9))


def test_nan_and_infinity_stay_in_their_row_and_column():
    a, b = torch.randn(21, 35), torch.randn(19, 35)
    a[20, 34], b[18, 0] = torch.nan, torch.inf
    torch.testing.assert_close(
        torch.compile(lambda a, b: F.linear(a, b), backend="fxfarm")(a, b), F.linear(a, b), equal_nan=True
    )


@pytest.mark.parametrize("tokens", [1, 13, 150])
@pytest.mark.parametrize("train", [False, True])
def test_epilogues_and_shared_inputs(tokens, train):
    def block(x, position, q, k, v, bias, down):
        mixed = F.gelu(F.linear(x, q, bias)) + position
        return F.linear(F.silu(F.linear(x, k)) * F.linear(x, v), down) + x, mixed, F.linear(x, down.t(), bias) > 1e9

    def floats(*args):
        return block(*args)[:2] if train else [y.to(args[0].dtype) for y in block(*args)]

    inputs = [leaf(2, tokens, 72), leaf(tokens, 210), *(leaf(210, 72) for _ in "qkv"), leaf(210), leaf(72, 210)]
    with torch.set_grad_enabled(train):
        assert "mm" not in check(floats, *inputs)


def test_symbolic_sizes_need_one_compile():
    def f(x, w, bias):
        return F.linear(x, w, bias).relu() + bias

    compiled = torch.compile(f, backend="fxfarm", dynamic=True)
    before = len(fxfarm.reports())
    for batch, rows, columns, depth in [(3, 17, 40, 29), (2, 2, 3, 5), (5, 90, 7, 1300)]:
        assert "mm" not in check(f, leaf(batch, rows, depth), leaf(columns, depth), leaf(columns), compiled=compiled)
    assert len(fxfarm.reports()) == before + 1


def test_an_epilogue_does_not_overwrite_what_the_product_reads():
    def step(w, x):
        w -= 0.01 * (x @ w)

    w, x = torch.randn(300, 300), torch.randn(300, 300)
    expected = w.clone()
    step(expected, x)
    torch.compile(step, backend="fxfarm")(w, x)
    torch.testing.assert_close(w, expected)


def test_an_updated_weight_is_never_stale():
    layer, x = torch.nn.Linear(40, 50).requires_grad_(False), torch.randn(60, 40)
    compiled = torch.compile(layer, backend="fxfarm")
    compiled(x)
    layer.weight.data.normal_()
    check(layer, x, compiled=compiled)


def test_any_number_of_threads_gives_the_same_bits():
    a, b = torch.randn(100, 1500), torch.randn(1500, 700)
    results = []
    threads = torch.get_num_threads()
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            results.append(torch.compile(lambda a, b: a @ b, backend="fxfarm")(a, b))
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(*results)


@pytest.mark.parametrize(
    "a, b",
    [
        (torch.ones(4, 0), torch.ones(0, 5)),
        (torch.ones(9, 9, dtype=torch.float64), torch.ones(9, 9, dtype=torch.float64)),
        (torch.ones(500, 2, 2), torch.ones(500, 2, 2)),
    ],
    ids=["empty", "float64", "tiny matrices"],
)
def test_aten_keeps_the_rest(a, b):
    assert "mm" in check(lambda a, b: a @ b, a, b)


def test_the_hint_exact_gives_eagers_bits():
    def f(a, b):
        with fxfarm.hints(exact=True):
            return a @ b

    a, b = torch.randn(64, 900), torch.randn(900, 64)
    assert torch.equal(torch.compile(f, backend="fxfarm")(a, b), a @ b)


@pytest.mark.parametrize("columns", [16, 33, 48, 64, 80, 96, 97, 128, 150, 200])
def test_every_mix_of_tile_widths(columns):
    check(lambda a, b, bt: (a @ b, bt @ a.t()), torch.randn(45, 70), torch.randn(70, columns), torch.randn(columns, 70))


def test_products_of_other_shapes_share_a_kernel():
    layers = [torch.nn.Linear(inputs, outputs) for inputs, outputs in [(40, 56), (56, 72), (72, 24)]]
    check(
        torch.nn.Sequential(*(each for layer in layers for each in (layer, torch.nn.Tanh()))).requires_grad_(False),
        torch.randn(32, 40),
    )
    report = fxfarm.reports()[-1]
    assert report.kernels_built + report.kernels_reused <= 2  # One for each form of product.
