"""Readies a joint graph for the partitioner: what belongs to which pass, and what is recomputed."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.checkpoint import CheckpointPolicy

from fxfarm.errors import MistracedError, UnsupportedError
from fxfarm.tracing.capture import Joint
from fxfarm.tracing.graph import is_backward, is_recomputed
from fxfarm.tracing.schemas import schema_of

_BACKWARD_WRITE = "a custom backward or a hook writes to an input of the graph during the backward pass"


def mark_phases(joint: Joint) -> None:
    """AOTAutograd tags the whole forward pass, but not a custom backward. And functionalisation rebuilds views
    lazily, so some that the forward pass needs come after it."""
    nodes = joint.module.graph.nodes
    for node in nodes:
        if node.op == "call_function" and node.meta.get("partitioner_tag") is None:
            node.meta["partitioner_tag"] = "is_backward"
    _settle_backward_writes(joint)
    for node in filter(is_backward, _with_ancestors(joint, joint.outputs[: joint.forward_results])):
        node.meta["partitioner_tag"] = "is_forward"
    for node in nodes:
        if any(map(is_backward, node.all_input_nodes)):
            node.meta["partitioner_tag"] = "is_backward"


def _settle_backward_writes(joint: Joint) -> None:
    """A custom backward or a hook may write in place. To a gradient that need not show, and to an input it must."""
    tangents = joint.inputs[len(joint.metadata.input_info) :]
    for write in joint.module.graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default):
        if write.args[0] not in tangents:
            raise UnsupportedError(_BACKWARD_WRITE)
        write.replace_all_uses_with(write.args[1])
        joint.module.graph.erase_node(write)
    # AOTAutograd takes the last value of an input that both passes write to for that of the forward pass.
    new_values = _with_ancestors(joint, joint.outputs[: len(joint.mutated_inputs)])
    if any(is_backward(node) and _computes(node) for node in new_values):
        raise MistracedError(_BACKWARD_WRITE)


def _computes(node: Any) -> bool:
    """False for what functionalisation adds to rebuild a view or its base."""
    if not isinstance(node.target, torch._ops.OpOverload) or not isinstance(node.meta.get("val"), torch.Tensor):
        return False
    return not (schema_of(node.target).is_view or node.target.overloadpacket.__name__.endswith("_scatter"))


def _with_ancestors(joint: Joint, results: Sequence[Any]) -> set[Any]:
    found = {result for result in results if isinstance(result, torch.fx.Node)}
    for node in reversed(joint.module.graph.nodes):
        if node in found:
            found.update(node.all_input_nodes)
    return found


def mark_checkpoint_boundaries(graph: Any) -> None:
    """Saves what one checkpointed region hands to the next. Otherwise the two would be recomputed as one."""
    for node in graph.nodes:
        if not is_recomputed(node):
            continue
        region = node.meta.get("ac_graph_id", 0)
        if any(is_recomputed(user) and user.meta.get("ac_graph_id", 0) > region for user in node.users):
            producer = node.args[0] if node.target is operator.getitem else node
            producer.meta["recompute"] = CheckpointPolicy.MUST_SAVE


def drop_detaches_of_saved_results(joint: Joint) -> None:
    """Autograd detaches a result as it saves it, and again as it reads it. The native tracer does not, and a
    pattern must match with either."""
    graph, outputs = joint.module.graph, {*joint.outputs}
    for read in graph.find_nodes(op="call_function", target=torch.ops.aten.detach.default):
        saved = read.args[0]
        if is_backward(read) and saved.target is read.target and not is_backward(saved) and read not in outputs:
            read.replace_all_uses_with(saved.args[0])
            graph.erase_node(read)
            if not saved.users:
                graph.erase_node(saved)
