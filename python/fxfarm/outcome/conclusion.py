"""Turns the end of a job into the callable that runs the graph, with its report: the farm's code, or a fall-back."""

import functools
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch._dynamo.exc import RestartAnalysis

from fxfarm import _runtime
from fxfarm.capture.graph import devices_of
from fxfarm.capture.identity import digest
from fxfarm.client.job import Job
from fxfarm.derived.replaying import replayer_for
from fxfarm.errors import (
    Error,
    MistracedError,
    NotOnCpuError,
    PassError,
    RefusedError,
    SubclassError,
    UnavailableError,
    UnsupportedError,
    UsageError,
    with_type,
)
from fxfarm.fallbacks.overlap import Recompiler
from fxfarm.fallbacks.uncompiled import Uncompiled
from fxfarm.ir import Compiled, Struct
from fxfarm.outcome import cuda_graphs, saved
from fxfarm.reporting import PassRun, Report, log, record, warn_once

if TYPE_CHECKING:
    from fxfarm.wrapped.calls import Facts
    from fxfarm.wrapped.result import Result


# Dynamo answers the last kind with another trace.
_NEVER_HIDDEN = (UsageError, PassError, RestartAnalysis)
# These say nothing about the graph.
_NOT_REPRODUCIBLE = (UnavailableError, RefusedError, NotOnCpuError)


def conclude(job: Job, get_answer: Callable[[], Struct], can_guard: bool = True) -> Compiled:
    """`get_answer` gives the farm's `Compiled`, or raises why there is none. `can_guard` says that Dynamo still takes
    guards, which Inductor needs for dynamic sizes."""
    if job.settings["compiler"] == "inductor":
        return _by_inductor(job, None)
    try:
        return _natively(job, get_answer)
    except _NEVER_HIDDEN:
        raise
    except Exception as error:
        log.debug("the compile failed", exc_info=True)
        reproducer = None if isinstance(error, _NOT_REPRODUCIBLE) else saved.save_failure(job)
        failure = _Failure(error, f"`fxfarm compile {reproducer}` reproduces this" if reproducer else None)
        if job.settings["strict"]:
            job.on_obstacle("fxfarm does not compile its graph")
            if failure.advice and isinstance(error, Error):
                error.args = (f"{error}\n{failure.advice}",)
            raise
    try:
        is_for_inductor = job.settings["compiler"] != "native" and (can_guard or not len(job.dynamo_graph.symbols))
        if is_for_inductor and not isinstance(failure.error, MistracedError):
            return _by_inductor(job, failure)
        return _op_by_op(job, failure)
    except PassError as error:
        error.args = (f"{error}\nfxfarm does not compile that graph: {failure.cause}",)
        raise
    finally:
        del failure  # Its traceback has this frame, and the cycle would keep the call's tensors alive.


class _Failure(NamedTuple):
    error: Exception
    advice: str | None = None

    @property
    def cause(self) -> str:
        return str(self.error) if isinstance(self.error, Error) else with_type(self.error)

    def warn(self, job: Job, instead: str) -> None:
        advice = f"\n{self.advice}" if self.advice else ""
        warn_once(f"a graph of {job.function} {instead}: {self.cause}{advice}", topic=self.cause)


def _natively(job: Job, get_answer: Callable[[], Struct]) -> Compiled:
    try:
        answer = get_answer()
    except SubclassError as error:
        if job.dynamo_graph.symbols.gpu:
            raise UnsupportedError(f"{error}, and is on a GPU") from None
        if elsewhere := devices_of(job.dynamo_graph.gm) - {"cpu"}:
            raise NotOnCpuError(min(elsewhere).partition(":")[0]) from None
        from fxfarm.wrapped.native import compile_flattened

        job.on_obstacle(str(error))
        result = compile_flattened(job)
        for each, own in result.answers if job.settings["request_dir"] else ():
            saved.save_request(each, Path(job.settings["request_dir"]), own["key"])
        return _finish(result, {"tracer": "client", "declined": str(error)})
    with job.timing("load"):
        compiled = load_artifact(job, answer["artifact"], recompiler_for(job), replayer_for(job, conclude))
    for text in answer.get("warnings", ()):
        warn_once(text)
    job.answer_of_farm, job.minds_placement = answer, compiled.minds_placement
    job.needs_autograd = compiled.needs_autograd
    report = _report(job, **fields_of(job, answer, compiled))
    if job.settings["request_dir"]:
        saved.save_request(job, Path(job.settings["request_dir"]), report.key)
    _publish(job, report, answer)
    return compiled


def load_artifact(job: Job, artifact: bytes, on_overlap: Any = None, on_replay: Any = None) -> _runtime.CompiledGraph:
    """Onto the job's device."""
    gpu = job.dynamo_graph.symbols.gpu
    compiled = _runtime.load(artifact, on_overlap, on_replay, gpu.index if gpu else None)
    if gpu and cuda_graphs.are_wanted(job.settings):
        obstacle = compiled.record_with(functools.partial(cuda_graphs.record, gpu))
        if obstacle:
            warn_once(f"a graph of {job.function} does not wholly run as CUDA graphs: {obstacle}", topic=obstacle)
    return compiled


def _by_inductor(job: Job, native: _Failure | None) -> Compiled:
    from fxfarm.inductor.levels import compile_with_inductor

    try:
        result = compile_with_inductor(job, is_too_large=getattr(native and native.error, "kind", None) == "limit")
    except _NEVER_HIDDEN:
        raise
    except Exception as error:
        log.debug("Inductor failed", exc_info=True)
        own = error if isinstance(error, Error) else UnsupportedError(f"Inductor fails: {_first_line_of(error)}")
        if job.settings["strict"]:
            job.on_obstacle("Inductor does not compile its graph")
            raise own from (None if own is error else error)
        if native and not isinstance(error, MistracedError):
            own = UnsupportedError(f"{native.cause}; {own}")
        return _op_by_op(job, _Failure(own, native and native.advice))
    if native:
        native.warn(job, "goes to Inductor")
        job.went_to_inductor_because = native.cause
    return _finish(result, {"compiled_by": "inductor"})


def _first_line_of(error: Exception) -> str:
    return with_type(getattr(error, "inner_exception", error)).partition("\n")[0]


def _finish(result: "Result", fields: dict[str, Any]) -> Compiled:
    job, answer = result.job, result.merged()
    for text in answer["warnings"]:
        warn_once(text)
    job.minds_placement = result.facts.minds_placement
    answer["key"] = answer.get("key") or _key_without_farm(job)
    known: dict[str, Any] = {"aten_calls": dict(result.aten_calls), "honoured_hints": result.facts.honoured_hints}
    _publish(job, _report(job, **fields_of(job, answer) | known | fields), {})
    return wrap_for_calls(result.run, result.facts, job, Uncompiled(job))


def wrap_for_calls(run: Compiled, facts: "Facts", job: Job, op_by_op: Compiled) -> Compiled:
    """For what AOTAutograd has made."""
    from fxfarm.derived.parts import compiler_of_parts
    from fxfarm.wrapped.calls import as_in_eager

    return as_in_eager(run, facts, job.function, op_by_op, compiler_of_parts(job, conclude))


def _op_by_op(job: Job, failure: _Failure) -> Compiled:
    job.on_obstacle("fxfarm does not compile its graph")
    key = _key_without_farm(job)
    compiled = Uncompiled(job)
    compiled.prepare(job.dynamo_graph)
    failure.warn(job, "runs eagerly")
    runs = tuple(map(_pass_run, [*job.passes_done.get("pre_grad", {}).get("runs", ()), *compiled.runs]))
    fields: dict[str, Any] = {"compiled_by": "eager", "pre_grad_timing": job.pre_grad_timing}
    _publish(job, _report(job, key=key, cache="bypass", reason=failure.cause, passes=runs, **fields), {})
    return compiled


def _key_without_farm(job: Job) -> str:
    return digest(job.dynamo_graph.gm.code.encode())


def recompiler_for(job: Job) -> Recompiler:
    options = job.settings.given | {"skip_dynamo": False}
    again = functools.partial(torch.compile, backend=job.backend, options=options, dynamic=False)
    return Recompiler(job.dynamo_graph.original or job.dynamo_graph.gm, again, Uncompiled(job))


def with_weights(compiled: Compiled, weights: Sequence[Any]) -> Compiled:
    return (lambda *args: compiled(*args, *weights)) if weights else compiled


def fields_of(job: Job, answer: Struct, plan: _runtime.CompiledGraph | None = None) -> dict[str, Any]:
    copied = ("key", "tracer", "declined", "pre_grad_timing", "kernels_built", "kernels_reused", "seconds")
    return {name: answer[name] for name in copied if name in answer} | {
        "cache": answer.get("cache", "miss"),
        "level": answer.get("level", 1) if answer.get("cache") in ("hit", "joined") else None,
        "compiled_by": "farm" if job.conversation.is_remote else "embedded",
        "reason": job.settings.cache_off_because or answer.get("reason"),
        "aten_calls": plan.aten_calls if plan else {},
        "honoured_hints": plan.honoured_hints if plan else {},
        "passes": tuple(map(_pass_run, answer.get("passes", ()))),
    }


def _pass_run(run: Struct) -> PassRun:
    known = {name: run[name] for name in ("name", "seconds", "changed", "op_changes", "declined") if name in run}
    return PassRun(run.get("stage", "post_grad"), **known)


def _report(job: Job, reason: str | None = None, seconds: dict[str, float] | None = None, **fields: Any) -> Report:
    seconds = dict(seconds or {})
    for span in job.timeline:
        if span["name"] in ("capture", "load", "inductor"):  # The farm has timed the rest.
            seconds[span["name"]] = seconds.get(span["name"], 0.0) + span["seconds"]
    seconds["total"] = time.perf_counter() - job.start
    reason = "; ".join(filter(None, (job.went_to_inductor_because, job.conversation.moved_because, reason))) or None
    return Report(
        **fields, reason=reason, seconds=seconds, function=job.function, traced_because=job.not_looked_up_because
    )


def _publish(job: Job, report: Report, answer: Struct) -> None:
    job.report = report
    record(report)
    if folder := job.settings["report_dir"]:
        from fxfarm.outcome.page import write_page

        try:
            log.info("wrote %s", write_page(Path(folder).expanduser(), job, report, answer))
        except OSError as error:
            warn_once(f"cannot write a report to {folder}: {error.strerror}")
