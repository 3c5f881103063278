"""Level 0 for graphs that Inductor builds. They call only ATen, since the stand-in cannot run Triton's binaries."""

import contextlib
import threading
import uuid
from unittest import mock

import fxfarm
import pytest
import torch
from fxfarm.capture import gpus
from fxfarm.client import busy_gpus
from fxfarm.frames import compilers
from fxfarm.frames.current import why_unchecked
from fxfarm.inductor.settings import Setup
from support import gpu
from support.farm import wait_for
from support.gpu import triton_driver
from torch._dynamo import convert_frame
from torch._dynamo.utils import counters
from torch._inductor import compile_fx
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close

pytestmark = pytest.mark.skipif(why_unchecked() is not None, reason="level 0 is off")


@pytest.fixture(autouse=True)
def by_inductor(native_compiler, monkeypatch):
    triton_driver.install()
    monkeypatch.setenv("FXFARM_COMPILER", "inductor")
    monkeypatch.setenv("FXFARM_CACHE_TAG", uuid.uuid4().hex)


def layers(device="cuda:0", dtype=None):
    return torch.nn.Sequential(*(torch.nn.Linear(8, 8, bias=False, device=device, dtype=dtype) for _ in range(2)))


def matrix(device="cuda:0", offset=0, dtype=None):
    return torch.randn(64 + offset, device=device, dtype=dtype)[offset:].view(8, 8)


def start(function, *args, **settings):
    """As a new process would. Gives the compiled function, its first result and its report."""
    torch.compiler.reset()
    compiled = torch.compile(function, backend="fxfarm", **settings)
    return compiled, compiled(*args), fxfarm.reports()[-1]


def without_dynamo():
    return mock.patch.object(convert_frame, "trace_frame", side_effect=AssertionError("Dynamo ran"))


def gradients(model, result):
    return torch.autograd.grad(result, [*model.parameters()], torch.ones_like(result))


@pytest.mark.filterwarnings("ignore:.*goes to Inductor")
@pytest.mark.parametrize("options", [{}, {"compiler": "auto", "strict": False}], ids=["inductor", "auto"])
def test_a_hit_gives_eagers_results_and_gradients(options):
    first = start(layers(), matrix(), options=options)[2]
    model, x, state = layers(), matrix(), torch.cuda.get_rng_state()
    with without_dynamo():
        compiled, result, report = start(model, x, options=options)
    assert (first.cache, report.level, report.compiled_by, report.key) == ("miss", 0, "inductor", first.key)
    assert torch.equal(torch.cuda.get_rng_state(), state)
    assert_close((result, gradients(model, result)), (model(x), gradients(model, model(x))))
    assert_close(compiled(shifted := matrix(offset=1)), model(shifted))


def infer(device="cuda:0", offset=0, of_weight=0, **options):
    model, x = layers(device, torch.bfloat16), matrix(device, offset, torch.bfloat16)
    model[1].weight = torch.nn.Parameter(matrix(device, of_weight, torch.bfloat16))
    with torch.inference_mode():
        _, result, report = start(model, x, options=options)
        assert_close(result, model(x))
    return report


@contextlib.contextmanager
def another_architecture():
    properties = torch.cuda.get_device_properties(0)
    other = mock.Mock(
        wraps=properties, **{name: getattr(properties, name) for name in dir(properties) if name[0] != "_"}
    )
    other.minor += 1
    with mock.patch.object(torch.cuda, "get_device_properties", lambda *_: other):
        yield


def test_all_that_is_in_the_graphs_key_makes_a_miss():
    usual = contextlib.nullcontext
    cases = {
        "the misalignment of fn.1.weight: 0 bytes -> 2 bytes": (usual, {"of_weight": 1}),
        "the misalignment of args[0]": (usual, {"offset": 1}),
        "the current GPU: cuda:0 -> cuda:1": (lambda: torch.cuda.device(1), {}),
        "Inductor's setting epilogue_fusion": (usual, {"epilogue_fusion": False}),
        "Inductor's setting cuda:0": (another_architecture, {}),
        "Inductor's setting attention": (lambda: sdpa_kernel([SDPBackend.MATH, SDPBackend.FLASH_ATTENTION]), {}),
        "Inductor's setting cuDNN": (lambda: torch.backends.cudnn.flags(enabled=True), {}),
        # In the frame's own key, so that no rank waits for the compile of another index.
        "GPUs cuda:0 -> cuda:1": (usual, {"device": "cuda:1"}),
        "autocast": (lambda: torch.autocast("cuda", torch.bfloat16), {}),
    }
    infer()
    for words, (surroundings, arguments) in cases.items():
        with surroundings():
            report = infer(**arguments)
            assert (report.cache, words in report.traced_because) == ("miss", True), report.traced_because
            assert infer(**arguments).level == 0
    assert infer(offset=8).level == 0


def test_a_loaded_frame_is_replayed():
    start(layers("cuda:1"), matrix("cuda:1"), mode="reduce-overhead")
    model, skips = layers("cuda:1"), counters["inductor"]["cudagraph_skips"]
    with without_dynamo():
        compiled, result, report = start(model, matrix("cuda:1"), mode="reduce-overhead")
    gradients(model, result)
    for _ in range(3):
        gpu.clear_activity()
        result = compiled(x := matrix("cuda:1"))
        assert_close((result, gradients(model, result)), (model(x), gradients(model, model(x))))
        with torch.no_grad():
            model[0].weight.mul_(2)
    assert (report.level, gpu.counts().graph_launches, counters["inductor"]["cudagraph_skips"]) == (0, 2, skips)
    assert model[0].weight._dynamo_static_input_type == "unguarded"


def test_an_input_that_is_static_by_chance_is_not_stored():
    def product(model, x):
        return model(x)

    model = layers()
    model.register_buffer("unread", matrix())
    with torch.no_grad():
        assert "static" in start(product, model, model.unread)[2].traced_because
        assert start(product, model, matrix())[2].cache == "miss"


def test_what_surrounds_a_call_keeps_it_from_a_stored_frame():
    def squared(x):
        return x @ x

    compiled = start(squared, x := matrix())[0]
    with torch._dynamo.override_cudagraphs(fwd=False):
        assert "override_cudagraphs" in start(squared, x)[2].traced_because
    torch.compiler.reset()
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        x.neg()
        with pytest.raises(RuntimeError, match="during CUDA graph capture"):
            compiled(x)


class Box:
    def __init__(self, x):
        self.x = x


@pytest.fixture
def received(monkeypatch):
    """GPU 1 waits for another rank until this event is set."""
    event, usual = threading.Event(), torch.cuda.synchronize

    def synchronize(device=None):
        if device == "cuda:1":
            event.wait()
        usual(device)

    monkeypatch.setattr(torch.cuda, "synchronize", synchronize)
    monkeypatch.setattr(busy_gpus, "WITH_A_LEASE", 0.2)
    monkeypatch.setattr(busy_gpus, "WITHOUT_A_LEASE", 0.3)
    monkeypatch.setattr(busy_gpus, "_latest", {})
    yield event
    event.set()
    for each in busy_gpus._latest.values():
        each.join()


@pytest.mark.parametrize("lease", ["frame", "frame whose GPU is not seen", "graph", "traced graph"])
def test_no_lease_is_held_while_the_gpu_waits_for_another_rank(lease, received, farm, monkeypatch):
    def holding_nothing(usual):
        def run(*args, **kwargs):
            wait_for(lambda: not coordinator.metrics()["fxfarm_open_jobs"], timeout=10)
            return usual(*args, **kwargs)

        return run

    coordinator, x = farm.serve(workers=0), matrix("cuda:1")
    options = {"url": coordinator.url, "skip_dynamo": lease.startswith("frame")}
    function, args = (lambda box: box.x @ box.x, (Box(x),)) if "not seen" in lease else (torch.mm, (x, x))
    if lease == "traced graph":
        monkeypatch.setattr(Setup, "hidden_setting", lambda _: "a setting")
    with monkeypatch.context() as patch:
        patch.setattr(compile_fx, "fx_codegen_and_compile", holding_nothing(compile_fx.fx_codegen_and_compile))
        if lease == "frame":
            patch.setattr(convert_frame, "trace_frame", holding_nothing(convert_frame.trace_frame))
        _, result, report = start(function, *args, options=options)
    assert_close(result, function(*args))
    assert report.cache == "miss"
    assert not options["skip_dynamo"] or "its GPU was busy" in report.traced_because
    assert start(function, *args, options=options)[2].cache == "hit"


def test_a_gpu_that_is_busy_for_a_while_costs_no_entry_and_a_hit_does_not_wait(received, monkeypatch):
    monkeypatch.setattr(busy_gpus, "WITHOUT_A_LEASE", 60)
    threading.Timer(0.6, received.set).start()
    assert start(layers("cuda:1"), matrix("cuda:1"))[2].cache == "miss"
    monkeypatch.setattr(busy_gpus, "stay_busy", None)
    for level in (0, 1):
        assert start(layers("cuda:1"), matrix("cuda:1"), options={"skip_dynamo": level == 0})[2].level == level


def test_a_trace_may_settle_the_order_of_attentions_kernels(monkeypatch):
    """PyTorch does that only once in a process, so here it is made up."""
    gpus.settle_attention_order()
    settled, trace = torch._C._get_sdp_priority_order(), convert_frame.trace_frame

    def settle():
        torch._C._set_sdp_priority_order(settled)

    monkeypatch.setattr(compilers, "settle_attention_order", settle)
    monkeypatch.setattr(convert_frame, "trace_frame", lambda *args, **kwargs: settle() or trace(*args, **kwargs))
    for level in (None, 0):
        torch._C._set_sdp_priority_order(settled[::-1])
        assert infer().level == level
