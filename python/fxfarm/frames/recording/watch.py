"""Notes what Dynamo does during one frame, as it happens. The meaning of it is worked out afterwards."""

import contextlib
import functools
import gc
import importlib.util
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._C._dynamo import guards as native
from torch._dynamo import convert_frame, decorators, guards, pgo, symbolic_convert
from torch._dynamo.codegen import PyCodegen
from torch._dynamo.output_graph import OutputGraph
from torch._dynamo.resume_execution import ContinueExecutionCache
from torch._dynamo.variables import base, builder, dicts, functions, misc, optimizer, sets
from torch._dynamo.variables import torch as torch_variables

from fxfarm.frames.current import thread, tracing_now

_ABSENT = object()
_NEVER = 2**30
#: The functions that tie several of Dynamo's guard managers together.
RELATIONS = ("object_aliasing", "no_tensor_aliasing", "storage_overlapping", "symbolic_shape")


@dataclass
class Trace:
    #: In order: each of Dynamo's variables as it is made, and tuples that start with the kind of an event.
    events: list[Any] = field(default_factory=list)
    #: Where the last attempt starts. Dynamo starts again once it knows of a graph break.
    last_attempt: int = 0
    #: Dynamo's `OutputGraph`, if it came to guards.
    output: Any = None
    guard_kinds: set[str] = field(default_factory=set)
    #: The calls that built the guards: the method, its owner, its arguments by position and by name, and its result.
    guard_calls: list[tuple[Any, ...]] = field(default_factory=list)
    #: By the identity of each guard manager.
    sources: dict[int, Any] = field(default_factory=dict)
    #: The guards that Dynamo has written in Python.
    expressions: list[str] = field(default_factory=list)
    #: By their names as globals: the code that resumes after a graph break, and the arguments that made it.
    resumes: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    #: Globals that Dynamo sets and never removes.
    shared_globals: dict[str, Any] = field(default_factory=dict)
    #: By their identities: the tensors that it has marked as static.
    marked: dict[int, Any] = field(default_factory=dict)
    #: The priorities of attention's kernels before it.
    attention_order: list[int] = field(default_factory=torch._C._get_sdp_priority_order)


@contextlib.contextmanager
def watching(trace: Trace) -> Iterator[None]:
    """Inside `current.tracing`. Dynamo's lock keeps other threads from tracing meanwhile."""
    tracing_now().trace = trace
    with contextlib.ExitStack() as stack:
        _watch_tracing(_Patches(stack, trace), trace)
        # What is noted stays alive, and would set off collections of the whole heap that find nothing.
        thresholds = gc.get_threshold()
        gc.set_threshold(*thresholds[:2], _NEVER)
        stack.callback(gc.set_threshold, *thresholds)
        yield


def _is_current(trace: Trace) -> bool:
    return (tracing := thread.tracing) is not None and tracing.trace is trace


class _Patches:
    def __init__(self, stack: contextlib.ExitStack, trace: Trace) -> None:
        self._stack, self._trace = stack, trace

    def replace(self, owner: Any, name: str, replacement: Any) -> None:
        original = vars(owner).get(name, _ABSENT)
        setattr(owner, name, replacement)
        self._stack.callback(*((delattr, owner, name) if original is _ABSENT else (setattr, owner, name, original)))

    def before(self, owner: Any, name: str, note: Callable[..., Any]) -> None:
        original, trace = getattr(owner, name), self._trace

        def noted(*args: Any, **kwargs: Any) -> Any:
            if _is_current(trace):
                note(*args, **kwargs)
            return original(*args, **kwargs)

        self.replace(owner, name, noted)

    def after(self, owner: Any, name: str, note: Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]) -> None:
        original, trace = getattr(owner, name), self._trace

        def noted(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            if _is_current(trace):
                note(result, args, kwargs)
            return result

        self.replace(owner, name, noted)


def _watch_tracing(patches: _Patches, trace: Trace) -> None:
    note = trace.events.append
    make_variable = base.VariableTracker.__init__
    made_by: dict[int, tuple[Any, ...]] = {}

    def note_variable(variable: Any, **kwargs: Any) -> None:
        make_variable(variable, **kwargs)
        if _is_current(trace):
            note(variable)

    def start_attempt(*_: Any, **__: Any) -> None:
        trace.last_attempt = len(trace.events)

    def import_statement(name: str, fromlist: Any, level: int, globals: dict[str, Any]) -> Any:
        module = __import__(name, globals, None, fromlist, level)
        note(("import", importlib.util.resolve_name("." * level + name, globals.get("__package__")), fromlist))
        return module

    def note_size(tx: Any, name: str, *_: Any, **__: Any) -> None:
        note(("size", tx.f_code, tx.closure is not None, name))

    def note_call(result: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        note(("call", result, *args, *kwargs.values()))

    patches.replace(base.VariableTracker, "__init__", note_variable)
    patches.replace(symbolic_convert, "__import__", import_statement)
    patches.before(convert_frame, "trace_frame", start_attempt)
    patches.before(builder.VariableBuilder, "_call_impl", lambda self, value: note(("read", self.source, value)))
    patches.before(pgo, "update_automatic_dynamic", note_size)
    patches.before(decorators, "mark_static_address", lambda tensor, **_: trace.marked.setdefault(id(tensor), tensor))
    patches.before(
        symbolic_convert.InstructionTranslatorBase,
        "load_builtin",
        lambda tx, instruction: note(("builtin", tx.f_code, tx.f_globals, instruction.argval)),
    )
    patches.before(
        misc.PythonModuleVariable,
        "tp_getattro_impl",
        lambda self, _, name: note(("module_attribute", self.value, name, self.source)),
    )
    patches.before(dicts.SideEffectsProxyDict, "__iter__", lambda self: note(("all_attributes", self.item)))
    for method in ("getitem_const_raise_exception_if_absent", "maybe_getitem_const"):
        patches.before(dicts.ConstDictVariable, method, lambda self, *args: note(("key", self.source, args[-1])))
    for method in ("unpack_var_sequence", "tp_iter_impl"):
        patches.before(sets.SetVariable, method, lambda self, _: note(("order", self)))
    patches.after(torch_variables.TorchInGraphFunctionVariable, "call_function", note_call)
    patches.after(
        functions, "invoke_and_store_as_constant", lambda result, args, _: note(("constant_result", result, *args[1:]))
    )
    patches.after(functions.SkipFunctionVariable, "call_function", note_call)
    patches.after(
        optimizer.OptimizerVariable,
        "get_python_args",
        lambda given, args, _: note(("optimizer", args[0].value, *given)),
    )
    patches.after(ContinueExecutionCache, "lookup", lambda code, args, _: made_by.__setitem__(id(code), args))
    patches.before(
        OutputGraph,
        "install_resume_function_global",
        lambda _, name, code, __: trace.resumes.__setitem__(name, made_by[id(code)]),
    )
    patches.after(
        PyCodegen,
        "setup_globally_cached",
        lambda load, args, _: trace.shared_globals.__setitem__(load[0].argval, args[2]),
    )
    patches.before(guards.CheckFunctionManager, "__init__", functools.partial(_watch_guards, patches, trace))


def _watch_guards(patches: _Patches, trace: Trace, _: Any, __: Any, output: Any, *___: Any, **____: Any) -> None:
    trace.output = output
    trace.guard_kinds = {guard.create_fn_name() for guard in output.guards}

    def note_call(name: str, result: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        trace.guard_calls.append((name, args[0], args[1:], kwargs, result))

    for cls in (native.GuardManager, native.RootGuardManager, native.DictGuardManager):
        for name in list(vars(cls)):
            if name.startswith("add_") or (name.endswith("_manager") and name != "clone_manager"):
                patches.after(cls, name, functools.partial(note_call, name))
    for name in RELATIONS:
        patches.after(guards, f"install_{name}_guard", functools.partial(note_call, name))
    patches.after(
        guards.GuardBuilder,
        "get_guard_manager_from_source",
        lambda manager, args, _: trace.sources.setdefault(id(manager), args[1]),
    )
    patches.before(
        guards.GuardBuilder,
        "add_python_lambda_leaf_guard_to_root",
        lambda _, expressions, *__, **___: trace.expressions.extend(expressions),
    )
