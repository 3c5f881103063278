"""What runs a graph that fxfarm does not compile."""

from collections.abc import Callable
from typing import Any

import torch
from torch._inductor.custom_graph_pass import CustomGraphModulePass, CustomGraphPass, CustomInferenceAwareGraphPass

from fxfarm.job import Job
from fxfarm.passes import inductor
from fxfarm.passes.selection import Selected
from fxfarm.uncompiled import Uncompiled, no_farm_for


def run_eagerly(job: Job) -> Uncompiled:
    """The graph, op by op and with all its passes. Inside the backend they run now, and else when it is called."""
    uncompiled = Uncompiled(job)
    uncompiled.prepare(job.subject)
    return uncompiled


class _Forwarded(CustomInferenceAwareGraphPass):
    """A Python pass as Inductor takes it, with the fingerprint in its UUID."""

    def __init__(self, selected: Selected) -> None:
        self.selected = selected

    def __call__(self, graph: Any, is_inference: bool = False) -> None:
        from fxfarm.passes.stages import call_pass

        call_pass(self.selected, graph, is_inference)

    def uuid(self) -> Any:
        return self.selected.uuid and repr((self.selected.uuid, self.selected.fingerprint))


def compile_with_inductor(job: Job) -> Callable[..., Any]:
    from torch._inductor.compile_fx import compile_fx

    if job.farm_passes:
        raise no_farm_for(job.farm_passes, job.function)
    slots: dict[str, list[CustomGraphPass | CustomGraphModulePass]] = {slot: [] for slot in inductor.SLOTS}
    last_slots = {stage: slot for slot, stage in inductor.SLOTS.items()}
    for each in job.passes:
        last = last_slots[each.stage]
        slots[each.source.slot if each.source.slot and not slots[last] else last].append(_Forwarded(each))
    patches = {slot: passes or None for slot, passes in slots.items()}
    if job.settings.mode:
        patches |= torch._inductor.list_mode_options(job.settings.mode)
    timing = {"pre_grad_pass_timing": job.settings["pre_grad_pass_timing"] or "default"}
    return compile_fx(job.subject.gm, job.subject.inputs, config_patches=patches | timing)
