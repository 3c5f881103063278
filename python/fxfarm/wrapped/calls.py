"""What stands around AOTAutograd's callable, so that each call behaves as in eager. A hit needs no more than this."""

import collections
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._ops import HigherOrderOperator
from torch.fx import GraphModule

from fxfarm.client.job import Job
from fxfarm.errors import PassError
from fxfarm.fallbacks.double_backward import refusing_double_backward
from fxfarm.fallbacks.intermediates import minding_intermediates
from fxfarm.fallbacks.overlap import fresh_function
from fxfarm.ir import Compiled
from fxfarm.passes.running.unused_outputs import Flows, minding_unused_outputs
from fxfarm.reporting import warn_once
from fxfarm.wrapped.cuda_graphs import in_place_of_backward
from fxfarm.wrapped.placement import Placement


@dataclass
class Facts:
    """What a trace has shown. They are stored with the code."""

    needs_autograd: bool = False
    placement: Placement | None = None
    flows: Flows | None = None
    #: As in fallbacks/intermediates.py.
    dependents: dict[int, frozenset[int]] = field(default_factory=dict)
    honoured_hints: dict[str, int] = field(default_factory=dict)

    @property
    def minds_placement(self) -> bool:
        return bool(self.placement and self.placement.matters)

    def count_hints(self, counts: Mapping[str, int]) -> None:
        self.honoured_hints = dict(collections.Counter(self.honoured_hints) + collections.Counter(counts))


def as_in_eager(run: Compiled, facts: Facts, job: Job, op_by_op: Compiled) -> Compiled:
    """`op_by_op` takes the calls whose inputs overlap."""
    if facts.needs_autograd:
        run = minding_intermediates(refusing_double_backward(run), facts.dependents, job.function)
    if facts.flows:
        run = minding_unused_outputs(run, facts.flows, _compiler_of_backward_parts(job))
    if facts.placement and facts.placement.matters:
        run = _minding_placement(run, facts.placement, op_by_op, job.function)
    return run


def _minding_placement(run: Compiled, placement: Placement, op_by_op: Compiled, function: str) -> Compiled:
    def call(*args: Any) -> Any:
        if misfit := placement.misfit(args):
            warn_once(f"a call of {function} runs eagerly: {misfit}")
            return op_by_op(*args)
        return run(*args)

    return call


def _compiler_of_backward_parts(job: Job) -> Callable[[GraphModule], Compiled]:
    """The passes before `post_grad` have had their turn."""
    earlier = [each.name for each in job.all_passes if each.stage != "post_grad"]
    options = job.settings.given | {"skip_dynamo": False, "background": False}
    options["disable_passes"] = [*(job.settings["disable_passes"] or ()), *earlier]
    function, backend, passes = job.function, job.backend, [each.name for each in job.passes_at("post_grad")]

    def compile_part(part: GraphModule) -> Compiled:
        ops = [node.target.name() for node in part.graph.nodes if isinstance(node.target, HigherOrderOperator)]
        if not ops:
            return in_place_of_backward(
                torch.compile(fresh_function(part), backend=backend, options=options, fullgraph=True)
            )
        cause = f"a part of the backward graph of {function} has {ops[0]}, and its loss leaves outputs unused"
        if passes:
            raise PassError(f"the pass '{passes[0]}' cannot run, since {cause}. Name it in the option disable_passes")
        warn_once(f"{cause}, so it runs op by op")
        return in_place_of_backward(part)

    return compile_part
