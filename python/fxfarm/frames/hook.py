"""Stands in front of Dynamo for each frame whose backend is fxfarm."""

import contextlib
import functools
import inspect
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch._dynamo import convert_frame
from torch._dynamo.eval_frame import innermost_backend
from torch._guards import CompileContext, compile_context

from fxfarm.capture.dynamo_graph import DynamoGraph
from fxfarm.client.job import Job
from fxfarm.client.options import Settings, resolve
from fxfarm.dynamo import free_sizes, guards
from fxfarm.dynamo.labels import label_of_frame
from fxfarm.errors import Error
from fxfarm.frames import key, late_imports, shortcut
from fxfarm.frames.current import Tracing, tracing
from fxfarm.frames.lookup import Lookup
from fxfarm.frames.record.observations import Frame
from fxfarm.passes import fingerprint
from fxfarm.passes.selection import Selected

_OPTIONS_THAT_NEED_THE_GRAPH = ("background", "report_dir", "request_dir")


class Use(NamedTuple):
    """How a frame's backend calls fxfarm's."""

    keywords: dict[str, Any]
    #: The size of DistributedDataParallel's buckets, if it splits the graph.
    bucket_bytes: int | None = None


def install(backend: Callable[..., Any]) -> None:
    original = convert_frame._compile
    signature = inspect.signature(original)

    @functools.wraps(original)
    def compile_frame(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments

        def run_dynamo() -> Any:
            late_imports.catch_up()
            return original(*args, **kwargs)

        use = use_of(backend, given["compiler_fn"])
        is_for_a_call = not (given["export"] or given.get("package")) and given.get("frame")
        if use and is_for_a_call:
            with free_sizes.as_exported(given["code"], given["locals"]):
                result, is_ours = _serve(backend, use, given, run_dynamo), True
        else:
            with tracing(trace := Tracing()):
                result = run_dynamo()
            is_ours = bool(trace.compiles)  # Another backend has called fxfarm's.
        if is_for_a_call and is_ours:
            shortcut.attach(result.guarded_code)
        return result

    convert_frame._compile = compile_frame
    late_imports.install(lambda compiler: use_of(backend, compiler) is not None)


def use_of(backend: Callable[..., Any], compiler: Any) -> Use | None:
    splitter: Any = getattr(compiler, "__self__", None)
    if type(splitter).__name__ == "DDPOptimizer":
        use = use_of(backend, splitter.backend_compile_fn)
        return use and use._replace(bucket_bytes=splitter.bucket_bytes_cap)
    compiler = innermost_backend(compiler)
    if isinstance(compiler, torch._TorchCompileWrapper) and compiler.compiler_fn is backend:
        return Use(compiler.kwargs)
    return Use({}) if compiler is backend else None


def _serve(backend: Callable[..., Any], use: Use, given: dict[str, Any], run_dynamo: Callable[[], Any]) -> Any:
    start = time.perf_counter()
    frame = Frame(given["code"], given["globals"], given["locals"], given["builtins"], given["closure"])
    try:
        settings = resolve(use.keywords.get("options"), use.keywords.get("mode"))
        reason = _why_not_with(settings) or key.why_not_looked_up(frame, given["hooks"])
        if not reason:
            surroundings, passes = guards.surroundings_now(settings.given)
            label = label_of_frame(frame.code, frame.locals, None, use.keywords.get("name"))
            job = Job(DynamoGraph.without_values(None), settings, passes, label, backend, start)
            reason = _why_not_for(job)
    except Error as error:  # The backend raises it again, in the way that users know.
        reason = str(error)
    if reason or convert_frame.exceeds_recompile_limit(given["cache_size"], given["compile_id"])[0]:
        with tracing(Tracing(not_looked_up_because=reason)):
            return run_dynamo()

    gpus, compiler = key.gpus_of(frame), settings["compiler"]
    is_for_inductor = compiler == "inductor" or (bool(gpus) and compiler != "native")
    of_this_call = {"fullgraph": given["one_graph"], "DDP's buckets": use.bucket_bytes}
    fields = key.fields_of(frame, of_this_call, gpus, is_for_inductor)
    with contextlib.closing(Lookup(frame, job, surroundings, use.keywords.get("name"))) as lookup:
        if lookup.search(fields, gpus if is_for_inductor else ()):
            _note_recompile(given)
            with compile_context(CompileContext(given["compile_id"])):
                if result := lookup.load(given["cache_entries"], given["hooks"].guard_fail_fn):
                    return result
        late_imports.catch_up()  # Before the trace is watched.
        box = given.get("convert_frame_box")
        with tracing(Tracing(lookup.compiles, missed_because=lookup.reason, on_obstacle=lookup.give_up)):
            return lookup.trace(run_dynamo, lambda: not (given["one_graph"] or (box and box.error_on_graph_break)))


def _why_not_with(settings: Settings) -> str | None:
    if settings["skip_dynamo"] is False:
        return "the option skip_dynamo is off"
    if settings["cache"] == "off":
        return settings.cache_off_because or "the option cache is off"
    return next((f"the option {name} is set" for name in _OPTIONS_THAT_NEED_THE_GRAPH if settings[name]), None)


def _why_not_for(job: Job) -> str | None:
    return next(filter(None, (_why_not_for_pass(each, job.pre_grad_timing) for each in job.passes)), None)


def _why_not_for_pass(each: Selected, timing: str) -> str | None:
    if each.uuid is None:
        return f"the pass {each.name} has no UUID"
    if each.stage == "pre_grad" and timing == "early":
        return f"the pass {each.name} runs early, on every graph"
    if each.fingerprint.get(fingerprint.LABELS_FIELD):
        return f"the pass {each.name} reads the names or lines of the graph"
    return None


def _note_recompile(given: dict[str, Any]) -> None:
    """For PyTorch's log of recompiles, its hook and `error_on_recompile`."""
    if convert_frame.is_recompilation(given["cache_size"]):
        backend = innermost_backend(given["compiler_fn"])
        convert_frame.get_and_maybe_log_recompilation_reasons(
            given["cache_entries_for_reasons"], given["frame"], backend
        )
