"""Outputs that view an expanded input.

The runtime rebuilds a view from its layout, which does not say which of an input's repeated elements it came from. So
the gradient of such an output must be part of the graph.
"""

from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from fxfarm.tracing.capture import Joint, run_graph


def views_of_expanded_inputs(joint: Joint) -> list[int]:
    """The positions of those outputs that have a gradient."""
    inputs = [node.meta.get("val") for node in joint.inputs]
    return [
        position
        for position, info in enumerate(joint.metadata.output_info)
        if info.output_type.name == "alias_of_input"
        and info.requires_grad_for_backward
        and any(statically_known_true(stride == 0) for stride in inputs[info.base_idx].stride())
    ]


class _Identity(torch.autograd.Function):
    """AOTAutograd traces the gradient of a view that a custom function made."""

    @staticmethod
    def forward(_context: Any, view: Any) -> Any:
        return view

    @staticmethod
    def backward(_context: Any, gradient: Any) -> Any:
        return gradient


class WithTracedViews(torch.nn.Module):
    def __init__(self, module: Any, positions: list[int]) -> None:
        super().__init__()
        self.module, self.positions = module, positions

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        outputs = enumerate(run_graph(self.module, inputs))
        return tuple(_Identity.apply(output) if position in self.positions else output for position, output in outputs)
