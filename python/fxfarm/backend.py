"""The backend that `torch.compile(backend="fxfarm")` calls."""

import contextlib
import functools
import time
from collections.abc import Mapping, Sequence
from typing import Any

from torch.fx import GraphModule

from fxfarm import releases
from fxfarm.capture import drawn_floats, lists
from fxfarm.capture.dynamo_graph import DynamoGraph
from fxfarm.client.job import Job
from fxfarm.client.options import resolve
from fxfarm.dynamo import guards, quantised_weights, transforms
from fxfarm.dynamo.labels import label_of
from fxfarm.frames import current
from fxfarm.ir import Compiled
from fxfarm.outcome.conclusion import conclude, with_weights
from fxfarm.wrapped import cuda_graphs


def backend(
    gm: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
    name: str | None = None,
) -> Compiled:
    """Compiles one of Dynamo's graphs. docs/options.md lists the options. `name` is that of `torch.compile`."""
    if lists.takes_lists(gm):
        return lists.compile_flat(functools.partial(backend, mode=mode, options=options, name=name), gm, example_inputs)
    start = time.perf_counter()
    settings = resolve(options, mode)
    surroundings, passes = guards.surroundings_now(settings.given)
    job = Job(DynamoGraph.of(gm, example_inputs), settings, passes, label_of(gm, name), backend, start)
    tracing = current.tracing_now()
    job.not_looked_up_because, job.traced_because = tracing.not_looked_up_because, tracing.missed_because
    job.on_obstacle = tracing.on_obstacle
    if transforms.is_transforming():
        from fxfarm.derived.transformed import compile_transformed

        compiled = compile_transformed(job, conclude)
    elif settings["background"]:
        from fxfarm.outcome.background import compile_in_background

        compiled = compile_in_background(job)
    else:
        compiled = conclude(job, job.run_and_guard)
    # In the background the passes have yet to run, maybe in another state. Such code must not outlive the epoch.
    if job.manifest.incomplete or (passes and settings["background"]):
        surroundings = surroundings._replace(digest=surroundings.epoch.name)
    guards.guard_surroundings(surroundings, job.manifest.test_for_later())
    if current.why_unchecked() is None:
        quantised_weights.simplify_guards(gm, example_inputs)
    compiled = with_weights(drawn_floats.narrowing(compiled, gm), job.dynamo_graph.weights)
    tracing.compiles.append((job, compiled))
    return compiled


backend.reset = cuda_graphs.reset  # type: ignore[attr-defined]


def _install() -> None:
    """Another release may lack what level 0 builds on. Files from `aot_compile` are then made if they can be."""
    is_checked = current.why_unchecked() is None
    with contextlib.suppress(*() if is_checked else (ImportError, AttributeError)):
        from fxfarm.dynamo import custom_functions, flex_floats
        from fxfarm.frames import ahead_of_time, hook

        ahead_of_time.install(backend)
        custom_functions.install(functools.partial(hook.use_of, backend))
        if is_checked or releases.IS_2_11:
            flex_floats.install(functools.partial(hook.use_of, backend))
        if is_checked:
            hook.install(backend)
            transforms.install(functools.partial(hook.use_of, backend))


_install()
