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
from fxfarm.capture.gpus import surroundings_of
from fxfarm.client import pieces
from fxfarm.client.job import Job
from fxfarm.derived.replaying import replayer_for
from fxfarm.fallbacks.uncompiled import Uncompiled
from fxfarm.frames.record import fx_graphs
from fxfarm.frames.record.observations import Difference
from fxfarm.frames.record.texts import digest
from fxfarm.ir import Compiled, Struct
from fxfarm.outcome.conclusion import conclude, fields_of, load_artifact, recompiler_for, with_weights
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


def difference_for_inductor(record: Struct, job: Job) -> Difference | None:
    """A frame's key lacks Inductor's settings, since only a trace shows whether its graphs go there."""
    stored = next((graph["inductor"][0] for graph in record.get("graphs", ()) if graph["inductor"]), None)
    if stored is None:
        return None
    from fxfarm.inductor.settings import Setup

    position = len(record["expected"])
    if job.settings["compiler"] != "inductor" and (job.settings["strict"] or job.settings["compiler"] == "native"):
        return Difference("the options keep its graph from Inductor", "", position)
    setup = Setup(job.settings, ["cpu"])
    changed = [name for name in setup.fields if setup.fields[name] != stored.get(name)]
    words = f"Inductor's setting {changed[0]} changed" if changed else setup.why_unshared()
    return Difference(words, digest(repr(setup.fields)), position) if words else None


def difference_for_gpus(record: Struct, job: Job) -> Difference | None:
    """Nor does a frame's key say anything of GPUs, since only a trace shows whether it uses one."""
    position = len(record["expected"])
    for index, stored in filter(None, (graph["gpu"] for graph in record.get("graphs", ()))):
        if job.settings["compiler"] != "native":
            return Difference("the options keep its graph from fxfarm's kernels for GPUs", "", position)
        now = surroundings_of(torch.device("cuda", index))
        if changed := sorted(name for name in now.keys() | stored if now.get(name) != stored.get(name)):
            return Difference(f"the GPU's setting {changed[0]} changed", digest(repr(now)), position)
    return None


def _load_inductors(answer: Struct, stored: Struct, job: Job, op_by_op: Compiled) -> tuple[Compiled, dict[str, Any]]:
    """With the fields of its report that the answer lacks."""
    from fxfarm.inductor.code import load_whole
    from fxfarm.inductor.settings import Setup
    from fxfarm.wrapped.calls import as_in_eager

    code = pieces.fetch(job.conversation, answer["artifact"])
    run, facts = load_whole(code, Setup(job.settings, ["cpu"]), is_logged=False)  # With logs on, level 0 is off.
    fields: dict[str, Any] = {"compiled_by": "inductor", "honoured_hints": facts.honoured_hints}
    if cause := stored["inductor"][1]:
        warn_once(f"a graph of {job.function} goes to Inductor: {cause}", topic=cause)
        fields["reason"] = cause
    return as_in_eager(run, facts, job, op_by_op), fields


def _when_called(make: Callable[[Job], Compiled], job: Job, graph: Callable[[], GraphModule]) -> Compiled:
    """What `make` gives for the job with its graph."""
    made = functools.cache(lambda: make(dataclasses.replace(job, dynamo_graph=DynamoGraph.without_values(graph()))))
    return lambda *args, **kwargs: made()(*args, **kwargs)
