"""What the parts of the kit share: their flags, compiling, comparing and timing."""

import argparse
import atexit
import statistics
import subprocess
import time
import traceback
from collections.abc import Callable, Mapping
from typing import Any

import torch
from fxfarm.client.farms import PROGRAM
from torch.utils import _pytree as pytree

#: A graph that fxfarm does not compile is an error.
NATIVE = {"compiler": "native", "strict": True}
#: How many times as far from a float64 run as eager is, or as rounding to the dtype takes it.
ERROR_FACTOR = 8


def start(*positionals: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    for name in positionals:
        parser.add_argument(name)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--tiny", action="store_true")
    args = parser.parse_args()
    processor = torch.cuda.get_device_name() if args.device == "cuda" else "the CPU"
    print(f"PyTorch {torch.__version__} on {processor}")
    atexit.register(subprocess.run, [PROGRAM, "stop"], capture_output=True)
    torch.manual_seed(0)
    return args


def by_fxfarm(function: Any, cuda_graphs: bool = False, **settings: Any) -> Any:
    options = NATIVE | ({"triton.cudagraphs": True} if cuda_graphs else {})
    return torch.compile(function, backend="fxfarm", options=options, **settings)


def check_close(got: Any, eager: Any, precise: Any) -> None:
    """Each is a tree of tensors. `precise` is from a run in a wider dtype."""
    for index, (ours, theirs, truth) in enumerate(zip(*map(pytree.tree_leaves, (got, eager, precise)), strict=True)):
        if (ours.dtype, ours.shape, ours.device) != (theirs.dtype, theirs.shape, theirs.device):
            raise AssertionError(f"result {index} has another dtype, shape or device than eager's")
        if not ours.is_floating_point() or not ours.numel():
            torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
            continue
        truth = truth.detach().double()
        error, usual = ((each.detach().double() - truth).abs().max().item() for each in (ours, theirs))
        if not error <= ERROR_FACTOR * max(usual, torch.finfo(ours.dtype).eps * truth.abs().max().item()):
            raise AssertionError(f"result {index} is off by {error:.3g}, and eager's by {usual:.3g}")


def run_each(checks: Mapping[str, Callable[[], None]]) -> int:
    """One that fails does not stop the others. Gives the number of those."""
    failures = 0
    for name, check in checks.items():
        torch.compiler.reset()
        try:
            check()
        except Exception:
            failures += 1
            print(f"FAILED {name}\n{traceback.format_exc(limit=-2)[-1500:]}")
    return failures


def seconds_of(step: Callable[[], Any], device: str, repeats: int = 1) -> float:
    wait = torch.get_device_module(device).synchronize
    wait()
    begin = time.perf_counter()
    for _ in range(repeats):
        step()
    wait()
    return (time.perf_counter() - begin) / repeats


def steady_seconds(step: Callable[[], Any], device: str, repeats: int) -> float:
    """The median of five rounds, after one that does not count."""
    return statistics.median([seconds_of(step, device, repeats) for _ in range(6)][1:])
