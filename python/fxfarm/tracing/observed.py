"""Notes what a forward pass does to its inputs and outputs, where AOTAutograd's own account is too coarse."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch.fx.experimental.symbolic_shapes import PropagateUnbackedSymInts

from fxfarm.ir.values import storage_of


def run_graph(module: Any, inputs: Sequence[Any]) -> Any:
    """Calls a module inside one that is being captured. A graph's nodes hand on their source lines and hints."""
    if not isinstance(module, torch.fx.GraphModule):
        return module(*inputs)
    detect_fake_mode().epoch += 1  # Numbers that an earlier run has read from tensors must be read again.
    with torch.fx.traceback.preserve_node_meta():
        return PropagateUnbackedSymInts(module).run(*inputs)


class Observed(torch.nn.Module):
    """AOTAutograd runs it twice, and the notes are of the latest run.

    AOTAutograd gives a view no tangent, but takes it from its base again. That loses a custom function's gradient, and
    hides the view from what the graph computed from it. So a copy of each view, its twin, follows the outputs.
    """

    def __init__(self, module: Any, around: Callable[[], contextlib.AbstractContextManager[Any]]) -> None:
        super().__init__()
        self.module, self.around = module, around
        self.has_returned = False
        #: The positions of the inputs to which a write has given a new history, and a new version.
        self.with_new_history: set[int] = set()
        self.with_new_version: set[int] = set()
        #: For an output that is the very tensor of an earlier one, the position of that.
        self.repeats: dict[int, int] = {}
        #: For an output in the memory of an input, the position of that.
        self.viewed_inputs: dict[int, int] = {}
        #: For each twin, the position of its view.
        self.twinned: list[int] = []
        #: The positions of the views that were made under `no_grad` of a tensor that requires a gradient.
        self.untracked: set[int] = set()
        self._views: dict[int, Any] = {}
        self._unchanged: set[int] = set()

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        self.has_returned = False
        tensors = {index: each for index, each in enumerate(inputs) if isinstance(each, torch.Tensor)}
        histories = {index: each.grad_fn for index, each in tensors.items()}
        versions = {index: each._version for index, each in tensors.items() if not each.is_inference()}
        with self.around():
            outputs = tuple(run_graph(self.module, inputs))
        self.with_new_history = {index for index, each in tensors.items() if each.grad_fn is not histories[index]}
        self.with_new_version = {
            index for index in tensors if index not in versions or tensors[index]._version != versions[index]
        }
        self._unchanged = {id(each) for index, each in tensors.items() if index not in self.with_new_history}
        owners = {storage_of(each): index for index, each in tensors.items() if storage_of(each)}
        self.viewed_inputs = {
            position: owners[storage_of(each)] for position, each in enumerate(outputs) if storage_of(each) in owners
        }
        twins = self._note_outputs(outputs, {id(each) for each in inputs})
        self.has_returned = True
        return (*outputs, *twins)

    def _note_outputs(self, outputs: Sequence[Any], inputs: set[int]) -> list[Any]:
        firsts: dict[int, int] = {}
        self.repeats, self.twinned, self.untracked = {}, [], set()
        for position, output in enumerate(outputs):
            if not isinstance(output, torch.Tensor) or id(output) in inputs:
                continue
            if firsts.setdefault(id(output), position) != position:
                self.repeats[position] = firsts[id(output)]
            elif output._base is not None and output.grad_fn is not None:
                self.twinned.append(position)
            elif output._base is not None and output.requires_grad:
                self.untracked.add(position)
        with torch.enable_grad():
            twins = [outputs[position].clone() for position in self.twinned]
        self._views = {id(twin): outputs[position] for twin, position in zip(twins, self.twinned, strict=True)}
        return twins

    def roots(self, differentiated: Sequence[Any]) -> dict[int, Any]:
        """Of the tensors that AOTAutograd would start the backward pass from, those that count, by position."""
        taken = set(self._unchanged)
        roots = {}
        for position, tensor in enumerate(differentiated):
            root = self._views.get(id(tensor), tensor)
            if id(root) not in taken:
                taken.add(id(root))
                roots[position] = root
        return roots
