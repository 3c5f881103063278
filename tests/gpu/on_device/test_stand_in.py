"""PyTorch's CUDA ops, streams and graphs work on the stand-in GPUs."""

import copy
import ctypes
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from ctypes import byref, c_void_p

import pytest
import torch
import torch.nn.functional as F
from support import gpu
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close

DOUBLE = b"""
.version 8.0
.target sm_80
.address_size 64
.visible .entry double_each(.param .u64 values)
{
  .reg .b32 %r<2>;
  .reg .f32 %f<3>;
  .reg .b64 %rd<5>;
  ld.param.u64 %rd1, [values];
  cvta.to.global.u64 %rd2, %rd1;
  mov.u32 %r1, %tid.x;
  mul.wide.u32 %rd3, %r1, 4;
  add.s64 %rd4, %rd2, %rd3;
  ld.global.f32 %f1, [%rd4];
  add.rn.f32 %f2, %f1, %f1;
  st.global.f32 [%rd4], %f2;
  ret;
}
"""

FAIL = b"""
.version 8.0
.target sm_80
.address_size 64
.extern .func __assertfail(.param .b64 a, .param .b64 b, .param .b32 c, .param .b64 d, .param .b64 e);
.global .align 1 .b8 text[5] = {111, 111, 112, 115, 0};
.visible .entry fail()
{
  .reg .b64 %rd<3>;
  mov.u64 %rd1, text;
  cvta.global.u64 %rd2, %rd1;
  {
    .param .b64 message;
    .param .b64 file;
    .param .b32 line;
    .param .b64 function;
    .param .b64 width;
    st.param.b64 [message], %rd2;
    st.param.b64 [file], %rd2;
    st.param.b32 [line], 1;
    st.param.b64 [function], %rd2;
    st.param.b64 [width], 1;
    call.uni __assertfail, (message, file, line, function, width);
  }
  ret;
}
"""


@pytest.fixture(autouse=True)
def no_fault_is_left():
    gpu.clear_activity()
    yield
    assert gpu.take_fault() is None


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.norm, self.last_norm = nn.Embedding(11, 16), nn.LayerNorm(16), nn.RMSNorm(16)
        self.heads, self.hidden, self.logits = nn.Linear(16, 48, bias=False), nn.Linear(16, 16), nn.Linear(16, 11)

    def forward(self, tokens):
        x = self.embedding(tokens)
        query, key, value = self.heads(self.norm(x)).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        x = x + F.scaled_dot_product_attention(query, key, value, is_causal=True).transpose(1, 2).flatten(2)
        x = x + F.gelu(self.hidden(x))
        return F.cross_entropy(self.logits(self.last_norm(x)).flatten(0, 1), tokens.roll(1, 1).flatten())


def losses_of_training(device, autocast=False, wrap=lambda model: model):
    torch.manual_seed(0)
    model, tokens = Transformer().to(device), torch.randint(11, (3, 6)).to(device)
    optimizer, forward, losses = torch.optim.Adam(model.parameters(), 0.02, foreach=True), wrap(model), []
    for _ in range(3):
        with torch.autocast(tokens.device.type, torch.bfloat16, enabled=autocast):
            losses.append(forward(tokens))
        optimizer.zero_grad()
        losses[-1].backward()
        optimizer.step()
    assert losses[-1].device == tokens.device
    return torch.stack(losses).detach().cpu()


@pytest.mark.parametrize("device", ["cuda", "cuda:1"])
@pytest.mark.parametrize(("autocast", "tolerance"), [(False, 1e-5), (True, 2e-2)])
def test_training_equals_the_cpus(device, autocast, tolerance):
    assert_close(losses_of_training(device, autocast), losses_of_training("cpu", autocast), atol=tolerance, rtol=0)


def test_aot_autograd_trains():
    compiled = losses_of_training("cuda", wrap=lambda model: torch.compile(model, backend="aot_eager", fullgraph=True))
    assert_close(compiled, losses_of_training("cpu"))


def test_dynamo_does_not_compile_the_kernels():
    graphs = []

    def skipped(x):
        return x.sin()

    skipped = torch.compiler.disable(skipped, recursive=False)
    compiled = torch.compile(lambda x: skipped(x + 1), backend=lambda graph, _: graphs.append(graph) or graph)
    assert_close(compiled(torch.zeros(2, device="cuda")).cpu(), torch.ones(2).sin())
    assert len(graphs) == 1


@pytest.mark.parametrize("backend", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"])
def test_each_fused_attention_equals_the_cpus(backend):
    def results(*inputs):
        output = F.scaled_dot_product_attention(*(each.requires_grad_() for each in inputs), is_causal=True)
        return [each.float().cpu() for each in (output, *torch.autograd.grad(output.square().sum(), inputs))]

    inputs = torch.randn(3, 2, 2, 5, 8).half()
    with sdpa_kernel(getattr(SDPBackend, backend)):
        actual = results(*(each.cuda() for each in inputs))
    assert_close(actual, results(*(each.float() for each in inputs)), atol=1e-2, rtol=1e-2)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Sequential(nn.Conv1d(4, 4, 3, groups=4), nn.BatchNorm1d(4).eval(), nn.LogSigmoid()),
        lambda: nn.LSTM(5, 3),
        lambda: nn.GRU(5, 3),
    ],
)
def test_layers_that_take_another_path_on_a_gpu(make):
    def gradients(layer, x):
        return [each.cpu() for each in torch.autograd.grad(layer(x)[0].square().sum(), list(layer.parameters()))]

    layer, x = make(), torch.randn(2, 4, 5)
    assert_close(gradients(copy.deepcopy(layer).cuda(), x.cuda()), gradients(layer, x))


def test_statistics_of_half_precision_are_float32():
    x = torch.randn(3, 8).half()
    output, mean, _ = torch.native_layer_norm(x.cuda(), [8], None, None, 1e-5)
    assert output.dtype == torch.float16
    assert_close(mean.cpu(), x.float().mean(1, keepdim=True))
    assert_close(x.cuda().softmax(1, dtype=torch.float32).cpu(), x.float().softmax(1))


def test_devices_do_not_mix():
    x = torch.arange(3.0, device="cuda")
    assert (x + torch.tensor(1.0))[torch.tensor([2])].tolist() == [3]
    for other in ("cpu", "cuda:1"):
        with pytest.raises(RuntimeError, match="on the same device"):
            x + torch.ones(3, device=other)


def test_what_waits_is_counted():
    x = torch.ones(3, device="cuda")
    assert (x * 2).is_cuda and gpu.counts().synchronizations == 0
    x.sum().item()
    x.nonzero()
    assert gpu.counts().synchronizations == 2


def test_random_ops_follow_the_cuda_generator():
    cpu_state, state = torch.get_rng_state(), torch.cuda.get_rng_state()
    first, second = (F.dropout(torch.rand(64, device="cuda")) for _ in range(2))
    torch.cuda.set_rng_state(state)
    assert torch.equal(F.dropout(torch.rand(64, device="cuda")), first) and not torch.equal(first, second)
    assert torch.equal(torch.get_rng_state(), cpu_state)


def test_the_host_cannot_read_device_memory():
    script = """
import ctypes, resource
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
address = ctypes.c_void_p()
assert ctypes.CDLL("libcuda.so.1").cudaMalloc(ctypes.byref(address), ctypes.c_size_t(4)) == 0
ctypes.string_at(address, 4)
"""
    assert subprocess.run([sys.executable, "-c", script], env=gpu.environment()).returncode == -signal.SIGSEGV


class Driver:
    """Each call gives the name of its status."""

    def __getattr__(self, call):
        library, name = ctypes.CDLL("libcuda.so.1"), ctypes.c_char_p()

        def named_status(*arguments):
            library.cuGetErrorName(getattr(library, call)(*arguments), byref(name))
            return name.value.decode().removeprefix("CUDA_").removeprefix("ERROR_")

        return named_status


@contextmanager
def loaded(text, entry):
    driver, context, module, function = Driver(), c_void_p(), c_void_p(), c_void_p()
    assert driver.cuInit(0) == driver.cuDevicePrimaryCtxRetain(byref(context), 0) == "SUCCESS"
    assert driver.cuCtxSetCurrent(context) == driver.cuModuleLoadDataEx(byref(module), text, 0, None, None) == "SUCCESS"
    assert driver.cuModuleGetFunction(byref(function), module, entry) == "SUCCESS"
    yield function
    assert driver.cuModuleUnload(module) == "SUCCESS"


@pytest.fixture
def double():
    """Launches the kernel on the current stream."""

    def launch(x):
        address, stream = c_void_p(x.data_ptr()), c_void_p(torch.cuda.current_stream().cuda_stream)
        parameters = (c_void_p * 1)(ctypes.addressof(address))
        return Driver().cuLaunchKernel(function, 1, 1, 1, x.numel(), 1, 1, 0, stream, parameters, None)

    with loaded(DOUBLE, b"double_each") as function:
        yield launch


def test_a_kernel_runs_on_a_side_stream(double):
    x, side = torch.arange(4.0, device="cuda"), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        y = x + 1
        assert double(y) == "SUCCESS"
    side.record_event().synchronize()
    assert y.tolist() == [2, 4, 6, 8]
    assert gpu.launches() == [gpu.Launch("double_each", 0, side.cuda_stream, (1, 1, 1), (4, 1, 1), False)]


@pytest.mark.parametrize("device", ["cpu", "cuda:1"])
def test_foreign_memory_is_a_sticky_fault(double, device):
    own = torch.ones(4, device="cuda")
    assert double(torch.ones(4, device=device)) == "SUCCESS"
    with pytest.raises(RuntimeError, match="illegal memory access"):
        own.cpu()
    assert double(own) == "ILLEGAL_ADDRESS"
    assert "double_each" in gpu.take_fault()
    assert own.tolist() == [1, 1, 1, 1]


def test_a_failed_assertion_shows_at_the_next_wait():
    with loaded(FAIL, b"fail") as function:
        assert Driver().cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, None, None, None) == "SUCCESS"
    with pytest.raises(RuntimeError, match="device-side assert triggered"):
        torch.cuda.synchronize()
    assert "oops" in gpu.take_fault()


def test_a_misused_driver_refuses(double):
    x = torch.ones(1025, device="cuda")
    assert double(x) == double(x[:0]) == "INVALID_VALUE"
    with torch.cuda.device(1):
        assert double(x[:4]) == "INVALID_HANDLE"
    with ThreadPoolExecutor(1) as new_thread:
        assert new_thread.submit(double, x[:4]).result() == "INVALID_CONTEXT"
    assert gpu.launches() == []


@pytest.mark.parametrize(("old", "new", "logged"), [(b"sm_80", b"sm_100", b".target"), (b"ret;", b"rest;", b"rest")])
def test_bad_ptx_is_logged(double, old, new, logged):
    log = ctypes.create_string_buffer(256)
    error_log_options = (ctypes.c_int * 2)(5, 6), (c_void_p * 2)(ctypes.addressof(log), len(log))
    status = Driver().cuModuleLoadDataEx(byref(c_void_p()), DOUBLE.replace(old, new), 2, *error_log_options)
    assert status == "INVALID_PTX" and logged in log.value


def test_a_graph_replays_kernels_ops_and_copies(double):
    x, total, graph = torch.ones(4, device="cuda"), torch.zeros(4, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = (x + 1).clone()
        assert double(y) == "SUCCESS"
        total += y
        noise = torch.rand(8, device="cuda")
    assert total.tolist() == [0] * 4
    graph.replay()
    first_noise = noise.clone()
    x.fill_(4)
    graph.replay()
    assert total.tolist() == [14] * 4 and not torch.equal(noise, first_noise)
    assert gpu.counts().graph_launches == 2 and [launch.captured for launch in gpu.launches()] == [True]


@pytest.mark.filterwarnings("ignore:The AccumulateGrad node's stream")
def test_graphed_training_equals_the_cpus():
    def graphed(model):
        replay = torch.cuda.make_graphed_callables(model, (torch.zeros(3, 6, dtype=torch.long, device="cuda"),))
        return lambda tokens: replay(tokens).clone()

    assert_close(losses_of_training("cuda", wrap=graphed), losses_of_training("cpu"))


def test_waiting_spoils_a_capture():
    driver, stream, x = Driver(), torch.cuda.Stream(), torch.ones(1, device="cuda")
    assert driver.cudaStreamBeginCapture(None, 0) == "STREAM_CAPTURE_UNSUPPORTED"
    assert driver.cudaStreamBeginCapture(c_void_p(stream.cuda_stream), 0) == "SUCCESS"
    with torch.cuda.stream(stream), pytest.raises(RuntimeError, match="not permitted when stream is capturing"):
        x.nonzero()
    assert driver.cudaStreamEndCapture(c_void_p(stream.cuda_stream), byref(c_void_p())) == "STREAM_CAPTURE_INVALIDATED"
