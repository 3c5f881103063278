"""What stands around AOTAutograd's callable, so that each call behaves as in eager. A hit needs no more than this."""

import collections
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from torch.fx import GraphModule

from fxfarm.fallbacks.double_backward import refusing_double_backward
from fxfarm.fallbacks.intermediates import minding_intermediates
from fxfarm.ir import Compiled
from fxfarm.passes.running.unused_outputs import Flows, minding_unused_outputs
from fxfarm.reporting import warn_once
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


def as_in_eager(
    run: Compiled, facts: Facts, function: str, op_by_op: Compiled, compile_part: Callable[[GraphModule], Compiled]
) -> Compiled:
    """`function` names the user's. `op_by_op` takes the calls whose inputs overlap."""
    if facts.needs_autograd:
        run = refusing_double_backward(run)
    # Views of inputs have gradients even where there is no backward graph.
    run = minding_intermediates(run, facts.dependents, function)
    if facts.flows:
        run = minding_unused_outputs(run, facts.flows, compile_part)
    if facts.placement and facts.placement.matters:
        run = _minding_placement(run, facts.placement, op_by_op, function)
    return run


def _minding_placement(run: Compiled, placement: Placement, op_by_op: Compiled, function: str) -> Compiled:
    def call(*args: Any) -> Any:
        if misfit := placement.misfit(args):
            warn_once(f"a call of {function} runs eagerly: {misfit}")
            return op_by_op(*args)
        return run(*args)

    return call
