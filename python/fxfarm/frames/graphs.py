"""The graphs of a stored frame, as callables with their reports."""

import dataclasses
import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

import msgpack
import torch
from torch.fx import GraphModule

from fxfarm.capture.dynamo_graph import DynamoGraph
from fxfarm.client import pieces
from fxfarm.client.job import Job
from fxfarm.derived.replaying import replayer_for
from fxfarm.fallbacks.uncompiled import Uncompiled
from fxfarm.frames.record import fx_graphs
from fxfarm.ir import Compiled, Struct
from fxfarm.outcome.conclusion import conclude, fields_of, load_artifact, recompiler_for, with_weights, wrap_for_calls
from fxfarm.reporting import Report, warn_once


def load(answer: Struct, stored: Struct, values: Sequence[Any], job: Job) -> tuple[Compiled, Report]:
    """`answer` is the farm's `Compiled`, and `stored` the graph's part of the record. The job has no graph."""
    start = time.perf_counter()
    fields: dict[str, Any] = {"level": 0, "reason": job.conversation.moved_because}
    graph = functools.cache(lambda: fx_graphs.decode(msgpack.unpackb(stored["fx"])))  # Few calls need it.
    if stored["inductor"]:
        compiled, own = _load_inductors(answer, stored, job, _when_called(Uncompiled, job, graph))
        fields = fields_of(job, answer) | fields | own
    else:
        gpu = torch.device("cuda", stored["gpu"][0]) if stored["gpu"] else None
        job = dataclasses.replace(job, dynamo_graph=DynamoGraph.without_values(None, gpu))
        helpers = (_when_called(recompiler_for, job, graph), replayer_for(job, conclude, graph)) if stored["fx"] else ()
        compiled = load_artifact(job, answer["artifact"], *helpers)
        fields = fields_of(job, answer, compiled) | fields
    report = Report(**fields, seconds={"load": time.perf_counter() - start}, function=job.function)
    return with_weights(compiled, [values[place] for place in stored["weights"]]), report


def _load_inductors(answer: Struct, stored: Struct, job: Job, op_by_op: Compiled) -> tuple[Compiled, dict[str, Any]]:
    """With the fields of its report that the answer lacks."""
    from fxfarm.inductor import tuning
    from fxfarm.inductor.code import load_whole
    from fxfarm.inductor.settings import Setup

    code = pieces.fetch(job.conversation, answer["artifact"])
    setup = Setup(job.settings, stored["inductor"]["devices"])
    with tuning.shared(job, setup):
        run, facts = load_whole(code, setup, is_logged=False)  # With logs on, level 0 is off.
    fields: dict[str, Any] = {"compiled_by": "inductor", "honoured_hints": facts.honoured_hints}
    if cause := stored["inductor"]["cause"]:
        warn_once(f"a graph of {job.function} goes to Inductor: {cause}", topic=cause)
        fields["reason"] = cause
    return wrap_for_calls(run, facts, job, op_by_op), fields


def _when_called(make: Callable[[Job], Compiled], job: Job, graph: Callable[[], GraphModule]) -> Compiled:
    """What `make` gives for the job with its graph."""
    made = functools.cache(lambda: make(dataclasses.replace(job, dynamo_graph=DynamoGraph.without_values(graph()))))
    return lambda *args, **kwargs: made()(*args, **kwargs)
