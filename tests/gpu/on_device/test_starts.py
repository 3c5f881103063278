"""Level 0 on a GPU. A process that has reset Dynamo finds frames as a new one would."""

import contextlib
import subprocess
import sys

import fxfarm
import pytest
import torch
import torch.nn.functional as F
from fxfarm.frames.current import why_unchecked
from support import gpu
from torch.nn.attention import SDPBackend, sdpa_kernel

pytestmark = pytest.mark.skipif(why_unchecked() is not None, reason="level 0 is off")


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(16, 16)

    def forward(self, x):
        heads = self.linear(x).tanh()
        return F.scaled_dot_product_attention(heads, heads, heads).float().sin()


def start(function, *args, **settings):
    """The result, and the level that served it."""
    torch.compiler.reset()
    return torch.compile(function, backend="fxfarm", **settings)(*args), fxfarm.reports()[-1].level


def step(device="cuda:0", **settings):
    model, x = Block().to(device), torch.randn(1, 2, 8, 16, device=device)
    result, level = start(model, x, **settings)
    torch.testing.assert_close(
        *((each, torch.autograd.grad(each.sum(), model.linear.weight)) for each in (result, model(x))),
        rtol=0.05,
        atol=0.05,
    )
    return level


@pytest.mark.parametrize(
    ("device", "surroundings"),
    [
        ("cuda:1", contextlib.nullcontext),
        ("cpu", contextlib.nullcontext),
        ("cuda:0", lambda: torch.autocast("cuda", torch.bfloat16)),
        ("cuda:0", lambda: sdpa_kernel([SDPBackend.MATH, SDPBackend.FLASH_ATTENTION])),
    ],
    ids=["index", "cpu", "autocast", "attention"],
)
def test_a_frame_is_stored_for_each_device_and_setting(device, surroundings):
    step()
    with surroundings():
        assert step(device) != 0
        assert step(device) == 0
    assert step() == 0


def test_another_architecture_traces_again(monkeypatch):
    step()
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_: (8, 0))
    assert step() is None
    assert "cuda_capability" in fxfarm.reports()[-1].traced_because


def test_a_call_without_an_index_follows_the_current_device():
    def made(count):
        return torch.arange(count, device="cuda").cos()

    for index, level in ((0, None), (1, 1), (1, 0), (0, 0)):
        with torch.cuda.device(index):
            result, served_at = start(made, 5)
        assert (result.device.index, served_at) == (index, level)


def test_a_frame_on_the_cpu_asks_for_no_stream_of_another_gpu():
    def halved(x):
        return x / 2

    for index, level in ((0, None), (1, 1), (1, 0)):
        with torch.cuda.device(index):
            assert start(halved, torch.ones(3))[1] == level


def test_auto_does_not_load_what_native_has_stored():
    weight = torch.ones(3, device="cuda")

    def doubled():
        return weight * 2

    start(doubled)
    with pytest.raises(Exception, match="unless the option compiler is 'native'"):
        start(doubled, options={"compiler": "auto"})


def test_a_loaded_frame_is_replayed_and_differentiated_twice():
    def noisy(x):
        return (x * torch.rand_like(x)).sin().sum()

    def penalty(function):
        torch.manual_seed(0)
        (gradient,) = torch.autograd.grad(function(x), x, create_graph=True)
        return torch.autograd.grad(gradient.square().sum(), x)

    x = torch.randn(9, device="cuda:1", requires_grad=True)
    start(noisy, x)
    torch.compiler.reset()
    compiled, known = torch.compile(noisy, backend="fxfarm", mode="reduce-overhead"), len(fxfarm.reports())
    for _ in range(4):
        torch.testing.assert_close(penalty(compiled), penalty(noisy))
    assert fxfarm.reports()[known].level == 0
    assert gpu.counts().graph_launches > 0


def test_an_optimizer_is_traced_in_each_process():
    for _ in range(2):
        weight = torch.nn.Parameter(torch.ones(4, device="cuda"))
        weight.grad = torch.ones_like(weight)
        assert start(torch.optim.Adam([weight]).step)[1] != 0
    assert "optimizer" in fxfarm.reports()[-1].traced_because


def test_a_file_from_aot_compile_is_refused():
    weight = torch.ones(3, device="cuda")

    def scaled(factor):
        return weight * factor

    with pytest.raises(fxfarm.errors.UnsupportedError, match="not on the CPU"):
        torch.compile(scaled, backend="fxfarm", fullgraph=True).aot_compile(((torch.tensor(2.0),), {}))


def test_a_property_of_the_gpu_that_the_code_reads_is_checked(monkeypatch):
    def fitted(x):
        return x + (torch.cuda.get_device_properties(x.device).total_memory > 1)

    x, properties = torch.zeros(3, device="cuda"), torch.cuda._CudaDeviceProperties
    monkeypatch.setattr(properties, "total_memory", property(lambda _: 2))
    start(fitted, x)
    monkeypatch.setattr(properties, "uuid", property(lambda _: "another"))
    assert start(fitted, x)[1] == 0
    monkeypatch.setattr(properties, "total_memory", property(lambda _: 1))
    assert start(fitted, x)[0].sum() == 0
    assert "total_memory 2 -> total_memory 1" in fxfarm.reports()[-1].traced_because


def test_a_file_from_aot_compile_runs_on_a_machine_without_a_gpu(tmp_path):
    function = torch.compile(lambda x: x.add_(1) * 2, backend="fxfarm", fullgraph=True)
    function.aot_compile(((torch.ones(3),), {})).save_compiled_function(tmp_path / "saved")
    load = "import sys, torch; print(torch.compiler.load_compiled_function(open(sys.argv[1], 'rb'))(torch.ones(3)))"
    # A child gets no stand-in.
    assert (
        subprocess.check_output([sys.executable, "-c", load, tmp_path / "saved"], text=True) == "tensor([4., 4., 4.])\n"
    )
