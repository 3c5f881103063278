"""Turns the calls that built Dynamo's guards into data, and adds to the table what each guard compares."""

import ast
from collections.abc import Mapping
from typing import Any

from torch._C._dynamo import guards as native
from torch.utils._pytree import SUPPORTED_NODES

from fxfarm.dynamo.guards import ALIAS
from fxfarm.errors import UnstorableError
from fxfarm.frames.record import constants
from fxfarm.frames.record.observations import GLOBALS, LOCALS, WITHOUT_IDENTITY
from fxfarm.frames.record.size_guards import FUNCTIONS
from fxfarm.frames.record.texts import ATOMS, CONTAINERS
from fxfarm.frames.recording import known, sources
from fxfarm.frames.recording.table import Table
from fxfarm.frames.recording.watch import Trace
from fxfarm.ir import Struct

#: For each way to a manager: the step, and the keyword that holds its key, or else the key.
ACCESSORS: dict[str, tuple[str, str | None, str | None]] = {
    **dict.fromkeys(("dict_getitem", "getitem", "list_getitem", "tuple_getitem"), ("item", "key", None)),
    "getattr": ("attribute", "attr", None),
    "generic_getattr": ("own attribute", "attr", None),
    "get_key": ("key at", "index", None),
    "get_value": ("value at", "index", None),
    "set_getitem": ("element at", "index", None),
    "get_generic_dict": ("attributes", None, None),
    "type": ("type", None, None),
    "type_dict": ("members", None, None),
    "type_mro": ("attribute", None, "__mro__"),
    "grad": ("attribute", None, "grad"),
    "code": ("attribute", None, "__code__"),
    "closure": ("attribute", None, "__closure__"),
    "func_defaults": ("attribute", None, "__defaults__"),
    "func_kwdefaults": ("attribute", None, "__kwdefaults__"),
    **dict.fromkeys(("weakref_call", "call_function_no_args"), ("call", None, None)),
}
_BY_VALUE = ("equals_match", "true_match", "false_match", "float_is_nan", "constant_subclass")
# The class of the object says all, or the key of the frame does.
_IMPLIED = ("type_match", "none_match", "not_none", "global_state", "default_device", "torch_function_mode_stack")
_LAMBDAS = {"AUTOGRAD_SAVED_TENSORS_HOOKS": "saved_tensors_hooks", "CONSTANT_SUBCLASS_MATCH": "constant_subclass"}


def _unknown(what: str) -> UnstorableError:
    return UnstorableError(f"it has a guard that fxfarm cannot rebuild (Dynamo's {what})")


class Guards:
    def __init__(self, trace: Trace, table: Table) -> None:
        self._trace, self._table = trace, table
        self._data: Struct = {"managers": [], "leaves": [], "same": [], "distinct": []}
        #: By the identity of each manager: its number, its place and its name. None for those that fxfarm adds itself.
        self._managers: dict[int, tuple[int, int, str] | None] = {}

    def encode(self, named: Mapping[str, Any]) -> Struct:
        """`named` has the sources that the trace has read."""
        if unknown := self._trace.guard_kinds - known.GUARDS:
            raise _unknown(min(unknown))
        for method, owner, args, kwargs, result in self._trace.guard_calls:
            if isinstance(owner, native.RootGuardManager):
                self._managers[id(owner)] = (0, LOCALS, "")
            if method == "object_aliasing":
                self._data["same"].append([self._number(owner), self._number(args[0])])
            elif method == "no_tensor_aliasing":
                self._data["distinct"] = list(map(self._number, owner))
            elif method.endswith("_manager"):
                if id(result) not in self._managers:
                    self._managers[id(result)] = self._add_manager(
                        method.removesuffix("_manager"), owner, kwargs, result
                    )
            elif not method.startswith("add_"):
                raise _unknown(method)
            elif method != "add_epilogue_lambda_guard" and (manager := self._managers[id(owner)]):
                self._add_leaf(method.removeprefix("add_").removesuffix("_guard"), *manager[:2], args)
        expressions = _Expressions(named, self._table)
        trees = list(map(expressions.tree_of, self._trace.expressions))
        return self._data | {"sizes": {"paths": expressions.paths, "trees": trees, "texts": self._trace.expressions}}

    def _number(self, manager: Any) -> int:
        if not (found := self._managers.get(id(manager))):
            raise _unknown("relation")
        return found[0]

    def _add_manager(self, method: str, owner: Any, kwargs: Struct, manager: Any) -> tuple[int, int, str] | None:
        table, parent = self._table, self._managers[id(owner)]
        if parent is None or (parent[1] == GLOBALS and kwargs.get("key") == ALIAS):
            return None
        number, start, parent_name = parent
        key: Any = []
        if method == "globals_dict":
            place = GLOBALS
        elif method == "framelocals":
            place, key = table.step(LOCALS, "item", kwargs["key"][0]), [constants.encode(kwargs["key"])]
        elif method == "dict_getitem" and parent_name == "G":
            place, key = table.global_named(kwargs["key"]), [kwargs["key"]]
        elif method == "global_weakref":
            place, key = table.place_of(table.installed[kwargs["global_name"]]()), [kwargs["global_name"]]
        elif method == "lambda":
            source, place = self._trace.sources[id(manager)], start
            is_import = type(source).__name__ == "ImportSource"
            for step, each in [("module", source.module_name)] if is_import else sources.steps_of(source):
                place = table.step(place, step, each)
                key.append([step, constants.encode(each)])
        elif method in ACCESSORS:
            step, keyword, fixed = ACCESSORS[method]
            place = table.step(start, step, kwargs[keyword] if keyword else fixed)
            key = [constants.encode(kwargs[keyword])] if keyword else []
        else:
            raise _unknown(method)
        name = kwargs["source"]
        kept = len(parent_name) if name.startswith(parent_name) else 0
        is_dict = isinstance(manager, native.DictGuardManager)
        self._data["managers"].append([number, method, key, place, int(is_dict), kept, name[kept:]])
        return len(self._data["managers"]), place, name

    def _add_leaf(self, kind: str, number: int, place: int, args: tuple[Any, ...]) -> None:
        table, argument = self._table, None
        if kind == "lambda":
            kind = _LAMBDAS.get(args[0].__qualname__.split(".")[1], kind)
        if kind in _BY_VALUE:
            table.count_value(place)
        elif kind == "id_match":
            if type(table.values[place]) in ATOMS or type(table.values[place]) in CONTAINERS:
                table.count_value(place)
        elif kind in ("length_check", "dict_length_check"):
            argument = args[:1]
            table.check(place, "length")
        elif kind in ("dict_contains", "set_contains"):
            argument = args[:2]
            if type(args[1]) in WITHOUT_IDENTITY:
                table.check(place, "contains", args[1])
            else:
                key = table.place_of(args[1])
                table.check(max(place, key), "holds", (place, key))
        elif kind == "no_hasattr":
            argument = args[:1]
            table.check(place, "has", args[0])
        elif kind in ("mapping_keys", "dict_version"):
            if table.values[place] is not SUPPORTED_NODES:  # Each class has that in its own check.
                table.check(place, "keys")
        elif kind == "tensor_match":
            argument = tuple(map(list, args[1:3]))
            dynamic = (tuple(dim for dim, number in enumerate(each) if number is None) for each in argument)
            table.check(place, "tensor", tuple(dynamic) if None in argument[0] + argument[1] else None)
        elif kind == "dimension_marking":
            argument = args[:3]
        elif kind not in _IMPLIED and kind != "saved_tensors_hooks":
            raise _unknown(kind)
        self._data["leaves"].append([number, kind, constants.encode(argument, table.place_of)])


class _Expressions:
    """Dynamo prints its guards on sizes as Python."""

    def __init__(self, named: Mapping[str, Any], table: Table) -> None:
        self._named, self._table = named, table
        self.paths: list[tuple[int, str, Any]] = []
        self._numbers: dict[tuple[int, str, str], int] = {}
        self._text = b""

    def tree_of(self, text: str) -> Any:
        self._text = text.encode()
        return self._tree(ast.parse(text, mode="eval").body)

    def _tree(self, node: Any) -> Any:
        if (source := self._named.get(self._segment(node))) is not None:
            return ["value", self._value(source)]
        match node:
            case ast.Constant(value=int() | float() as number):
                return constants.encode(number)
            case ast.Subscript(ast.Call(ast.Attribute(tensor, "size" | "stride" as name), []), ast.Constant(dim)):
                return ["dim", self._result(tensor, name), dim]
            case ast.Call(ast.Attribute(ast.Call(ast.Name("___as_tensor"), [number]), "item"), []):
                return self._tree(number)
            case ast.Call(ast.Attribute(tensor, "storage_offset" | "item" as name), []):
                return ["value", self._result(tensor, name)]
            case ast.Call(function, args, []):
                return self._call(self._segment(function).replace("__math_", "math."), *args)
            case ast.BinOp(left, operator, right):
                return self._call(type(operator).__name__, left, right)
            case ast.UnaryOp(operator, operand):
                return self._call(type(operator).__name__, operand)
            case ast.BoolOp(operator, operands):
                return [type(operator).__name__, *map(self._tree, operands)]
            case ast.IfExp(test, body, otherwise):
                return ["If", *map(self._tree, (test, body, otherwise))]
            case ast.Compare(left, operators, rights):
                pairs = zip(operators, [left, *rights], rights, strict=False)
                tests = [self._call(type(operator).__name__, a, b) for operator, a, b in pairs]
                return tests[0] if len(tests) == 1 else ["And", *tests]
        raise _unknown(f"guard on {self._segment(node)}")

    def _segment(self, node: ast.expr) -> str:
        return self._text[node.col_offset : node.end_col_offset].decode()

    def _call(self, name: str, *operands: ast.expr) -> list[Any]:
        if name not in FUNCTIONS:
            raise _unknown(f"guard with {name}")
        return [name, *map(self._tree, operands)]

    def _result(self, tensor: ast.expr, method: str) -> int:
        if (source := self._named.get(self._segment(tensor))) is None:
            raise _unknown(f"guard on {self._segment(tensor)}")
        return self._step(self._step(self._value(source), "attribute", method), "call", None)

    def _value(self, source: Any) -> int:
        kind = type(source).__name__
        if kind == "LocalSource":
            return self._step(LOCALS, "item", source.local_name)
        if kind == "GlobalSource" and self._table.is_dynamos(source.global_name):
            return self._step(GLOBALS, "place", self._table.global_named(source.global_name))
        if kind == "GlobalSource":
            return self._step(GLOBALS, "item", source.global_name)
        steps, number = sources.steps_of(source), self._value(source.base)
        for step, key in steps:
            number = self._step(number, step, key)
        return number

    def _step(self, parent: int, step: str, key: Any) -> int:
        way = (parent, step, repr(key))
        if way not in self._numbers:
            self._numbers[way] = len(self.paths) + 2
            self.paths.append((parent, step, constants.encode(key)))
        return self._numbers[way]
