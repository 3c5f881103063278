"""Encodes Dynamo's FX graph at the IR's level "dynamo": a node for each call, with its arguments as written."""

import enum
import operator
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import GraphModule, Node
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from fxfarm.capture import gpus
from fxfarm.capture.targets import Target, describe_function, describe_method
from fxfarm.errors import SubclassError, UnsupportedError
from fxfarm.ir import Arg, Struct
from fxfarm.ir.origins import BACKWARD_KEY, encode_hints, encode_origin
from fxfarm.ir.symbols import SYMBOLIC, SymbolTable
from fxfarm.ir.values import (
    check_device,
    constant_bytes,
    encode_arg,
    encode_number,
    encode_type,
    placement_of,
    storage_of,
)

_NUMBERS = (bool, int, float, *SYMBOLIC)
_SIZES = (*_NUMBERS, torch.Size)
_NO_VALUE = object()
_CPU = torch.device("cpu")
_SMALL = 2**63
_IGNORED = "torch._C._log_api_usage_once"


@dataclass
class Capture:
    """What the encoding of a graph and of those nested in it has met."""

    symbols: SymbolTable
    #: Whether a custom op or a function hides nothing, since the fingerprint of the pass that inserted it is keyed.
    is_covered: Callable[[Any], bool] | None = None
    #: Whether the graph is encoded only for a key, and not for the farm to compile.
    takes_any_device: bool = False
    #: The first thing whose behaviour hides in Python.
    opaque: str | None = None
    #: The client's Python objects, by handle.
    objects: list[Any] = field(default_factory=list)
    targets: dict[Any, Target] = field(default_factory=dict)

    def note_opaque(self, what: str) -> None:
        self.opaque = self.opaque or what

    def describe(self, target: Any) -> Target:
        if target not in self.targets:
            described = describe_method(target) if isinstance(target, str) else describe_function(target)
            is_covered = described.opaque and self.is_covered is not None and self.is_covered(target)
            # Lambdas share a name, and a wrapper may have that of the PyTorch function that it wraps.
            if isinstance(target, types.FunctionType) and (is_covered or (described.opaque and self._has(described))):
                described = described._replace(name=f"python{len(self.targets)}.{target.__name__}")
            self.targets[target] = described
            if described.opaque and not is_covered:
                self.note_opaque(described.name)
        return self.targets[target]

    def _has(self, target: Target) -> bool:
        return any(other.name == target.name for other in self.targets.values())


def example_value(node: Node, default: Any = None) -> Any:
    return node.meta["example_value"] if "example_value" in node.meta else node.meta.get("val", default)


def graph_modules(module: Any) -> list[GraphModule]:
    """`module` and all below it, as far as they are graphs."""
    return [each for each in module.modules() if isinstance(each, GraphModule)]


def nodes_of(module: Any) -> Iterator[Node]:
    """Those of nested graphs too."""
    return (node for each in graph_modules(module) for node in each.graph.nodes)


def devices_of(gm: GraphModule) -> set[str]:
    values = torch.utils._pytree.tree_leaves([example_value(node) for node in nodes_of(gm)])
    return {str(each) for each in {each.device for each in values if isinstance(each, torch.Tensor)}} or {"cpu"}


def gpu_of(gm: GraphModule) -> torch.device | None:
    """One that it has a tensor on."""
    return next((torch.device(each) for each in sorted(devices_of(gm)) if each.startswith("cuda")), None)


def attribute(gm: GraphModule, path: str) -> Any:
    return operator.attrgetter(path)(gm)


def encode_graph(gm: GraphModule, capture: Capture) -> Struct:
    return _Encoder(gm, capture).encode()


class _Encoder:
    def __init__(self, gm: GraphModule, capture: Capture) -> None:
        self.gm = gm
        self.capture = capture
        self.symbols = capture.symbols
        self.types: list[Struct] = []
        self.inputs: list[int] = []
        self.nodes: list[Struct] = []
        #: What stands for each FX node in the arguments of its users.
        self.args: dict[Node, Arg] = {}
        #: By storage, the inputs that do not start at its beginning. Offsets count from them.
        self.roots: dict[int | None, Any] = {}
        self.regions: list[Struct] = []

    def encode(self) -> Struct:
        outputs = []
        if "_checkpoint_context_fn" in self.gm.meta:
            self.capture.note_opaque("the context_fn of a checkpoint")
        for node in self.gm.graph.nodes:
            if node.op in ("call_function", "call_method"):
                self.call(node, self.capture.describe(node.target))
            elif node.op == "placeholder":
                self.placeholder(node)
            elif node.op == "get_attr":
                self.get_attr(node)
            elif node.op == "call_module":
                self.call_module(node)
            else:
                outputs = leaves_of(self.arg(node.args[0]))
        return {"types": self.types, "inputs": self.inputs, "nodes": self.nodes, "outputs": outputs}

    def placeholder(self, node: Node) -> None:
        value = example_value(node)
        if isinstance(value, list | tuple):
            raise UnsupportedError("the graph takes a list as one input")
        if isinstance(value, torch.Tensor) and value.layout is torch.strided and not value.is_nested:
            offset = value.storage_offset()
            if type(offset) is not int or offset:
                self.roots.setdefault(storage_of(value), value)
        self.args[node] = self.define(value, self.inputs, root=value)
        if self.types[-1].get("kind") == "object":
            self.capture.note_opaque(f"an input of type {type(value).__name__}")

    def get_attr(self, node: Node) -> None:
        value = attribute(self.gm, node.target)
        if isinstance(value, GraphModule):
            self.args[node] = value
        elif isinstance(value, torch.Tensor):
            self.constant(node, value)
        else:
            self.args[node] = self.arg(value)

    def constant(self, node: Node, tensor: Any) -> None:
        check_device(tensor.device, self.symbols)
        if tensor.requires_grad:
            raise UnsupportedError(f"the constant {node.target} requires a gradient")
        dense = torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")
        self.types.append(encode_type(dense, self.symbols) | placement_of(tensor, self.symbols))
        arg: Arg = {"value": len(self.types) - 1}
        self.nodes.append({"op": "fxfarm.constant", "args": [constant_bytes(tensor)], "results": [arg["value"]]})
        if dense.stride() != tensor.stride():
            self.capture.note_opaque("a constant that is not contiguous")
        self.args[node] = arg

    def call_module(self, node: Node) -> None:
        module = self.gm.get_submodule(node.target)
        name = f"module.{type(module).__name__}"
        if module.state_dict():
            raise UnsupportedError(f"the graph calls a {type(module).__name__} that holds its own parameters")
        self.capture.note_opaque(name)
        self.call(node, Target(name))

    def call(self, node: Node, target: Target) -> None:
        value = example_value(node, _NO_VALUE)
        if not isinstance(value, torch.Tensor) or node.target is operator.getitem or node.target is getattr:
            folded = self.fold(node, target, value)
            if folded is not _NO_VALUE:
                self.args[node] = folded
                return
        results: list[int] = []
        encoded: Struct = {"op": target.name, "args": [self.arg(arg) for arg in node.args], "results": results}
        if node.kwargs:
            encoded["keywords"] = [{"name": name, "value": self.arg(arg)} for name, arg in node.kwargs.items()]
        if self.symbols.gpu and (kernel := gpus.attention_kernel(node)):
            encoded.setdefault("keywords", []).append({"name": gpus.ATTENTION_KERNEL, "value": kernel})
        if self.regions:
            encoded["regions"], self.regions = self.regions, []
        if value is not _NO_VALUE:
            self.args[node] = self.define(value, results)
        elif node.users:
            self.args[node] = self.define(node, results)
        encoded["origin"] = origin = encode_origin(node)
        if "hints" in origin and BACKWARD_KEY in node.meta["custom"]:
            origin["backward_hints"] = encode_hints(node.meta["custom"][BACKWARD_KEY])
        self.nodes.append(encoded)

    def fold(self, node: Node, target: Target, value: Any) -> Arg:
        """What a call stands for, if it needs no node: an item of a tuple, or a number that follows from sizes."""
        if target.name == _IGNORED:
            return None
        first = node.args[0] if node.args and type(node.args[0]) is Node else None
        whole = self.args.get(first)
        if type(whole) is dict and "tuple" in whole and len(node.args) == 2:
            key, fields = node.args[1], getattr(type(example_value(first)), "__match_args__", ())
            if node.target is operator.getitem and type(key) is int:
                return whole["tuple"][key]
            if node.target is getattr and key in fields:
                return whole["tuple"][fields.index(key)]
        if isinstance(value, _SIZES):
            specialised = target.name == "method.item" and first is not None and first.op == "placeholder"
            if specialised and isinstance(value, torch.SymFloat) and value.node.expr.is_number:
                return self.arg(value)
            if target.size_query or (target.arithmetic and not any(map(self.holds_value, node.all_input_nodes))):
                return self.arg(value)
        return _NO_VALUE

    def holds_value(self, node: Node) -> bool:
        return any(type(leaf) is dict and "value" in leaf for leaf in leaves_of(self.args[node]))

    def define(self, value: Any, ids: list[int], root: Any = None) -> Arg:
        """Adds a typed value to `ids` for each item of `value`, and returns what stands for the whole."""
        if isinstance(value, torch.Tensor):
            ids.append(len(self.types))
            self.types.append(self.tensor_type(value, root))
            return {"value": ids[-1]}
        if isinstance(value, list | tuple):
            return {"tuple": [self.define(item, ids) for item in value]}
        ids.append(len(self.types))
        self.types.append(encode_type(value, self.symbols))
        if value is None or isinstance(value, _NUMBERS):
            return encode_number(value, self.symbols) if isinstance(value, SYMBOLIC) else value
        return {"value": ids[-1]}

    def tensor_type(self, tensor: Any, root: Any) -> Struct:
        device = getattr(tensor, "_fake_device", None) or tensor.device
        if device != _CPU and not self.capture.takes_any_device:
            check_device(device, self.symbols)
        if type(tensor) is not FakeTensor and is_traceable_wrapper_subclass(tensor):
            raise SubclassError(f"the graph has the tensor subclass {type(tensor).__name__}")
        if root is None and self.roots:
            root = self.roots.get(storage_of(tensor))
        return encode_type(tensor, self.symbols, root)

    def arg(self, value: Any) -> Arg:
        if type(value) is Node:
            arg = self.args[value]
            return arg if type(arg) is dict or not isinstance(arg, GraphModule) else self.region(arg)
        if type(value) is float or (type(value) is int and -_SMALL < value < _SMALL):
            return value
        if isinstance(value, tuple):
            return {"tuple": [self.arg(item) for item in value]}
        if isinstance(value, list):
            return [self.arg(item) for item in value]
        if type(value) is torch.device and value.type != "cpu":
            if self.capture.takes_any_device:
                return {"device": [str(value)]}
            check_device(value, self.symbols)
        return encode_arg(value, self.symbols, self.other_arg)

    def region(self, gm: GraphModule) -> Arg:
        self.regions.append(encode_graph(gm, self.capture))
        return {"region": [len(self.regions) - 1]}

    def other_arg(self, value: Any) -> Arg:
        if isinstance(value, slice):
            return {"slice": [self.arg(value.start), self.arg(value.stop), self.arg(value.step)]}
        if value is Ellipsis:
            return {"ellipsis": []}
        if isinstance(value, dict):
            return {"dict": [self.arg(part) for item in value.items() for part in item]}
        description = _portable_description(value)
        if description is None:
            description = type(value).__name__
            self.capture.note_opaque(f"an argument of type {description}")
        self.capture.objects.append(value)
        return {"object": [len(self.capture.objects) - 1, description]}


def _portable_description(value: Any) -> str | None:
    """Text that says all there is to say about an argument, if there is any."""
    if value in (bool, int, float, complex) if isinstance(value, type) else isinstance(value, range):
        return repr(value)
    is_enumerator = isinstance(value, enum.Enum) or hasattr(type(value), "__members__")
    if is_enumerator and type(value).__module__.partition(".")[0] == "torch":
        return f"{type(value).__name__}.{value.name}"
    return None


def leaves_of(arg: Arg) -> list[Arg]:
    items = arg.get("tuple") if type(arg) is dict else arg
    return [leaf for item in items for leaf in leaves_of(item)] if type(items) is list else [arg]
