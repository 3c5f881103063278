"""The graphs of a stored frame, as callables with their reports."""

import dataclasses
import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

import msgpack

from fxfarm import _runtime
from fxfarm.capture.dynamo_graph import DynamoGraph
from fxfarm.client.job import Job
from fxfarm.derived.replaying import replayer_for
from fxfarm.frames.record import fx_graphs
from fxfarm.ir import Struct
from fxfarm.outcome.conclusion import Compiled, conclude, fields_of, recompiler_for, with_weights
from fxfarm.reporting import Report


def load(answer: Struct, stored: Struct, values: Sequence[Any], job: Job) -> tuple[Compiled, Report]:
    """`answer` is the farm's `Compiled`, and `stored` the graph's part of the record. The job has no graph."""
    start = time.perf_counter()
    packed = stored["fx"]
    replayer = packed and replayer_for(job, conclude, lambda: fx_graphs.decode(msgpack.unpackb(packed)))
    compiled = _runtime.load(answer["artifact"], on_overlap=packed and _recompiler(packed, job), on_replay=replayer)
    fields: dict[str, Any] = fields_of(job, answer, compiled) | {"level": 0, "reason": job.conversation.moved_because}
    report = Report(**fields, seconds={"load": time.perf_counter() - start}, function=job.function)
    return with_weights(compiled, [values[place] for place in stored["weights"]]), report


def _recompiler(packed: bytes, job: Job) -> Callable[..., Any]:
    @functools.cache
    def recompiler() -> Callable[..., Any]:
        graph = DynamoGraph.without_values(fx_graphs.decode(msgpack.unpackb(packed)))
        return recompiler_for(dataclasses.replace(job, dynamo_graph=graph))

    return lambda *args, placed: recompiler()(*args, placed=placed)
