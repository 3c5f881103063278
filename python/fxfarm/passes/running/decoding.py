"""From the IR to FX graphs with fake values, in the form that AOTAutograd and Dynamo give them."""

import functools
import operator
import pkgutil
from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg
from torch.utils.checkpoint import CheckpointPolicy

from fxfarm.capture.dynamo_graph import DynamoGraph
from fxfarm.capture.fakes import FakeRunner, fake_mode_of, faking, restoring_modes
from fxfarm.capture.gpus import ATTENTION_KERNEL
from fxfarm.capture.graph import leaves_of
from fxfarm.errors import UnsupportedError
from fxfarm.ir import Arg, Expr, Struct
from fxfarm.ir.flex_attention import FLEX_ATTENTION
from fxfarm.ir.junctions import JUNCTION
from fxfarm.ir.origins import BACKWARD_KEY, decode_hints
from fxfarm.ir.symbols import fold

aten = torch.ops.aten
_CPU = torch.device("cpu")
_PHASES = {"forward": "is_forward", "backward": "is_backward", "only_forward": "must_be_in_forward"}
_POLICIES = {"save": CheckpointPolicy.MUST_SAVE, "recompute": CheckpointPolicy.MUST_RECOMPUTE}
_TAGGED: dict[str, Callable[..., Any]] = {
    "layout": functools.partial(getattr, torch),
    "memory_format": functools.partial(getattr, torch),
    "complex": complex,
    "tuple": lambda *items: items,
    "slice": slice,
    "ellipsis": lambda: ...,
    "dict": lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
}


def decode_aten_graph(program: Struct, part: str, dynamo_graph: DynamoGraph) -> GraphModule:
    """`part` is "graph" or "backward"."""
    graph, convention = program[part], program.get("convention", {})
    is_joint = program.get("level", "joint") == "joint"
    tangents = len(convention.get("tangents", ())) if is_joint or part == "backward" else 0
    others = len(graph.get("inputs", ())) - tangents
    stem = "saved" if part == "backward" else "primals" if convention.get("needs_autograd") else "arg"
    names = [f"{stem}_{index + 1}" for index in range(others)] + [f"tangents_{index + 1}" for index in range(tangents)]
    with dynamo_graph.symbols.shape_env.suppress_guards():
        return _AtenDecoder(graph, dynamo_graph).decode(names)


def decode_dynamo_graph(program: Struct, dynamo_graph: DynamoGraph) -> GraphModule:
    """Dynamo's graph as a pass on the farm has left it."""
    return _DynamoDecoder(program["graph"], dynamo_graph).decode()


def _find_op(name: str) -> Any:
    if name == str(JUNCTION):
        return JUNCTION
    try:
        return operator.attrgetter(name)(torch.ops)
    except AttributeError:
        raise UnsupportedError(f"the op {name} is not registered in this process") from None


class _Decoder:
    def __init__(self, graph: Struct, dynamo_graph: DynamoGraph) -> None:
        self.source = graph
        self.dynamo_graph = dynamo_graph
        self.symbols = dynamo_graph.symbols
        self.gm = GraphModule(torch.nn.Module(), Graph())
        self.graph = self.gm.graph
        #: For each value, its node or what makes it: an item that nothing uses gets no `getitem`.
        self.values: dict[int, Node | Callable[[], Node]] = {}
        #: The same for symbols and expressions, by their text.
        self.numbers: dict[str, Node | Callable[[], Node]] = {}
        self.origin: Struct = {}

    def finish(self) -> GraphModule:
        self.origin = {}
        self.graph.output(tuple(map(self.arg, self.source.get("outputs", ()))))
        self.gm.recompile()
        return self.gm

    def add(self, op: str, target: Any, args: Any, kwargs: Any, value: Any, origin: Struct | None = None) -> Node:
        origin = self.origin if origin is None else origin
        node = self.graph.create_node(op, target, tuple(args), kwargs)
        node.meta.update(val=value, partitioner_tag=_PHASES[origin.get("phase", "forward")])
        custom = decode_hints(origin.get("hints", {}))
        if "backward_hints" in origin:
            custom[BACKWARD_KEY] = decode_hints(origin["backward_hints"])
        if custom:
            node.meta["custom"] = custom
        if "source" in origin:
            file, _, line = origin["source"].rpartition(":")
            node.meta["stack_trace"] = f'  File "{file}", line {line}, in forward\n'
        if origin.get("checkpoint") in _POLICIES:
            node.meta["recompute"] = _POLICIES[origin["checkpoint"]]
        return node

    def attach(self, stem: str, attribute: Any, value: Any) -> Node:
        name = f"{stem}{len(self.graph.nodes)}"
        setattr(self.gm, name, attribute)
        return self.add("get_attr", name, (), {}, value)

    def device_of(self, described: Struct) -> torch.device:
        return _CPU if described.get("on_host") else self.symbols.gpu or _CPU

    def constant(self, node: Struct) -> None:
        (result,) = node["results"]
        described = self.source["types"][result]
        tensor = torch.empty(described.get("sizes", []), dtype=_dtype(described), device=_CPU)
        if tensor.numel():
            tensor = torch.frombuffer(bytearray(node["args"][0]), dtype=tensor.dtype).view(tensor.shape)
        tensor = tensor.to(self.device_of(described))
        fake = self.dynamo_graph.fake_mode.from_tensor(tensor, static_shapes=True)
        self.values[result] = self.attach("_tensor_constant", tensor, fake)

    def define(self, results: list[int], make: Callable[[], Node], value: Any) -> None:
        """Takes ids from the front of `results` for the items of `value`, which the node that `make` gives holds."""
        if isinstance(value, list | tuple):
            for index, item in enumerate(value):
                self.define(results, self.later(operator.getitem, make, index, item), item)
        elif results and (value is not None or self.source["types"][results[0]].get("kind") in ("none", "object")):
            self.values[results[0]] = make
            self.bind_symbols(self.source["types"][results.pop(0)], make, value)

    def later(self, target: Any, operand: Callable[[], Node], index: int, value: Any) -> Callable[[], Node]:
        origin = self.origin
        return functools.cache(lambda: self.add("call_function", target, (operand(), index), {}, value, origin))

    def bind_symbols(self, described: Struct, make: Callable[[], Node], value: Any) -> None:
        if described.get("kind") == "number":
            self.numbers.setdefault(repr(described.get("value", 0)), make)
        for index, size in enumerate(described.get("sizes", ())):
            if not isinstance(size, int) and size[0] == "symbol" and repr(size) not in self.numbers:
                self.numbers[repr(size)] = self.later(aten.sym_size.int, make, index, value.shape[index])

    def arg(self, arg: Arg) -> Any:
        if isinstance(arg, list):
            return [self.arg(item) for item in arg]
        if not isinstance(arg, dict):
            return arg
        ((tag, content),) = arg.items()
        if tag == "value":
            return _made(self.values[content])
        if tag == "expr":
            return self.expression(content)
        if tag == "dtype":
            return getattr(torch, content)
        if tag == "device":
            device = torch.device(*content)
            return self.symbols.gpu if self.symbols.gpu and device.type == self.symbols.gpu.type else device
        if tag == "object":
            return self.dynamo_graph.capture.objects[content[0]]
        if tag not in _TAGGED:
            raise UnsupportedError(f"a graph with a {tag} cannot be rebuilt after a pre-grad pass on the farm")
        return _TAGGED[tag](*self.arg(content))

    def expression(self, expr: Expr) -> Any:
        if repr(expr) not in self.numbers:
            self.numbers[repr(expr)] = fold(expr, self.symbol, self.arithmetic)
        return _made(self.numbers[repr(expr)])

    def symbol(self, index: int) -> Node:
        for leaf in (repr(["symbol", index]), repr(["fsymbol", index])):
            if leaf in self.numbers:
                return _made(self.numbers[leaf])
        live = self.symbols.live(index)

        def symbol() -> Any:
            """A size that the forward graph, or the enclosing one, has bound."""
            return live

        self.numbers[repr(["symbol", index])] = node = self.add("call_function", symbol, (), {}, live)
        return node

    def arithmetic(self, function: Callable[..., Any], *operands: Any) -> Node:
        value = function(*map_arg(operands, lambda node: node.meta["val"]))
        return self.add("call_function", function, operands, {}, value, {})


def _made(node: Node | Callable[[], Node]) -> Node:
    return node() if callable(node) else node


def _dtype(described: Struct) -> Any:
    return getattr(torch, described.get("dtype", "float32"))


class _AtenDecoder(_Decoder):
    def decode(self, names: list[str]) -> GraphModule:
        for name, input_id in zip(names, self.source.get("inputs", ()), strict=True):
            self.origin = {"phase": "backward"} if name.startswith("tangents") else {}
            self.define_all([input_id], self.add("placeholder", name, (), {}, self.fake(input_id)))
        for node in self.source.get("nodes", ()):
            self.origin = node.get("origin", {})
            if node["op"] == "fxfarm.constant":
                self.constant(node)
            elif node.get("regions"):
                self.control_flow(node)
            else:
                self.call(node)
        return self.finish()

    def define_all(self, results: list[int], node: Node) -> None:
        self.define(list(results), lambda: node, node.meta["val"])
        if isinstance(node.meta["val"], list | tuple):  # In their usual place, right after the call.
            for result in sorted(self.used.intersection(results)):
                _made(self.values[result])

    @functools.cached_property
    def used(self) -> set[int]:
        args = [self.source.get("outputs", []), *(node.get("args", []) for node in self.source.get("nodes", ()))]
        return {leaf["value"] for leaf in leaves_of(args) if isinstance(leaf, dict) and "value" in leaf}

    def fake(self, value_id: int, base: Any = None) -> Any:
        """A value of the type of `value_id`. If it is a view, it shares the storage of `base`."""
        described, decode = self.source["types"][value_id], self.symbols.decode
        kind = described.get("kind", "tensor")
        if kind != "tensor":
            return decode(described.get("value", 0)) if kind == "number" else None
        sizes, strides = (list(map(decode, described.get(field, ()))) for field in ("sizes", "strides"))
        with torch._C._DisableTorchDispatch():
            meta = torch.empty_strided(sizes, strides, dtype=_dtype(described), device="meta")
            if base is not None:
                meta.set_(base.untyped_storage(), decode(described.get("offset", 0)), sizes, strides)
        return FakeTensor(self.dynamo_graph.fake_mode, meta, self.device_of(described))

    def call(self, node: Struct) -> None:
        op, results = _find_op(node["op"]), node.get("results", [])
        given = self.arg(node.get("args", []))
        is_view = node.get("view") or op.is_view or op is aten._unsafe_view.default
        values = [self.fake(result, given[0].meta["val"] if is_view else None) for result in results]
        if node.get("mutates"):
            self.define_all(results, self.functionalized(op, given, node["mutates"], values))
            return
        args, kwargs = _split_arguments(op._schema, given)
        self.define_all(results, self.add("call_function", op, args, kwargs, _group_results(op._schema, values)))

    def functionalized(self, op: Any, given: list[Any], mutates: list[int], values: list[Any]) -> Node:
        """Its value is the op's own results, or None, and then a copy of each mutated argument."""
        rest = iter(values)
        own = [next(rest) for _ in op._schema.returns]
        copies = [map_arg(given[position], lambda _: next(rest)) for position in mutates]
        kwargs = {argument.name: value for argument, value in zip(op._schema.arguments, given, strict=True)}
        value = (*(own or [None]), *copies)
        return self.add("call_function", torch.ops.higher_order.auto_functionalized, (op,), kwargs, value)

    def control_flow(self, node: Struct) -> None:
        regions = []
        for region in node["regions"]:
            names = [f"arg_{index + 1}" for index in range(len(region.get("inputs", ())))]
            gm = _AtenDecoder(region, self.dynamo_graph).decode(names)
            regions.append(self.attach("region", gm, gm))
        target, args = _higher_order_call(node["op"], self.arg(node["args"]), regions)
        results = node.get("results", [])
        self.define_all(results, self.add("call_function", target, args, {}, tuple(map(self.fake, results))))


def _higher_order_call(op: str, args: list[Any], regions: list[Node]) -> tuple[Any, tuple[Any, ...]]:
    ops, (first, *rest) = torch.ops.higher_order, args
    if op == "fxfarm.cond":
        return ops.cond, (first, *regions, tuple(rest))
    if op == "fxfarm.scan":
        return (ops.scan, (*regions, first, rest[0], tuple(rest[1]))) if first else (ops.map_impl, (*regions, *rest))
    if op == "fxfarm.associative_scan":
        return ops.associative_scan, (*regions, first, tuple(rest[0]))
    if op == "fxfarm.flex_attention":
        return FLEX_ATTENTION, (*args[:-1], *regions, tuple(args[-1]))
    return ops.while_loop_stack_output if any(rest[1:]) else ops.while_loop, (*regions, tuple(first), tuple(rest[0]))


def _split_arguments(schema: Any, given: list[Any]) -> tuple[list[Any], dict[str, Any]]:
    """Leaves out defaults, as tracing does: patterns are written for such calls."""

    def is_default(argument: Any, value: Any) -> bool:
        if not argument.has_default_value():
            return False
        return type(value) is type(argument.default_value) and value == argument.default_value

    pairs = list(zip(schema.arguments, given, strict=True))
    positional = [(argument, value) for argument, value in pairs if not argument.kwarg_only]
    while positional and is_default(*positional[-1]):
        positional.pop()
    keywords = {
        argument.name: value for argument, value in pairs if argument.kwarg_only and not is_default(argument, value)
    }
    return [value for _, value in positional], keywords


def _group_results(schema: Any, values: list[Any]) -> Any:
    lists = [isinstance(result.type, torch.ListType) for result in schema.returns]
    if lists == [True]:
        return values
    if any(lists):
        raise UnsupportedError(f"{schema.name} returns a list among other results, which a Python pass cannot be shown")
    return tuple(values) if len(lists) > 1 else values[0] if lists else None


class _DynamoDecoder(_Decoder):
    """The IR flattens results, so their structure comes from running each call on fake values."""

    def decode(self) -> GraphModule:
        originals = self.dynamo_graph.gm.graph.find_nodes(op="placeholder")
        fakes = [node.meta["example_value"] for node in originals]
        fake_mode = fake_mode_of(fakes, self.dynamo_graph.fake_mode)
        for original, fake, input_id in zip(originals, fakes, self.source.get("inputs", ()), strict=True):
            node = self.graph.node_copy(original)
            node._dynamo_source = getattr(original, "_dynamo_source", None)
            node.meta["val"] = fake
            self.define([input_id], functools.partial(_made, node), fake)
        runner = FakeRunner(self.gm, fake_mode)
        with restoring_modes():
            for node in self.source.get("nodes", ()):
                self.origin = node.get("origin", {})
                if node["op"] == "fxfarm.constant":
                    self.constant(node)
                else:
                    self.call(node, runner)
        self.finish()
        for node in self.graph.nodes:
            node.meta.pop("partitioner_tag", None)
        return self.gm

    def call(self, node: Struct, runner: FakeRunner) -> None:
        target = self.target(node["op"])
        kwargs = {keyword["name"]: self.arg(keyword.get("value")) for keyword in node.get("keywords", ())}
        kwargs.pop(ATTENTION_KERNEL, None)
        op = "call_method" if isinstance(target, str) else "call_function"
        call = self.add(op, target, self.arg(node.get("args", [])), kwargs, None)
        with faking(runner.fake_mode):
            call.meta["val"] = call.meta["example_value"] = value = runner.value_of(call)
        self.define(list(node.get("results", ())), lambda: call, value)

    def target(self, name: str) -> Any:
        for target, described in self.dynamo_graph.capture.targets.items():
            if described.name == name:
                return target
        head, _, rest = name.partition(".")
        if head == "method":
            return rest
        return pkgutil.resolve_name(name) if head in ("torch", "operator", "math") else _find_op(name)
