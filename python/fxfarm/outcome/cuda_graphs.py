"""Under `mode="reduce-overhead"`, captures the plans of a graph for a GPU. runtime/executor/recordings.hpp says when."""

import functools
from collections.abc import Callable

import torch

from fxfarm.client.options import Settings


def are_wanted(settings: Settings) -> bool:
    """By the same mode or option as Inductor's."""
    of_mode = torch._inductor.list_mode_options(settings.mode) if settings.mode else {}
    return bool((of_mode | settings.for_inductor).get("triton.cudagraphs"))


@functools.cache
def _capturing_stream(replaying: torch.cuda.Stream) -> torch.cuda.Stream:
    """cuBLAS has a workspace for each stream, which graphs that may run at once must not share."""
    return torch.cuda.Stream(replaying.device)


def record(gpu: torch.device, work: Callable[[], None]) -> Callable[[], None]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(_capturing_stream(torch.cuda.current_stream(gpu))):
        graph.capture_begin(capture_error_mode="thread_local")  # Other threads, as a data loader's, may go on.
        try:
            work()
        finally:
            graph.capture_end()
    return graph.replay
