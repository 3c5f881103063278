"""Passes run wherever the graph does: in a fall-back, in the background, and under PyTorch's cache settings."""

import os
import warnings

import fxfarm
import pytest
import torch
from fxfarm.fallbacks.overlap import Recompiler
from support import processes
from support.conformance.programs import Reverse
from support.custom_passes import STAGES, Scale, Spy, compiled, fresh_tag, last_report
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor

pytestmark = pytest.mark.filterwarnings("ignore::fxfarm.FxfarmWarning")
X = torch.linspace(-1, 1, 12).reshape(3, 4).clone()
FACTORS = dict(zip(STAGES, (2, 3, 5), strict=True))


@pytest.fixture(autouse=True)
def without_inductor(monkeypatch):
    monkeypatch.setenv("FXFARM_COMPILER", "native")


def register_all():
    for stage, factor in FACTORS.items():
        fxfarm.register_pass(stage, Scale(factor), name=stage)


def unsupported(x):
    """Zeros, by way of a dtype that the IR lacks."""
    return x.detach().view(torch.bits8).view(torch.float32) * 0


def mapped(x):
    return torch._higher_order_ops.map(lambda row: row.sin(), x) + unsupported(x)


@pytest.mark.parametrize("function", [lambda x: x.sin() + unsupported(x), mapped])
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_fall_back_runs_every_stage(function, dynamic):
    register_all()
    run = compiled(function, dynamic, fullgraph=True, strict=False)
    for x in (X, torch.rand(5, 6)):
        assert_close(run(x), x.sin() * 30)
    assert last_report().compiled_by == "eager"
    assert [(each.name, each.changed) for each in last_report().passes] == [(stage, True) for stage in STAGES]


def test_a_fall_back_runs_passes_on_the_backward_graph_with_its_hints():
    def function(x):
        with fxfarm.hints(side="forward", backward={"side": "backward"}):
            return x.cos() + unsupported(x)

    spy, x = Spy(), X.clone().requires_grad_()
    register_all()
    fxfarm.register_pass("post_grad", spy)
    compiled(function, strict=False)(x).sum().backward()
    assert_close(x.grad, -X.sin() * 15)
    assert (spy.hints("cos"), spy.hints("sin")) == ([{"side": "forward"}], [{"side": "backward"}])


def test_a_fall_back_never_loses_the_gradient_of_a_custom_function():
    register_all()
    run = compiled(lambda x: (Reverse.apply(x).view(-1), x.sin() + unsupported(x)), strict=False)
    with pytest.raises(RuntimeError, match="has a custom function and returns a view"):
        run(X.clone().requires_grad_())


def test_a_fall_back_gives_no_gradient_for_an_unused_output():
    def function(a, idle, written):
        written.mul_(a)
        return a.argmax(), a.sqrt(), a.sin()[1:] + unsupported(a)[1:], idle * 3

    fxfarm.register_pass("joint", Scale(2))
    a, idle = (torch.tensor([0.0, 1.0], requires_grad=True) for _ in range(2))
    run = compiled(function, strict=False)
    run(a, idle, torch.full((2,), torch.inf))[2].sum().backward()
    assert_close((a.grad, idle.grad), (a.cos() * a, None))
    assert_close(
        torch.autograd.grad(run(a, idle, torch.ones(2))[3].sum(), (a, idle), allow_unused=True), (None, idle * 0 + 3)
    )


class NoisyBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.sin()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * torch.rand(6)


def test_a_fall_back_accumulates_and_draws_gradients_as_eager_does():
    def function(a, b):
        return NoisyBackward.apply(a + b.view(6)) + unsupported(a) + torch.rand(6)

    def gradients(run):
        torch.manual_seed(0)
        a, b = torch.ones(6, requires_grad=True), torch.ones(2, 3, requires_grad=True)
        for _ in range(2):
            run(a, b).sum().backward()
        return a.grad, b.grad

    fxfarm.register_pass("post_grad", Scale(2))
    assert_close(gradients(compiled(function, strict=False)), gradients(function))


def test_a_tensor_subclass_gets_every_stage():
    register_all()
    result = compiled(lambda x: x.sin(), strict=False)(TwoTensor(X, X + 1))
    assert_close((result.a, result.b), (X.sin() * 30, (X + 1).sin() * 30))


def test_what_a_pass_asks_about_a_size_in_a_fall_back_is_guarded():
    def scale_long(graph):
        if any(node.meta["val"].shape[0] > 8 for node in graph.find_nodes(op="call_function", target=SINE)):
            Scale(2)(graph)

    fxfarm.register_pass("post_grad", scale_long, uuid="1")
    run = compiled(lambda x: x.sin() + unsupported(x), dynamic=True, strict=False)
    for size, factor in ((4, 1), (16, 2), (5, 1)):
        assert_close(run(torch.ones(size)), torch.ones(size).sin() * factor)


SINE = torch.ops.aten.sin.default


def write_then_read(a, b):
    a.add_(1)
    return b.sin()


@pytest.mark.parametrize("shifts", [(None, 1, 2, None), (1, None)])
def test_a_fall_back_follows_inputs_that_overlap(shifts):
    register_all()
    run = compiled(lambda a, b: write_then_read(a, b) + unsupported(b), strict=False)
    for shift in shifts:
        got, want = torch.arange(8.0), torch.arange(8.0)
        start = shift or 4
        assert_close(run(got[:4], got[start : start + 4]), write_then_read(want[:4], want[start : start + 4]) * 30)
        assert_close(got, want)


@pytest.mark.parametrize("stages", [STAGES[:1], STAGES])
def test_passes_run_past_the_limit_of_placements(stages, monkeypatch):
    monkeypatch.setattr(Recompiler, "LIMIT", 1)
    factor = 1
    for stage in stages:
        fxfarm.register_pass(stage, Scale(FACTORS[stage]))
        factor *= FACTORS[stage]
    for _ in ("miss", "hit"):
        torch.compiler.reset()
        run = compiled(write_then_read)
        for start in (4, 1, 2, 3):
            got, want = torch.arange(8.0), torch.arange(8.0)
            expected = write_then_read(want[:4], want[start : start + 4]) * factor
            assert_close((run(got[:4], got[start : start + 4]), got), (expected, want))


def write_through_gaps(x):
    x = x.clone()
    x.unfold(0, 1, 2).mul_(2)
    return x.sin()


def test_a_trace_that_would_be_wrong_is_an_error_if_a_pass_changes_it():
    x, spy = torch.arange(1.0, 7.0), Spy()
    fxfarm.register_pass("joint", spy)
    assert_close(compiled(write_through_gaps, strict=False)(x), write_through_gaps(x))
    assert spy.calls("sin")
    fxfarm.register_pass("joint", Scale(2), name="mine")
    with pytest.raises(RuntimeError, match=r"PassError: the passes .*'mine' cannot run .* through an unfold"):
        compiled(write_through_gaps, strict=False)(x)
    assert_close(compiled(write_through_gaps, strict=False, disable_passes=["mine"])(x), write_through_gaps(x))


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_a_plug_in_pass_that_cannot_run_is_an_error(device):
    with pytest.raises(RuntimeError, match=r"(?s)plug-in passes 'mine' cannot run.*does not compile that graph"):
        compiled(unsupported, strict=False, farm_passes=["mine"])(X.to(device))


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("tracer", ["auto", "client"])
def test_background_calls_have_every_stage_from_the_first(requires_grad, tracer):
    register_all()
    run = compiled(lambda x, rate: x.sin() * rate, True, background=True, tracer=tracer, cache_tag=fresh_tag())
    with warnings.catch_warnings(action="error", category=fxfarm.FxfarmWarning):
        for rows in (3, 5):
            x = torch.rand(rows, 4, requires_grad=requires_grad)
            assert_close(run(x, rows / 2), x.sin() * 15 * rows)


def test_passes_run_for_sizes_that_background_code_does_not_fit():
    norm = torch.nn.LayerNorm(4)

    def function(x, rate):
        return torch.add(x, norm(x).sin(), alpha=rate)

    fxfarm.register_pass("post_grad", Scale(2))
    run, x = compiled(function, True, background=True, tracer="client"), X.clone().requires_grad_()
    for rate in (1.0, 0.5, 0.25):
        assert_close(run(x, rate), x + norm(x).sin() * 2 * rate)


def with_precompile():
    """Gives the factors of the calls, and who compiled the last."""
    torch._dynamo.config.caching_precompile = True
    run, x = compiled(lambda x: x.sin()), torch.ones(())
    results = [run(x)]
    with fxfarm.register_pass("post_grad", lambda graph: Scale(int(os.environ["FACTOR"]))(graph), uuid="1"):
        results += [run(x), compiled(lambda x: x.sin() + unsupported(x), strict=False)(x[None])]
    results.append(run(x))
    torch._dynamo.precompile_context.PrecompileContext.save_to_dynamo_cache()
    return [round((each / x.sin()).item()) for each in results], last_report().compiled_by


def test_caching_precompile_keeps_passes_and_fall_backs(tmp_path):
    for factor in (2, 3):
        variables = {"TORCHINDUCTOR_CACHE_DIR": tmp_path, "FACTOR": factor}
        assert processes.run(with_precompile, env=variables) == ([1, factor, factor, 1], "eager")


def sine(x):
    return x.sin()


def test_aot_compile_works_under_caching_precompile(tmp_path):
    register_all()
    with torch._dynamo.config.patch(caching_precompile=True):
        saved = compiled(sine, fullgraph=True).aot_compile(((X,), {}))
    saved.save_compiled_function(str(tmp_path / "sine.bin"))
    with open(tmp_path / "sine.bin", "rb") as file:
        assert_close(torch.compiler.load_compiled_function(file)(X), X.sin() * 30)


def compile_sine(**options):
    torch.compiler.reset()
    compiled(sine, **options)(X)
    return last_report()


@pytest.mark.parametrize("config", [torch.compiler.config, torch._inductor.config])
def test_force_disable_caches_neither_reads_nor_writes(config):
    options = {"cache": "on", "cache_tag": fresh_tag()}
    for afterwards in ("miss", "hit"):
        with config.patch(force_disable_caches=True):
            report = compile_sine(**options)
        assert (report.cache, report.kernels_reused) == ("bypass", 0)
        assert "force_disable_caches" in report.reason
        assert compile_sine(**options).cache == afterwards


@pytest.mark.slow
def test_the_variable_disables_caches_too():
    variables = {"TORCHINDUCTOR_FORCE_DISABLE_CACHES": 1}
    assert processes.run(compile_sine, env=variables, new_interpreter=True).cache == "bypass"
