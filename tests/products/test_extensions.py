"""Products for processors with VNNI, AVX512-BF16 or AMX. Their code is right on all others too, so all run these."""

import fxfarm
import pytest
import torch
import torch.nn.functional as F
from support.accuracy import assert_as_accurate_as_eager as check
from torch import nn

AVX512 = {"avx512_vnni": True, "avx512_bf16": True, "amx_int8": False, "amx_bf16": False}


@pytest.fixture(autouse=True)
def features(monkeypatch, without_instructions_for_narrow_dtypes):
    features = dict(AVX512)
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
    return features


def integers(*sizes, dtype=torch.bfloat16):
    """Their sums are exact in 32 bits, whatever the order."""
    return torch.randint(-128, 128, sizes, dtype=torch.int8).to(dtype)


def left_to_aten(function, *inputs, exact=None, **options):
    """Requires the exact results, rounded once."""
    results = torch.compile(function, backend="fxfarm", options={"skip_dynamo": False} | options)(*inputs)
    for result, expected in zip(results, (exact or function)(*(each.double() for each in inputs)), strict=True):
        assert torch.equal(result, expected.to(result.dtype))
    return set(fxfarm.reports()[-1].aten_calls)


@pytest.mark.parametrize("rows, columns, depth", [(7, 77, 130), (131, 45, 1000)])
def test_bfloat16_in_every_transposition(rows, columns, depth):
    def products(a, at, b, bt):
        return a @ b, at.t() @ b, a @ bt.t(), at.t() @ bt.t(), a[:, 1:-1] @ b[1:-1], a @ bt[:1].t()

    shapes = (rows, depth), (depth, rows), (depth, columns), (columns, depth)
    assert not left_to_aten(products, *(integers(*sizes) for sizes in shapes))


def test_one_graph_serves_any_number_of_rows():
    linear = torch.compile(lambda x, w: F.linear(x, w), backend="fxfarm", options={"skip_dynamo": False})
    w, earlier = integers(70, 96), len(fxfarm.reports())
    for rows in (40, 2, 7, 301):
        x = integers(rows, 96)
        torch._dynamo.mark_dynamic(x, 0)
        assert torch.equal(linear(x, w), F.linear(x.double(), w.double()).bfloat16())
    [report] = fxfarm.reports()[earlier:]
    assert not report.aten_calls


def test_a_gap_after_an_odd_depth_is_not_read():
    x, w = integers(40, 96), integers(70, 96)
    x[:, -1], w[:, -1] = torch.nan, torch.nan
    left_to_aten(lambda x, w: [F.linear(x[:, :-1], w[:, :-1])], x, w)


@pytest.mark.parametrize("size, stride", [(1, 1), (3, 1), (3, 2)])
def test_convolutions_and_the_gradients_of_their_images(size, stride):
    def convolve(image, weight):
        result = F.conv2d(image, weight, None, stride, size // 2)
        gradient = image[:, 2:, ::stride, ::stride].repeat(1, 2, 1, 1)
        return result, nn.grad.conv2d_input(image.shape, weight, gradient, stride, size // 2)

    assert not left_to_aten(convolve, integers(2, 18, 13, 12), integers(32, 18, size, size))


@pytest.mark.parametrize("has_amx", [False, True])
def test_attention_goes_to_aten_only_with_amx(features, has_amx):
    features["amx_bf16"] = has_amx
    inputs = [torch.randn(2, 3, 45, 24).bfloat16() for _ in range(3)]
    assert (
        "attention" in check(lambda *qkv: F.scaled_dot_product_attention(*qkv), *inputs, skip_dynamo=False)
    ) == has_amx


def test_gradients():
    model = nn.Sequential(nn.Linear(30, 50), nn.GELU(), nn.Linear(50, 10)).bfloat16()
    assert "mm" not in check(model, torch.randn(24, 30).bfloat16().requires_grad_())


@pytest.mark.parametrize("rows, columns, depth", [(7, 77, 132), (131, 45, 4400)])
def test_int8(rows, columns, depth):
    a, b = integers(rows, depth, dtype=torch.int8), integers(columns, depth, dtype=torch.int8)
    a[0], a[1], b[0], b[1] = -128, 127, -128, 127
    assert not left_to_aten(lambda a, b: [torch._int_mm(a, b.t())], a, b, exact=lambda a, b: [a @ b.t()])


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8])
@pytest.mark.parametrize("rows, columns, depth", [(20, 9, 1), (20, 1, 6), (1, 1, 9000), (20, 9, 6)])
def test_aten_gets_no_strides_that_it_misreads(dtype, rows, columns, depth):
    def factors(a, b):
        copy = b.t().clone(memory_format=torch.contiguous_format)
        return (a, copy), (a[:1].expand_as(a), copy), (a, b[:1].expand_as(b).t())

    left_to_aten(
        lambda *bytes: [torch._int_mm(*pair) for pair in factors(*bytes)],
        integers(rows, depth, dtype=dtype),
        integers(columns, depth, dtype=torch.int8),
        exact=lambda *bytes: [a @ b for a, b in factors(*bytes)],
        disable_passes=["select_products"] if depth == 6 else [],
    )


@pytest.mark.parametrize(
    "rows, depth, has_amx, is_atens",
    [(64, 96, True, True), (64, 93, False, True), (1, 96, True, False), (1, 93, False, False)],
)
def test_aten_gets_what_only_it_has_instructions_for(features, rows, depth, has_amx, is_atens):
    features.update(amx_int8=has_amx, amx_bf16=has_amx)

    def products(x, w, a, b):
        return F.linear(x, w), torch._int_mm(a, b.t())

    inputs = [integers(count, depth, dtype=dtype) for dtype in (torch.bfloat16, torch.int8) for count in (rows, 80)]
    results = torch.compile(products, backend="fxfarm", options={"skip_dynamo": False})(*inputs)
    torch.testing.assert_close(results, products(*inputs))
    assert set(fxfarm.reports()[-1].aten_calls) == ({"aten.mm.default", "aten._int_mm.default"} if is_atens else set())


@pytest.mark.parametrize(
    "cpu, rows, is_atens", [("Intel Xeon", 512, True), ("Intel Xeon", 128, False), ("AMD EPYC", 512, False)]
)
def test_aten_gets_large_float32_products_on_intels_processors(features, cpu, rows, is_atens):
    features["cpu_name"] = cpu
    x, w = integers(rows, 520, dtype=torch.float32), integers(512, 520, dtype=torch.float32)
    assert left_to_aten(lambda x, w: [F.linear(x, w)], x, w) == ({"aten.mm.default"} if is_atens else set())
