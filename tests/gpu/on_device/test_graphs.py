"""What is compiled for a GPU, by both tracers."""

import copy

import fxfarm
import pytest
import torch
import torch.nn.functional as F
from fxfarm.errors import FxfarmWarning
from support import gpu
from support.conformance.models import check_model
from support.eager import assert_like_eager, compile_afresh
from torch.nn.attention import SDPBackend, sdpa_kernel

both_tracers = pytest.mark.parametrize("tracer", ["native", "client"])


def randn(*sizes, dtype=torch.float32, device="cuda"):
    return torch.randn(sizes, dtype=dtype, device=device, requires_grad=True)


@pytest.mark.parametrize(
    ("name", "dynamic", "dtype"),
    [("mistral", True, torch.bfloat16), ("roberta", False, torch.float32), ("regnet", False, torch.float32)],
    ids=str,
)
def test_a_training_step_is_traced_natively_and_runs_kernels(name, dynamic, dtype):
    check_model(name, True, dynamic, dtype)
    assert fxfarm.reports()[-1].tracer == "native"
    assert len(gpu.launches()) > 10


@both_tracers
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_products_and_random_numbers_go_to_aten_and_the_rest_is_fused(tracer, dtype):
    def block(x, w):
        return F.dropout(F.layer_norm(F.gelu(x @ w), (48,)), 0.25).softmax(-1)

    (report,) = assert_like_eager(
        block, randn(9, 20, dtype=dtype), randn(20, 48, dtype=dtype), options={"tracer": tracer}
    )
    assert set(report.aten_calls) == {"aten.mm.default", "aten.native_dropout.default"}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_batch_norm_by_running_statistics_is_fused(dtype):
    def norms(x, weight, mean, variance):
        with_statistics = torch._native_batch_norm_legit(x, weight, weight, mean, variance, False, 0.1, 1e-5)
        return F.batch_norm(x, mean, variance, weight, weight).relu(), *with_statistics

    statistics = torch.rand(2, 5, dtype=dtype, device="cuda") + 0.5
    inputs = randn(3, 5, 4, 4, dtype=dtype), randn(5, dtype=dtype), *(each.clone() for each in statistics)
    (report,) = assert_like_eager(norms, *inputs)
    assert not report.aten_calls


@both_tracers
def test_dropping_everything_draws_nothing(tracer):
    assert_like_eager(lambda x: F.dropout(x, 1.0) + torch.rand_like(x), randn(9), options={"tracer": tracer})


@both_tracers
@pytest.mark.parametrize("kernel", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION", "MATH"])
def test_attention_takes_eagers_kernel(tracer, kernel):
    mask = None if kernel == "FLASH_ATTENTION" else torch.ones(2, 1, 13, 13, device="cuda").tril(-1) > 0

    def attend(x, mask):
        return F.scaled_dot_product_attention(*x.permute(2, 0, 3, 1, 4), mask, is_causal=mask is None) * 2

    with sdpa_kernel(getattr(SDPBackend, kernel)):
        (report,) = assert_like_eager(
            attend, randn(2, 13, 3, 2, 16, dtype=torch.bfloat16), mask, options={"tracer": tracer}
        )
    op = f"aten._scaled_dot_product_{kernel.lower()}"
    assert set(report.aten_calls) == (
        {"aten.bmm.default"} if kernel == "MATH" else {f"{op}.default", f"{op}_backward.default"}
    )


@both_tracers
def test_scalars_on_the_cpu_are_arguments_of_kernels(tracer):
    def scaled(x, factor, count):
        count += 1
        return x * factor.sqrt() + count

    (report,) = assert_like_eager(scaled, randn(50), torch.tensor(3.0), torch.tensor(7), options={"tracer": tracer})
    assert "aten.mul.Tensor" not in report.aten_calls


def test_half_types_take_scalars_in_float32():
    def scaled(x, factor):
        return factor * x, x * factor, (x - 60000) + 1e5, torch.add(x, x, alpha=1e5)

    x = torch.full((9,), 2.0**-10, dtype=torch.float16, device="cuda")
    results = compile_afresh(scaled)(x, torch.tensor(1e5))
    assert [each[0].item() for each in results] == [97.625, 97.625, 40000, 97.6875]


def test_inputs_that_overlap_stay_on_their_device():
    def overlapping():
        x = torch.arange(8.0, device="cuda")
        return x[:4], x[2:6]

    assert_like_eager(lambda a, b: (a.add_(1), b * 2)[1], make_args=overlapping)


def test_a_write_that_pytorch_traces_wrongly_is_refused():
    def total(x, out):
        return torch.sum(x, 0, out=out)

    with pytest.raises(Exception, match="another dtype"):
        compile_afresh(total)(torch.full((3,), 0.6, device="cuda"), torch.zeros((), dtype=torch.long, device="cuda"))


def test_a_second_gradient_of_fused_attention_raises_as_in_eager():
    x = randn(1, 2, 8, 16)
    mixed = compile_afresh(lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.5))(x)
    (gradient,) = torch.autograd.grad(mixed.square().sum(), x, create_graph=True)
    with pytest.raises(Exception, match="efficient_attention_backward"):
        gradient.sum().backward()


def test_a_float_that_changes_needs_no_copy_and_no_further_compile():
    x, compiled = torch.randn(9, device="cuda"), compile_afresh(lambda x, rate: x * rate + 1, dynamic=True)
    known = len(fxfarm.reports())
    gpu.clear_activity()
    results = [compiled(x, rate) for rate in (0.5, 0.25, 3.0)]
    assert gpu.counts().copies_to_device == gpu.counts().synchronizations == 0
    torch.testing.assert_close(results[-1], x * 3 + 1)
    assert len(fxfarm.reports()) == known + 1


def test_tensors_move_between_devices_with_their_gradients():
    def mixed(x, y, index):
        table = torch.tensor([1.0, 2.0, 3.0], device="cuda")
        return (x[index] + y.sin().cuda() * table).cpu().cos(), x.sum() + torch.arange(3).sum(), torch.zeros(2)

    (report,) = assert_like_eager(mixed, randn(5), randn(3, device="cpu"), torch.tensor([4, 0, 2]))
    assert report.tracer == "client"


def test_autocast_follows_the_gpus_lists_and_is_in_the_key():
    def block(x, w):
        return (x @ w).softmax(-1), (x @ w).relu()

    args, keys = (randn(4, 8), randn(8, 8)), set()
    for dtype in (torch.float16, torch.bfloat16):
        with torch.autocast("cuda", dtype):
            compiled, eager = compile_afresh(block)(*args), block(*args)
        torch.testing.assert_close(compiled, eager)
        keys.add(fxfarm.reports()[-1].key)
    assert len(keys) == 2


def test_all_gpus_share_an_entry_which_the_cpu_does_not():
    def shifted(x):
        return x.tan() + torch.arange(6, device=x.device) + torch.rand(6, device=x.device).floor()

    first, second, on_cpu = (
        assert_like_eager(shifted, randn(6, device=each))[0] for each in ("cuda:0", "cuda:1", "cpu")
    )
    assert (second.key, second.cache) == (first.key, "hit")
    assert on_cpu.key != first.key
    assert {launch.device for launch in gpu.launches()} == {0, 1}
    assert torch.cuda.current_device() == 0


def test_two_gpus_in_one_graph_are_refused_by_name():
    with pytest.raises(Exception, match="tensors on cuda:0 and on cuda:1"):
        compile_afresh(lambda x: x.to("cuda:1") + 1)(randn(3))


def test_auto_leaves_a_gpu_to_inductor():
    with pytest.raises(Exception, match="unless the option compiler is 'native'"):
        compile_afresh(lambda x: x + 1, options={"compiler": "auto"})(randn(3))


def test_an_older_gpu_runs_op_by_op(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_: (7, 5))
    x = randn(3)
    with pytest.warns(FxfarmWarning, match="sm_80 or later, not sm_75"):
        torch.testing.assert_close(compile_afresh(lambda x: x + 1, options={"strict": False})(x), x + 1)
    assert fxfarm.reports()[-1].compiled_by == "eager"


@pytest.mark.parametrize("stage", ["pre_grad", "joint", "post_grad"])
def test_a_python_pass_sees_the_devices(stage):
    seen = set()

    def look(graph):
        for node in graph.nodes:
            value = node.meta.get("val", node.meta.get("example_value"))
            seen.update([str(value.device)] if isinstance(value, torch.Tensor) else [])

    fxfarm.register_pass(stage, look, uuid=f"look at {stage}", fingerprint=False)
    assert_like_eager(
        lambda x, scale: x.exp() * scale + torch.ones(4, device=x.device), randn(4, device="cuda:1"), torch.tensor(2.0)
    )
    assert seen == {"cpu", "cuda:1"}


def test_a_gradient_penalty_draws_what_the_forward_pass_drew():
    def penalty(function):
        torch.manual_seed(0)
        x = randn(40)
        (gradient,) = torch.autograd.grad(function(x), x, create_graph=True)
        return torch.autograd.grad(gradient.square().sum(), x), torch.rand(2, device="cuda")

    def noisy(x):
        return (x * torch.rand_like(x) * torch.rand(())).sin().sum()

    torch.testing.assert_close(penalty(compile_afresh(noisy)), penalty(noisy))


@pytest.mark.parametrize("foreach", [False, True])
def test_the_small_kernels_of_an_optimizer_share_launches(foreach):
    start = torch.nn.ParameterList(torch.randn(8 * (1 + index % 5), device="cuda") for index in range(90))

    def trained(compiler):
        weights = copy.deepcopy(start)
        optimizer = torch.optim.AdamW(weights, foreach=foreach, capturable=True)
        step = compiler(optimizer.step)
        for _ in range(2):
            for weight in weights:
                weight.grad = weight.detach().sin()
            gpu.clear_activity()
            step()
        return list(weights)

    eager = trained(lambda step: step)
    torch.testing.assert_close(trained(torch.compile(backend="fxfarm")), eager)
    assert 0 < len(gpu.launches()) <= 12
