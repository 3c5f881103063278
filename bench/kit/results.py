"""Holds each kind of kernel, and each duty of the runtime, against eager."""

import copy
import functools
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import parts
import torch
import torch.nn.functional as F

Shapes = list[tuple[int, ...]]


def scatters(x: torch.Tensor, y: torch.Tensor) -> tuple[torch.Tensor, ...]:
    rows = torch.arange(len(y), device=x.device) * 7 % len(x)
    places = rows[:, None].expand_as(y)
    return x.scatter(0, places, y), x.scatter_add(0, places // 3, y), x.index_copy(0, rows, y), x.index_put((rows,), y)


#: Each with its inputs' shapes.
KERNELS: dict[str, tuple[Callable[..., Any], Shapes]] = {
    "pointwise": (lambda x, y: F.gelu(x * y + 1) - torch.tanh(x).exp(), [(33, 1001), (1001,)]),
    "trigonometry": (lambda x: (x * 100).sin() + x.cos(), [(4099,)]),
    "softmax": (lambda x: x.softmax(-1), [(37, 1024)]),
    "long softmax": (lambda x: x.log_softmax(-1), [(2, 50257)]),
    "layer norm": (lambda x, w, b: F.layer_norm(x, w.shape, w, b), [(260, 768), (768,), (768,)]),
    "batch norm": (lambda x: F.batch_norm(x, None, None, training=True), [(8, 6, 28, 28)]),
    "sums": (lambda x: (x.sum(0), x.mean(1), x.sum(), x.amax(0), x.argmin(1)), [(700, 96)]),
    "transposition": (lambda x, y: x.mT.contiguous() * y, [(3, 130, 70), (3, 70, 130)]),
    "cat and pad": (lambda x: F.pad(torch.cat([-x[..., 32:], x[..., :32]], -1), (1, 2)), [(5, 7, 64)]),
    "lookup": (lambda w: F.embedding(torch.arange(300, device=w.device) * 7 % 50, w) * 2, [(50, 64)]),
    "scatters": (scatters, [(50, 24), (20, 24)]),
    "unaligned": (lambda x: x.flatten()[1:].square().sum(), [(64, 64)]),
    "pooling": (lambda x, w: F.max_pool2d(F.conv2d(x, w).relu(), 3, 2), [(2, 3, 20, 20), (8, 3, 3, 3)]),
    "attention": (functools.partial(F.scaled_dot_product_attention, is_causal=True), [(2, 4, 48, 64)] * 3),
    "masked attention": (
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, torch.ones(37, 37, device=q.device).tril() > 0),
        [(2, 4, 37, 64)] * 3,
    ),
    "a scalar on the CPU": (lambda x: x * torch.tensor(3.0) + 1, [(100,)]),
}


def with_gradients(function: Callable[..., Any], inputs: list[torch.Tensor], dtype: torch.dtype) -> Any:
    leaves = [each.to(dtype, copy=True).requires_grad_() for each in inputs]
    results = torch.utils._pytree.tree_leaves(function(*leaves))
    used = [each for each in results if each.requires_grad]
    tangents = [torch.arange(each.numel(), device=each.device).remainder(5).view(each.shape).to(dtype) for each in used]
    return results, torch.autograd.grad(used, leaves, tangents)


def check_kernel(name: str, dtype: torch.dtype, dynamic: bool, device: str) -> None:
    function, shapes = KERNELS[name]
    inputs = [torch.randn(shape, device=device).to(dtype) for shape in shapes]
    compiled = parts.by_fxfarm(lambda *args: function(*args), dynamic=dynamic, fullgraph=True)
    runs = ((compiled, dtype), (function, dtype), (function, torch.float64))
    parts.check_close(*(with_gradients(each, inputs, precision) for each, precision in runs))


def check_training(device: str, cuda_graphs: bool) -> None:
    """With dropout, and an optimizer whose small kernels form batches."""
    layers = [layer for _ in range(5) for layer in (torch.nn.Linear(32, 32), torch.nn.LayerNorm(32))]
    start = torch.nn.Sequential(*layers, torch.nn.Dropout(0.1)).to(device)

    def train(compiler: Callable[..., Any]) -> Any:
        torch.manual_seed(1)
        model = copy.deepcopy(start)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
        forward, update, losses = compiler(model), compiler(optimizer.step), []
        for _ in range(7):
            optimizer.zero_grad()
            losses.append(forward(torch.randn(16, 32, device=device)).sin().mean())
            losses[-1].backward()
            update()
        return losses, model.state_dict()

    torch.testing.assert_close(
        train(functools.partial(parts.by_fxfarm, cuda_graphs=cuda_graphs)), train(lambda each: each)
    )


def check_replays(device: str) -> None:
    """A call that is a replay allocates nothing."""
    compiled, x = parts.by_fxfarm(lambda x: (x @ x).softmax(0), cuda_graphs=True), torch.randn(64, 64, device=device)
    for _ in range(4):
        before = torch.cuda.memory_stats()["allocation.all.allocated"]
        compiled(x)
    if torch.cuda.memory_stats()["allocation.all.allocated"] != before:
        raise AssertionError("the fourth call was no replay")
    torch.testing.assert_close(compiled(x.normal_()), (x @ x).softmax(0), rtol=1e-4, atol=1e-4)


def check_streams_and_capture(device: str) -> None:
    def function(x: torch.Tensor) -> torch.Tensor:
        return (x @ x).softmax(0) + x.sum()

    compiled, x, side = parts.by_fxfarm(function), torch.randn(256, 256, device=device), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.testing.assert_close(compiled(x), function(x), rtol=1e-4, atol=1e-3)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = compiled(x)
    x.normal_()
    graph.replay()
    torch.testing.assert_close(captured, function(x), rtol=1e-4, atol=1e-3)


def check_large_indices(device: str) -> None:
    x = torch.zeros(3, 2**30 + 4, dtype=torch.uint8, device=device)
    x[2, -1] = 5
    plus_one, place = parts.by_fxfarm(lambda x: (x + 1, x.argmax()))(x)
    if (plus_one[2, -1].item(), plus_one[2, -2].item(), place.item()) != (6, 1, x.numel() - 1):
        raise AssertionError("an element past 2^31 is wrong")


def check_bad_index(device: str) -> None:
    program = f"""import parts, torch
x, index = torch.ones(4, device="{device}"), torch.tensor([9], device="{device}")
parts.by_fxfarm(lambda x, index: x[index] + 1)(x, index).cpu()"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=sys.path[0])
    if not done.returncode or "out of bounds" not in done.stdout + done.stderr:
        raise AssertionError(f"it was not reported: {done.stderr[-2000:]}")


def checks_for(device: str, tiny: bool) -> dict[str, Callable[[], None]]:
    forms = ((torch.float32, False), (torch.bfloat16, False), (torch.float16, True))
    checks: dict[str, Callable[[], None]] = {
        f"{name}, {dtype}{', dynamic' * dynamic}": functools.partial(check_kernel, name, dtype, dynamic, device)
        for name in KERNELS
        for dtype, dynamic in forms
    }
    checks["training"] = functools.partial(check_training, device, cuda_graphs=False)
    checks["a bad index"] = functools.partial(check_bad_index, device)
    if device == "cuda":
        checks["training with CUDA graphs"] = functools.partial(check_training, device, cuda_graphs=True)
        checks["replays"] = functools.partial(check_replays, device)
        checks["streams and capture"] = functools.partial(check_streams_and_capture, device)
    if not tiny:
        checks["64-bit indices"] = functools.partial(check_large_indices, device)
    return checks


def main() -> int:
    args = parts.start()
    torch.backends.cudnn.allow_tf32 = False
    checks = checks_for(args.device, args.tiny)
    failures = parts.run_each(checks)
    print(f"{len(checks) - failures} of {len(checks)} checks agree with eager")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
