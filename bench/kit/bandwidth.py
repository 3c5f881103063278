"""Times memory-bound kernels, as a share of the bandwidth of a copy. The goal is 85%."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import parts
import torch
import torch.nn.functional as F

#: Each takes two matrices and a vector, and says how many matrices it reads and writes.
KERNELS: dict[str, tuple[Callable[..., Any], int]] = {
    "add": (lambda x, y, w: x + y, 3),
    "bias and GELU": (lambda x, y, w: F.gelu(x + w), 2),
    "softmax": (lambda x, y, w: x.softmax(-1), 2),
    "add and layer norm": (lambda x, y, w: F.layer_norm(x + y, w.shape, w, w), 3),
    "row sums": (lambda x, y, w: x.sum(1), 1),
    "column sums": (lambda x, y, w: x.sum(0), 1),
    "transposition": (lambda x, y, w: x.t().contiguous(), 2),
}


def print_shares(name: str, inputs: tuple[torch.Tensor, ...], tiny: bool) -> None:
    (function, matrices), x = KERNELS[name], inputs[0]
    seconds = functools.partial(parts.steady_seconds, device=x.device.type, repeats=1 if tiny else 20)
    copy = seconds(x.clone) / 2
    print(f"{name:20}{x.dtype!s:16}{x.nbytes / copy / 1e9:6.0f} GB/s", end="")
    for compiled in (parts.by_fxfarm(function), *[torch.compile(function)] * (not tiny)):
        print(f"{copy * matrices / seconds(functools.partial(compiled, *inputs)):9.0%}", end="")
    print()


def main() -> int:
    args = parts.start()
    rows, columns = (64, 256) if args.tiny else (131072, 2048)
    print(f"{f'{rows} x {columns}':41}a copy   fxfarm Inductor")
    failures = 0
    for dtype in (torch.float32, torch.bfloat16):
        x, y = (torch.randn(rows, columns, device=args.device, dtype=dtype) for _ in range(2))
        failures += parts.run_each(
            {name: functools.partial(print_shares, name, (x, y, x[0].clone()), args.tiny) for name in KERNELS}
        )
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
