"""Views whose place counts from the start of an input's storage. A plan counts from the input's first element."""

from collections.abc import Sequence
from typing import Any

import torch

from fxfarm.capture.graph import graph_modules
from fxfarm.ir import Struct
from fxfarm.tracing.capture import Joint
from fxfarm.tracing.graph import STORAGE_OPS
from fxfarm.tracing.schemas import schema_of


def offsets_counted_on(joint: Joint, inputs: Sequence[Any]) -> list[Struct]:
    """`Convention.storage_offsets`."""
    addressed = set()
    for module in graph_modules(joint.module):
        for node in module.graph.nodes:
            if node.target in STORAGE_OPS and schema_of(node.target).arguments(node.args, node.kwargs)[-1] is not None:
                # A branch or a loop may have been handed any input.
                addressed.add(_storage(node.args[0].meta["val"]) if module is joint.module else None)
    if not addressed:
        return []
    traced = (node.meta.get("val") for node in joint.inputs)
    return [
        {"input": index, "elements": int(real.storage_offset())}
        for index, (real, fake) in enumerate(zip(inputs, traced, strict=False))
        if _storage(fake) is not None and not addressed.isdisjoint((_storage(fake), None))
        if isinstance(fake.storage_offset(), int)
    ]


def _storage(value: Any) -> int | None:
    is_strided = isinstance(value, torch.Tensor) and value.layout is torch.strided
    return value.untyped_storage()._cdata if is_strided else None
