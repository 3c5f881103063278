"""Dynamo's sources, which say where it found an object, as steps."""

from collections.abc import Callable
from typing import Any

from torch._dynamo.source import ConstDictKeySource

from fxfarm.errors import UnstorableError

Steps = list[tuple[str, Any]]


def _attributes(source: Any) -> Steps:
    return [("attribute", name) for name in source.member.split(".")]


def _item(source: Any) -> Steps:
    if isinstance(source.index, ConstDictKeySource):
        return [("value at", source.index.index)]
    return [("item", source.unpack_slice() if getattr(source, "index_is_slice", False) else source.index)]


def _fixed(*steps: tuple[str, Any]) -> Callable[[Any], Steps]:
    return lambda _: list(steps)


def _tensor_property(source: Any) -> Steps:
    steps: Steps = [("attribute", source.prop.method_name()), ("call", None)]
    return steps if source.idx is None else [*steps, ("item", source.idx)]


#: Those that start a chain.
ROOTS = ("LocalSource", "GlobalSource", "GlobalWeakRefSource", "ImportSource")
#: The others, each from its base.
CHAINED: dict[str, Callable[[Any], Steps]] = {
    **dict.fromkeys(
        ("AttrSource", "CellContentsSource", "GradSource", "ParamBufferSource", "UnspecializedParamBufferSource"),
        _attributes,
    ),
    **dict.fromkeys(("GetItemSource", "ListGetItemSource", "DictGetItemSource", "DictSubclassGetItemSource"), _item),
    **dict.fromkeys(("WeakRefCallSource", "CallFunctionNoArgsSource"), _fixed(("call", None))),
    **dict.fromkeys(
        (
            *("NNModuleSource", "UnspecializedNNModuleSource", "UnspecializedBuiltinNNModuleSource"),
            *("OptimizerSource", "SkipGuardSource"),
        ),
        _fixed(),
    ),
    "GenericAttrSource": lambda source: [("own attribute", source.member)],
    "DefaultsSource": lambda source: [("attribute", source.field), ("item", source.idx_key)],
    "ConstDictKeySource": lambda source: [("key at", source.index)],
    "NonSerializableSetGetItemSource": lambda source: [("element at", source.index)],
    "ContextVarGetSource": lambda source: [
        ("attribute", "get"),
        ("call", ((source.default_value,), {}) if source.has_default else None),
    ],
    "TensorPropertySource": _tensor_property,
    "TypeSource": _fixed(("type", None)),
    "TypeDictSource": _fixed(("members", None)),
    "TypeMROSource": _fixed(("attribute", "__mro__")),
    "CodeSource": _fixed(("attribute", "__code__")),
    "ClosureSource": _fixed(("attribute", "__closure__")),
    "NamedTupleFieldsSource": _fixed(("attribute", "_fields")),
    "DataclassFieldsSource": _fixed(("fields", None)),
    "FloatTensorSource": _fixed(("as tensor", None)),
    "CallMethodItemSource": _fixed(("attribute", "item"), ("call", None)),
}


def steps_of(source: Any) -> Steps:
    kind = type(source).__name__
    if kind not in CHAINED:
        raise UnstorableError(f"it uses something that has no place in another process (Dynamo's {kind})")
    return CHAINED[kind](source)
