"""Under `mode="reduce-overhead"`, captures the plans of a GPU graph. runtime/executor/recordings.hpp says when."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator

import torch

from fxfarm.client.options import Settings

_one_at_a_time = threading.Lock()


def are_wanted(settings: Settings) -> bool:
    """By the same mode or option as Inductor's."""
    of_mode = torch._inductor.list_mode_options(settings.mode) if settings.mode else {}
    return bool((of_mode | settings.for_inductor).get("triton.cudagraphs"))


@functools.cache
def _capturing_stream(gpu: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(gpu)


@contextlib.contextmanager
def _capturing(graph: torch.cuda.CUDAGraph, gpu: torch.device) -> Iterator[None]:
    # All graphs share a tensor with the generator's offset, which the start of a capture writes.
    torch.cuda.synchronize(gpu)
    # Each graph needs its own workspace for cuBLAS, since one in another graph's memory may be freed with that.
    torch._C._cuda_clearCublasWorkspaces()
    # During a capture the allocator cannot give back what the usual runs have left.
    torch.cuda.empty_cache()
    with torch.cuda.stream(_capturing_stream(gpu)):
        graph.capture_begin(capture_error_mode="thread_local")  # Other threads, as a data loader's, may go on.
        try:
            yield
        finally:
            graph.capture_end()
            torch._C._cuda_clearCublasWorkspaces()
    _capturing_stream(gpu).synchronize()


def record(gpu: torch.device, work: Callable[[], None]) -> Callable[[], None] | None:
    graph = torch.cuda.CUDAGraph()
    try:
        with _one_at_a_time, _capturing(graph, gpu):
            work()
    except torch.OutOfMemoryError:
        return None
    return graph.replay
