"""Keeps a process from holding a lease while its GPU waits for another rank.

Inductor's build waits for the GPU, which may be waiting in a receive or a collective for a rank that waits for the
lease. Nor may fxfarm simply wait for the GPU first: it may be waiting for something that this process has yet to send.
"""

import contextlib
import threading
import time
from collections.abc import Iterable

import torch

#: The seconds for which a lease is kept while the GPU is busy. A step's queued kernels end sooner.
WITH_A_LEASE = 2.0
#: Time for a rank with a free GPU to come and take the lease, and far less than a process group's time-out.
WITHOUT_A_LEASE = 20.0
OBSTACLE = "its GPU was busy, perhaps waiting for another rank"


class _Synchronisation(threading.Thread):
    """CUDA cannot be asked whether all of a GPU's streams are idle, nor wait for that with a time-out."""

    def __init__(self, gpu: str) -> None:
        super().__init__(name=f"fxfarm waits for {gpu}", daemon=True)
        self._gpu, self._since = gpu, time.monotonic()
        self.start()

    def run(self) -> None:
        with contextlib.suppress(RuntimeError):  # The program's next call gets that error too.
            torch.cuda.synchronize(self._gpu)

    def ends_within(self, seconds: float) -> bool:
        self.join(max(0.0, self._since + seconds - time.monotonic()))
        return not self.is_alive()


_latest: dict[str, _Synchronisation] = {}


def stay_busy(devices: Iterable[str], seconds: float) -> bool:
    """The seconds count from when a GPU was first found busy, so many compiles in a row wait only once."""
    gpus = [each for each in devices if each.startswith("cuda")]
    if not gpus or not torch.cuda.is_initialized() or torch.cuda.is_current_stream_capturing():
        return False
    for gpu in gpus:
        if gpu in _latest and not _latest[gpu].ends_within(seconds):
            return True
        _latest[gpu] = _Synchronisation(gpu)
        if not _latest[gpu].ends_within(seconds):
            return True
    return False
