"""Which of its inputs a traced graph reads and writes."""

from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.utils import _pytree as pytree

from fxfarm.ir.operators import draws
from fxfarm.ir.values import storage_of

aten = torch.ops.aten

_READ_ONLY_LAYOUT = {
    *(aten.empty_like, aten.zeros_like, aten.ones_like, aten.full_like, aten.rand_like, aten.randn_like),
    *(aten.new_empty, aten.new_empty_strided, aten.new_zeros, aten.new_ones, aten.new_full),
    *(aten.sym_size, aten.sym_stride, aten.sym_numel, aten.sym_storage_offset),
}


def inputs_that_matter(gm: GraphModule) -> set[int]:
    """The positions of those whose values the results, or the number of draws, may depend on."""
    sources = {
        memory: {index} for index, node in enumerate(gm.graph.find_nodes(op="placeholder")) for memory in _memory(node)
    }
    found: set[int] = set()
    for node in gm.graph.nodes:
        if getattr(node.target, "overloadpacket", None) in _READ_ONLY_LAYOUT:
            continue
        read = set[int]().union(*(sources.get(memory, ()) for each in node.all_input_nodes for memory in _memory(each)))
        if node.op == "output" or draws(node.target):
            found |= read
        for memory in (memory for each in (node, *_written(node)) for memory in _memory(each)):
            sources[memory] = read.union(sources.get(memory, ()))
        if node.meta.get("unbacked_bindings"):  # Even the sizes of later tensors depend on it.
            found |= read
    return found


def writes_to_inputs(gm: GraphModule) -> bool:
    inputs = {memory for node in gm.graph.find_nodes(op="placeholder") for memory in _memory(node)}
    return any(memory in inputs for node in gm.graph.nodes for each in _written(node) for memory in _memory(each))


def _memory(node: Node) -> list[Any]:
    """The storages of the node's tensors, or else the node."""
    storages = [storage_of(each) for each in pytree.tree_leaves(node.meta.get("val"))]
    return [storage or node for storage in storages] or [node]


def _written(node: Node) -> list[Node]:
    if not isinstance(node.target, torch._ops.OpOverload):
        return []
    parameters = node.target._schema.arguments
    given = dict(zip((each.name for each in parameters), node.args, strict=False)) | node.kwargs
    names = [each.name for each in parameters if each.alias_info and each.alias_info.is_write]
    if given.get("training"):  # The schema of batch norm does not tell.
        names += ["running_mean", "running_var"]
    return [each for each in pytree.tree_leaves([given.get(name) for name in names]) if isinstance(each, Node)]
