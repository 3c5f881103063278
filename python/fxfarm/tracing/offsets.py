"""`as_strided` addresses a tensor's storage. A plan knows only the tensor, and counts from its first element."""

from collections.abc import Iterator, Sequence
from typing import Any

from torch._prims_common import is_non_overlapping_and_dense_or_false

from fxfarm.capture.graph import example_value, graph_modules
from fxfarm.errors import MistracedError
from fxfarm.ir import Struct
from fxfarm.ir.values import storage_of
from fxfarm.tracing.capture import Joint
from fxfarm.tracing.corrections import calls_of
from fxfarm.tracing.graph import STORAGE_OPS
from fxfarm.tracing.schemas import schema_of


def refuse_lost_storage(gm: Any, written: Sequence[int]) -> None:
    """A trace forgets what lay around a written or scattered tensor, and in its gaps."""
    examples = [example_value(node) for node in gm.graph.find_nodes(op="placeholder")]
    scattered = [example_value(node.args[0]) for node in calls_of(gm, "as_strided_scatter") if node.args]
    for storage, has_offset in _strided_views(gm):
        moved = [examples[index] for index in written if storage_of(examples[index]) == storage]
        if has_offset and any(storage_of(each) and each.storage_offset() != 0 for each in (*moved, *scattered)):
            raise MistracedError("the graph gives as_strided an offset, and writes to a tensor that has one of its own")
        sharers = sum(storage_of(each) == storage for each in examples)
        if moved and (sharers > 1 or not is_non_overlapping_and_dense_or_false(moved[0])):
            raise MistracedError("the graph calls as_strided on a storage, and writes to a tensor that is part of it")


def offsets_counted_on(gm: Any, joint: Joint, inputs: Sequence[Any]) -> list[Struct]:
    """`Convention.storage_offsets`."""
    addressed = {storage for storage, has_offset in _strided_views(gm) if has_offset}
    # Dynamo's graph does not show the calls inside a composite op, and the trace not those on a written input.
    for module in graph_modules(joint.module):
        for node in module.graph.nodes:
            if node.target in STORAGE_OPS and schema_of(node.target).arguments(node.args, node.kwargs)[-1] is not None:
                # A branch or a loop may have been handed any input.
                addressed.add(storage_of(node.args[0].meta["val"]) if module is joint.module else None)
    offsets = []
    for index, (own, traced) in enumerate(zip(gm.graph.find_nodes(op="placeholder"), joint.inputs, strict=False)):
        fake = traced.meta.get("val")
        is_addressed = storage_of(fake) and not addressed.isdisjoint(
            (storage_of(fake), storage_of(example_value(own)), None)
        )
        if is_addressed and isinstance(fake.storage_offset(), int):
            offsets.append({"input": index, "elements": int(inputs[index].storage_offset())})
    return offsets


def addressed_inputs(gm: Any) -> list[int]:
    """Those in whose storage the program's own calls name a place."""
    addressed = {storage for storage, has_offset in _strided_views(gm) if has_offset} - {None}
    inputs = enumerate(gm.graph.find_nodes(op="placeholder"))
    return [index for index, node in inputs if addressed and storage_of(example_value(node)) in addressed]


def _strided_views(gm: Any) -> Iterator[tuple[int | None, bool]]:
    """For each of the program's own calls: the storage, and whether it names an offset."""
    for node in calls_of(gm, "as_strided", "as_strided_", "as_strided_copy"):
        offset = (*node.args[3:], node.kwargs.get("storage_offset"))[0]
        yield storage_of(example_value(node.all_input_nodes[0])), offset is not None
