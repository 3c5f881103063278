"""The compiler's own hints, in the terms of PyTorch's partitioner and of Inductor."""

import collections

import torch
from torch.fx import GraphModule
from torch.utils.checkpoint import CheckpointPolicy

from fxfarm.ir.operators import draws
from fxfarm.tracing.graph import is_backward


def steer_partitioner(joint: GraphModule) -> dict[str, int]:
    """Gives the number of ops for each hint that it has acted on."""
    honoured: collections.Counter[str] = collections.Counter()
    if not any(map(is_backward, joint.graph.nodes)):
        return {}
    for node in joint.graph.nodes:
        wanted = node.meta.get("custom", {}).get("recompute")
        if wanted is not None and node.op == "call_function" and not is_backward(node) and not draws(node.target):
            node.meta["recompute"] = CheckpointPolicy.MUST_RECOMPUTE if wanted else CheckpointPolicy.MUST_SAVE
            node.meta.setdefault("ac_graph_id", 0)
            honoured[f"recompute={str(wanted).lower()}"] += 1
    return dict(honoured)


def steer_inductor(gm: GraphModule) -> dict[str, int]:
    """An op that Inductor leaves to ATen is fused with nothing."""
    honoured: collections.Counter[str] = collections.Counter()
    for node in gm.graph.nodes:
        if isinstance(node.target, torch._ops.OpOverload) and not node.target.is_view:
            for name, value in (("fuse", False), ("exact", True)):
                if node.meta.get("custom", {}).get(name) is value:
                    node.meta["should_fallback"] = True
                    honoured[f"{name}={str(value).lower()}"] += 1
    return dict(honoured)
