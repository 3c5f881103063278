"""Two stand-in GPUs, which PyTorch takes for real ones.

tests/cpp/cuda stands in for NVIDIA's libraries and emulates PTX. This package runs ATen's CUDA ops on the CPU.
Start a process with `environment()` and call `install()` in it, or use `python -m support.gpu`.
"""

from support.gpu.library import Counts, Launch, clear_activity, counts, launches, take_fault
from support.gpu.process import environment, install, is_active, unavailable_reason

__all__ = [
    "Counts",
    "Launch",
    "clear_activity",
    "counts",
    "environment",
    "install",
    "is_active",
    "launches",
    "take_fault",
    "unavailable_reason",
]
