"""Reports, fall-backs, and a compile among signals, threads and forks."""

import logging
import os
import pickle
import signal
import socket
import threading
import warnings

import fxfarm
import pytest
import torch
from fxfarm.client import conversation
from fxfarm.ir.symbols import SymbolTable
from support.custom_passes import Scale, compiled, fresh_tag, last_report
from torch.testing import assert_close

X = torch.linspace(-1, 1, 12).reshape(3, 4).clone()


def warnings_of(action):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        action()
    return [str(each.message) for each in caught if each.category is fxfarm.FxfarmWarning]


@pytest.fixture(autouse=True)
def nothing_warned_yet(monkeypatch):
    monkeypatch.setattr(fxfarm.reporting, "_warned", set())


@pytest.fixture
def dead_url():
    """A port that is bound, so nobody else takes it, and where nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"tcp://127.0.0.1:{held.getsockname()[1]}"


def test_reports_of_a_miss_and_a_hit():
    def function(x):
        return torch.sort(x.sin() * 1.25).values

    tag, before = fresh_tag(), len(fxfarm.reports())
    for _ in range(2):
        torch.compiler.reset()
        assert_close(compiled(function, cache_tag=tag)(X), function(X))
    miss, hit = fxfarm.reports()[before:]
    assert (miss.cache, hit.cache, hit.reason, hit.tracer, hit.kernels_built) == ("miss", "hit", None, None, 0)
    assert miss.reason
    assert miss.tracer in ("native", "client")
    assert miss.kernels_built + miss.kernels_reused == hit.kernels_reused == 1
    assert bytes.fromhex(miss.key) == bytes.fromhex(hit.key)
    for report in (miss, hit):
        assert (report.compiled_by, report.pre_grad_timing) == ("embedded", "late")
        assert report.aten_calls == {"aten.sort.default": 1}
        assert report.seconds["total"] == max(report.seconds.values())
        assert f"function ({__file__}:" in str(report)


def test_a_hit_installs_the_guards_that_tracing_added():
    def function(x):
        return x.cumprod(0)

    tag = fresh_tag()
    for expected in ("miss", "hit"):
        torch.compiler.reset()
        run = compiled(function, dynamic=True, cache_tag=tag, tracer="client")
        for size in (5, 7):
            x, y = (torch.linspace(1, 2, size, requires_grad=True) for _ in range(2))
            run(x).sum().backward()
            function(y).sum().backward()
            assert_close(x.grad, y.grad)
            assert last_report().cache == expected


@pytest.mark.parametrize("tracer", ["auto", "client"])
def test_a_float_that_varies_needs_one_compile_and_a_warm_start_no_trace(tracer):
    norm, tag = torch.nn.RMSNorm(4, eps=0.25), fresh_tag()
    for expected in ("miss", "hit"):
        torch.compiler.reset()
        before = len(fxfarm.reports())
        run = compiled(lambda x, rate: norm(x) * rate + norm.eps, dynamic=True, cache_tag=tag, tracer=tracer)
        for rate in (0.5, 1.5, -2.25):
            assert_close(run(X, rate), norm(X) * rate + 0.25)
        assert [report.cache for report in fxfarm.reports()[before:]] == [expected]
    norm.eps = 4.0
    assert_close(run(X, 0.5), norm(X) * 0.5 + 4)


def test_a_guard_that_tracing_adds_on_a_float_selects_the_variant():
    def function(x, rate):
        return torch.add(x, x, alpha=rate)

    x, tag, keys = torch.ones(4, requires_grad=True), fresh_tag(), set()
    for rate, expected in ((1.0, "miss"), (0.5, "miss"), (1.0, "hit"), (0.5, "hit")):
        torch.compiler.reset()
        result = compiled(function, dynamic=True, cache_tag=tag, tracer="client")(x, rate)
        assert_close(torch.autograd.grad(result.sum(), x)[0], torch.full((4,), 1 + rate))
        assert last_report().cache == expected
        keys.add(last_report().key)
    assert len(keys) == 1


@torch._dynamo.config.patch(install_free_tensors=True)
def test_weights_that_dynamo_holds_as_attributes_stay_live():
    model = torch.nn.Linear(4, 2)
    run = compiled(lambda x: model(x))
    run(X).sum().backward()
    assert_close(model.bias.grad, torch.full((2,), 3.0))
    model.weight.data.mul_(2)
    assert_close(run(X), model(X))


@pytest.mark.parametrize("tracer", ["auto", "client"])
@pytest.mark.parametrize("size", [4, 10_000])
def test_a_constant_of_the_graph(tracer, size):
    for last in (1.0, 2.0):
        constant = torch.tensor([0.0] * (2 * size - 1) + [last]).view(2, size).t()
        get = torch.compiler.assume_constant_result(lambda constant=constant: constant)
        torch.compiler.reset()
        result = compiled(lambda x, get=get: x + get(), fullgraph=True, tracer=tracer)(torch.ones(()))
        assert_close(result, constant + 1, check_stride=True)


def test_identical_modules_share_one_compile():
    before = len(fxfarm.reports())
    for _ in range(12):
        model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh())
        assert_close(compiled(model, cache_tag="same")(X), model(X))
    assert len(fxfarm.reports()) == before + 1


def test_an_unreachable_farm_falls_back_to_the_embedded_one(dead_url):
    def compile_two():
        assert_close(compiled(lambda x: x.sin(), url=dead_url, strict=False)(X), X.sin())
        assert_close(compiled(lambda x: x.cos(), url=dead_url, strict=False)(X), X.cos())

    (warning,) = warnings_of(compile_two)
    assert dead_url in warning
    assert last_report().compiled_by == "embedded"
    assert dead_url in last_report().reason
    with pytest.raises(RuntimeError, match="UnavailableError"):
        compiled(lambda x: x.tan(), url=dead_url)(X)


def test_a_graph_on_another_device_goes_to_inductor_with_the_passes():
    scale, x = Scale(2), X.to("meta")
    with fxfarm.register_pass("post_grad", scale):
        (warning,) = warnings_of(lambda: compiled(lambda x: x.sin(), strict=False)(x))
        with pytest.raises(RuntimeError, match="device 'meta'"):
            compiled(lambda x: x.cos())(x)
    assert "Inductor" in warning
    assert (last_report().compiled_by, last_report().cache, scale.runs) == ("inductor", "miss", 1)
    assert "meta" in last_report().reason


def uncompilable(x):
    """No IR type describes a tensor of 4-bit pairs."""
    return x.sin(), x.view(torch.uint8).view(torch.float4_e2m1fn_x2).shape[0] + x.view(torch.bits8).view(torch.uint8)


def test_a_graph_that_cannot_be_compiled_runs_eagerly():
    results = []

    def compile_twice():
        for _ in range(2):
            torch.compiler.reset()
            results.append(compiled(uncompilable, strict=False, compiler="native")(X)[0])

    with (
        fxfarm.register_pass("pre_grad", Scale(2), name="first"),
        fxfarm.register_pass("joint", Scale(3), name="later"),
    ):
        (warning,) = warnings_of(compile_twice)
    assert_close(results, [X.sin() * 6] * 2)
    assert "does not know the dtype" in warning
    assert (last_report().compiled_by, last_report().cache, last_report().tracer) == ("eager", "bypass", None)
    with pytest.raises(RuntimeError, match="does not know the dtype"):
        compiled(uncompilable)(X)


def test_a_farm_that_cannot_start_fails_no_job(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("FXFARM_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("FXFARM_SOCKET_DIR", str(tmp_path / "file"))
    (warning,) = warnings_of(lambda: assert_close(compiled(lambda x: x.sin(), strict=False)(X), X.sin()))
    assert "set FXFARM_SOCKET_DIR" in warning


def test_a_long_wait_says_what_it_is_for_and_ctrl_c_ends_it(monkeypatch):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs start with it ignored.

    class Interrupt(logging.Handler):
        def emit(self, record):
            messages.append(record.getMessage())
            os.kill(os.getpid(), signal.SIGINT)

    messages, handler = [], Interrupt(logging.WARNING)
    monkeypatch.setattr(conversation, "PATIENCE", 0.1)
    monkeypatch.setattr(logging.getLogger("fxfarm"), "handlers", [handler])
    with socket.create_server(("127.0.0.1", 0)) as mute, pytest.raises(KeyboardInterrupt):
        compiled(lambda x: x.sin(), url=f"tcp://127.0.0.1:{mute.getsockname()[1]}", strict=False)(X)
    assert "has waited 0 s, now for the farm" in messages[0]
    handler.setLevel(logging.CRITICAL)
    assert_close(compiled(lambda x: x.cos())(X), X.cos())


def test_threads_compile_at_once():
    results = {}

    def work(power):
        results[power] = compiled(lambda x: x**power + 1)(X)

    threads = [threading.Thread(target=work, args=(power,)) for power in range(2, 6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_close(results, {power: X**power + 1 for power in range(2, 6)})


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_runs_and_compiles():
    sine = compiled(lambda x: x.sin())
    sine(X)
    if (child := os.fork()) == 0:
        try:
            assert_close((sine(X), compiled(lambda x: x.cos())(X)), (X.sin(), X.cos()))
            os._exit(len(fxfarm.reports()))
        finally:
            os._exit(100)
    assert_close(compiled(lambda x: x.tan())(X), X.tan())
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1


@pytest.mark.parametrize("tracer", ["native", "client"])
def test_dynamos_own_guards_hold_and_are_not_proved_again(tracer, monkeypatch):
    def function(x):
        return x.sin() if (x.shape[0] + 1) * (x.shape[1] + 2) % 5 == 0 else x.cos()

    decoded, decode = [], SymbolTable.decode
    monkeypatch.setattr(SymbolTable, "decode", lambda table, expr: decoded.append(expr) or decode(table, expr))
    run = compiled(function, dynamic=True, tracer=tracer)
    for x in (torch.rand(4, 6), torch.rand(5, 6), torch.rand(9, 7)):
        assert_close(run(x), function(x))
    assert "mod" not in repr(decoded)


def test_a_compiled_module_can_be_pickled():
    model = torch.compile(torch.nn.Sequential(torch.nn.Linear(4, 2)), backend="fxfarm")
    expected = model(X)
    assert_close(pickle.loads(pickle.dumps(model))(X), expected)
