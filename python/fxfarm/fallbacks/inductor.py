"""Hands a graph to Inductor, with all of the user's Python passes."""

from collections.abc import Callable
from typing import Any

import torch
from torch._inductor.custom_graph_pass import CustomGraphModulePass, CustomGraphPass, CustomInferenceAwareGraphPass
from torch.fx import GraphModule

from fxfarm.capture.prepare import copy_of
from fxfarm.client.job import Job
from fxfarm.fallbacks.uncompiled import no_farm_for
from fxfarm.passes import inductor
from fxfarm.passes.reads.manifest import Manifest
from fxfarm.passes.selection import Selected


class _Attempt:
    """Inductor makes its keys before any pass runs. If one then reads what they lack, nothing must be stored, so the
    compile is broken off and begun again with wider keys."""

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self.keyed = set(manifest.found)
        self.is_cacheable = manifest.incomplete is None

    @property
    def is_outgrown(self) -> bool:
        return self.is_cacheable and bool(self.manifest.incomplete or self.manifest.found.keys() - self.keyed)


class _Forwarded(CustomInferenceAwareGraphPass):
    """A Python pass as Inductor takes it, with its fingerprint and its reads in its UUID."""

    def __init__(self, selected: Selected, attempt: _Attempt, gm: GraphModule) -> None:
        self.selected = selected
        self.attempt = attempt
        self.gm = gm

    def __call__(self, graph: Any, is_inference: bool = False) -> None:
        from fxfarm.passes.running.stages import call_pass

        named = self.gm if self.selected.stage == "pre_grad" else None
        call_pass(self.selected, graph, is_inference, self.attempt.manifest, named)
        if self.attempt.is_outgrown:
            raise RuntimeError("a pass has read what Inductor's key lacks")

    def uuid(self) -> Any:
        each, attempt = self.selected, self.attempt
        if not (each.uuid and attempt.is_cacheable):
            return None
        reads = sorted((read, attempt.manifest.found[read]) for read in attempt.keyed)
        return repr((each.uuid, each.encode(self.gm)["fingerprint"], reads))


def compile_with_inductor(job: Job) -> Callable[..., Any]:
    if job.farm_passes:
        raise no_farm_for(job.farm_passes, job.function)
    # `caching_precompile` would save the code under this id, and another process would load it whatever its passes.
    vars(job.dynamo_graph.gm).pop("_backend_id", None)
    while True:
        attempt = _Attempt(job.manifest)
        attempt.is_cacheable &= all(each.uuid or each.stage == "pre_grad" for each in job.passes)
        try:
            return _try_inductor(job, attempt)
        except Exception:
            if not attempt.is_outgrown:
                raise


def _try_inductor(job: Job, attempt: _Attempt) -> Callable[..., Any]:
    from torch._inductor.compile_fx import compile_fx

    gm = job.dynamo_graph.gm
    slots: dict[str, list[CustomGraphPass | CustomGraphModulePass]] = {slot: [] for slot in inductor.SLOTS}
    last_slots = {stage: slot for slot, stage in inductor.SLOTS.items()}
    for each in job.passes:
        last = last_slots[each.stage]
        slots[each.source.slot if each.source.slot and not slots[last] else last].append(_Forwarded(each, attempt, gm))
    patches = {slot: passes or None for slot, passes in slots.items()}
    if job.settings.mode:
        patches |= torch._inductor.list_mode_options(job.settings.mode)
    timing = {"pre_grad_pass_timing": job.settings["pre_grad_pass_timing"] or "default"}
    # In the first backward pass it would be too late to begin again.
    at_once = {"force_non_lazy_backward_lowering": True} if job.passes_at("post_grad") else {}
    with torch._functorch.config.patch(at_once):
        return compile_fx(copy_of(gm) if job.passes else gm, job.dynamo_graph.inputs, config_patches=patches | timing)
