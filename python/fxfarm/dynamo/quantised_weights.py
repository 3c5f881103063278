"""Cheaper guards on torchao's weights.

For each weight, Dynamo calls `__tensor_flatten__` twice on every call: a fifth of the time of a small model's token. In
torchao that method only collects the attributes that a class lists, so one guard compares those.
"""

import copy
import dataclasses
import operator
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from torch._dynamo.guards import GuardBuilder, get_verbose_code_parts
from torch._dynamo.source import SubclassAttrListSource
from torch._guards import Guard, TracingContext
from torch.fx import GraphModule

_DESCRIPTION = "the attributes of"


def simplify_guards(gm: GraphModule, inputs: Sequence[Any]) -> None:
    """Call it in the backend."""
    base, context = _base_class(), TracingContext.try_get()
    if base is None or context is None:
        return
    guards = context.guards_context.dynamo_guards
    for node, value in zip(gm.graph.find_nodes(op="placeholder"), inputs, strict=True):
        source = getattr(node, "_dynamo_source", None)
        if source is None or not _lists_its_attributes(value, base):
            continue
        for guard in guards.get_guards_for_source(source):
            if guard.create_fn is GuardBuilder.TENSOR_SUBCLASS_METADATA_MATCH:
                guards.inner -= [guard, *guards.get_guards_for_source(SubclassAttrListSource(source))]
                guards.add(source.make_guard(TENSOR_SUBCLASS_METADATA_MATCH))


def is_weight(value: Any) -> bool:
    return isinstance(value, _base_class() or ())


def is_settings(value: Any) -> bool:
    return dataclasses.is_dataclass(type(value)) and type(value).__module__.startswith("torchao.")


def compares_attributes(leaf: Any) -> bool:
    """Whether this guard in Dynamo's tree is one of ours."""
    return leaf.verbose_code_parts()[0].startswith(_DESCRIPTION)


def _base_class() -> Any:
    return getattr(sys.modules.get("torchao.utils"), "TorchAOBaseTensor", None)


def _lists_its_attributes(value: Any, base: Any) -> bool:
    """It also checks that this release of torchao collects what its classes list."""
    if not isinstance(value, base) or hasattr(value, "__metadata_guard__"):
        return False
    if type(value).__tensor_flatten__ is not base.__tensor_flatten__:
        return False
    attributes = value.__tensor_flatten__()[1]
    return isinstance(attributes, dict) and [*attributes] == _listed(value, "tensor_attribute_names")


def _listed(value: Any, kind: str) -> list[str]:
    return [*getattr(value, kind, ()), *getattr(value, f"optional_{kind}", ())]


def _paths_in(path: str, value: Any) -> Iterator[str]:
    """Comparing its dataclasses would run Python for each, so their fields are read."""
    if not is_settings(value):
        yield path
        return
    yield f"{path}.__class__"
    for field in dataclasses.fields(value):
        if field.compare:
            yield from _paths_in(f"{path}.{field.name}", getattr(value, field.name))


def TENSOR_SUBCLASS_METADATA_MATCH(builder: Any, guard: Guard) -> None:
    """It has the name of the guard that it replaces. The tensors that are present have guards of their own."""
    value = builder.get(guard)
    absent = [name for name in _listed(value, "tensor_data_names") if getattr(value, name) is None]
    paths = [
        path for name in _listed(value, "tensor_attribute_names") for path in _paths_in(name, getattr(value, name))
    ]
    read = operator.attrgetter("__class__", *paths, *absent)
    expected = copy.deepcopy(read(value))
    description = get_verbose_code_parts(f"{_DESCRIPTION} {guard.name} are the same", guard)
    builder.get_guard_manager(guard).add_lambda_guard(lambda x: read(x) == expected, description, guard.user_stack)
