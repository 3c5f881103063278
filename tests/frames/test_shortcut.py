"""The shortcut through Dynamo's guards never passes where they fail."""

import contextlib
import gc
import sys
import types
import weakref
from pathlib import Path

import fxfarm
import pytest
import torch
from fxfarm.frames import current, shortcut
from support import processes
from torch import nn
from torch._dynamo.eval_frame import _debug_get_cache_entry_list
from torch._dynamo.guards import GuardManagerWrapper

pytestmark = pytest.mark.skipif(current.why_unchecked() is not None, reason=str(current.why_unchecked()))


class Block(nn.Module):
    gain = 2.0

    def __init__(self, settings):
        super().__init__()
        self.linear, self.norm, self.dropout = nn.Linear(32, 32), nn.BatchNorm1d(32), nn.Dropout()
        self.settings, self.scale, self.shifts, self.dims, self.table = settings, 0.5, [1, 2], (0, 1), {"a": 3}
        self.note, self.offset = types.SimpleNamespace(power=2), torch.randn(32)

    def forward(self, x):
        y = self.dropout(self.norm(self.linear(x))).transpose(*self.dims).t() * self.scale * self.gain
        return y**self.note.power + sum(self.shifts) + self.table["a"] + self.settings.bias + self.offset


class Settings:
    def __init__(self):
        self.bias = 1


def new_model():
    from torchao import quantization

    settings = Settings()
    model = nn.Sequential(*(Block(settings) for _ in range(3))).eval().requires_grad_(False)
    quantization.quantize_(model[2], quantization.Int8DynamicActivationInt8WeightConfig())
    return model


def call(model, x, extra):
    return model(x) + extra


def arguments():
    return {"model": new_model(), "x": torch.randn(4, 32), "extra": torch.randn(32)}


def shortcut_of(function):
    return _debug_get_cache_entry_list(function.__code__)[0].guard_manager.fxfarm_shortcut


def put(owner, name, value):
    return lambda patch, model, scope: patch.setattr(owner(model), name, value(model))


def do(change):
    return lambda patch, model, scope: change(model)


def other_settings(bias):
    settings = Settings()
    settings.bias = bias
    return settings


EDITS = {
    "a number": do(lambda m: setattr(m[1], "scale", 0.25)),
    "a tuple": do(lambda m: setattr(m[1], "dims", (1, 1))),
    "a list, in place": do(lambda m: m[1].shifts.append(1)),
    "an item of a list": do(lambda m: m[1].shifts.__setitem__(0, 5)),
    "a dict, in place": do(lambda m: m[1].table.update(a=4)),
    "a plain object": do(lambda m: setattr(m[1].note, "power", 3)),
    "a shared object": do(lambda m: setattr(m[0].settings, "bias", 2)),
    "an object that is shared no more": do(lambda m: setattr(m[1], "settings", other_settings(2))),
    "a class's attribute": put(lambda m: Block, "gain", lambda m: 3.0),
    "a class's attribute, hidden": do(lambda m: setattr(m[1], "gain", 3.0)),
    "a method, hidden": do(lambda m: setattr(m[1].linear, "forward", torch.relu)),
    "a class": do(lambda m: setattr(m[1].dropout, "__class__", nn.ReLU)),
    "all attributes": do(lambda m: setattr(m[1], "__dict__", vars(m[1]) | {"scale": 2.0})),
    "training": do(lambda m: m[1].dropout.train()),
    "a module": do(lambda m: setattr(m[1], "dropout", nn.Tanh())),
    "one more module": do(lambda m: m.append(nn.Tanh())),
    "no bias": do(lambda m: setattr(m[1].linear, "bias", None)),
    "a parameter": do(lambda m: setattr(m[1].linear, "bias", nn.Parameter(torch.ones(1), requires_grad=False))),
    "a parameter's size": do(lambda m: setattr(m[1].linear.bias, "data", torch.ones(1))),
    "a parameter's strides": do(lambda m: m[1].linear.weight.t_()),
    "a parameter's dtype": do(lambda m: m[1].linear.double()),
    "a swapped parameter": do(lambda m: torch.utils.swap_tensors(m[1].norm.bias, nn.Parameter(torch.ones(2), False))),
    "a gradient": do(lambda m: m[1].linear.weight.requires_grad_()),
    "a mark": do(lambda m: torch._dynamo.mark_dynamic(m[1].norm.running_mean, 0)),
    "two tensors in one": do(lambda m: setattr(m[1], "offset", m[0].offset)),
    "a quantised weight's bytes": do(lambda m: setattr(m[2].linear.weight, "qdata", torch.ones(32, 32))),
    "its scales, in place": do(lambda m: m[2].linear.weight.scale.squeeze_()),
    "its blocks, in place": do(lambda m: m[2].linear.weight.block_size.__setitem__(1, 16)),
    "its settings": put(lambda m: m[2].linear.weight.act_quant_kwargs, "mapping_type", lambda m: None),
    "a tensor as an argument too": lambda patch, model, scope: scope.update(extra=model[1].offset),
    "an argument": lambda patch, model, scope: scope.update(x=torch.randn(5, 32)),
    "another model": lambda patch, model, scope: scope.update(model=new_model().train()),
}


def edits_that_pass():
    sys.path.append(str(Path(sys.prefix, "recipes")))
    shortcut._LEAST_BYTECODE = 0
    torch.compile(call, backend="fxfarm", dynamic=False, fullgraph=True)(**arguments())
    guards = GuardManagerWrapper(shortcut_of(call)._whole)

    def after(edit, context=contextlib.nullcontext):
        scope, quick = arguments(), shortcut.Shortcut(guards)
        assert all(quick.check(scope) for _ in range(3))
        assert quick.passes == 1
        with pytest.MonkeyPatch.context() as patch, context():
            edit(patch, scope["model"], scope)
            return quick.check(scope), guards.root.check(scope)

    assert after(do(lambda m: m[1].linear.weight.add_(1))) == (True, True)
    assert after(do(lambda m: setattr(m[1], "unread", 1))) == (True, True)
    verdicts = {name: after(edit) for name, edit in EDITS.items()}
    verdicts["inference mode"] = after(do(id), torch.inference_mode)
    verdicts["dispatch keys"] = after(do(id), torch._C._AutoDispatchBelowAutograd)
    return {name: pair for name, pair in verdicts.items() if any(pair)}


def test_each_edit_fails_it():
    assert processes.run(edits_that_pass) == {}


def wrapping(gm, inputs):
    return torch._dynamo.lookup_backend("fxfarm")(gm, inputs)


@pytest.mark.parametrize("backend", ["fxfarm", wrapping])
def test_a_model_takes_it_compiles_again_when_it_changes_and_is_not_kept_alive(monkeypatch, backend):
    monkeypatch.setattr(shortcut, "_LEAST_BYTECODE", 0)
    torch.compiler.reset()
    model, x = nn.Sequential(nn.Linear(8, 8), nn.LeakyReLU(0.1)), torch.randn(4, 8)
    reasons = []
    compiled = torch._dynamo.optimize(backend, guard_fail_fn=lambda failure: reasons.append(failure.reason))(call)
    for slope in (0.1, 0.3):
        model[1].negative_slope = slope
        known = len(fxfarm.reports())
        for _ in range(4):
            torch.testing.assert_close(compiled(model, x, 1), call(model, x, 1))
        assert len(fxfarm.reports()) > known
        assert shortcut_of(call).passes == 1
    assert "negative_slope" in reasons[0]
    references = [weakref.ref(model), weakref.ref(model[0].weight)]
    del model
    gc.collect()
    assert [each() for each in references] == [None, None]
