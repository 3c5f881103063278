"""`torch.compile(...).aot_compile(...)`: a frame's record in a file, which loads without a farm and without Dynamo."""

import contextlib
import dis
import functools
import importlib
import inspect
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

import msgpack
import torch
from torch._dynamo import aot_compile, convert_frame, eval_frame
from torch._dynamo.exc import BackendCompilerFailed
from torch._dynamo.graph_bytecode_inputs import reset_user_object_tracking
from torch._dynamo.package import SourceInfo
from torch._dynamo.utils import dynamo_timed, get_metrics_context
from torch._dynamo.variables.streams import SymbolicStreamState
from torch._guards import CompileContext, compile_context

from fxfarm import _runtime, releases
from fxfarm.dynamo.ahead_of_time import SavableGraph
from fxfarm.errors import UnstorableError, UnsupportedError, UsageError
from fxfarm.frames import current, hook, key, late_imports
from fxfarm.frames.loading import StoredFrame
from fxfarm.frames.record.observations import GLOBALS, Frame
from fxfarm.frames.record.texts import Texts, code_text, digest
from fxfarm.ir import Struct
from fxfarm.outcome.conclusion import with_weights
from fxfarm.patching import replaced


def install(backend: Callable[..., Any]) -> None:
    compile_for_pytorch, start_for_pytorch = (
        aot_compile.aot_compile_fullgraph,
        aot_compile.AOTCompiledFunction.__post_init__,
    )

    @functools.wraps(compile_for_pytorch)
    def compile_function(model: Any, example_inputs: Any, hooks: Any, backend: Any, dynamic: bool | None = None) -> Any:
        if (use := hook.use_of(ours, backend)) is None:
            return compile_for_pytorch(model, example_inputs, hooks, backend, dynamic)
        if releases.IS_2_11:
            raise UnsupportedError("aot_compile with fxfarm needs PyTorch 2.14 or later")
        options = (use.keywords.get("options") or {}) | {"strict": True, "background": False, "compiler": "native"}
        with contextlib.nullcontext() if dynamic is None else eval_frame.set_enable_dynamic(dynamic):
            args, kwargs = example_inputs
            return _compile(model, args, kwargs, functools.partial(ours, **use.keywords | {"options": options}))

    def start(function: Any) -> None:
        artifacts = function._artifacts
        if not isinstance(artifacts.compiled_fn, SavableGraph):
            return start_for_pytorch(function)
        function.fn = artifacts.guard_manager = _Loaded(function)

    ours = backend
    aot_compile.aot_compile_fullgraph, aot_compile.AOTCompiledFunction.__post_init__ = compile_function, start


def _compile(model: Any, args: tuple[Any, ...], kwargs: dict[str, Any], backend: Callable[..., Any]) -> Any:
    from fxfarm.frames.recording.assembly import Assembly
    from fxfarm.frames.recording.watch import Trace, watching

    late_imports.catch_up()
    function, _ = convert_frame.get_traced_fn(model)
    call = convert_frame._get_frame(model, args, kwargs)
    frame, trace, tracing = (
        Frame(call.code, call.globals, call.locals, call.builtins, call.closure),
        Trace(),
        current.Tracing(),
    )
    if reason := key.why_not_recorded(frame):
        raise UnsupportedError(f"{function.__qualname__} cannot be saved: {reason}")
    context = CompileContext(convert_frame.get_compile_id({}))
    try:
        with get_metrics_context(), dynamo_timed("fullgraph_capture"), compile_context(context):
            with current.tracing(tracing), watching(trace), _without_streams():
                output = convert_frame.compile_frame(*frame[:3], frame.builtins, frame.closure, backend, True, set())
                output.build_guards(frame.code)
            for job, _ in tracing.compiles:
                if not job.answer_of_farm:
                    raise UnstorableError(job.report and job.report.declined)
                if job.dynamo_graph.symbols.gpu:
                    raise UnstorableError("its graph is not on the CPU")
            record = Assembly(trace, frame, tracing.compiles, is_for_a_file=True).of_compiled(output.bytecode)
    except BackendCompilerFailed as failure:
        raise failure.inner_exception from None
    except UnstorableError as error:
        raise UnsupportedError(f"{function.__qualname__} cannot be saved: {error}") from None
    finally:
        for clean_up in trace.output.cleanups if trace.output else ():
            clean_up()
    contents = {
        "record": msgpack.packb(record),
        "artifacts": [job.answer_of_farm["artifact"] for job, _ in tracing.compiles if job.answer_of_farm],
        "state": key.state_that_changes_results(),
        "function": _text_of(function),
        "module": frame.globals.get("__name__"),
    }
    environment = convert_frame.GraphRuntimeEnv(
        frame.code, [], {}, _globals_to_save(record, frame), frame.closure, call.argdefs, call.kwdefaults
    )
    signature, saved = inspect.signature(function, follow_wrapped=False), SavableGraph(contents)
    artifacts = aot_compile.CompileArtifacts(
        signature, None, b"", "", saved, frame.code, environment, SourceInfo(set()), "cpu", "fxfarm"
    )
    return aot_compile.AOTCompiledFunction(artifacts, _extra_globals=frame.globals)


def _without_streams() -> contextlib.AbstractContextManager[None]:
    """On a machine with a GPU, Dynamo's bytecode asks for its stream before any graph. The server may have none."""
    usual = SymbolicStreamState.__init__

    def start(state: Any) -> None:
        reset_user_object_tracking()
        with replaced(torch.accelerator, "is_available", lambda: False):
            usual(state)

    return replaced(SymbolicStreamState, "__init__", start)


def _globals_read(record: Struct) -> list[str]:
    return [name for parent, step, name, *_ in record["places"] if (parent, step) == (GLOBALS, "item")]


def _globals_to_save(record: Struct, frame: Frame) -> dict[str, Any]:
    """For a server that lacks the function's module. A model is never among them."""
    values = {name: frame.globals[name] for name in _globals_read(record)}
    return {name: value for name, value in values.items() if isinstance(value, types.ModuleType) or _is_tensors(value)}


def _is_tensors(value: Any) -> bool:
    leaves = torch.utils._pytree.tree_leaves(value)
    is_data = all(isinstance(leaf, torch.Tensor | int | float | str | None) for leaf in leaves)
    return is_data and any(isinstance(leaf, torch.Tensor) for leaf in leaves)


def _text_of(function: Any) -> str:
    return digest(code_text(function.__code__) + Texts().of((function.__defaults__, function.__kwdefaults__)))


def _function_named(name: str, scope: dict[str, Any]) -> Any:
    first, *rest = name.split(".")
    found = functools.reduce(lambda owner, each: getattr(owner, each, None), rest, scope.get(first))
    while found is not None and getattr(getattr(found, "__code__", None), "co_qualname", None) != name:
        found = getattr(found, "__wrapped__", None)
    return found


class _Globals:
    """The server's, and the saved ones that it lacks. Those must not get into its module, where another file would find
    them. The function then runs on a copy, which is kept in step."""

    def __init__(self, own: dict[str, Any], saved: dict[str, Any]) -> None:
        self._own, self._saved = own, saved
        self._scope = own if saved.keys() <= own.keys() else {}
        self._lacking: frozenset[str] = frozenset()
        self._read: Sequence[str] = ()
        self._written: Sequence[str] = ()

    def all_refreshed(self) -> dict[str, Any]:
        if self._scope is not self._own:
            self._scope.update(self._saved | self._own)
        return self._scope

    def follow(self, read: Sequence[str], code: types.CodeType) -> None:
        self._lacking = frozenset(read).difference(self._scope)
        if self._scope is not self._own:
            self._read = read
            self._written = [each.argval for each in dis.get_instructions(code) if each.opname == "STORE_GLOBAL"]

    def refresh(self) -> bool:
        """False once the server has a global that it lacked, which no guard covers."""
        self._scope.update((name, self._own[name]) for name in self._read if name in self._own)
        return self._own.keys().isdisjoint(self._lacking)

    def write_back(self) -> None:
        self._own.update((name, self._scope[name]) for name in self._written)


class _Loaded:
    """Stands for both the function and its guards in PyTorch's `AOTCompiledFunction`."""

    def __init__(self, function: Any) -> None:
        self._environment = environment = function._artifacts.runtime_env
        self._contents = contents = function._artifacts.compiled_fn.contents
        self._locals_of = function.prepare_f_locals
        self._code = environment.bytecode
        self._globals = _Globals(
            self._find_scope(function._extra_globals, contents["module"]), environment.used_globals
        )
        self._graphs = [_runtime.load(artifact) for artifact in contents["artifacts"]]
        self._guards: Any = None
        self._run: Callable[..., Any] | None = None
        self._refusal = ""

    def _find_scope(self, given: dict[str, Any] | None, module: str | None) -> dict[str, Any]:
        """The function's globals, as far as this process has them."""
        name, scope = self._code.co_qualname, given
        if scope is None and module:
            with contextlib.suppress(ImportError):
                scope = vars(sys.modules.get(module) or importlib.import_module(module))
        defined = _function_named(name, scope or {})
        if defined and _text_of(defined) != self._contents["function"]:
            raise UsageError(
                f"the code or a default argument of {name} has changed since it was saved: compile it again"
            )
        if scope is None or (given is None and not defined and "<" not in name and module == "__main__"):
            return {}  # It is another script.
        return scope

    def check(self, variables: dict[str, Any]) -> bool:
        has_no_more = self._globals.refresh()
        return (has_no_more and self._guards is not None and self._guards.check(variables)) or self._bind(variables)

    def check_verbose(self, _: dict[str, Any]) -> str:
        return f"{self._refusal}. {self._code.co_qualname} was saved for something else: compile it again"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._run is None and not self._bind(self._locals_of(*args, **kwargs)):
            raise UsageError(self.check_verbose({}))
        results = self._run(*args, **kwargs)  # type: ignore[misc]
        self._globals.write_back()
        return results

    def _bind(self, variables: dict[str, Any]) -> bool:
        """To the objects of this call, if they are as the trace found its own."""
        with convert_frame.compile_lock:
            return self._bind_alone(variables)

    def _bind_alone(self, variables: dict[str, Any]) -> bool:
        environment, state = self._environment, key.state_that_changes_results()
        if changed := [name for name in state if state[name] != self._contents["state"].get(name)]:
            self._refusal = f"PyTorch's setting {changed[0]} has changed"
            return False
        scope = self._globals.all_refreshed()
        stored = StoredFrame(self._contents["record"], Frame(self._code, scope, variables), may_lack_globals=True)
        if difference := stored.first_difference():
            self._refusal = difference.words
            return False
        if lacking := stored.needed_and_lacking():
            raise UsageError(f"{self._code.co_qualname} needs the global {lacking}: pass it in f_globals")
        weights = ([stored.values[place] for place in graph["weights"]] for graph in stored.data["graphs"])
        code = stored.install(list(map(with_weights, self._graphs, weights)))
        run = types.FunctionType(code, scope, None, environment.argdefs, environment.closure)
        run.__kwdefaults__ = environment.kwdefaults
        self._globals.follow(_globals_read(stored.data), code)
        # In this order, since a thread whose guards pass goes on without the lock.
        self._run, self._guards = run, stored.guards().finish((), None)
        return True
