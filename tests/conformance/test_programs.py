"""What real programs do around and inside a compiled graph."""

import copy
import functools
import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import fxfarm
import pytest
import torch
import torch.nn.functional as F
from support.eager import assert_like_eager, compare, compile_afresh
from torch import nn
from torch.utils.checkpoint import checkpoint


def leaf(*shape):
    return torch.randn(*shape, requires_grad=True)


def mlp():
    return nn.Sequential(nn.Linear(8, 16), nn.LayerNorm(16), nn.GELU(), nn.Linear(16, 4))


def apply(module, x):
    return module(x)


def test_autocast_inside_and_around_the_graph():
    def f(module, x):
        with torch.autocast("cpu"):
            return module(x)

    assert_like_eager(f, mlp(), leaf(5, 8), wide=apply)
    compiled = compile_afresh(apply)
    assert_like_eager(lambda module, x: f(module, x) * 2, mlp(), leaf(5, 8), wide=lambda module, x: module(x) * 2)
    module, x = mlp(), leaf(5, 8)
    with torch.autocast("cpu"):
        torch.testing.assert_close(compiled(module, x), module(x), rtol=0, atol=0.02)
    torch.testing.assert_close(compiled(module, x), module(x))


def test_inference_mode():
    def f(module, x, total):
        total += 1
        return module(x), x[1:]

    module = mlp()
    with torch.inference_mode():
        assert_like_eager(f, make_args=lambda: (module, torch.ones(5, 8), torch.zeros(3)), gradients=False)
        assert compile_afresh(apply)(module, torch.ones(5, 8)).is_inference()


def test_grad_mode_that_changes_inside():
    def f(x):
        with torch.no_grad():
            scale, view = x.abs().max(), x[1:]
        torch.set_grad_enabled(False)
        return x * scale, view

    with torch.enable_grad():
        x = leaf(4)
        product, view = compile_afresh(f)(x)
        assert not torch.is_grad_enabled()
    assert (product.requires_grad, view.requires_grad, view.grad_fn) == (False, True, None)


def test_graph_breaks():
    def f(x):
        y = x.sin()
        torch._dynamo.graph_break()
        y.mul_(2)
        return y.cos() if y.sum().item() > 0 else y.tanh()

    assert len(assert_like_eager(f, leaf(7), fullgraph=False)) >= 3


def saved_bytes(function, *args):
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.nbytes) or t, lambda t: t):
        function(*args)
    return sum(sizes)


def test_activation_checkpointing_saves_less_and_keeps_the_dropout_mask():
    def block(x, weight):
        return F.dropout((x @ weight).tanh() @ weight.t(), 0.2).sin()

    def plain(x, weight):
        return block(block(x, weight), weight)

    def checkpointed(x, weight):
        return checkpoint(block, checkpoint(block, x, weight, use_reentrant=False), weight, use_reentrant=False)

    args = leaf(64, 8), leaf(8, 32)
    assert_like_eager(checkpointed, *args)
    assert saved_bytes(compile_afresh(checkpointed), *args) < saved_bytes(compile_afresh(plain), *args) / 2


def test_checkpointing_around_a_compiled_function():
    compiled, x = compile_afresh(lambda x: x.exp().sin()), leaf(5)
    (gradient,) = torch.autograd.grad(checkpoint(compiled, x, use_reentrant=False).sum(), x)
    torch.testing.assert_close(gradient, x.exp().cos() * x.exp())


class RoundWithScaledGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.round()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0]


def test_autograd_function():
    assert_like_eager(lambda x: RoundWithScaledGradient.apply(x * 3).sin(), leaf(9))


class WritesInBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, count):
        ctx.count = count
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        if ctx.count is not None:
            ctx.count.add_(1)
        return gradient.mul_(-2), None


def test_a_backward_may_write_to_its_gradient():
    assert_like_eager(lambda x: WritesInBackward.apply(x, None), leaf(4))


@pytest.mark.filterwarnings("ignore::fxfarm.errors.FxfarmWarning")
@pytest.mark.parametrize("also_forward", [False, True])
def test_a_backward_that_writes_to_an_input_falls_back(also_forward):
    def f(x, count):
        return WritesInBackward.apply(x, count.add_(10) if also_forward else count)

    count = torch.zeros(())
    y = compile_afresh(f, options={"strict": False})(leaf(4), count)
    assert "during the backward pass" in fxfarm.reports()[-1].reason
    assert count == 10 * also_forward
    y.backward(torch.ones(4))
    assert count == 10 * also_forward + 1


def test_an_embedding_renormalises_its_weight():
    assert_like_eager(apply, nn.Embedding(9, 4, max_norm=1.0), torch.tensor([1, 2, 5]))


def test_a_buffer_keeps_the_history_of_what_is_written_to_it():
    def gradient(step):
        cache = torch.zeros(4, 3)
        losses = [step(cache, weight * row, torch.tensor([row])) for row in range(3)]
        return torch.autograd.grad(sum(losses), weight)

    def step(cache, row, position):
        return cache.index_copy_(0, position, row).sum(0).sin().sum()

    weight = leaf(1, 3)
    torch.testing.assert_close(gradient(compile_afresh(step)), gradient(step))


def test_inputs_and_outputs_that_eager_does_not_save_may_change_before_backward():
    def gradients(function):
        hidden, noise = x * 1, torch.ones(4, 4)
        first, second = function(hidden, weight, noise)
        for tensor in (hidden, noise, first, second):
            tensor.mul_(3)
        return torch.autograd.grad((first + second).sum(), (x, weight))

    def f(hidden, weight, noise):
        return (hidden + noise).sin() @ weight, (hidden * 2).relu() + 1

    x, weight = leaf(4, 4), leaf(4, 4)
    torch.testing.assert_close(gradients(compile_afresh(f)), gradients(f))


def test_nested_compile_regions():
    @torch.compiler.nested_compile_region
    def layer(x, weight):
        return (x @ weight).sin()

    assert_like_eager(lambda x, weight: layer(layer(x, weight), weight), leaf(3, 3), leaf(3, 3))


def test_module_and_tensor_hooks():
    def f(module, x):
        hidden = x * 2
        hidden.register_hook(lambda gradient: gradient * 3)
        return module(hidden)

    module = mlp()
    module[0].register_forward_hook(lambda _module, _inputs, output: output + 1)
    assert_like_eager(f, module, leaf(5, 8))

    x, seen = leaf(3), []
    x.register_hook(seen.append)
    y = compile_afresh(lambda x: x * 2)(x)
    y.register_hook(lambda gradient: gradient * 5)
    y.sum().backward()
    assert [gradient.tolist() for gradient in seen] == [[10, 10, 10]]


def test_retain_graph_and_its_absence():
    x = leaf(300)
    loss = compile_afresh(lambda x: (x.exp() @ x.tanh()).square())(x)
    first, second = (torch.autograd.grad(loss, x, retain_graph=retain)[0] for retain in (True, False))
    assert torch.equal(first, second)
    torch.testing.assert_close(first, torch.autograd.grad((x.exp() @ x.tanh()).square(), x)[0], rtol=1e-4, atol=1e-3)
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward()


def test_a_write_to_a_saved_tensor_is_noticed():
    x, weight = leaf(3, 3), leaf(3, 3)
    y = compile_afresh(lambda x, weight: x @ weight.t())(x, weight)
    with torch.no_grad():
        weight.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_gradients_do_not_share_memory():
    a, b = leaf(6), leaf(2, 3)
    compiled = compile_afresh(lambda a, b: (a + b.view(6)).sin().sum())
    for _ in range(2):
        compiled(a, b).backward()
    torch.testing.assert_close(a.grad, 2 * (a + b.view(6)).cos())
    torch.testing.assert_close(b.grad.view(6), a.grad)


def test_batch_norm_updates_its_statistics():
    assert_like_eager(apply, nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU()), torch.randn(2, 3, 6, 6))


@torch.library.custom_op("conformance::accumulate", mutates_args=("total", "counts"))
def accumulate(x: torch.Tensor, total: torch.Tensor, counts: list[torch.Tensor], scale: float = 2.0) -> torch.Tensor:
    total += x * scale
    for count in counts:
        count += 1
    return total.sum()


accumulate.register_fake(lambda x, total, counts, scale=2.0: x.new_empty(()))


def test_mutating_custom_op():
    def f(x, total, count):
        before, own = total * 1, x.cos()
        return before, accumulate(x.sin(), total[1], [count, own]), own + total

    (report,) = assert_like_eager(f, torch.randn(5), torch.randn(2, 5), torch.zeros(1))
    assert report.aten_calls["conformance.accumulate.default"] == 1


log = []


@torch.library.custom_op("conformance::record", mutates_args=())
def record(x: torch.Tensor) -> None:
    log.append(x)


record.register_fake(lambda x: None)
record.register_effect(torch.library.EffectType.ORDERED)


def test_ops_with_effects_run_in_order_and_may_keep_their_arguments():
    def f(x):
        record(x + 1)
        record(x + 1)
        record(x * 5)
        return x.sin()

    compiled = compile_afresh(f)
    log.clear()
    for value in (1.0, 2.0):
        compiled(torch.full((2,), value))
    assert [entry[0].item() for entry in log] == [2, 2, 5, 3, 3, 10]


class RecordsInBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        record(ctx.saved_tensors[0] + 1)
        return gradient * torch.rand(3)


def test_effects_of_a_custom_backward_wait_for_the_backward_pass():
    x, state = leaf(3), torch.get_rng_state()
    log.clear()
    y = compile_afresh(lambda x: RecordsInBackward.apply(x))(x)
    assert not log and torch.equal(torch.get_rng_state(), state)
    y.sum().backward()
    torch.testing.assert_close(log, [x + 1])


def test_a_copy_that_an_op_keeps_stays_a_copy():
    def f(x):
        record(x.clone())
        x.add_(1)

    log.clear()
    compile_afresh(f)(torch.zeros(1))
    assert log[0].item() == 0


def test_a_custom_op_may_be_defined_again_and_may_call_compiled_code():
    def define(factor):
        @torch.library.custom_op("conformance::scale", mutates_args=())
        def scale(x: torch.Tensor) -> torch.Tensor:
            return inner(x) * factor

        scale.register_fake(torch.empty_like)

    inner, x = compile_afresh(lambda x: (x + 1) / x.sum()), torch.ones(4)
    compiled = compile_afresh(lambda x: torch.ops.conformance.scale(x * 2) + x)
    for factor in (8, 16):
        define(factor)
        assert compiled(x).tolist() == [3 * factor / 8 + 1] * 4


def test_an_op_with_an_effect_token_raises_as_in_eager():
    def f(x):
        return torch.linalg.inv(x * 2)

    assert_like_eager(f, leaf(3, 3))
    with pytest.raises(torch.linalg.LinAlgError, match="singular"):
        compile_afresh(f)(torch.zeros(3, 3))


@pytest.mark.parametrize("sign", [1, -1])
def test_cond(sign):
    def f(x, y):
        return torch.cond(x.sum() > 0, lambda x, y: x.sin() * y, lambda x, y: (x @ y.t()) @ y, (x * 2, y)) + 1

    assert_like_eager(f, (torch.rand(3, 4) * sign).requires_grad_(), leaf(3, 4))


@pytest.mark.parametrize(("limit", "requires_grad"), [(0, False), (4, False), (3, True)])
@pytest.mark.parametrize("fullgraph", [True, False])
def test_while_loop(limit, requires_grad, fullgraph):
    def f(x, weight, limit):
        start = torch.zeros((), dtype=torch.long)
        return torch.while_loop(lambda i, x: i < limit, lambda i, x: (i + 1, (x @ weight).tanh()), (start, x))

    x, weight = (torch.randn(3, 3, requires_grad=requires_grad) for _ in range(2))
    assert_like_eager(f, x, weight, torch.tensor(limit), fullgraph=fullgraph)


def assigned(y, index, value):
    y[index] = value
    return y


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: x.sin()[n] * 2,
        lambda x, n: assigned(x.sin(), n, 1),
        lambda x, n: assigned(x.sin(), x[:, 0] > 0, x[0]),
        lambda x, n: x.sin().topk(n).values,
    ],
)
def test_numbers_read_from_tensors_compile_without_fullgraph(function):
    compiled, known = compile_afresh(function, fullgraph=False), len(fxfarm.reports())
    for number in (1, 3):
        compare(compiled, function, functools.partial(copy.deepcopy, (leaf(4, 8), torch.tensor(number))))
    assert [report.compiled_by for report in fxfarm.reports()[known:]] == ["embedded"]


def test_data_dependent_sizes():
    def f(x, count):
        chosen = x[x > 0]
        return chosen.sin() * 2, chosen.sum(), torch.ones(count.abs().item()) + x.sum(), x[(count - 2).item()] * 2

    assert_like_eager(f, leaf(4, 9), torch.tensor(3))
    compiled, known = compile_afresh(f), len(fxfarm.reports())
    for x, count in ((torch.randn(4, 9), 5), (-torch.ones(4, 9), 0), (torch.eye(4, 9), 1)):
        torch.testing.assert_close(compiled(x, torch.tensor(count)), f(x, torch.tensor(count)))
    assert len(fxfarm.reports()) == known + 1


def test_a_check_on_data_is_made_at_run_time():
    def f(x, count):
        length = count.abs().item()
        torch._check(length == 3)
        return x + length

    compiled = compile_afresh(f)
    assert compiled(torch.ones(1), torch.tensor(3)).item() == 4
    with pytest.raises(RuntimeError):
        compiled(torch.ones(1), torch.tensor(4))


def test_python_numbers_that_change():
    def f(x, scale, count):
        return x * scale + count, x.size(0) * count

    compiled = compile_afresh(f, dynamic=True)
    for args in ((torch.ones(3), 0.5, 2), (torch.ones(5), -1.5, 7)):
        torch.testing.assert_close(compiled(*args), f(*args))


@pytest.mark.parametrize(
    "make_optimizer",
    [lambda p: torch.optim.AdamW(p, lr=0.01), lambda p: torch.optim.SGD(p, lr=0.1, momentum=0.9, foreach=True)],
    ids=["adamw", "sgd_foreach"],
)
def test_compiled_optimizer_step(make_optimizer):
    def train(module, wrap):
        optimizer = make_optimizer(module.parameters())
        step = wrap(lambda: optimizer.step())
        for _ in range(4):
            optimizer.zero_grad()
            module(x).square().mean().backward()
            step()
        return module.state_dict()

    module, x, known = mlp(), torch.randn(5, 8), len(fxfarm.reports())
    eager = train(copy.deepcopy(module), lambda step: step)
    torch.testing.assert_close(train(module, lambda step: torch.compile(step, backend="fxfarm")), eager)
    assert any(report.kernels_built + report.kernels_reused for report in fxfarm.reports()[known:])


DDP_RANK = """
import copy, sys, torch, fxfarm
from torch import distributed, nn
rank = int(sys.argv[1])
distributed.init_process_group("gloo", init_method=f"file://{sys.argv[2]}", rank=rank, world_size=2)
torch.manual_seed(0)
module = nn.Sequential(nn.Linear(64, 600), nn.GELU(), nn.Linear(600, 600), nn.Tanh(), nn.Linear(600, 8))
whole, batches = copy.deepcopy(module), torch.randn(2, 4, 64)
class Model(nn.Module):  # Dynamo skips a frame that is all PyTorch's own.
    def forward(self, x):
        return self.layers(x)
model = Model()
model.layers = module
compiled = torch.compile(nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1), backend="fxfarm")
for _ in range(2):
    compiled(batches[rank]).square().mean().backward()
    whole(batches).square().mean().backward()
torch.testing.assert_close([p.grad for p in module.parameters()], [p.grad for p in whole.parameters()])
assert {report.compiled_by for report in fxfarm.reports()} == {"embedded"}
distributed.destroy_process_group()
"""


def test_ddp_with_two_ranks(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    commands = [[sys.executable, "-c", DDP_RANK, str(rank), tmp_path / "rendezvous"] for rank in range(2)]
    with ThreadPoolExecutor() as pool:
        ranks = list(
            pool.map(lambda command: subprocess.run(command, capture_output=True, text=True, timeout=300), commands)
        )
    assert [rank.returncode for rank in ranks] == [0, 0], ranks[0].stderr + ranks[1].stderr


def test_calls_from_several_threads():
    def f(x, weight):
        return ((x.sin() @ weight).softmax(1) @ weight.t()).tanh()

    def work(x):
        with torch.enable_grad():
            return [torch.autograd.grad(compiled(x, weight).sum(), x)[0] for _ in range(20)]

    compiled, weight, inputs = compile_afresh(f), torch.randn(64, 96), [leaf(200, 64) for _ in range(4)]
    alone = [work(x)[0] for x in inputs]
    with ThreadPoolExecutor(len(inputs)) as pool:
        for gradients, expected in zip(pool.map(work, inputs), alone, strict=True):
            torch.testing.assert_close(gradients, [expected] * len(gradients))


def test_a_forked_child_runs_and_compiles():
    def child():
        torch.set_num_threads(1)  # For eager's ops. After a fork they hang in OpenMP, and a data loader does the same.
        assert torch.equal(compiled(x), expected)
        assert compile_afresh(lambda x: x * 3 + 2)(torch.ones(4)).tolist() == [5] * 4

    compiled, x = compile_afresh(lambda x: (x * 2).tanh()), torch.randn(1 << 20)
    expected = compiled(x)
    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(300)
    process.kill()
    assert process.exitcode == 0
    assert torch.equal(compiled(x), expected)
