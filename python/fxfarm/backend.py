"""The backend that `torch.compile(backend="fxfarm")` calls, with its fall-backs."""

import functools
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.exc import RestartAnalysis, exceptions_allowed_to_be_fallback
from torch.fx import GraphModule

from fxfarm import _runtime, artifact, fallbacks
from fxfarm.capture.identity import digest
from fxfarm.capture.subject import Subject
from fxfarm.dynamo import guards
from fxfarm.errors import Error, NotOnCpuError, PassError, UsageError
from fxfarm.ir import Struct
from fxfarm.job import Job
from fxfarm.options import resolve
from fxfarm.overlap import Recompiler
from fxfarm.passes import inductor, selection
from fxfarm.reporting import PassRun, Report, log, record, warn_once

Compiled = Callable[..., Any]

# Dynamo answers the last two kinds with another trace or a graph break.
_NEVER_HIDDEN = (UsageError, PassError, RestartAnalysis, *exceptions_allowed_to_be_fallback)


def backend(
    gm: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Compiled:
    """Compiles one of Dynamo's graphs. docs/options.md lists the options."""
    start = time.perf_counter()
    settings = resolve(options, mode)
    passes = selection.select(settings.given)
    has_own_passes = not inductor.SLOTS.keys().isdisjoint(settings.given)
    guarded = selection.current_digest() if has_own_passes else selection.digest_of(passes)
    job = Job(Subject.of(gm, example_inputs), settings, passes)
    _check_timing(job)
    compiled, outcome = _compile_or_fall_back(job)
    seconds = outcome.pop("seconds", {}) | job.seconds | {"total": time.perf_counter() - start}
    record(Report(**outcome, seconds=seconds, function=guards.compiling_function()))
    guards.guard_surroundings(guarded)
    return _bind(compiled, job.subject.weights)


def _check_timing(job: Job) -> None:
    """The farm arbitrates the timing, but this error must not depend on reaching it."""
    if job.settings["pre_grad_pass_timing"] == "late" and (lacking := _pre_grad_without_uuid(job)):
        raise UsageError(
            f"pre_grad_pass_timing is 'late', but the pre-grad pass '{lacking[0]}' has no UUID: "
            "give it one, or use 'early'"
        )


def _pre_grad_without_uuid(job: Job) -> list[str]:
    return [each.name for each in job.passes if each.stage == "pre_grad" and each.uuid is None]


def _compile_or_fall_back(job: Job) -> tuple[Compiled, dict[str, Any]]:
    """The callable, and the fields of its report."""
    try:
        return _load(job, job.run())
    except _NEVER_HIDDEN:
        raise
    except Exception as error:
        log.debug("the compile failed", exc_info=True)
        if job.settings["strict"]:
            raise
        failure = error
    return _fall_back(job, failure)


def _load(job: Job, answer: Struct) -> tuple[Compiled, dict[str, Any]]:
    with job.timing("load"):
        symbols = job.subject.symbols
        if len(symbols) and not symbols.install_guards(artifact.read_field(answer["artifact"], "guards", [])):
            raise Error("the farm sent code whose guards fail for these sizes")
        again = functools.partial(torch.compile, backend=backend, options=job.settings.given, dynamic=False)
        compiled = _runtime.load(answer["artifact"], on_overlap=Recompiler(job.subject.gm, again))
    for text in answer.get("warnings", ()):
        warn_once(text)
    return compiled, {
        "key": answer.get("key", ""),
        "cache": answer.get("cache", "miss"),
        "compiled_by": "farm" if job.settings["url"] and not job.moved_because else "embedded",
        "reason": "; ".join(filter(None, (job.moved_because, answer.get("reason")))) or None,
        "tracer": answer.get("tracer"),
        "declined": answer.get("declined"),
        "pre_grad_timing": answer.get("pre_grad_timing", "late"),
        "kernels_built": answer.get("kernels_built", 0),
        "kernels_reused": answer.get("kernels_reused", 0),
        "aten_calls": compiled.aten_calls,
        "honoured_hints": compiled.honoured_hints,
        "passes": tuple(PassRun(**{"stage": "post_grad"} | run) for run in answer.get("passes", ())),
        "seconds": answer.get("seconds", {}),
    }


def _fall_back(job: Job, error: Exception) -> tuple[Compiled, dict[str, Any]]:
    cause = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
    key = digest(job.subject.gm.code.encode())
    if isinstance(error, NotOnCpuError):
        compiled_by, instead = "inductor", "it goes to Inductor"
        compiled, skipped = fallbacks.compile_with_inductor(job), job.settings["farm_passes"]
    else:
        compiled_by, instead = "eager", "it runs eagerly"
        compiled, skipped = fallbacks.run_eagerly(job)
    if skipped:
        cause += f"; these passes did not run: {', '.join(skipped)}"
    warn_once(f"a graph is not compiled, and {instead}: {cause}")
    is_early = job.settings["pre_grad_pass_timing"] == "early" or _pre_grad_without_uuid(job)
    return compiled, {
        "key": key,
        "cache": "bypass",
        "compiled_by": compiled_by,
        "reason": "; ".join(filter(None, (job.moved_because, cause))),
        "pre_grad_timing": "early" if is_early else "late",
    }


def _bind(compiled: Compiled, weights: list[Any]) -> Compiled:
    return (lambda *args: compiled(*args, *weights)) if weights else compiled
