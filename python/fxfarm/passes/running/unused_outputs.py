"""AOTAutograd gives an unused output a gradient of zeros, which makes NaNs, and zeros where eager has None. This runs
its backward graph as eager would, in which only the given gradients flow."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Interpreter, Node
from torch.utils import _pytree as pytree

from fxfarm.tracing.capture import FRESH


class UnusedOutputs(threading.local):
    """For one traced graph. The engine calls a node's hook and then the node, in one thread."""

    #: For each output of the autograd node, whether it got no gradient.
    _unused: Sequence[bool] = ()

    def forward(self, run: Callable[..., Any]) -> Callable[..., Any]:
        """Wraps what AOTAutograd returns."""

        def call(*args: Any) -> Any:
            first = torch.autograd._get_sequence_nr()
            results = run(*args)
            waiting = [each.grad_fn for each in pytree.tree_leaves((results, args)) if isinstance(each, torch.Tensor)]
            while waiting:  # Views and copies may lie between the results and the graph's node.
                if (node := waiting.pop()) is None or node._sequence_nr() < first:
                    continue
                if hasattr(node, "_forward_cls"):
                    node.register_prehook(self._note)
                    break
                waiting += [earlier for earlier, _ in node.next_functions]
            return results

        return call

    def _note(self, gradients: Sequence[Any]) -> None:
        self._unused = [each is None for each in gradients]

    def backward(self, gm: GraphModule, metadata: Any) -> Callable[..., Any]:
        """`metadata` is AOTAutograd's `ViewAndMutationMeta`."""
        tangents = [node for node in gm.graph.find_nodes(op="placeholder") if node.name.startswith("tangents")]
        outputs = _outputs_of_tangents(metadata)

        def call(*args: Any) -> Any:
            unused, self._unused = self._unused, ()
            if not unused or not any(unused[index] for index in outputs):
                return gm(*args)
            is_given = {node: not unused[index] for node, index in zip(tangents, outputs, strict=True)}
            return _Backward(gm, is_given).run(*args)

        # A tensor subclass has several tangents for one output, and cannot be put together from None.
        return call if len(tangents) == len(outputs) and not _has_subclass(metadata) else gm


def _has_subclass(metadata: Any) -> bool:
    return any(hasattr(each, "attrs") for each in metadata.subclass_inp_meta)


def _outputs_of_tangents(metadata: Any) -> list[int]:
    written = (metadata.input_info[index] for index in metadata.mutated_inp_runtime_indices)
    has_tangent = [
        *(info.mutates_data and info.requires_grad for info in written),
        *(info.output_type in FRESH and info.requires_grad_for_backward for info in metadata.output_info),
        *[True] * metadata.num_intermediate_bases,
    ]
    return [index for index, has in enumerate(has_tangent) if has]


class _Backward(Interpreter):
    def __init__(self, gm: GraphModule, is_given: dict[Node, bool]) -> None:
        super().__init__(gm)
        #: For each node that depends on tangents, whether a given one is among them.
        self._is_reached = is_given

    def run_node(self, node: Node) -> Any:
        value = super().run_node(node)
        if node.op == "output":
            return [
                each if self._is_reached.get(source, True) else None
                for source, each in zip(node.args[0], value, strict=True)
            ]
        sources = [self._is_reached[each] for each in node.all_input_nodes if each in self._is_reached]
        if not sources or not any(isinstance(leaf, torch.Tensor) for leaf in pytree.tree_leaves(value)):
            return value
        self._is_reached[node] = any(sources)
        return value if any(sources) else pytree.tree_map_only(torch.Tensor, torch.zeros_like, value)
