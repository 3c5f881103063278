"""Works out from a trace's events all that it has read, and puts that in the table.

Dynamo's guards are not enough. They assume one process, in which code, classes and hooks stay as they are.
"""

import contextlib
import importlib.metadata
import importlib.util
import re
import sys
import types
from typing import Any

import torch
from torch._dynamo import variables
from torch._dynamo.source import ChainedSource, is_from_skip_guard_source
from torch._dynamo.variables.base import AttributeMutationNew

from fxfarm.errors import UnstorableError
from fxfarm.frames.record.checks import code_of_word, is_address
from fxfarm.frames.record.observations import BUILTINS, GLOBALS
from fxfarm.frames.record.texts import ATOMS, CONTAINERS, MAPPINGS, WRAPPERS
from fxfarm.frames.recording import known
from fxfarm.frames.recording.objects import Objects, is_of_library
from fxfarm.frames.recording.table import NotOutsideError, Table
from fxfarm.frames.recording.watch import Trace

#: The fields in which Dynamo's variables hold the real object.
_REAL_FIELDS = ("value", "fn", "fn_cls", "fwd_fn", "bwd_fn", "wrapper_obj", "cv_obj", "descriptor")
#: Dynamo looks these up by itself.
_DYNAMOS_WORDS = [
    "forward",
    "backward",
    "vjp",
    "jvp",
    "vmap",
    "apply",
    "setup_context",
    "generate_vmap_rule",
    "_call_impl",
    "_wrapped_call_impl",
    "_init_group",
    "_compiled_call_impl",
    "_dynamo_marked_static",
    "_is_fsdp_managed_module",
    "torchdynamo_force_dynamic",
    "_torchdynamo_disable",
    "_torchdynamo_inline",
    "_initialize_hook",
    "_fields",
    "_field_defaults",
    "_member_map_",
    "_missing_",
    "named_parameters",
    "named_buffers",
    "get",
    "keys",
    "values",
    "items",
]
#: They give something that holds only in this process.
_LOCAL_BUILTINS = ("hash", "dir")
_DEFAULT_REPR = " object at 0x"
_GPUS_REPR = "_CudaDeviceProperties(name="
_QUERY = re.compile(r"(^|_)(is|get|has|are|current|len|count|version)(_|$)")
_PURE_MODULES = ("math", "cmath", "operator", "_operator", "builtins", "re")
_PURE_FUNCTIONS = re.compile(
    r"promote_types|result_type|can_cast|broadcast_shapes|sym_|guard_|statically_|_check|_n?tuple"
)
_NO_WAY = (NotOutsideError, AttributeError, LookupError, StopIteration, TypeError, ValueError)


class Reads:
    def __init__(self, trace: Trace, table: Table, is_skipped: bool) -> None:
        """Dynamo has no guards at all for a frame that it skips, so then everything counts by its value."""
        self._trace, self._table, self._is_skipped = trace, table, is_skipped
        self._objects = Objects(table)
        self._words: set[Any] = set(_DYNAMOS_WORDS)
        self._built: dict[Any, int] = {}
        self._classes_in_use: set[int] = set()
        self._sizes: list[tuple[Any, ...]] = []
        self._large_numbers: set[int] = set()
        self._new_addresses: set[int] = set()
        self._postponed: list[tuple[Any, bool]] = []
        #: The places of the tensors that became inputs.
        self.tensors: set[int] = set()
        #: The identities of those that it has found in a module, and so takes for static.
        self.of_modules: set[int] = set()
        #: By name: the place of each source that Dynamo has read.
        self.named: dict[str, Any] = {}
        #: What automatic dynamic shapes have seen: the place, and the argument of its check.
        self.sizes: list[tuple[int, tuple[int, bool, str]]] = []
        #: By the globals in which Dynamo keeps them: the places of what `assume_constant_result` has given.
        self.constant_results: dict[str, int] = {}
        self._constant_names: set[str] = set()
        self._is_last_attempt = False

    def collect(self) -> None:
        for position, event in enumerate(self._trace.events):
            self._is_last_attempt = position >= self._trace.last_attempt
            try:
                if type(event) is tuple:
                    getattr(self, f"_on_{event[0]}")(*event[1:])
                else:
                    self._on_variable(event)
            except UnstorableError:
                if self._is_last_attempt:  # An earlier one has decided only where the graph breaks.
                    raise
        for variable, is_last_attempt in self._postponed:
            with contextlib.nullcontext() if is_last_attempt else contextlib.suppress(UnstorableError):
                self._account_for(variable, must=True)
        if unknown := self._constant_names - self.constant_results.keys():
            raise UnstorableError(f"Dynamo has made a constant of {min(unknown)}")
        for place in self._classes_in_use:
            cls = self._table.values[place]
            if getattr(cls, "_is_protocol", False):  # It asks an object for these attributes.
                self._words.update(
                    name for base in cls.__mro__ for name in [*vars(base), *vars(base).get("__annotations__", ())]
                )
            else:
                self._objects.meet_registry(place)
        self._add_sizes()
        for place, value in enumerate(self._table.values):
            if type(value) is torch.cuda._CudaDeviceProperties:  # Dynamo takes the whole object for a constant.
                self._table.check(place, "gpu properties")

    def addresses(self) -> set[int]:
        """What `id` may have given. A trace may compare those, which the table covers, but must not keep one."""
        return self._new_addresses | self._large_numbers.intersection(map(id, self._table.values))

    def words(self) -> list[int]:
        """All that the trace could have used as a name or a key."""
        for _, _, code in self._table.codes():
            self._words.update(code.co_names)
        return sorted(set(map(code_of_word, self._words)))

    def _on_read(self, source: Any, value: Any) -> None:
        table = self._table
        if source in self._built:
            return
        place = self._place_of_read(source, value)
        if place is None:
            return
        self._built[source], self.named[source.name] = place, source
        self._objects.meet(place)
        if isinstance(value, torch.Tensor) and (self._is_last_attempt or self._is_skipped):
            self.tensors.add(place)
            if source.guard_source.is_unspecialized_nn_module():
                self.of_modules.add(id(value))
        if self._is_skipped or is_from_skip_guard_source(source):
            if type(value) in ATOMS:
                table.count_value(place)
            elif isinstance(value, CONTAINERS) and not _is_a_namespace(value):
                table.check(place, "keys" if isinstance(value, MAPPINGS) else "length")

    def _place_of_read(self, source: Any, value: Any) -> int | None:
        if type(_root_of(source)).__name__ in known.INNER_SOURCES:
            return None
        for may_call in (False, True):
            with contextlib.suppress(*_NO_WAY):
                place = self._table.locate(source, may_call)
                if _is_same(self._table.values[place], value):
                    return place
        raise UnstorableError(f"it reads {source.name}, which is not there outside the trace")

    def _on_variable(self, variable: Any) -> None:
        kind, fields = type(variable).__name__.removesuffix("Variable"), vars(variable)
        if kind in known.LAZY_VARIABLES:
            return
        if kind not in known.VARIABLES:
            raise UnstorableError(f"it uses something whose reads fxfarm cannot follow (Dynamo's {kind}Variable)")
        source = fields.get("source")
        if self._is_last_attempt and type(root := _root_of(source)).__name__ == "ConstantSource":
            self._constant_names.add(root.name)
        if kind == "Constant" and type(fields.get("value")) in (str, bytes, int):
            self._words.add(variable.value)
        if kind == "FakeId" or (kind == "Constant" and is_address(fields.get("value")) and source is None):
            (self._new_addresses if kind == "FakeId" else self._large_numbers).add(variable.value)
        if kind == "Constant" and source is None and _DEFAULT_REPR in str(fields.get("value"))[-30:]:
            raise UnstorableError("it uses the default repr of an object, which has its address")
        if kind == "Constant" and source is None and type(variable.value) is str and _GPUS_REPR in variable.value:
            raise UnstorableError("it uses the repr of a GPU's properties, which has its UUID")
        if source is not None and kind not in ("Tensor", "SymNode"):
            place = self._built.get(source)
            if place is None:
                with contextlib.suppress(*_NO_WAY):
                    place = self._table.locate(source)
                    self._objects.meet(place)
            if place is not None and kind == "Constant":
                self._table.count_value(place)
            if place is not None and kind == "NNModuleHooksDict":
                self._table.check(place, "keys")
        if kind not in ("Constant", "Tensor", "SymNode") and not self._account_for(variable, must=False):
            self._postponed.append((variable, self._is_last_attempt))

    def _account_for(self, variable: Any, must: bool) -> bool:
        """Gives the real objects in a variable their places and checks."""
        table, fields = self._table, vars(variable)
        is_new = isinstance(fields.get("mutation_type"), AttributeMutationNew)
        for name in _REAL_FIELDS:
            value = fields.get(name)
            if type(value) in ATOMS or isinstance(value, variables.VariableTracker):
                continue
            is_instance = (
                not callable(value) and type(value) not in WRAPPERS and not isinstance(value, types.ModuleType)
            )
            value = value.__func__ if isinstance(value, types.MethodType) else value
            place = self._objects.find(value)
            if place is None and (is_new or (is_instance and is_of_library(value))):
                value = type(value)
                place = self._objects.find(value)
            if place is None:
                if not must:
                    return False
                if (place := self._place_in_library(value)) is None:
                    continue
            self._objects.meet(place)
            if isinstance(value, types.FunctionType) and isinstance(variable, _TRACED_FUNCTIONS):
                self._objects.meet_traced(place)
            if isinstance(variable, variables.UserDefinedClassVariable) and type(value) is not type:
                self._classes_in_use.add(place)
            if isinstance(variable, variables.misc.TypingVariable) and table.values[place] is value:
                self._meet_union(place)
            if fields.get("source") not in self._built and not isinstance(table.values[place], type):
                self._objects.open(place)
        return True

    def _meet_union(self, place: int) -> None:
        """`isinstance` takes one."""
        for index, member in enumerate(getattr(self._table.values[place], "__args__", ())):
            if isinstance(member, type):
                found = self._table.step(self._table.step(place, "attribute", "__args__"), "item", index)
                self._objects.meet(found)
                self._classes_in_use.add(found)

    def _place_in_library(self, value: Any) -> int | None:
        if not is_of_library(value):
            what = getattr(value, "__qualname__", None) or f"a {type(value).__qualname__}"
            raise UnstorableError(f"it uses {what}, and fxfarm cannot tell how Dynamo came by it")
        if isinstance(value, types.FunctionType | type | types.ModuleType):
            with contextlib.suppress(UnstorableError):  # Dynamo makes some for the occasion.
                return self._table.place_of(value)
        return None

    def _on_import(self, name: str, fromlist: tuple[str, ...] | None) -> None:
        self._table.step(GLOBALS, "import", (name, fromlist or ()))

    def _on_builtin(self, code: types.CodeType, scope: dict[str, Any], name: str) -> None:
        if name in _LOCAL_BUILTINS and not is_of_library(code):
            raise UnstorableError(f"{code.co_qualname} calls {name}(), whose result holds only in this process")
        if (place := self._table.find(scope)) is not None:
            self._table.check(place, "contains", name)
        if name in self._table.frame.builtins:
            self._table.count_value(self._table.step(BUILTINS, "item", name))
        else:
            self._table.check(BUILTINS, "contains", name)

    def _on_module_attribute(self, module: types.ModuleType, name: str, source: Any) -> None:
        place = self._table.place_of(module)
        if not hasattr(module, name):
            self._table.check(place, "has", name)
        elif source is None:
            self._objects.open(self._table.step(place, "attribute", name))
        else:
            self._table.step(place, "attribute", name)

    def _on_all_attributes(self, owner: Any) -> None:
        if (place := self._table.find(owner.get_real_python_backed_value())) is not None:
            self._table.check(self._table.step(place, "attributes"), "keys")

    def _on_key(self, source: Any, key: Any) -> None:
        """Any other dict has a check on all keys that the trace could have used."""
        place = self._built.get(source)
        if place is not None and self._table.values[place] is sys.modules and _is_constant(key := key.unwrap()):
            self._table.check(place, "contains", key.as_python_constant())

    def _on_order(self, variable: Any) -> None:
        """That of a set of strings depends on the hash seed."""
        if (place := self._built.get(variable.source)) is not None:
            self._table.check(place, "keys")
        elif type(variable) is variables.FrozensetVariable:
            items = [each.vt.value for each in variable.items if _is_constant(each.vt)]
            self._table.check(GLOBALS, "order", tuple(sorted(each for each in items if isinstance(each, str))))

    def _on_size(self, code: types.CodeType, is_of_frame: bool, name: str) -> None:
        self._sizes.append((code, is_of_frame, name))

    def _add_sizes(self) -> None:
        for code, is_of_frame, name in dict.fromkeys(self._sizes):
            if name in self.named:
                with contextlib.suppress(UnstorableError):  # Nothing would look there again.
                    self.sizes.append((self._built[self.named[name]], (self._table.place_of(code), is_of_frame, name)))

    def _on_optimizer(self, optimizer: Any, args: list[Any], kwargs: dict[str, Any]) -> None:
        group = next((at for at, each in enumerate(optimizer.param_groups) if args and each is args[0]), None)
        if group is None or kwargs or not is_of_library(type(optimizer)._init_group):
            raise UnstorableError("the optimizer makes its state in code that Dynamo runs without tracing it")
        if not all(each.is_cpu for own in optimizer.param_groups for each in own["params"]):
            raise UnstorableError("Dynamo changes the settings and the state of an optimizer that is not on the CPU")
        started = self._table.step(self._table.place_of(optimizer), "start optimizer", (group, len(args) - 1))
        self._table.count_value(started)

    def _on_constant_result(self, result: Any, function: Any, _: str, args: list[Any], kwargs: dict[str, Any]) -> None:
        """Of `assume_constant_result`. Each trace would call the function, and so does each check."""
        result, key = result.unwrap(), _arguments(args, kwargs)
        if key is None or not _is_constant(result):
            raise UnstorableError(f"{function.__qualname__} has a constant result that is, or depends on, an object")
        place = self._table.step(self._table.place_of(function), "call", key, result.as_python_constant())
        if self._table.values[place] != result.as_python_constant():
            raise UnstorableError(f"{function.__qualname__} has given two constant results")
        self._table.count_value(place)
        if self._is_last_attempt:
            self.constant_results[result.source.name] = place

    def _on_call(self, result: Any, variable: Any, _: Any, args: list[Any], kwargs: dict[str, Any]) -> None:
        """Dynamo makes a constant of what some functions say about the process, such as its rank."""
        function, key = variable.value, _arguments(args, kwargs)
        name = getattr(function, "__name__", "")
        is_lookup = function in (importlib.util.find_spec, importlib.metadata.version)
        if not (is_lookup or _is_constant(result)) or key is None:
            return
        if getattr(function, "__module__", None) in _PURE_MODULES or _PURE_FUNCTIONS.search(name):
            return
        if is_lookup or _QUERY.search(name):
            with contextlib.suppress(*_NO_WAY, RuntimeError):  # It has a meaning only while Dynamo traces.
                self._table.count_value(self._table.step(self._table.place_of(function), "call", key))
        elif result.as_python_constant() is not None:
            raise UnstorableError(f"Dynamo has made a constant of {name}(), which fxfarm does not know")


_TRACED_FUNCTIONS = (
    variables.UserFunctionVariable,
    variables.PolyfilledFunctionVariable,
    variables.higher_order_ops.AutogradFunctionApplyVariable,
)


def _is_constant(variable: Any) -> bool:
    """Without making Dynamo read anything."""
    if type(variable) in (variables.TupleVariable, variables.ListVariable):
        return all(_is_constant(item.unwrap()) for item in variable.items)
    return type(variable) is variables.ConstantVariable


def _arguments(args: list[Any], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
    """None unless all are constants."""
    given = [each.unwrap() for each in (*args, *kwargs.values())]
    if not all(map(_is_constant, given)):
        return None
    values = [each.as_python_constant() for each in given]
    return tuple(values[: len(args)]), dict(zip(kwargs, values[len(args) :], strict=True))


def _root_of(source: Any) -> Any:
    return source.get_base() if isinstance(source, ChainedSource) else source


def _is_a_namespace(value: Any) -> bool:
    """Its keys change with each import and each global of a script."""
    return isinstance(value, dict) and ("__builtins__" in value or "builtins" in value)


def _is_same(found: Any, read: Any) -> bool:
    """Some objects are made anew by each access."""
    if found is read:
        return True
    if type(found) is not type(read):
        return isinstance(found, MAPPINGS) and isinstance(read, MAPPINGS)
    if type(found) in ATOMS:
        return repr(found) == repr(read)
    return isinstance(found, (*CONTAINERS, types.MethodType, types.BuiltinMethodType, types.MethodWrapperType, slice))
