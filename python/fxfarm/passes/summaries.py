"""What a value is, and what it leads to, in terms that are the same in every process and checkout."""

import argparse
import array
import collections
import contextlib
import contextvars
import dataclasses
import datetime
import dis
import enum
import functools
import gc
import importlib
import importlib.util
import io
import itertools
import numbers
import operator
import os
import pathlib
import re
import sys
import sysconfig
import threading
import types
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, MappingView
from typing import Any, NamedTuple

import torch
from torch._library import custom_ops, simple_registry
from torch._subclasses.fake_tensor import FakeTensor

from fxfarm.capture.identity import short_digest
from fxfarm.ir.values import constant_bytes
from fxfarm.passes.things import FILE, Thing, find

_STDLIB_FOLDER = sysconfig.get_path("stdlib") + os.sep
_INSTALLED = re.compile(r"[\\/](site|dist)-packages[\\/]")
# PyTorch and fxfarm are in the key already.
_KEYED_PACKAGES = ("torch", "fxfarm")
# Objects of other libraries are opaque, but these hold a user's patterns and settings.
_TRANSPARENT_MODULES = ("torch._inductor.pattern_matcher", "torch.nn.", "torch.utils._ordered_set")
_SHOWN = (type(None), numbers.Number, enum.Enum, range, torch.dtype, torch.device, torch.layout, torch.memory_format)
_HASHED = (str, bytes, bytearray, array.array, slice, pathlib.PurePath, uuid.UUID, datetime.date, datetime.timedelta)
_BUILT_IN_NAMESPACES = frozenset({"aten", "prims"})
# A kernel for one of these runs while an op is traced, and the dispatcher does not show its code.
_TRACED_KEYS = (
    "Autograd",
    "AutogradCPU",
    "CompositeImplicitAutograd",
    "AutocastCPU",
    "ADInplaceOrView",
    "Functionalize",
)
_CACHED_FUNCTION: Any = type(functools.cache(len))
_SEQUENCES = (list, tuple, collections.deque)
_RECORDS = (
    types.SimpleNamespace,
    argparse.Namespace,
    threading.local,
    collections.UserDict,
    collections.UserList,
    collections.ChainMap,
)
# Where a value lives, and not what it is.
_UNPORTABLE = re.compile(
    r"__(file|name|package|spec|path|module|doc|dict|weakref|firstlineno|slotnames|annotat\w+|orig_\w+)__"
    r"|_abc_impl|_torchdynamo_wrapper_id"
)
# From this length on, a list of numbers or strings is hashed in one go.
_LONG_LIST = 256
# From this length on, the items of a dict are one field of the key, and not one each.
_LONG_DICT = 64
# A library's settings nest no deeper than this.
_SETTINGS_DEPTH = 6
#: Among the names that code loops over: a local variable, which may hold any dict.
ANY_DICT = "*"
# Before a name that code uses: its value goes to other code, which may read any attribute. Alone: this module does.
_HANDED_ON = "->"


class Place(NamedTuple):
    """Where a value is held: an attribute, an item, a global or a cell."""

    owner: Any
    key: str
    label: str
    value: Any
    #: For a module: the names that the code which reached it uses.
    names: frozenset[str] | None = None


class Summary(NamedTuple):
    text: str
    places: tuple[Place, ...] = ()
    #: The owner whose places these are, if they are all of them.
    container: Any = None
    #: Whether the labels of the places mean something to a reader.
    named: bool = True
    #: A lock, a logger, a file: only its type counts.
    opaque: bool = False
    #: For a function of the user's: the names that it loops over.
    loops: frozenset[str] = frozenset()
    #: For the same: the names and strings in its code.
    names: frozenset[str] = frozenset()
    #: For the same: its strings, with those in tuples and sets.
    texts: frozenset[str] = frozenset()
    #: For a function, class, module or op: whether its text and places hold all that tracing it uses.
    whole: bool = False


class Home(NamedTuple):
    """Where a pass is from."""

    #: Its top-level package, which counts as the user's code even when it is installed.
    package: str
    #: The folder that holds the package.
    folder: pathlib.PurePath | None


def home_of(fn: Any) -> Home:
    fn = getattr(fn, "func", fn)
    package = (getattr(fn, "__module__", None) or type(fn).__module__).partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None)
    if file is None:
        return Home(package, None)
    path = pathlib.PurePath(os.path.abspath(file))
    return Home(package, path.parents[path.stem == "__init__"])


def moves_with(value: Any, home: Home) -> bool:
    """A path in or above the pass's own folder is one that moves with the checkout, as if made from `__file__`."""
    if not (home.folder and home.folder.name and isinstance(value, str | pathlib.PurePath) and os.path.isabs(value)):
        return False
    path = pathlib.PurePath(value)
    return bool(path.name) and (path.is_relative_to(home.folder) or home.folder.is_relative_to(path))


def _portable_text(value: Any, home: Home) -> str:
    return (
        f"{type(value).__name__} at {os.path.relpath(value, home.folder)}" if moves_with(value, home) else repr(value)
    )


def describe(value: Any, names: frozenset[str] | None, home: Home) -> Summary:
    if isinstance(value, _SHOWN) or hasattr(type(value), "__members__"):  # The latter is an enumerator of C++.
        return Summary(repr(value))
    if isinstance(value, _HASHED):  # Text may be a secret, and keys are stored.
        return Summary(short_digest(_portable_text(value, home)))
    if isinstance(value, types.FunctionType):
        return _function(value, home)
    if isinstance(value, types.ModuleType):
        return _module(value, names, home)
    if isinstance(value, type):
        return _class(value, home)
    if isinstance(value, (*_SEQUENCES, dict, set, frozenset, types.MappingProxyType)):
        return _container(value, home)
    if isinstance(value, _CACHED_FUNCTION):
        return _cached_function(value, home)
    return _special(value) or _instance(value, home)


def is_users(module_name: str | None, home: Home) -> bool:
    top = (module_name or "").partition(".")[0]
    if top in _KEYED_PACKAGES:
        return False
    module = sys.modules.get(module_name or "")
    return _is_users_file(top, getattr(module, "__dict__", {}).get("__file__"), home)


def _is_users_file(top: str, file: str | None, home: Home) -> bool:
    if top in sys.stdlib_module_names and (file is None or file.startswith(_STDLIB_FOLDER)):
        return False
    return top == home.package or file is None or not _INSTALLED.search(file)


class _Code(NamedTuple):
    digest: str
    globals: frozenset[str]
    names: frozenset[str]
    imports: frozenset[tuple[str, int]]
    #: The namespace and name of each custom op that it spells out as `ops.namespace.name`.
    ops: frozenset[tuple[str, str]]
    loops: frozenset[str]
    texts: frozenset[str]


@functools.lru_cache(maxsize=4096)
def _read_code(code: types.CodeType) -> _Code:
    """Leaves out the names of the function, its file and its locals, and its line numbers."""
    nested = [_read_code(const) for const in code.co_consts if isinstance(const, types.CodeType)]
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    loaded = {each.argval for each in instructions if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    imports = {
        (each.argval, instructions[index - 2].argval)
        for index, each in enumerate(instructions)
        if each.opname == "IMPORT_NAME"
    }
    loads = [each.argval if each.opcode in dis.hasname else None for each in instructions]
    chains = zip(loads, loads[1:], loads[2:], strict=False)
    ops = {(space, name) for head, space, name in chains if head == "ops" and space and name}
    constants = [_constant_text(const) for const in code.co_consts]
    strings = {const for const in code.co_consts if isinstance(const, str)}  # For getattr(module, "name").
    handed_on = {
        _HANDED_ON + each.argval
        for each, after in itertools.pairwise(instructions)
        if each.opname.startswith("LOAD_") and each.opname not in ("LOAD_CONST", "LOAD_CLOSURE")
        if isinstance(each.argval, str) and after.opname not in ("LOAD_ATTR", "LOAD_METHOD")
    }
    return _Code(
        short_digest(repr((code.co_code, code.co_exceptiontable, code.co_names, constants))),
        frozenset(loaded).union(*(each.globals for each in nested)),
        frozenset(code.co_names).union(strings, handed_on, *(each.names for each in nested)),
        frozenset(imports).union(*(each.imports for each in nested)),
        frozenset(op for op in ops if op[0] not in _BUILT_IN_NAMESPACES).union(*(each.ops for each in nested)),
        frozenset(_looped_names(instructions)).union(*(each.loops for each in nested)),
        frozenset(_texts_in(code.co_consts)).union(*(each.texts for each in nested)),
    )


def with_inner_code(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from with_inner_code(constant)


def _looped_names(instructions: list[dis.Instruction]) -> Iterator[str]:
    """`name` for each `for ... in name` and `for ... in name.items()`, where `name` may be an attribute."""
    steps = [each for each in instructions if each.opname not in ("PRECALL", "CALL", "PUSH_NULL")]
    for owner, last, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname != "GET_ITER" or not isinstance(last.argval, str):
            continue
        if last.argval not in ("items", "keys", "values"):
            yield last.argval
        else:
            yield owner.argval if owner.opname in ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_DEREF") else ANY_DICT


def _texts_in(constants: Iterable[Any]) -> Iterator[str]:
    for const in constants:
        if isinstance(const, tuple | frozenset):
            yield from _texts_in(const)
        elif isinstance(const, str | bytes):
            yield const if isinstance(const, str) else const.decode(errors="replace")


def _constant_text(const: Any) -> str:
    if isinstance(const, types.CodeType):
        return _read_code(const).digest
    return repr(sorted(map(repr, const)) if isinstance(const, frozenset) else const)


def _place(owner: Any, kind: str, key: str, value: Any, names: frozenset[str] | None = None) -> Place:
    if names is None or not isinstance(value, types.ModuleType):
        return Place(owner, key, f"{kind} {key}", value)
    return Place(owner, key, f"{kind} {key}", value, names | {_HANDED_ON} if _HANDED_ON + key in names else names)


def _function(fn: types.FunctionType, home: Home) -> Summary:
    code = _read_code(fn.__code__)
    places = _attributes(fn, vars(fn))
    for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The cell is empty.
            places.append(_place(cell, "closure", name, cell.cell_contents, code.names))
    parameters = fn.__code__.co_varnames[: fn.__code__.co_argcount]
    defaults = dict(zip(reversed(parameters), reversed(fn.__defaults__ or ()), strict=False))
    places += [_place(fn.__code__, "default", *item) for item in (defaults | (fn.__kwdefaults__ or {})).items()]
    scope = fn.__globals__
    if not is_users(scope.get("__name__"), home):
        return Summary(code.digest, tuple(places), fn)
    places += [_place(fn.__code__, "op", op.name(), op) for op in _custom_ops_named(code)]
    named = [name for name in sorted(code.globals) if name in scope and not _UNPORTABLE.fullmatch(name)]
    places += [_place(scope, "global", name, scope[name], code.names) for name in named]
    for name, level in sorted(code.imports):
        if module := import_users("." * level + name, scope.get("__package__"), home):
            places.append(_place(fn.__code__, "import", name, module, code.names))
    return Summary(code.digest, tuple(places), fn, loops=code.loops, names=code.names, texts=code.texts, whole=True)


def _custom_ops_named(code: _Code) -> Iterator[Any]:
    for namespace, name in sorted(code.ops):
        for schema in torch._C._jit_get_schemas_for_operator(f"{namespace}::{name}"):
            yield getattr(getattr(getattr(torch.ops, namespace), name), schema.overload_name or "default")


def _op(op: Any) -> Summary:
    """A custom op that a pass inserts brings its schema, its fake kernel and its gradient into the graph."""
    if op.namespace in _BUILT_IN_NAMESPACES:
        return Summary(str(op), whole=True)
    unread = [key for key in _TRACED_KEYS if torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key)]
    if definition := custom_ops.OPDEFS.get(op.name()):
        rules = {name: getattr(definition, f"_{name}_fn") for name in ("abstract", "setup_context", "backward")}
        unread = [key for key in unread if key not in ("Autograd", "ADInplaceOrView")]
    else:
        kernel = simple_registry.singleton.find(op.name()).fake_impl.kernel
        rules = {"abstract": kernel and kernel.func}
    places = tuple(_place(op, "rule", *rule) for rule in rules.items())
    return Summary(
        short_digest(f"{op._schema} {unread}"), places, whole=not unread and bool(definition or rules["abstract"])
    )


def import_users(name: str, anchor: str | None, home: Home) -> types.ModuleType | None:
    """A module that a function imports when it runs. On a hit it never does, so the module is imported here."""
    try:
        name = importlib.util.resolve_name(name, anchor)
        top = name.partition(".")[0]
        if top in _KEYED_PACKAGES:
            return None
        file = getattr(sys.modules[top], "__file__", None) if top in sys.modules else _origin(top)
        return importlib.import_module(name) if _is_users_file(top, file, home) else None
    except ImportError:
        return None


def _origin(top: str) -> str | None:
    spec = importlib.util.find_spec(top)
    return spec.origin if spec and spec.has_location else None


def _module(module: types.ModuleType, names: frozenset[str] | None, home: Home) -> Summary:
    scope = vars(module)
    if not is_users(module.__name__, home):
        return Summary(f"module {module.__name__} {scope.get('__version__', '')}".strip())
    is_handed_on = names is None or _HANDED_ON in names
    used = [name for name in sorted(scope) if name in (names or ()) or (is_handed_on and not name.startswith("_"))]
    used = [name for name in used if not _UNPORTABLE.fullmatch(name)]
    return Summary("module", tuple(_place(scope, "attribute", name, scope[name], names) for name in used), whole=True)


def _class(cls: type, home: Home) -> Summary:
    if not is_users(cls.__module__, home):
        return Summary(f"class {cls.__module__}.{cls.__qualname__}")
    # A dataclass's generated methods and field objects follow from its attributes, and hold addresses.
    generated = ("__dataclass_fields__", "__repr__") if dataclasses.is_dataclass(cls) else ()
    own = {key: value for key, value in vars(cls).items() if key not in generated}
    bases = [_place(cls.__bases__, "base", str(index), base) for index, base in enumerate(cls.__bases__)]
    return Summary(f"class {cls.__name__}", (*_attributes(cls, own), *bases), cls, whole=True)


def _attributes(owner: Any, attributes: Mapping[Any, Any]) -> list[Place]:
    kept = sorted((str(key), value) for key, value in attributes.items() if not _UNPORTABLE.fullmatch(str(key)))
    return [_place(owner, "attribute", key, value) for key, value in kept]


def _container(value: Any, home: Home) -> Summary:
    kind = type(value).__name__
    places = _own_parts(value) if is_users(type(value).__module__, home) else []
    if isinstance(value, _SEQUENCES):
        if len(value) >= _LONG_LIST and not places and {*map(type, value)} <= {int, float, str}:
            return Summary(short_digest(repr(value)))
        places += [_place(value, "position", str(index), item) for index, item in enumerate(value)]
        return Summary(kind, tuple(places), value, named=False)
    if isinstance(value, collections.defaultdict):
        places.append(_place(value, "its", "default_factory", value.default_factory))
    is_set = isinstance(value, set | frozenset)
    for key, text in _distinct(((key, _key_text(key, home)) for key in value), sort=is_set):
        places.append(_place(value, "item", text, key if is_set else value[key]))
    return Summary(kind, tuple(places), value, named=not is_set and len(value) < _LONG_DICT)


def _distinct(keys: Iterator[tuple[Any, str]], sort: bool) -> Iterator[tuple[Any, str]]:
    uses: collections.Counter[str] = collections.Counter()
    for key, text in sorted(keys, key=lambda pair: pair[1]) if sort else list(keys):
        uses[text] += 1
        yield key, text if uses[text] == 1 else f"{text}#{uses[text]}"


def _key_text(key: Any, home: Home) -> str:
    if isinstance(key, tuple | frozenset):
        parts = [_key_text(part, home) for part in key]
        return f"({', '.join(parts if isinstance(key, tuple) else sorted(parts))})"
    if isinstance(key, str):
        return ascii(key)
    summary = describe(key, None, home)
    plain = [repr(place.value) for place in summary.places if isinstance(place.value, (str, *_SHOWN))]
    return " ".join([summary.text, *plain])


def _cached_function(fn: Any, home: Home) -> Summary:
    """What it holds may have been read from anywhere, before any pass ran. Only the collector can list that."""
    places = [_place(fn, "its", "__wrapped__", fn.__wrapped__)]
    if is_users(getattr(fn, "__module__", None), home):
        info, held = fn.cache_info(), gc.get_referents(fn)[1:]
        # A bounded cache has a key, a result and a type for each call, and then the dict of the keys.
        count = 0 if info.maxsize is None else 3 * info.currsize
        results = dict(zip(map(id, held[:count:3]), held[1:count:3], strict=True))
        pairs = [(key, results.get(id(key), result)) for key, result in held[count].items()]
        places.append(_place(fn, "its", "results", pairs))
    return Summary(type(fn).__name__, tuple(places))


def _special(value: Any) -> Summary | None:
    if isinstance(value, torch._ops.OpOverload):
        return _op(value)
    if isinstance(value, custom_ops.CustomOpDef):
        return Summary("op", (_place(value, "op", value._qualname, value._opoverload),))
    if isinstance(value, torch._ops.OpOverloadPacket) and str(value).partition(".")[0] not in _BUILT_IN_NAMESPACES:
        return Summary("op", tuple(_place(value, "overload", name, getattr(value, name)) for name in value.overloads()))
    if isinstance(value, torch._ops.OpOverloadPacket | torch._ops.HigherOrderOperator):
        return Summary(str(value))
    if isinstance(value, io.IOBase) and not value.closed and value.readable() and not value.writable():
        name = getattr(value, "name", None)  # A file that was opened before the pass ran.
        return Summary(f"file {find(Thing(FILE, name)).digest}") if isinstance(name, str) else None
    if isinstance(value, re.Pattern):
        return Summary(short_digest(repr((value.pattern, value.flags))))
    if isinstance(value, torch.Tensor):
        return _tensor(value)
    if type(value).__module__ == "numpy" and hasattr(value, "tobytes") and not value.dtype.hasobject:
        return Summary(f"array {value.dtype} {list(value.shape)} {short_digest(value.tobytes())}")
    if isinstance(value, types.BuiltinFunctionType):
        bound = value.__self__ is not None and not isinstance(value.__self__, types.ModuleType)
        owner = (_place(value, "bound", "to", value.__self__),) if bound else ()
        return Summary(f"builtin {value.__module__}.{value.__name__}", owner)
    for kinds, read in _HOLDERS:
        if isinstance(value, kinds):
            return Summary(type(value).__name__, (_place(value, "its", "content", read(value)),))
    for kind, attributes in _WRAPPERS:
        if isinstance(value, kind):
            return Summary(
                kind.__name__, tuple(_place(value, "its", name, getattr(value, name)) for name in attributes)
            )
    return None


def _current_value(variable: contextvars.ContextVar[Any]) -> Any:
    try:
        return variable.get()
    except LookupError:
        return None


_WRAPPERS: tuple[tuple[type, tuple[str, ...]], ...] = (
    (types.MethodType, ("__func__", "__self__")),
    (functools.partial, ("func", "args", "keywords")),
    (functools.cached_property, ("func",)),
    (staticmethod, ("__func__",)),
    (classmethod, ("__func__",)),
    (functools.partialmethod, ("func", "args", "keywords")),
    (property, ("fget",)),
)
_HOLDERS: tuple[tuple[Any, Callable[[Any], Any]], ...] = (
    ((operator.attrgetter, operator.itemgetter, operator.methodcaller), lambda getter: getter.__reduce__()),
    (contextvars.ContextVar, _current_value),
    (weakref.ref, operator.call),
    (MappingView, list),
)


def _tensor(tensor: Any) -> Summary:
    text = f"tensor {tensor.dtype} {list(tensor.shape)}"
    if isinstance(tensor, FakeTensor) or tensor.is_meta or tensor.is_quantized or tensor.layout is not torch.strided:
        return Summary(text, opaque=True)
    return Summary(f"{text} {short_digest(constant_bytes(tensor if tensor.is_cpu else tensor.cpu()))}")


def _instance(value: Any, home: Home) -> Summary:
    cls = type(value)
    is_record = dataclasses.is_dataclass(cls) or isinstance(value, _RECORDS)
    is_known = is_users(cls.__module__, home) or cls.__module__.startswith(_TRANSPARENT_MODULES)
    if is_record or is_known or _is_only_data(value):
        return Summary("object", tuple(_own_parts(value)), value)
    name = getattr(value, "__name__", "") if callable(value) else ""  # As for `torch.Tensor.sin` or `numpy.sin`.
    return Summary(f"a {cls.__qualname__} {name}".strip(), opaque=True)


def _is_only_data(value: Any, depth: int = 0) -> bool:
    """True of a library's settings, such as a model's config, and not of its loggers and connections."""
    if isinstance(value, (*_SHOWN, *_HASHED)):
        return True
    if isinstance(value, dict):
        parts = list(value.values())
    elif isinstance(value, (*_SEQUENCES, set, frozenset)):
        parts = list(value)
    else:
        top = type(value).__module__.partition(".")[0]
        if top in sys.stdlib_module_names or top in _KEYED_PACKAGES or not getattr(value, "__dict__", None):
            return False
        parts = list(vars(value).values())
    return depth < _SETTINGS_DEPTH and all(_is_only_data(part, depth + 1) for part in parts)


def _own_parts(value: Any) -> list[Place]:
    attributes = dict(getattr(value, "__dict__", {}))
    for base in type(value).__mro__:
        for name, member in vars(base).items():
            if isinstance(member, types.MemberDescriptorType) and hasattr(value, name):
                attributes[name] = getattr(value, name)
    return [Place(value, "__class__", "class", type(value)), *_attributes(value, attributes)]
