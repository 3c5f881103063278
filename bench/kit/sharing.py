"""Checks that a process with empty folders loads what another's Inductor has built, and gets eager's gradients."""

import multiprocessing
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor

import fxfarm
import parts
import torch


def start_once(device: str) -> tuple[str, str, float]:
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.LayerNorm(64), torch.nn.GELU()).to(device)
    x = torch.randn(32, 64, device=device)
    compiled = torch.compile(model, backend="fxfarm", options={"compiler": "inductor", "strict": True})
    results = []

    def step(forward: torch.nn.Module) -> None:
        results.append(torch.autograd.grad(forward(x).square().mean(), list(model.parameters())))

    step(model)
    seconds = parts.seconds_of(lambda: step(compiled), device)
    torch.testing.assert_close(results[1], results[0], rtol=1e-3, atol=1e-5)
    (report,) = fxfarm.reports()
    return report.compiled_by, report.cache, seconds


def main() -> int:
    args = parts.start()
    outcomes = []
    for _ in range(2):
        with tempfile.TemporaryDirectory() as folder:
            os.environ.update(TORCHINDUCTOR_CACHE_DIR=f"{folder}/inductor", TRITON_CACHE_DIR=f"{folder}/triton")
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                compiler, cache, seconds = process.submit(start_once, args.device).result()
        print(f"{compiler}, {cache}: the first step took {seconds:.1f} s")
        outcomes.append((compiler, cache))
    return outcomes != [("inductor", "miss"), ("inductor", "hit")]


if __name__ == "__main__":
    sys.exit(main())
