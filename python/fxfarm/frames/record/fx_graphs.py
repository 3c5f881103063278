"""An FX graph as data, without its fake values. It is enough to run the graph, or to hand it to Dynamo again."""

import pkgutil
from collections.abc import Callable
from typing import Any

import msgpack
import torch
from torch.fx import Graph, GraphModule, Node

from fxfarm.capture.graph import attribute
from fxfarm.client.job import Job
from fxfarm.errors import UnstorableError
from fxfarm.frames.record import constants
from fxfarm.ir.values import constant_bytes


def pack_if_needed(gm: GraphModule, job: Job) -> bytes | None:
    """It stays packed until a call's inputs lie in memory in another way, or a gradient is differentiated."""
    try:
        return msgpack.packb(encode(gm)) if job.minds_placement or job.needs_autograd else None
    except UnstorableError:
        if job.minds_placement:
            raise
        return None  # Few programs would miss it, and those get an error that says what to do.


def encode(gm: GraphModule, number_of_module: Callable[[Any], Any] | None = None) -> list[Any]:
    """A graph may call modules only if they have numbers."""
    numbers = {node: number for number, node in enumerate(gm.graph.nodes)}

    def refer(value: Any) -> int | str:
        return numbers[value] if isinstance(value, Node) else constants.importable_name(value)

    rows = []
    for node in gm.graph.nodes:
        if node.op == "get_attr":
            target = _encode_attribute(attribute(gm, node.target))
        elif node.op == "call_module" and number_of_module:
            target = number_of_module(attribute(gm, node.target))
        else:
            target = constants.encode(attribute(gm, node.target) if node.op == "call_module" else node.target, refer)
        rows.append([node.op, target, constants.encode((node.args, node.kwargs, node.meta.get("custom")), refer)])
    return rows


def decode(rows: list[Any], module_at: Callable[[Any], Any] | None = None) -> GraphModule:
    root, graph, nodes = torch.nn.Module(), Graph(), list[Node]()

    def find(reference: int | str) -> Any:
        return nodes[reference] if isinstance(reference, int) else pkgutil.resolve_name(reference)

    for op, target, rest in rows:
        if op in ("get_attr", "call_module"):
            value = module_at(target) if module_at and op == "call_module" else _decode_attribute(*target)
            setattr(root, target := f"attribute_{len(nodes)}", value)
        args, kwargs, hints = constants.decode(rest, find)
        nodes.append(graph.create_node(op, constants.decode(target, find), args, kwargs))
        if hints:
            nodes[-1].meta["custom"] = hints
    return GraphModule(root, graph)


def _encode_attribute(value: Any) -> list[Any]:
    if isinstance(value, GraphModule):
        return ["graph", encode(value)]
    if isinstance(value, torch.Tensor):
        return ["tensor", constants.encode((constant_bytes(value), value.dtype, value.shape, value.device))]
    return ["constant", constants.encode(value)]


def _decode_attribute(kind: str, data: Any) -> Any:
    if kind == "graph":
        return decode(data)
    if kind == "constant":
        return constants.decode(data)
    content, dtype, shape, device = constants.decode(data)
    elements = torch.frombuffer(bytearray(content), dtype=dtype) if content else torch.empty(0, dtype=dtype)
    return elements.view(shape).to(device)
