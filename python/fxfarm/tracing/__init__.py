"""The client's tracer: from a Dynamo graph, through AOTAutograd, to a joint program with its calling convention."""

from collections.abc import Sequence
from typing import Any

from fxfarm.ir import Struct
from fxfarm.ir.symbols import SymbolTable
from fxfarm.tracing.backward_hints import complete_backward_hints
from fxfarm.tracing.capture import capture
from fxfarm.tracing.convention import describe_convention
from fxfarm.tracing.corrections import refuse_writes_through_gaps
from fxfarm.tracing.graph import encode_graph
from fxfarm.tracing.offsets import offsets_counted_on, refuse_lost_storage
from fxfarm.tracing.overlap import SharedMemory
from fxfarm.tracing.phases import drop_detaches_of_saved_results, mark_checkpoint_boundaries, mark_phases
from fxfarm.tracing.stale import with_checked_functions


def trace(gm: Any, example_inputs: Sequence[Any], symbols: SymbolTable) -> Struct:
    """The joint `Program` of a Dynamo graph. Raises `UnsupportedError` for what has no such form."""
    gm = with_checked_functions(gm)
    memory = SharedMemory(gm, example_inputs)
    joint = capture(gm, memory.separate_inputs)
    refuse_lost_storage(gm, joint.mutated_inputs)
    if overlaps := memory.overlaps_among(joint.mutated_inputs):
        joint = capture(memory.with_overlaps(joint.mutated_inputs, joint.needs_autograd), memory.separate_inputs)

    convention = describe_convention(joint, gm, overlaps, symbols)
    convention["storage_offsets"] = offsets_counted_on(gm, joint, example_inputs)
    if joint.needs_autograd:
        mark_phases(joint)
        complete_backward_hints(joint.module)
        drop_detaches_of_saved_results(joint)
        mark_checkpoint_boundaries(joint.module.graph)
    refuse_writes_through_gaps(gm, joint.module)
    return {
        "level": "joint",
        "convention": convention,
        "graph": encode_graph(joint.module, symbols),
        "symbols": symbols.export_symbols(),
        "guards": symbols.export_guards(),
    }
