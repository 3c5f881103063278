"""Tensor subclasses compile natively, by the graphs that AOTAutograd traces of their parts."""

import sys
from pathlib import Path

import fxfarm
import pytest
import torch
from support import processes
from support.custom_passes import Scale, compiled, fresh_tag, last_report
from torch.testing import assert_close
from torch.utils._pytree import tree_map_only


class Scaled(torch.Tensor):
    """Stands for `values * factor`."""

    offset = 0

    @staticmethod
    def __new__(cls, values, factor):
        return cls._make_wrapper_subclass(cls, values.shape, strides=values.stride(), dtype=values.dtype)

    def __init__(self, values, factor):
        self.values, self.factor = values, factor

    def __repr__(self):
        return f"Scaled by {self.factor}"

    def __tensor_flatten__(self):
        return ["values"], self.factor

    @staticmethod
    def __tensor_unflatten__(inner, factor, *_):
        return Scaled(inner["values"], factor)

    @classmethod
    def __torch_dispatch__(cls, op, _types, args, kwargs=None):
        if op is torch.ops.aten.detach.default:
            return Scaled(args[0].values, args[0].factor)
        return op(*tree_map_only(Scaled, lambda each: each.values * each.factor + cls.offset, args), **kwargs or {})


def pair(*sizes, make=torch.randn):
    from torch.testing._internal.two_tensor import TwoTensor

    return TwoTensor(make(*sizes), make(*sizes))


def parts(values):
    return [(each.a, each.b) if hasattr(each, "a") else each for each in values]


def test_metadata_and_code_are_in_the_key(monkeypatch):
    tag, x, found = fresh_tag(), torch.randn(4, 4), []
    for factor, offset in ((2, 0), (2, 0), (3, 0), (2, 1)):
        monkeypatch.setattr(Scaled, "offset", offset)
        torch.compiler.reset()
        assert_close(compiled(torch.mm, cache_tag=tag)(x, Scaled(x, factor)), x @ (x * factor + offset))
        found.append((last_report().cache, last_report().level, last_report().compiled_by))
    assert found == [(cache, 2 if cache == "hit" else None, "embedded") for cache in ("miss", "hit", "miss", "miss")]


@pytest.mark.parametrize("dynamic", [False, True])
def test_gradients(dynamic):
    def function(x, w):
        return (x @ w).relu().sum(1), x.t()

    run, before = compiled(function, dynamic), len(fxfarm.reports())
    for rows in (5, 7):
        x, w = pair(rows, 8).requires_grad_(), pair(8, 3).requires_grad_()
        got, want = run(x, w), function(x, w)
        assert_close(parts(got), parts(want))
        assert_close(*(parts(torch.autograd.grad(each[0].sum() + each[1].sum(), (x, w))) for each in (got, want)))
    assert len(fxfarm.reports()) - before == (1 if dynamic else 2)


def test_outputs_that_the_loss_does_not_use():
    x, idle = pair(3, make=torch.zeros).requires_grad_(), pair(3).requires_grad_()
    compiled(lambda x, idle: (x * 2, x.sqrt(), idle * 3))(x, idle)[0].sum().backward()
    assert (x.grad.a.tolist(), idle.grad) == ([2, 2, 2], None)


def test_writes_to_inputs():
    def function(x, cache, index):
        cache[index] += 1
        x.mul_(2)
        return x.t(), cache.sum()

    def observe(run):
        torch.manual_seed(0)
        x, cache = pair(3, 3), torch.zeros(5)
        return parts([*run(x, cache, torch.tensor([1])), x, cache]), cache._version > 0

    assert_close(observe(compiled(function)), observe(function))


def test_a_later_call_whose_inputs_overlap():
    def function(a, b):
        a.add_(1)
        return b * 2

    run, whole = compiled(function), pair(4, make=torch.zeros)
    run(pair(3), pair(3))
    with pytest.warns(fxfarm.FxfarmWarning, match="overlaps"):
        assert run(type(whole)(whole.a[:3], whole.b[:3]), type(whole)(whole.a[1:], whole.b[1:])).a.tolist() == [2, 2, 0]


def test_dropout_in_a_checkpoint():
    def function(x):
        return torch.utils.checkpoint.checkpoint(lambda x: torch.dropout(x.sin(), 0.5, True), x, use_reentrant=False)

    x = pair(64, make=torch.ones).requires_grad_()
    result = compiled(function)(x)
    assert_close(torch.autograd.grad(result.sum(), x)[0].a, result.a / x.a.tan())


@pytest.mark.parametrize("stage", ["pre_grad", "joint", "post_grad"])
def test_passes_run(stage):
    x = torch.randn(4)
    with fxfarm.register_pass(stage, Scale(3), name="scale"):
        assert_close(compiled(lambda x: x.sin())(Scaled(x, 2)), 3 * (2 * x).sin())
    assert [run.stage for run in last_report().passes if run.name == "scale" and run.changed] == [stage]


@pytest.mark.parametrize(("compiler", "results"), [("auto", 1), ("native", 2), ("inductor", 2)])
def test_jagged_tensors(compiler, results):
    linear = torch.nn.Linear(8, 4)

    def function(x):
        """The loss does not use the second result."""
        return (torch.nn.functional.layer_norm(linear(x).sin(), (4,)), x.log())[:results]

    run = compiled(function, compiler=compiler)
    for lengths in ((2, 3, 5), (4, 2, 6, 3)):
        x = torch.nested.nested_tensor([torch.randn(n, 8) for n in lengths], layout=torch.jagged, requires_grad=True)
        got, want = run(x)[0], function(x)[0]
        assert_close((got.values(), got.offsets()), (want.values(), want.offsets()))
        got, want = (torch.autograd.grad(each.values().pow(3).sum(), (x, linear.weight)) for each in (got, want))
        assert_close((got[0].values(), got[1]), (want[0].values(), want[1]), atol=1e-4, rtol=1e-4)


def quantise_and_compare():
    sys.path.append(str(Path(sys.prefix, "recipes")))
    from torchao import quantization

    groups = quantization.PerGroup(32)
    configs = [
        quantization.Int8DynamicActivationInt8WeightConfig(),
        quantization.IntxWeightOnlyConfig(torch.int4, groups),
        quantization.IntxWeightOnlyConfig(torch.int4, groups),
    ]
    for config in configs:
        model, x = torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.GELU()), torch.randn(4, 64)
        quantization.quantize_(model, config)
        torch.compiler.reset()
        with torch.no_grad():
            assert_close(compiled(model)(x), model(x))
    return [(report.compiled_by, report.cache) for report in fxfarm.reports()]


def test_torchaos_weights():
    assert processes.run(quantise_and_compare) == [("embedded", cache) for cache in ("miss", "miss", "hit")]
