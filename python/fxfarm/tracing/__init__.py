"""The client's tracer: from a Dynamo graph, through AOTAutograd, to a joint program with its calling convention."""

from collections.abc import Sequence
from typing import Any

from fxfarm.ir import Struct
from fxfarm.ir.symbols import SymbolTable
from fxfarm.tracing.backward_hints import complete_backward_hints
from fxfarm.tracing.capture import capture
from fxfarm.tracing.convention import describe_convention
from fxfarm.tracing.corrections import refuse_lost_offsets, refuse_writes_through_gaps
from fxfarm.tracing.expanded import WithTracedViews, views_of_expanded_inputs
from fxfarm.tracing.graph import encode_graph
from fxfarm.tracing.overlap import SharedMemory
from fxfarm.tracing.phases import drop_detaches_of_saved_results, mark_checkpoint_boundaries, mark_phases


def trace(gm: Any, example_inputs: Sequence[Any], symbols: SymbolTable) -> Struct:
    """The joint `Program` of a Dynamo graph. Raises `UnsupportedError` for what has no such form."""
    memory = SharedMemory(gm, example_inputs)
    joint = capture(gm, memory.separate_inputs)
    refuse_lost_offsets(gm, example_inputs, joint.mutated_inputs)
    overlaps = memory.overlaps_among(joint.mutated_inputs)
    module = memory.with_overlaps(joint.mutated_inputs, joint.needs_autograd) if overlaps else gm
    if views := views_of_expanded_inputs(joint):
        module = WithTracedViews(module, views)
    if module is not gm:
        joint = capture(module, memory.separate_inputs)

    convention = describe_convention(joint, gm, example_inputs, overlaps, symbols)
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
