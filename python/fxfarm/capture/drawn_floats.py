"""Floats from Python's `random` module. Dynamo traces each as a float32 tensor, and then passes a float64 one."""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule

from fxfarm.capture.graph import example_value, nodes_of
from fxfarm.errors import MistracedError


def _positions(gm: GraphModule) -> dict[int, Any]:
    """With the dtype that each was traced in."""
    inputs = enumerate(gm.graph.find_nodes(op="placeholder"))
    drawn = {at: example_value(node) for at, node in inputs if str(node.target).startswith("random_value_")}
    return {at: value.dtype for at, value in drawn.items() if getattr(value, "dtype", None) is torch.float32}


def _needs_all_digits(gm: GraphModule) -> bool:
    return any(
        getattr(example_value(node), "dtype", None) in (torch.float64, torch.complex128) for node in nodes_of(gm)
    )


def refuse_if_too_narrow(gm: GraphModule) -> None:
    if _positions(gm) and _needs_all_digits(gm):
        raise MistracedError("it computes in float64 with a number from Python's random module")


def narrowing(compiled: Callable[..., Any], gm: GraphModule) -> Callable[..., Any]:
    positions = _positions(gm)
    if not positions or _needs_all_digits(gm):
        return compiled
    return lambda *args: compiled(
        *(each.to(positions[at]) if at in positions else each for at, each in enumerate(args))
    )
