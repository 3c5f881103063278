"""Time and memory of a step."""

import ctypes
import gc
import re
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from fxfarm import _runtime

LEAST_ROUNDS = 7


def median_seconds(steps: Mapping[str, Callable[[], object]], seconds_each: float) -> dict[str, float]:
    """The steps take turns, so that a change in the machine's speed meets them all."""
    times: dict[str, list[float]] = {name: [] for name in steps}
    end = time.perf_counter() + seconds_each * len(steps)
    rounds = 0
    while rounds < LEAST_ROUNDS or time.perf_counter() < end:
        for name, step in steps.items():
            start = time.perf_counter()
            step()
            times[name].append(time.perf_counter() - start)
        rounds += 1
    return {name: statistics.median(each) for name, each in times.items()}


def _megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def peak_megabytes(step: Callable[[], object]) -> float:
    """How far the resident memory rises in two steps, after all allocators have given back what is free."""
    gc.collect()
    _runtime.release_idle_memory()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _megabytes("VmRSS")
    step()
    step()
    return _megabytes("VmHWM") - before
