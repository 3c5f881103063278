"""What Inductor's CUDA graphs must be told, if this process has any."""

import sys
from collections.abc import Callable
from typing import Any

import torch

_MODULE = "torch._inductor.cudagraph_trees"


def reset() -> None:
    """For `torch.compiler.reset`, which frees their memory."""
    if trees := sys.modules.get(_MODULE):
        trees.reset_cudagraph_trees()


def in_place_of_backward(run: Callable[..., Any]) -> Callable[..., Any]:
    """If the forward pass was a CUDA graph, Inductor waits for its own backward pass."""

    def call(*args: Any) -> Any:
        trees = sys.modules.get(_MODULE)
        if trees and torch.cuda.is_initialized() and (manager := trees.get_manager(torch.cuda.current_device(), False)):
            manager.set_to_running_backward()
        return run(*args)

    return call
