"""What the backend and this level tell each other while Dynamo traces a frame. It works with any PyTorch."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from fxfarm.client.job import Job

#: The releases of Python and PyTorch in which it is known what Dynamo reads without a guard.
CHECKED_RELEASES = (("3.11", "2.14"),)


def why_unchecked() -> str | None:
    python, pytorch = f"{sys.version_info.major}.{sys.version_info.minor}", ".".join(torch.__version__.split(".")[:2])
    if (python, pytorch) in CHECKED_RELEASES:
        return None
    return f"fxfarm has not checked what Dynamo reads in PyTorch {pytorch} on Python {python}"


@dataclass
class Tracing:
    #: The backend's jobs, each with the callable that it gave Dynamo.
    compiles: list[tuple[Job, Any]] = field(default_factory=list)
    #: Why the frame was not looked up, or else why it missed.
    not_looked_up_because: str | None = None
    missed_because: str = ""
    on_obstacle: Callable[[str], None] = lambda _: None
    #: The `Trace` that notes what Dynamo does.
    trace: Any = None


class _Thread(threading.local):
    tracing: Tracing | None = None


thread = _Thread()


def tracing_now() -> Tracing:
    return thread.tracing or Tracing(not_looked_up_because=why_unchecked())


@contextlib.contextmanager
def tracing(frame: Tracing) -> Iterator[None]:
    """A pass may compile something in its turn, which is no part of the outer frame."""
    outer, thread.tracing = thread.tracing, frame
    try:
        yield
    finally:
        thread.tracing = outer
