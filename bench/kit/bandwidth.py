"""Times memory-bound kernels, as a share of the bandwidth of a copy. The goal is 85%."""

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


def main() -> None:
    args = parts.start()
    rows, columns, repeats = (64, 256, 1) if args.tiny else (131072, 2048, 20)
    print(f"{rows} x {columns}{'':14}   fxfarm Inductor")
    for dtype in (torch.float32, torch.bfloat16):
        x, y = (torch.randn(rows, columns, device=args.device, dtype=dtype) for _ in range(2))
        inputs = x, y, x[0].clone()
        copy = parts.steady_seconds(x.clone, args.device, repeats) / 2
        print(f"{dtype}: a copy moves {x.nbytes / copy / 1e9:.0f} GB/s")
        for name, (function, matrices) in KERNELS.items():
            torch.compiler.reset()
            shares = []
            for compiled in (parts.by_fxfarm(function), *[torch.compile(function)] * (not args.tiny)):
                seconds = parts.steady_seconds(lambda: compiled(*inputs), args.device, repeats)  # noqa: B023
                shares.append(f"{copy * matrices / seconds:9.0%}")
            print(f"  {name:24}{''.join(shares)}")


if __name__ == "__main__":
    main()
