"""Products of bytes, and of weights that the graph dequantises, against eager."""

import sys
from pathlib import Path
from unittest import mock

import fxfarm
import pytest
import torch
import torch.nn.functional as F
from support import processes
from torch.testing import assert_close


def random_bytes(*sizes, dtype=torch.int8):
    return torch.randint(torch.iinfo(dtype).min, torch.iinfo(dtype).max + 1, sizes, dtype=dtype)


def assert_is_eagers(result, expected):
    """Sums in another order are off by some roundings of the largest."""
    roundings = 16 if expected.dtype == torch.float32 else 2
    atol = roundings * torch.finfo(expected.dtype).eps * expected.abs().max().item()
    assert_close(result, expected, rtol=0, atol=atol)


def run(function, *inputs, **settings):
    result = torch.compile(function, backend="fxfarm", fullgraph=True, **settings)(*inputs)
    assert not fxfarm.reports()[-1].aten_calls
    return result


def decodes_in_the_product():
    """Whether choosing the product has left a multiplication by scales without a reader."""
    changes = next(each.op_changes for each in fxfarm.reports()[-1].passes if each.name == "select_products")
    return changes.get("aten.mul.Tensor", 0) < 0


@pytest.mark.parametrize("rows, columns, depth", [(1, 77, 130), (3, 5, 1), (50, 45, 2301)])
def test_products_of_bytes_are_exact(rows, columns, depth):
    def products(a, at, b, bt):
        return torch._int_mm(a, b), torch._int_mm(a, bt.t()), torch._int_mm(at.t(), bt.t())

    shapes = (rows, depth), (depth, rows), (depth, columns), (columns, depth)
    a, at, b, bt = (random_bytes(*sizes) for sizes in shapes)
    a[0], bt[0] = -128, -128  # Their sum saturates the instructions that take bytes, and is too large for a float.
    expected = [(x.long() @ y.long()).int() for x, y in [(a, b), (a, bt.t()), (at.t(), bt.t())]]
    assert_close(list(run(products, a, at, b, bt)), expected)


@pytest.mark.parametrize(
    "correction, is_dropped",
    [
        (lambda w, other: w.sum(0, True, dtype=torch.int32) * 128, True),
        (lambda w, other: w.sum(0, dtype=torch.int32) * 128, True),
        (lambda w, other: w.sum(1, dtype=torch.int32) * 128, False),
        (lambda w, other: w.sum(0, dtype=torch.int32) * 127, False),
        (lambda w, other: w.sum(0, dtype=torch.int32) * 128.0, False),
        (lambda w, other: w.sum(0, dtype=torch.int8) * 128, False),
        (lambda w, other: other.sum(0, dtype=torch.int32) * 128, False),
    ],
)
def test_a_shift_to_unsigned_bytes_and_back_is_dropped(correction, is_dropped):
    def product(x, w, other):
        return torch._int_mm(x, w.t()) - correction(w.t(), other)

    x, w, other = random_bytes(9, 40, dtype=torch.uint8), random_bytes(40, 40), random_bytes(40, 40)
    expected = (x.long() @ w.t().long()).int() - correction(w.t(), other)
    assert_close(run(product, x, w, other), expected, rtol=0, atol=0)
    changes = {each.name: each.op_changes for each in fxfarm.reports()[-1].passes if each.stage == "post_grad"}
    assert changes["dce"].get("aten.sum.dim_IntList", 0) == -is_dropped


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("rows", [1, 30])
def test_bytes_with_a_scale_for_each_column(dtype, rows):
    def products(x, w, scales):
        return torch._weight_int8pack_mm(x, w, scales), F.linear(x, w[8:].to(x.dtype)) * scales[8:]

    inputs = torch.randn(rows, 96).to(dtype), random_bytes(40, 96), torch.rand(40).to(dtype)
    for result, expected in zip(run(products, *inputs), products(*inputs), strict=True):
        assert_is_eagers(result, expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("rows, columns, group", [(1, 64, 32), (37, 112, 128)])
def test_atens_packed_int4(dtype, rows, columns, group):
    def product(x, packed, table):
        return torch._weight_int4pack_mm_for_cpu(x, packed, group, table)

    packed = torch._convert_weight_to_int4pack_for_cpu(torch.randint(16, (columns, 1280), dtype=torch.int32), 1)
    inputs = torch.randn(rows, 1280).to(dtype), packed, torch.randn(1280 // group, columns, 2).to(dtype)
    assert_is_eagers(torch.compile(product, backend="fxfarm")(*inputs), product(*inputs))
    is_atens = "aten._weight_int4pack_mm_for_cpu.default" in fxfarm.reports()[-1].aten_calls
    assert is_atens == (dtype == torch.bfloat16 and rows == 1)


def in_groups(w):
    return w.view(40, 3, 32)


# Each takes bytes of 40 by 96, and scales and zeros of 40 by 3 by 1.
RECOGNISED = {
    "groups": lambda w, s, z: ((in_groups(w).to(s.dtype) - z.to(s.dtype)) * s).view(40, 96),
    "no zeros": lambda w, s, z: (s * in_groups(w)).view(40, 96),
    "zeros in int32": lambda w, s, z: ((in_groups(w).int() - z.int()).to(s.dtype) * s).view(40, 96),
    "one zero": lambda w, s, z: ((in_groups(w).to(s.dtype) - 8) * s).view(40, 96),
    "rows": lambda w, s, z: w.to(s.dtype) * s[:, 0],
    "one scale": lambda w, s, z: w.to(s.dtype) * s[0, 0, 0],
    "blocks": lambda w, s, z: (w.view(5, 8, 3, 32).to(s.dtype) * s[:5, None]).view(40, 96),
    "wider scales": lambda w, s, z: (in_groups(w).to(s.dtype) * s.float()).view(40, 96).to(s.dtype),
}
OTHERS = {
    "bytes that wrap": lambda w, s, z: ((in_groups(w) - z) * s).view(40, 96),
    "zeros of the other sign": lambda w, s, z: ((in_groups(w).to(s.dtype) - z.view(torch.uint8)) * s).view(40, 96),
    "a zero that is no byte": lambda w, s, z: ((in_groups(w).to(s.dtype) - 0.5) * s).view(40, 96),
    "a factor on the zeros": lambda w, s, z: (in_groups(w).to(s.dtype).sub(z, alpha=2) * s).view(40, 96),
    "an offset": lambda w, s, z: (in_groups(w).to(s.dtype) * s + z).view(40, 96),
    "scales along the depth": lambda w, s, z: w.to(s.dtype) * s.view(-1)[:96],
    "transposed": lambda w, s, z: (w.view(96, 40).to(s.dtype) * s.view(-1, 1)[:96]).t(),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", RECOGNISED | OTHERS)
def test_each_weight_is_the_one_that_eager_computes(name, dtype):
    """A row of the identity picks out weights, so the order of the sum cannot show."""
    dequantise = (RECOGNISED | OTHERS)[name]

    def products(x, *weight):
        w = dequantise(*weight)
        return F.linear(x, w), F.linear(x[5:6], w), w @ x

    inputs = torch.eye(96).to(dtype), random_bytes(40, 96), torch.randn(40, 3, 1).to(dtype), random_bytes(40, 3, 1)
    results = torch.compile(products, backend="fxfarm", fullgraph=True)(*inputs)
    assert_close(results, products(*inputs), rtol=0, atol=0)
    assert decodes_in_the_product() == (name in RECOGNISED)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("rows", [1, 30])
def test_quantised_activations_and_weights(rows, dynamic):
    def product(x, x_scales, x_zeros, w, s, z, bias):
        weight = ((w.view(40, 3, 32).float() - z.float()) * s).view(40, 96)
        return F.linear((x.float() - x_zeros.float()) * x_scales, weight, bias)

    activations = random_bytes(rows, 96), torch.rand(rows, 1), random_bytes(rows, 1)
    inputs = *activations, random_bytes(40, 96), torch.randn(40, 3, 1), random_bytes(40, 3, 1), torch.randn(40)
    assert_is_eagers(run(product, *inputs, dynamic=dynamic), product(*inputs))


def test_an_empty_weight():
    def product(x, w, s):
        return F.linear(x, w.float() * s)

    result = torch.compile(product, backend="fxfarm")(torch.randn(3, 0), random_bytes(16, 0), torch.rand(16, 1))
    assert torch.equal(result, torch.zeros(3, 16))


def test_a_weight_that_is_written_to_later_is_read_as_it_was():
    def step(x, w, s):
        weight = w.float() * s
        w += 1
        return F.linear(x, weight)

    x, w, s = torch.randn(1, 96), random_bytes(40, 96), torch.rand(40, 1)
    other = w.clone()
    assert_is_eagers(run(step, x, w, s), step(x, other, s))
    assert torch.equal(w, other)


def compare_torchaos_formats():
    sys.path.append(str(Path(sys.prefix, "recipes")))
    from torchao import quantization as ao

    torch.backends.mkldnn.enabled = False
    torch.set_grad_enabled(False)
    groups = ao.PerGroup(32)
    configs = [
        ao.Int8WeightOnlyConfig(),
        ao.Int8WeightOnlyConfig(granularity=groups),
        ao.Int8DynamicActivationInt8WeightConfig(),
        ao.IntxWeightOnlyConfig(torch.int4, groups, mapping_type=ao.MappingType.ASYMMETRIC),
        ao.Int8DynamicActivationIntxWeightConfig(weight_dtype=torch.int4, weight_granularity=groups),
    ]
    for dtype in (torch.float32, torch.bfloat16):
        layers = [torch.nn.Linear(128, 72).to(dtype) for _ in configs]
        for layer, config in zip(layers, configs, strict=True):
            ao.quantize_(layer, config)

        def products(*inputs, layers=layers):
            return [layer(x) for layer in layers for x in inputs]

        inputs = torch.randn(1, 128).to(dtype), torch.randn(2, 9, 128).to(dtype)
        results = run(products, *inputs, dynamic=False)
        for result, expected in zip(results, products(*inputs), strict=True):
            assert_is_eagers(result, expected)
    assert len(fxfarm.reports()) == 2
    change_a_weight_between_calls(ao)


def change_a_weight_between_calls(ao):
    layer, x = torch.nn.Linear(64, 8), torch.randn(2, 64)
    ao.quantize_(layer, ao.Int8DynamicActivationInt8WeightConfig())
    weight, compiled = layer.weight, torch.compile(layer, backend="fxfarm")
    changes = [
        lambda: None,
        lambda: setattr(weight.act_quant_kwargs, "granularity", ao.PerTensor()),
        lambda: setattr(weight, "act_quant_kwargs", None),
        lambda: setattr(weight, "act_pre_scale", torch.rand(64)),
    ]
    for change in changes:
        before = len(fxfarm.reports())
        change()
        assert_is_eagers(compiled(x), layer(x))
        with mock.patch.object(type(weight), "__tensor_flatten__", side_effect=AssertionError("a guard has flattened")):
            compiled(x)
        assert len(fxfarm.reports()) == before + 1


def test_torchaos_formats():
    processes.run(compare_torchaos_formats)
