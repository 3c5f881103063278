"""Saved requests, reproducers, `aot_compile`, exported programs, and compiles in the background."""

import json
import os
import shlex
import subprocess
import sys
import time

import fxfarm
import msgpack
import pytest
import torch
from fxfarm.client.farms import PROGRAM
from support.custom_passes import Scale, compiled, fresh_tag, last_report
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

X = torch.linspace(-1, 1, 12).reshape(3, 4).clone()
SINE = "fxfarm.ir 1 joint\ngraph(%x: float32[4]) {\n  %y: float32[4] = aten.sin.default(%x)\n  return %y\n}\n"


def command(*arguments):
    return subprocess.run([PROGRAM, *map(str, arguments)], capture_output=True, text=True, timeout=300)


@pytest.fixture
def other_home(tmp_path):
    yield str(tmp_path / "other home")
    subprocess.run([PROGRAM, "stop"], env=os.environ | {"FXFARM_HOME": str(tmp_path / "other home")}, check=True)


@pytest.mark.parametrize("tracer", ["auto", "client"])
def test_a_saved_request_fills_another_cache(tracer, tmp_path, other_home, monkeypatch):
    model, scale = torch.nn.Linear(4, 4), Scale(2)

    def run(**options):
        torch.compiler.reset()
        with fxfarm.register_pass("post_grad", scale):
            assert_close(compiled(lambda x: model(x).sin(), tracer=tracer, **options)(X), model(X).sin() * 2)
        return last_report()

    key = run().key
    assert run(request_dir=tmp_path / "requests é").cache == "hit"
    (file,) = (tmp_path / "requests é").iterdir()
    assert model.bias.detach().numpy().tobytes() not in file.read_bytes()

    monkeypatch.setenv("FXFARM_HOME", other_home)
    (native,) = json.loads(command("compile", file, "--json").stdout)
    (foreign,) = json.loads(command("compile", file, "--json", "--target", "aarch64").stdout)
    assert (native["cache"], native["key"], foreign["cache"]) == ("miss", key, "miss")
    assert foreign["key"] != key
    runs = scale.runs
    assert (run().cache, scale.runs) == ("hit", runs)


def test_compile_takes_text_and_goes_on_after_a_bad_file(tmp_path):
    (tmp_path / "good.fxir").write_bytes(b"\xef\xbb\xbf" + SINE.replace("\n", "\r\n").encode())
    (tmp_path / "bad.fxir").write_text(SINE.replace("return %y", "return %z"))
    (tmp_path / "newer.fxreq").write_bytes(msgpack.packb({"fxfarm_request": 99}))
    names = ("bad.fxir", "absent", "newer.fxreq", "good.fxir", "good.fxir")
    done = command("compile", *(tmp_path / name for name in names), "--option", f"cache_tag={fresh_tag()}")
    assert done.returncode == 1
    assert [line.split()[0] == "miss" for line in done.stdout.splitlines()] in ([True, False], [False, True])
    assert "bad.fxir:4" in done.stderr
    assert "absent" in done.stderr
    assert "version 99" in done.stderr
    assert command("compile", tmp_path / "good.fxir", "--target", "z80").returncode == 2


def test_a_failed_compile_leaves_a_reproducer(other_home, monkeypatch):
    def function(x):
        torch._higher_order_ops.print("text")
        return x.sin()

    with pytest.raises(RuntimeError) as caught:
        compiled(function, fullgraph=True)(X)
    cause, advice = str(caught.value.inner_exception).splitlines()
    monkeypatch.setenv("FXFARM_HOME", other_home)
    done = command(*shlex.split(advice.split("`")[1])[1:])
    assert done.returncode == 1
    assert cause in done.stderr


def step(x, weight):
    return torch.softmax(x @ weight, dim=-1).sin()


SERVER = """
import sys, torch
with open(sys.argv[1], "rb") as file:
    step = torch.compiler.load_compiled_function(file)
x, weight = torch.rand(9, 4), torch.rand(4, 4, requires_grad=True)
results = step(x, weight), torch.softmax(x @ weight, dim=-1).sin()
torch.testing.assert_close(*results)
torch.testing.assert_close(*(torch.autograd.grad(result.sum(), weight) for result in results))
"""


def test_aot_compile_saves_and_loads_without_a_farm(tmp_path, monkeypatch):
    x, weight = X.clone(), torch.rand(4, 4, requires_grad=True)
    torch._dynamo.mark_dynamic(x, 0)
    saved = compiled(step, fullgraph=True).aot_compile(((x, weight), {}))
    assert_close(saved(x, weight), step(x, weight))
    assert last_report().function.startswith("step")
    saved.save_compiled_function(str(tmp_path / "step.bin"))
    environment = os.environ | {"FXFARM_HOME": str(tmp_path / "unused")}
    subprocess.run([sys.executable, "-c", SERVER, tmp_path / "step.bin"], env=environment, check=True)
    assert not (tmp_path / "unused").exists()

    monkeypatch.setattr("fxfarm.dynamo.ahead_of_time.torch_build", lambda: "1.0")
    with open(tmp_path / "step.bin", "rb") as file, pytest.raises(fxfarm.UsageError, match=r"this is 1\.0"):
        torch.compiler.load_compiled_function(file)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.BatchNorm1d(8), torch.nn.GELU())

    def forward(self, x, *, shift):
        return {"out": self.layers(x) + shift}


def test_an_exported_program(tmp_path):
    model, shift = Model().eval(), torch.rand(8)
    shapes = {"x": {0: torch.export.Dim("batch")}, "shift": None}
    torch.export.save(torch.export.export(model, (X,), {"shift": shift}, dynamic_shapes=shapes), tmp_path / "m.pt2")
    run = fxfarm.compile_exported(tmp_path / "m.pt2")
    for x in (X, torch.rand(7, 4), torch.rand(9, 4)):
        assert_close(run(x, shift=shift), model(x, shift=shift))
    assert last_report().kernels_built + last_report().kernels_reused > 0
    with pytest.raises(TypeError, match="ExportedProgram"):
        fxfarm.compile_exported(model)


def call_until_switched(call):
    """The results of the eager calls, and of the first compiled one."""
    before, results, deadline = len(fxfarm.reports()), [], time.monotonic() + 300
    while len(fxfarm.reports()) == before:
        assert time.monotonic() < deadline
        results.append(call())
        time.sleep(0.02)
    return results[:-1], results[-1]


@pytest.mark.parametrize("tracer", ["auto", "client"])
def test_background_calls_are_eager_until_the_code_arrives(tracer):
    scale = Scale(2)
    run = compiled(lambda x: x.sin(), dynamic=True, background=True, tracer=tracer, cache_tag=fresh_tag())
    with fxfarm.register_pass("post_grad", scale):
        eager, switched = call_until_switched(lambda: run(X))
        assert_close(run(X[1:, :3].clone()), X[1:, :3].sin() * 2)
    assert_close(eager, [X.sin() * 2] * max(len(eager), 1))
    assert_close(switched, X.sin() * 2)
    assert (scale.runs, last_report().cache, last_report().compiled_by) == (2, "miss", "embedded")


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_background_trace_is_that_of_the_foreground(dynamic):
    def function(x, rate):
        return (x.t() @ x).sin() * rate

    x, tag = X[None][0], fresh_tag()
    run = compiled(function, dynamic, background=True, tracer="client", cache_tag=tag)
    assert_close(call_until_switched(lambda: run(x, 0.5))[1], function(x, 0.5))
    torch.compiler.reset()
    assert_close(compiled(function, dynamic, tracer="client", cache_tag=tag, audit=True)(x, 0.5), function(x, 0.5))
    assert last_report().cache == "hit"


def test_an_input_that_changes_before_the_background_trace_is_not_traced():
    x = X.clone()
    run = compiled(lambda x: x.sin(), background=True, tracer="client", strict=False, cache_tag=fresh_tag())
    with fxfarm.register_pass("pre_grad", lambda graph: None, uuid="1"), pytest.warns(fxfarm.FxfarmWarning):
        run(x)
        x.t_()
        assert_close(call_until_switched(lambda: run(X))[1], X.sin())
    assert last_report().compiled_by == "eager"


def test_background_code_serves_only_sizes_that_it_fits():
    run = compiled(lambda x: x.cumprod(0), dynamic=True, background=True, tracer="client")
    call_until_switched(lambda: run(torch.ones(5, requires_grad=True)))
    x = torch.ones(7, requires_grad=True)
    with pytest.warns(fxfarm.FxfarmWarning, match="does not fit some sizes"):
        run(x).sum().backward()
    assert_close(x.grad, torch.arange(7.0, 0, -1))


@pytest.mark.filterwarnings("ignore::fxfarm.FxfarmWarning")
def test_a_pass_that_changes_during_a_background_compile_stores_nothing():
    scale, tag = Scale(2), fresh_tag()
    # A call answers one question at most, so with this the first cannot get as far as `scale`.
    fxfarm.register_pass("pre_grad", lambda graph: None, uuid="1")
    with fxfarm.register_pass("post_grad", scale):
        run = compiled(lambda x: x.sin(), background=True, cache_tag=tag)
        run(X)
        scale.factor = 3
        assert_close(call_until_switched(lambda: run(X))[1], X.sin() * 3)
    scale.factor = 2
    with fxfarm.register_pass("post_grad", scale):
        assert_close(call_until_switched(lambda: run(X))[1], X.sin() * 2)
    assert last_report().cache == "miss"


def test_a_call_inside_a_checkpoint_does_not_switch_before_it_is_repeated():
    run, x = compiled(lambda x: x.sin().exp().tanh(), background=True), X.clone().requires_grad_()
    before = len(fxfarm.reports())
    result = checkpoint(run, x, use_reentrant=False)
    assert len(fxfarm.reports()) == before + 1
    assert_close(torch.autograd.grad(result.sum(), x), torch.autograd.grad(x.sin().exp().tanh().sum(), x))


def test_a_background_error_is_raised_by_a_call():
    run = compiled(lambda x: x.sin(), background=True, farm_passes="absent")
    with pytest.raises(fxfarm.PassError, match="absent"):
        call_until_switched(lambda: run(X))
