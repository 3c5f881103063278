"""Checks that a process with empty folders gets what another's Inductor has built and tuned, with eager's gradients."""

import multiprocessing
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import fxfarm
import parts
import torch
from torch._inductor.runtime.triton_heuristics import CachingAutotuner


def start_once(device: str) -> tuple[str, str, int | None, float, int]:
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.LayerNorm(64), torch.nn.GELU()).to(device)
    x = torch.randn(32, 64, device=device)
    compiled = torch.compile(model, backend="fxfarm", options={"compiler": "inductor", "strict": True})
    results = []

    def step(forward: torch.nn.Module) -> None:
        results.append(torch.autograd.grad(forward(x).square().mean(), list(model.parameters())))

    step(model)
    with mock.patch.object(CachingAutotuner, "bench", autospec=True, side_effect=CachingAutotuner.bench) as bench:
        seconds = parts.seconds_of(lambda: step(compiled), device)
    torch.testing.assert_close(results[1], results[0], rtol=1e-3, atol=1e-5)
    (report,) = fxfarm.reports()
    return report.compiled_by, report.cache, report.level, seconds, bench.call_count


def main() -> int:
    args = parts.start()
    outcomes = []
    for _ in range(2):
        with tempfile.TemporaryDirectory() as folder:
            os.environ.update(TORCHINDUCTOR_CACHE_DIR=f"{folder}/inductor", TRITON_CACHE_DIR=f"{folder}/triton")
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                compiler, cache, level, seconds, timed = process.submit(start_once, args.device).result()
        served = cache if level is None else f"{cache} at level {level}"
        print(f"{compiler}, {served}: the first step took {seconds:.1f} s, and timed {timed} Triton configs")
        outcomes.append((compiler, cache))
    return outcomes != [("inductor", "miss"), ("inductor", "hit")] or timed > 0


if __name__ == "__main__":
    sys.exit(main())
