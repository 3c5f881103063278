"""Turns the end of a job into the callable that runs the graph, with its report: the farm's code, or a fall-back."""

import functools
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch._dynamo.exc import RestartAnalysis

from fxfarm import _runtime
from fxfarm.capture.identity import digest
from fxfarm.client.job import Job
from fxfarm.derived.replaying import replayer_for
from fxfarm.errors import Error, NotOnCpuError, PassError, RefusedError, UnavailableError, UsageError, with_type
from fxfarm.fallbacks.overlap import Recompiler
from fxfarm.fallbacks.uncompiled import Uncompiled
from fxfarm.ir import Struct
from fxfarm.outcome import saved
from fxfarm.reporting import PassRun, Report, log, record, warn_once

Compiled = Callable[..., Any]

# Dynamo answers the last kind with another trace.
_NEVER_HIDDEN = (UsageError, PassError, RestartAnalysis)
# These say nothing about the graph.
_NOT_REPRODUCIBLE = (UnavailableError, RefusedError, NotOnCpuError)


def conclude(job: Job, get_answer: Callable[[], Struct]) -> Compiled:
    """`get_answer` gives the farm's `Compiled`, or raises why there is none."""
    try:
        answer = get_answer()
        with job.timing("load"):
            compiled = _runtime.load(
                answer["artifact"], on_overlap=recompiler_for(job), on_replay=replayer_for(job, conclude)
            )
    except _NEVER_HIDDEN:
        raise
    except Exception as error:
        log.debug("the compile failed", exc_info=True)
        job.on_obstacle("fxfarm does not compile its graph")
        reproducer = None if isinstance(error, _NOT_REPRODUCIBLE) else saved.save_failure(job)
        advice = f"`fxfarm compile {reproducer}` reproduces this" if reproducer else None
        if not job.settings["strict"]:
            return _fall_back(job, error, advice)
        if advice and isinstance(error, Error):
            error.args = (f"{error}\n{advice}",)
        raise
    for text in answer.get("warnings", ()):
        warn_once(text)
    job.answer_of_farm, job.minds_placement = answer, compiled.minds_placement
    job.needs_autograd = compiled.needs_autograd
    report = _report(job, **fields_of(job, answer, compiled))
    if job.settings["request_dir"]:
        saved.save_request(job, Path(job.settings["request_dir"]), report.key)
    _publish(job, report, answer)
    return compiled


def recompiler_for(job: Job) -> Recompiler:
    options = job.settings.given | {"skip_dynamo": False}
    again = functools.partial(torch.compile, backend=job.backend, options=options, dynamic=False)
    return Recompiler(job.dynamo_graph.original or job.dynamo_graph.gm, again, Uncompiled(job))


def with_weights(compiled: Compiled, weights: Sequence[Any]) -> Compiled:
    return (lambda *args: compiled(*args, *weights)) if weights else compiled


def fields_of(job: Job, answer: Struct, compiled: _runtime.CompiledGraph) -> dict[str, Any]:
    copied = ("key", "tracer", "declined", "pre_grad_timing", "kernels_built", "kernels_reused", "seconds")
    return {name: answer[name] for name in copied if name in answer} | {
        "cache": answer.get("cache", "miss"),
        "level": answer.get("level", 1) if answer.get("cache") in ("hit", "joined") else None,
        "compiled_by": "farm" if job.conversation.is_remote else "embedded",
        "reason": job.settings.cache_off_because or answer.get("reason"),
        "aten_calls": compiled.aten_calls,
        "honoured_hints": compiled.honoured_hints,
        "passes": tuple(map(_pass_run, answer.get("passes", ()))),
    }


def _pass_run(run: Struct) -> PassRun:
    known = {name: run[name] for name in ("name", "seconds", "changed", "op_changes", "declined") if name in run}
    return PassRun(run.get("stage", "post_grad"), **known)


def _fall_back(job: Job, error: Exception, advice: str | None) -> Compiled:
    cause = str(error) if isinstance(error, Error) else with_type(error)
    key = digest(job.dynamo_graph.gm.code.encode())
    runs = list(job.passes_done.get("pre_grad", {}).get("runs", ()))
    try:
        if isinstance(error, NotOnCpuError):
            from fxfarm.fallbacks.inductor import compile_with_inductor

            compiled_by, instead, compiled = "inductor", "goes to Inductor", compile_with_inductor(job)
        else:
            compiled_by, instead, compiled = "eager", "runs eagerly", Uncompiled(job)
            compiled.prepare(job.dynamo_graph)
            runs += compiled.runs
    except PassError as failure:
        failure.args = (f"{failure}\nfxfarm does not compile that graph: {cause}",)
        raise
    warn_once(f"a graph of {job.function} {instead}: {cause}" + (f"\n{advice}" if advice else ""), topic=cause)
    fields: dict[str, Any] = {"compiled_by": compiled_by, "pre_grad_timing": job.pre_grad_timing}
    report = _report(job, key=key, cache="bypass", reason=cause, passes=tuple(map(_pass_run, runs)), **fields)
    _publish(job, report, {})
    return compiled


def _report(job: Job, reason: str | None = None, seconds: dict[str, float] | None = None, **fields: Any) -> Report:
    seconds = dict(seconds or {})
    for span in job.timeline:
        if span["name"] in ("capture", "load"):  # The farm has timed the rest.
            seconds[span["name"]] = span["seconds"]
    seconds["total"] = time.perf_counter() - job.start
    reason = "; ".join(filter(None, (job.conversation.moved_because, reason))) or None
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
