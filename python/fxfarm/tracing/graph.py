"""From an FX graph of ATen ops, with `meta["val"]` on its nodes, to the `Graph` of ir/graph.hpp."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils.checkpoint import CheckpointPolicy

from fxfarm.capture.graph import attribute, leaves_of
from fxfarm.errors import UnsupportedError
from fxfarm.ir import Arg, Struct
from fxfarm.ir.flex_attention import FLEX_ATTENTION
from fxfarm.ir.origins import encode_origin
from fxfarm.ir.symbols import SYMBOLIC, SymbolTable
from fxfarm.ir.values import (
    check_device,
    constant_bytes,
    dtype_name,
    encode_arg,
    encode_number,
    encode_type,
    placement_of,
)
from fxfarm.tracing.associative_scan import on_many_slices
from fxfarm.tracing.flex_attention import restate_flex_attention
from fxfarm.tracing.schemas import schema_of
from fxfarm.tracing.splicing import value_of

aten = torch.ops.aten

_NUMBERS = (int, float, *SYMBOLIC)
#: Their last argument counts from the start of the storage, where the IR counts from a tensor's first element.
STORAGE_OPS = (aten.as_strided.default, aten.as_strided_copy.default, aten.as_strided_scatter.default)


def encode_graph(gm: Any, symbols: SymbolTable) -> Struct:
    restate_flex_attention(gm)
    return _Encoder(gm, symbols).encode()


def is_backward(node: Any) -> bool:
    return node.meta.get("partitioner_tag") in ("is_backward", "must_be_in_backward")


def is_recomputed(node: Any) -> bool:
    policy = node.meta.get("recompute")
    return policy in (CheckpointPolicy.MUST_RECOMPUTE, CheckpointPolicy.PREFER_RECOMPUTE) and not is_backward(node)


def _origin(node: Any) -> Struct:
    backward = is_backward(node)
    origin = encode_origin(node, backward)
    if backward:
        origin["phase"] = "backward"
    elif node.meta.get("partitioner_tag") == "must_be_in_forward":
        origin["phase"] = "only_forward"
    elif node.meta.get("recompute") is not None:
        origin["checkpoint"] = "recompute" if is_recomputed(node) else "save"
    return origin


def _has_new_symbols(node: Any) -> bool:
    known = free_unbacked_symbols([operand.meta.get("val") for operand in node.all_input_nodes])
    return bool(free_unbacked_symbols(node.meta["val"]) - known)


def _copying_form(view: Any) -> Any:
    """A view at a place that depends on data, as `x[i.item()]` is, has no offset that its type could state."""
    return getattr(getattr(aten, f"{view.overloadpacket.__name__}_copy"), view._overloadname)


@dataclass
class _Value:
    id: int
    example: Any
    #: The example of the input or fresh tensor whose memory it is in.
    root: Any
    in_input: bool = False


class _Encoder:
    def __init__(self, gm: Any, symbols: SymbolTable) -> None:
        self._gm = gm
        self._symbols = symbols
        self._types: list[Struct] = []
        self._nodes: list[Struct] = []
        #: For each FX node a `_Value`, None, or a list of these that `getitem` takes apart.
        self._values: dict[Any, Any] = {}

    def encode(self) -> Struct:
        inputs = []
        for node in self._gm.graph.nodes:
            if node.op == "placeholder":
                self._values[node] = value = self._define(node.meta.get("val"))
                value.in_input = True
                inputs.append(value.id)
            elif node.op == "get_attr":
                self._attribute(node)
            elif node.op != "output":
                self._values[node] = self._call(node)
        (outputs,) = self._gm.graph.output_node().args
        outputs = self._argument(outputs if isinstance(outputs, list | tuple) else [outputs])
        return {"types": self._types, "inputs": inputs, "nodes": self._nodes, "outputs": outputs}

    def _define(self, example: Any, viewed: _Value | None = None) -> Any:
        if isinstance(example, list | tuple):
            return [self._define(item, viewed) for item in example]
        if isinstance(example, torch.Tensor):
            check_device(example.device, self._symbols)
        if viewed is not None and viewed.root.layout is not torch.strided:
            viewed = None
        value = _Value(len(self._types), example, viewed.root if viewed else example, bool(viewed and viewed.in_input))
        self._types.append(encode_type(example, self._symbols, value.root))
        if self._types[-1].get("kind") == "object":
            raise UnsupportedError(f"the graph has a value that is a {type(example).__name__}")
        return value

    def _argument(self, value: Any) -> Arg:
        return encode_arg(value, self._symbols, self._reference)

    def _reference(self, node: Any) -> Arg:
        if not isinstance(node, torch.fx.Node):
            raise UnsupportedError(f"an op takes a {type(node).__name__}, which is not plain data")
        example = node.meta.get("val")
        if isinstance(example, _NUMBERS):
            return encode_number(example, self._symbols) if isinstance(example, SYMBOLIC) else example
        value = self._values[node]
        if isinstance(value, list):
            return [{"value": item.id} for item in value]
        return None if value is None or value.example is None else {"value": value.id}

    def _append(self, node: Any, op: str, args: list[Arg], results: Any, **fields: Any) -> None:
        ids = [value.id for value in leaves_of(results) if value is not None]
        self._nodes.append({"op": op, "args": args, "results": ids, "origin": _origin(node), **fields})

    def _attribute(self, node: Any) -> None:
        constant = attribute(self._gm, node.target)
        if isinstance(constant, torch.fx.GraphModule):
            return
        if isinstance(constant, FakeTensor):
            constant = constant.constant
        if not isinstance(constant, torch.Tensor):
            raise UnsupportedError(f"the graph holds a {type(constant).__name__}, which is not plain data")
        sizes = list(constant.shape)
        strides = list(torch._prims_common.make_contiguous_strides_for(sizes))
        value = _Value(len(self._types), constant, constant)
        check_device(constant.device, self._symbols)
        described = {"dtype": dtype_name(constant.dtype), "sizes": sizes, "strides": strides}
        self._types.append(described | placement_of(constant, self._symbols))
        self._append(node, "fxfarm.constant", [constant_bytes(constant)], value)
        if not constant.is_contiguous():
            contiguous, value = value, self._define(constant)
            self._append(node, "aten.clone.default", [{"value": contiguous.id}, None], value)
        self._values[node] = value

    def _call(self, node: Any) -> Any:
        target = node.target
        if target is operator.getitem and isinstance(self._values.get(node.args[0]), list):
            return self._values[node.args[0]][node.args[1]]
        if isinstance(target, torch._ops.HigherOrderOperator):
            return self._higher_order(node, target.name())
        if self._is_known_beforehand(node):
            return None
        if not isinstance(target, torch._ops.OpOverload):
            raise UnsupportedError(f"the graph calls {node._pretty_print_target(target)}, which is no ATen op")
        if schema_of(target).mutates:
            raise UnsupportedError(f"{target} writes to its argument, and AOTAutograd found no pure form for it")
        return self._operator(node, target, node.args, node.kwargs, node.meta.get("val"))

    @staticmethod
    def _is_known_beforehand(node: Any) -> bool:
        """Arithmetic on sizes becomes expressions in the arguments of its users."""
        if node.target is aten._assert_tensor_metadata.default:
            return True
        example = node.meta.get("val")
        if not isinstance(example, _NUMBERS):
            return False
        if not isinstance(node.target, torch._ops.OpOverload):
            return True
        reads_data = torch.Tag.data_dependent_output in node.target.tags and isinstance(example, SYMBOLIC)
        return node.target.namespace in ("aten", "prim", "prims") and not reads_data

    def _operator(self, node: Any, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], example: Any) -> Any:
        if len(self._symbols) and op.is_view and _has_new_symbols(node):
            op = _copying_form(op)
        schema = schema_of(op)
        arguments = schema.arguments(args, kwargs)
        if schema.is_view and isinstance(arguments[0], complex):
            return self._view_of_number(node, op, arguments[0], example)
        if op is aten._to_copy.default and isinstance(value_of(arguments[0]), _NUMBERS):  # As `vmap` promotes a number.
            return self._operator(node, aten.scalar_tensor.default, arguments[:1], {"dtype": example.dtype}, example)
        if op in STORAGE_OPS:
            arguments[-1] = self._offset_in_plan(self._values[arguments[0]], arguments[-1])
        viewed = self._values[arguments[0]] if schema.is_view else None
        results = self._define(example, viewed) if schema.returns else None
        effect = schema.effect(arguments)
        if (
            op is aten._local_scalar_dense.default
            and not example.node.expr.is_Symbol
            and not isinstance(example, torch.SymBool)
        ):
            effect = "ordered"  # The graph assumes something of the number, which the runtime checks.
        self._append(node, schema.name, self._argument(arguments), results, effect=effect, view=schema.is_view)
        return results

    def _view_of_number(self, node: Any, op: Any, number: complex, example: Any) -> _Value:
        """A gradient conjugates a Python number, which gives a tensor."""
        if op is not aten._conj.default:
            raise UnsupportedError(f"the graph calls {op} on a Python number")
        value = self._define(example.conj())
        arguments = schema_of(aten.scalar_tensor.default).arguments([number.conjugate()], {"dtype": example.dtype})
        self._append(node, "aten.scalar_tensor.default", self._argument(arguments), value)
        return value

    @staticmethod
    def _offset_in_plan(base: _Value, offset: Any) -> Any:
        """In a plan, a fresh tensor starts at the start of its storage."""
        if offset is None or base.in_input:
            return offset
        offset = offset.meta["val"] if isinstance(offset, torch.fx.Node) else offset
        return offset - base.root.storage_offset() * base.root.itemsize // base.example.itemsize

    def _higher_order(self, node: Any, name: str) -> Any:
        example = node.meta.get("val")
        if name == "with_effects" and isinstance(node.args[1], torch._ops.OpOverload):
            _token, op, *args = node.args
            several = schema_of(op).returns > 1
            results = self._operator(node, op, args, node.kwargs, example[1:] if several else example[1])
            return [None, *results] if several else [None, results]
        if name == "auto_functionalized":
            return self._mutating_operator(node, example)
        if name == "cond":
            predicate, then, otherwise, operands = node.args
            return self._control_flow(node, "fxfarm.cond", [predicate, *operands], [then, otherwise])
        if node.kwargs.get("mutated_arg_indices"):
            raise UnsupportedError(f"the body of the higher-order op {name} writes to its operands")
        if name in ("while_loop", "while_loop_stack_output"):
            condition, body, *operands = node.args
            stacks = [True] if name == "while_loop_stack_output" else []
            return self._control_flow(node, "fxfarm.while_loop", [*operands, *stacks], [condition, body])
        if name in ("scan", "map_impl"):
            body, *operands = node.args
            return self._control_flow(node, "fxfarm.scan", operands if name == "scan" else [[], *operands], [body])
        if name == "associative_scan":
            return self._with_regions(node, "fxfarm.associative_scan", node.args[1:], [on_many_slices(self._gm, node)])
        if node.target is FLEX_ATTENTION:
            *args, function, operands = node.args
            return self._control_flow(node, "fxfarm.flex_attention", [*args, operands], [function])
        name = node.args[1].name() if name == "with_effects" else name
        raise UnsupportedError(f"the graph has the higher-order op {name}")

    def _mutating_operator(self, node: Any, example: Sequence[Any]) -> Any:
        schema = schema_of(node.args[0])
        arguments = schema.arguments((), node.kwargs)
        own = [self._define(result) for result in example[: schema.returns]] if schema.returns else [None]
        copies = [self._define_present(copy) for copy in example[len(own) :]]
        args = self._argument(arguments)
        self._append(node, schema.name, args, own + copies, effect=schema.effect(arguments), mutates=schema.mutates)
        return own + copies

    def _define_present(self, example: Any) -> Any:
        if isinstance(example, list | tuple):
            return [self._define_present(item) for item in example]
        return None if example is None else self._define(example)

    def _control_flow(self, node: Any, op: str, args: list[Any], attributes: list[Any]) -> Any:
        return self._with_regions(node, op, args, [attribute(self._gm, item.target) for item in attributes])

    def _with_regions(self, node: Any, op: str, args: Sequence[Any], bodies: list[Any]) -> Any:
        regions = [encode_graph(body, self._symbols) for body in bodies]
        effects = {inner.get("effect") for region in regions for inner in region["nodes"]}
        effect = next((effect for effect in ("ordered", "random") if effect in effects), "pure")
        results = self._define(node.meta["val"])
        self._append(node, op, self._argument(args), results, regions=regions, effect=effect)
        return results
