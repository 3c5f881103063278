"""The backend that `torch.compile(backend="fxfarm")` calls."""

import functools
import time
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from fxfarm.capture.dynamo_graph import DynamoGraph
from fxfarm.client.job import Job
from fxfarm.client.options import resolve
from fxfarm.dynamo import guards
from fxfarm.dynamo.ahead_of_time import SavableGraph, is_ahead_of_time
from fxfarm.dynamo.labels import label_of
from fxfarm.outcome.conclusion import Compiled, conclude
from fxfarm.passes import inductor, selection


def backend(
    gm: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
    name: str | None = None,
) -> Compiled:
    """Compiles one of Dynamo's graphs. docs/options.md lists the options. `name` is that of `torch.compile`."""
    start = time.perf_counter()
    settings = resolve(options, mode)
    epoch, passes, digest = _surroundings(settings.given)
    own_passes = selection.digest_of([each for each in passes if each.source.slot in settings.given])
    again = functools.partial(torch.compile, backend=backend, options=settings.given, dynamic=False)
    job = Job(DynamoGraph.of(gm, example_inputs), settings, passes, label_of(gm, name), again, start)
    if is_ahead_of_time(gm):
        return SavableGraph.compile(job)
    if settings["background"]:
        from fxfarm.outcome.background import compile_in_background

        compiled = compile_in_background(job)
        if passes:  # They have yet to run, maybe in another state, so this code must not outlive the epoch.
            digest = epoch.name
    else:
        compiled = conclude(job, job.run_and_guard)
    if job.manifest.incomplete:
        digest = epoch.name
    guards.guard_surroundings(epoch, digest, own_passes, job.manifest.test_for_later())
    weights = job.dynamo_graph.weights
    return (lambda *args: compiled(*args, *weights)) if weights else compiled


def _surroundings(options: Mapping[str, Any]) -> tuple[guards.Epoch, list[selection.Selected], str]:
    """With the digest of the passes that hold without `options`. Fingerprints are most of what a pass adds to a hit."""
    if not inductor.SLOTS.keys().isdisjoint(options):
        return guards.current_epoch(), selection.select(options), selection.current_digest()

    @functools.cache
    def choose() -> tuple[list[selection.Selected], str]:
        passes = selection.select(options)
        return passes, selection.digest_of(passes)

    return guards.current_epoch(lambda: choose()[1]), *choose()
