"""Completes the tags of a joint graph that guide the partitioner, and its hints."""

import bisect
import operator
from typing import Any

import torch
from torch.utils.checkpoint import CheckpointPolicy

from fxfarm.ir.origins import hints_of
from fxfarm.tracing.capture import Joint
from fxfarm.tracing.graph import is_backward, is_recomputed


def mark_phases(joint: Joint) -> None:
    """Functionalisation rebuilds views lazily, so AOTAutograd leaves some untagged and some in the wrong phase."""
    nodes = list(joint.module.graph.nodes)
    needed = {result for result in joint.outputs[: joint.forward_results] if isinstance(result, torch.fx.Node)}
    for node in reversed(nodes):
        if node in needed:
            needed.update(node.all_input_nodes)
            if is_backward(node):
                node.meta["partitioner_tag"] = "is_forward"
    for node in nodes:
        if any(map(is_backward, node.all_input_nodes)):
            node.meta["partitioner_tag"] = "is_backward"


def complete_backward_hints(graph: Any) -> None:
    """AOTAutograd gives none to sums of gradients, nor to the backward ops of a write through a view."""
    numbered = [node for node in graph.nodes if "seq_nr" in node.meta]
    forward = {node.meta["seq_nr"]: node for node in reversed(numbered) if not is_backward(node)}
    numbers = sorted(forward)
    for node in filter(is_backward, graph.nodes):
        if node.meta.get("is_gradient_acc") and node.all_input_nodes:
            first, last = (hints_of(node.all_input_nodes[end], backward=True) for end in (0, -1))
            node.meta["custom"] = dict(item for item in first.items() if item in last.items())
        elif "custom" not in node.meta and (place := bisect.bisect(numbers, node.meta.get("seq_nr", -1))):
            node.meta["custom"] = forward[numbers[place - 1]].meta.get("custom", {})


def mark_checkpoint_boundaries(graph: Any) -> None:
    """Saves what one checkpointed region hands to the next. Otherwise the two would be recomputed as one."""
    for node in graph.nodes:
        if not is_recomputed(node):
            continue
        region = node.meta.get("ac_graph_id", 0)
        if any(is_recomputed(user) and user.meta.get("ac_graph_id", 0) > region for user in node.users):
            producer = node.args[0] if node.target is operator.getitem else node
            producer.meta["recompute"] = CheckpointPolicy.MUST_SAVE
