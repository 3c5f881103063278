"""Generated products, attention and convolution in bfloat16 and float16, against eager."""

import fxfarm
import pytest
import torch
import torch.nn.functional as F
from support.accuracy import assert_as_accurate_as_eager as check
from torch import nn

each_half = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])


def leaf(dtype, *sizes):
    return torch.randn(*sizes).to(dtype).requires_grad_()


@each_half
@pytest.mark.parametrize("rows, columns, depth", [(1, 77, 130), (131, 45, 1100)])
def test_every_transposition_and_its_backward(dtype, rows, columns, depth):
    def products(a, at, b, bt):
        return a @ b, at.t() @ b, a @ bt.t(), at.t() @ bt.t(), a[:, ::2] @ b[::2]

    shapes = (rows, depth), (depth, rows), (depth, columns), (columns, depth)
    assert "mm" not in check(products, *(leaf(dtype, *sizes) for sizes in shapes))


@each_half
@pytest.mark.parametrize("rows", [1, 40])
def test_a_sum_and_its_bias_are_rounded_once(dtype, rows):
    """The elements are integers, so the sums are exact in float32, and most are not in a half type."""
    x, w, bias = (torch.randint(-60, 60, sizes).to(dtype) for sizes in [(rows, 90), (70, 90), (70,)])
    result = torch.compile(lambda *args: F.linear(*args), backend="fxfarm")(x, w, bias)
    assert not fxfarm.reports()[-1].aten_calls
    assert torch.equal(result, F.linear(x.double(), w.double(), bias.double()).to(dtype))


@each_half
@pytest.mark.parametrize("queries, causal", [(1, False), (45, True)])
def test_attention_and_its_backward(dtype, queries, causal):
    def attend(q, k, v, mask):
        return F.scaled_dot_product_attention(q, k, v, None if causal else mask, is_causal=causal, enable_gqa=True)

    q, k, v = leaf(dtype, 2, 4, queries, 24), leaf(dtype, 2, 2, 45, 24), leaf(dtype, 2, 2, 45, 24)
    assert "attention" not in check(attend, q, k, v, torch.rand(queries, 45) < 0.7)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=["planes", "channels last"])
def test_convolutions_and_their_backward(layout):
    layers = nn.Sequential(nn.Conv2d(5, 19, 3, padding=1), nn.Conv2d(19, 24, 1), nn.Conv2d(24, 9, 3, 2, bias=False))
    image = torch.randn(2, 5, 13, 12).bfloat16().contiguous(memory_format=layout).requires_grad_()
    assert "convolution" not in check(layers.bfloat16().to(memory_format=layout), image)


def test_autocast_and_its_backward():
    class Mixed(nn.Sequential):
        def forward(self, x):
            with torch.autocast("cpu", enabled=x.dtype == torch.float32):
                return super().forward(x).to(x.dtype)

    model = Mixed(nn.Conv1d(6, 20, 3), nn.Linear(30, 50), nn.GELU(), nn.Linear(50, 9))
    left_to_aten = check(model, torch.randn(3, 6, 32, requires_grad=True))
    assert "mm" not in left_to_aten and "convolution" not in left_to_aten


def test_frozen_weights_stay_narrow():
    model = nn.Sequential(nn.Conv2d(32, 32, 3, padding=1), nn.Flatten(2), nn.Linear(576, 40)).bfloat16()
    assert not check(model.requires_grad_(False), torch.randn(2, 32, 24, 24).bfloat16(), frozen=True)


@pytest.mark.parametrize("dtype, scale_dtype", [(torch.float16, torch.float16), (torch.bfloat16, torch.float32)])
def test_frozen_scales_are_not_folded_into_narrow_weights(dtype, scale_dtype):
    """These weights times these scales overflow float16."""
    weight = nn.Parameter(torch.randn(16, 8, 3, 3).to(dtype) * 10, requires_grad=False)
    scales = nn.Parameter(torch.full((16, 1, 1), 3e4, dtype=scale_dtype), requires_grad=False)
    check(lambda x, w, s: F.conv2d(x, w) * s, torch.randn(2, 8, 9, 9).to(dtype) / 1000, weight, scales, frozen=True)


@pytest.mark.parametrize(
    "product",
    [lambda half, full: F.linear(half, half, full[0]), lambda half, full: torch.mv(full, half[0])],
    ids=["bias", "vector"],
)
def test_mixed_dtypes_raise_as_in_eager(product):
    inputs = torch.randn(8, 8).bfloat16(), torch.randn(8, 8)
    for function in (product, torch.compile(product, backend="fxfarm")):
        with pytest.raises(RuntimeError, match="dtype"):
            function(*inputs)


def test_a_transposed_addend_with_dynamic_sizes():
    def product(addend, a, b):
        return torch.addmm(addend.t(), a, b)

    inputs = [leaf(torch.bfloat16, *sizes) for sizes in ((7, 5), (5, 3), (3, 7))]
    assert "addmm" not in check(product, *inputs, compiled=torch.compile(product, backend="fxfarm", dynamic=True))
