"""Whether a record's graphs would get the same code here. A frame's key cannot say, since only a trace shows who
compiles them, and for which devices."""

from collections.abc import Mapping

import torch

from fxfarm.capture.gpus import current_gpu, settings_of, settle_attention_order
from fxfarm.client.job import Job
from fxfarm.frames.record.observations import Difference
from fxfarm.frames.record.texts import digest
from fxfarm.ir import Struct

#: In words, and what this process has instead.
_Found = tuple[str, object] | None


def first_difference(record: Struct, job: Job) -> Difference | None:
    """Call it once all else holds. The frame would then use the GPUs that this asks about, traced or not."""
    checked = []
    for graph in record.get("graphs", ()):
        # The parts of a split graph are mostly alike.
        if (assumed := (graph["inductor"], graph["gpu"])) in checked:
            continue
        checked.append(assumed)
        if found := _in_options(graph, job) or _in_current_gpu(graph["current gpu"]) or _in_settings(graph, job):
            return Difference(found[0], digest(repr(found[1])), len(record["expected"]))
    return None


def _in_options(graph: Struct, job: Job) -> _Found:
    compiler = job.settings["compiler"]
    if graph["inductor"] and compiler != "inductor" and (job.settings["strict"] or compiler == "native"):
        return "the options keep its graph from Inductor", None
    if graph["gpu"] and compiler != "native":
        return "the options keep its graph from fxfarm's kernels for GPUs", None
    return None


def _in_current_gpu(stored: str | None) -> _Found:
    """A call that names no index has meant that one. So if it differs, the stored devices may be other ranks'."""
    if stored is None or (now := current_gpu()) == stored:
        return None
    return f"the current GPU: {stored} -> {now or 'none'}", now


def _in_settings(graph: Struct, job: Job) -> _Found:
    if graph["settles attention"]:  # As a trace would.
        settle_attention_order()
    if graph["gpu"]:
        index, stored = graph["gpu"]
        return _changed("the GPU's", stored, settings_of(torch.device("cuda", index)))
    if not graph["inductor"]:
        return None
    from fxfarm.inductor.settings import Setup

    setup = Setup(job.settings, graph["inductor"]["devices"])
    if found := _changed("Inductor's", graph["inductor"]["fields"], setup.fields):
        return found
    return (reason, setup.fields) if (reason := setup.why_unshared()) else None


def _changed(whose: str, stored: Mapping[str, str], now: Mapping[str, str]) -> _Found:
    name = next((name for name in (*now, *stored) if now.get(name) != stored.get(name)), None)
    return (f"{whose} setting {name} changed", now) if name else None
