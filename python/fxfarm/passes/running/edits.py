"""Finds out what a pass did to an FX graph, and gives the nodes that it added what they should inherit."""

import copy
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_aggregate

from fxfarm.capture.graph import attribute
from fxfarm.capture.identity import digest
from fxfarm.ir.origins import encode_hints
from fxfarm.ir.values import constant_bytes

# The FX form of an `Origin`.
_INHERITED = ("custom", "stack_trace", "partitioner_tag", "recompute")
_FORWARD = "is_forward"


def graph_digest(gm: GraphModule) -> str:
    """Changes with what the graph computes and with its hints, and not with names."""
    numbers = {node: f"%{index}" for index, node in enumerate(gm.graph.nodes)}

    def text_of(value: Any) -> Any:
        if isinstance(value, Node):
            return numbers.get(value, "an erased node")
        if isinstance(value, GraphModule):
            return graph_digest(value)
        if isinstance(value, torch.Tensor):
            return (value.dtype, value.shape, digest(constant_bytes(value)))
        if hasattr(value, "namespace") or not callable(value):
            return repr(value)
        return (getattr(value, "__module__", None), getattr(value, "__name__", type(value).__name__))

    lines = []
    for node in numbers:
        target = attribute(gm, node.target) if node.op in ("get_attr", "call_module") else node.target
        call = map_aggregate((node.op != "placeholder" and (target,), node.args, node.kwargs), text_of)
        hints = encode_hints(node.meta["custom"]) if node.meta.get("custom") else None
        lines.append(repr((node.op, call, hints, node.meta.get("recompute"), node.meta.get("partitioner_tag"))))
    return digest("\n".join(lines).encode(errors="backslashreplace"))


class Call(NamedTuple):
    target: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    value: Any


def _operands(args: Any, kwargs: Any) -> list[Any]:
    leaves: list[Any] = []
    map_aggregate((args, kwargs), leaves.append)
    return leaves


class Before:
    """A graph as it was before a pass."""

    def __init__(self, gm: GraphModule) -> None:
        self.gm = gm
        self.digest = graph_digest(gm)
        self.calls = {node: Call(node.target, node.args, node.kwargs, node.meta.get("val")) for node in gm.graph.nodes}
        self.inputs = gm.graph.find_nodes(op="placeholder")
        self.outputs = _operands(gm.graph.output_node().args, {})

    def is_as_it_was(self) -> bool:
        """The digest knows a function by its name, which another may share."""
        pairs = zip(self.gm.graph.nodes, self.calls.values(), strict=True)
        return graph_digest(self.gm) == self.digest and all(
            node.target == call.target for node, call in pairs if node.op == "call_function"
        )

    def is_untouched(self, node: Node) -> bool:
        """FX makes new arguments whenever they are edited."""
        call = self.calls.get(node)
        return call is not None and call.target is node.target and call.args is node.args and call.kwargs is node.kwargs

    def restore_values(self) -> None:
        """For a graph that is as it was, though a pass may have made some of its nodes anew."""
        for node, (old, call) in zip(self.gm.graph.nodes, self.calls.items(), strict=True):
            if node is not old:
                node.meta = dict(old.meta)
            if call.value is not None:
                node.meta["val"] = call.value

    def check_signature(self) -> None:
        graph = self.gm.graph
        if graph.find_nodes(op="placeholder") != self.inputs:
            raise ValueError("it added, removed or reordered inputs")
        if len(graph.find_nodes(op="output")) != 1 or next(iter(reversed(graph.nodes))).op != "output":
            raise ValueError("the graph must end with its one output node")
        if len(outputs := _operands(graph.output_node().args, {})) != len(self.outputs):
            raise ValueError(f"the graph had {len(self.outputs)} outputs, and now has {len(outputs)}")

    def hand_on_origins(self) -> None:
        """A new node takes the hints, source line and phase of the node whose user it serves, unless it has its own."""
        models: dict[Node, Node] = {}
        for node in reversed(self.gm.graph.nodes):
            if node in self.calls and not self.is_untouched(node):
                self._note_replaced(node, models)
            elif node not in self.calls:
                model = models.get(node) or next(iter(node.all_input_nodes), node)
                for key in _INHERITED:
                    if key in model.meta or key in node.meta:
                        node.meta[key] = copy.deepcopy(node.meta.get(key, model.meta.get(key)))
                for operand in node.all_input_nodes:
                    self._offer(operand, model, models)

    def _note_replaced(self, user: Node, models: dict[Node, Node]) -> None:
        call = self.calls[user]
        old, new = _operands(call.args, call.kwargs), _operands(user.args, user.kwargs)
        for was, now in zip(old if len(old) == len(new) else [user] * len(new), new, strict=True):
            if isinstance(now, Node):
                self._offer(now, was if isinstance(was, Node) else user, models)

    def _offer(self, node: Node, model: Node, models: dict[Node, Node]) -> None:
        # What a forward op needs is a forward op, whoever else uses it.
        if node not in self.calls and (node not in models or model.meta.get("partitioner_tag") == _FORWARD):
            models[node] = model
