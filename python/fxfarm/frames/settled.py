"""Finds the part of a tree of guards that must give the same answer for as long as a snapshot of the modules holds.

A guard or a step that is not known here stays in the tree.
"""

import ast
import collections
import enum
from collections.abc import Iterator
from typing import Any

import torch
from torch._C._dynamo.guards import DictGuardManager

from fxfarm import _runtime
from fxfarm.dynamo import quantised_weights

_UNKNOWN = object()
_IMMUTABLE = {type(None), bool, int, float, str, bytes, torch.dtype, torch.device}
_OF_IDENTITY = {"TYPE_MATCH", "ID_MATCH", "NONE_MATCH", "NOT_NONE", "TRUE_MATCH", "FALSE_MATCH"}
_OF_CONTAINERS = {"DICT_CONTAINS", "DICT_LENGTH", "LENGTH_CHECK"}
_OF_TENSORS = {"TENSOR_MATCH", "DIMENSION_DYNAMIC_MARKING_GUARD", "NO_TENSOR_ALIASING"}


def rest_of(root: Any, scope: dict[str, Any]) -> Any:
    """A tree that passes only where `root` does, if `root` passes for `scope` after this call."""
    anchors = [path[-1] for path in _paths_to_modules(root)]
    walk = _Walk()
    modules = _modules_in(root, scope)
    with torch._C.DisableTorchFunction():
        for anchor, module in zip(anchors, modules, strict=True):
            walk.reach(anchor, module)
        snapshots = [walk.snapshot_of(anchor) for anchor in anchors]
    rest = root.clone_manager(lambda node: node not in walk.settled)
    for path, snapshot in zip(_paths_to_modules(rest), snapshots, strict=True):
        path[-1].add_lambda_guard(snapshot.holds_for, ["the module is unchanged"], None)
    if addresses := {id(walk.values[node]) for node in walk.settled if _must_be_distinct(node)}:
        for node in filter(_must_be_distinct, _nodes_in(rest)):
            node.add_lambda_guard(lambda tensor: id(tensor) not in addresses, ["the tensors are distinct"], None)
    return rest


class _Walk:
    def __init__(self) -> None:
        #: Of the nodes that known steps lead to.
        self.values: dict[Any, Any] = {}
        self.settled: set[Any] = set()
        self._children: dict[Any, list[Any]] = {}
        self._leaves: dict[Any, list[Any]] = {}
        self._sides: collections.Counter[Any] = collections.Counter()

    def reach(self, node: Any, value: Any) -> None:
        self.values[node], self._leaves[node] = value, node.get_leaf_guards()
        self._sides.update(leaf for leaf in self._leaves[node] if _kind(leaf) == "OBJECT_ALIASING")
        steps = [*_steps_from(node, value)]
        self._children[node] = [child for child, _ in steps]
        for child, found in steps:
            if found is not _UNKNOWN:
                self.reach(child, found)

    def snapshot_of(self, anchor: Any) -> Any:
        watched: list[Any] = []
        self._settle(anchor, watched)
        self.settled.discard(anchor)
        return _runtime.Snapshot(watched or [self.values[anchor]])

    def _settle(self, node: Any, watched: list[Any]) -> bool:
        """Gives whether the snapshot must vouch for the node's value."""
        if node not in self.values:
            return False
        value, start = self.values[node], len(watched)
        if not _is_immutable(value):
            watched.append(value)
        children, leaves = self._children[node], self._leaves[node]
        counts = sum(self._settle(child, watched) for child in children) > 0
        is_known = type(node) is not DictGuardManager or type(value) is dict
        if is_known and self.settled.issuperset(children) and all(self._stays(leaf, value, watched) for leaf in leaves):
            self.settled.add(node)
            return True
        if not counts:
            del watched[start:]
        return counts or any(leaf in self._sides for leaf in leaves)

    def _stays(self, leaf: Any, value: Any, watched: list[Any]) -> bool:
        kind = _kind(leaf)
        if kind in _OF_CONTAINERS:
            return type(value) in (dict, collections.OrderedDict, tuple)
        if kind in _OF_TENSORS:
            return not any(name.endswith("_indices") for name in vars(value))  # Dynamo's marks are sets.
        if kind == "EQUALS_MATCH":
            return _is_immutable(value)
        if kind == "OBJECT_ALIASING":
            return self._sides[leaf] == 2
        if kind == "LAMBDA_GUARD" and quantised_weights.compares_attributes(leaf):
            return all(_watch_all(each, watched) for each in vars(value).values() if not isinstance(each, torch.Tensor))
        return kind in _OF_IDENTITY


def _kind(part: Any) -> str:
    return type(part).__name__


def _is_immutable(value: Any) -> bool:
    return type(value) in _IMMUTABLE or (type(value) is tuple and all(map(_is_immutable, value)))


def _watch_all(value: Any, watched: list[Any]) -> bool:
    if _is_immutable(value) or isinstance(value, enum.Enum):
        return True
    watched.append(value)
    if type(value) is list:
        return all(map(_is_immutable, value))
    return quantised_weights.is_settings(value) and all(_watch_all(each, watched) for each in vars(value).values())


def _has_plain_attributes(value: Any) -> bool:
    cls: Any = type(value)
    return cls.__getattribute__ is object.__getattribute__ and hasattr(value, "__dict__")


def _can_be_watched(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        is_known = type(value) in (torch.Tensor, torch.nn.Parameter) or quantised_weights.is_weight(value)
        return is_known and value.layout is torch.strided and not value.is_nested
    return not isinstance(value, list | type)


def _steps_from(node: Any, value: Any) -> Iterator[tuple[Any, Any]]:
    steps = [
        (child, _follow(accessor, value))
        for accessor, child in zip(node.get_accessors(), node.get_child_managers(), strict=True)
    ]
    if type(node) is DictGuardManager:
        items = [*value.items()] if type(value) is dict else None
        for index, pair in node.get_key_value_managers().items():
            steps += zip(pair, items[index] if items else (_UNKNOWN, _UNKNOWN), strict=True)
    return ((child, found if _can_be_watched(found) else _UNKNOWN) for child, found in steps if child is not None)


def _follow(accessor: Any, value: Any) -> Any:
    kind, _, argument = accessor.repr().removesuffix(")").partition("(")
    if kind == "GetGenericDictGuardAccessor" and _has_plain_attributes(value):
        return vars(value)
    if kind == "DictGetItemGuardAccessor" and type(value) is dict and argument[0] == "'" and "\\" not in argument:
        return value.get(argument[1:-1], _UNKNOWN)
    if kind == "TupleGetItemGuardAccessor" and type(value) is tuple:
        return value[ast.literal_eval(argument)]
    if kind == "GetAttrGuardAccessor" and _has_plain_attributes(value) and not hasattr(type(value), argument):
        return vars(value).get(argument, _UNKNOWN)
    return _UNKNOWN


def _children_of(node: Any) -> list[Any]:
    pairs = node.get_key_value_managers().values() if type(node) is DictGuardManager else ()
    return [*node.get_child_managers(), *(child for pair in pairs for child in pair if child is not None)]


def _nodes_in(node: Any) -> Iterator[Any]:
    yield node
    for child in _children_of(node):
        yield from _nodes_in(child)


def _must_be_distinct(node: Any) -> bool:
    return any(_kind(leaf) == "NO_TENSOR_ALIASING" for leaf in node.get_leaf_guards())


def _paths_to_modules(node: Any) -> list[tuple[Any, ...]]:
    """To those that no other module leads to, in an order that copies of the tree share."""
    paths: list[tuple[Any, ...]] = []
    for child in _children_of(node):
        is_module = issubclass(child.get_type_of_guarded_value(), torch.nn.Module)
        paths += [(child,)] if is_module else [(child, *path) for path in _paths_to_modules(child)]
    return sorted(paths, key=lambda path: path[-1].get_source())


def _modules_in(root: Any, scope: dict[str, Any]) -> list[Any]:
    """Dynamo's own steps find them."""
    on_the_way = {root, *(node for path in _paths_to_modules(root) for node in path)}
    finder = root.clone_manager(on_the_way.__contains__)
    found: dict[Any, Any] = {}
    ends = [path[-1] for path in _paths_to_modules(finder)]
    for end in ends:
        end.add_lambda_guard(lambda module, end=end: found.setdefault(end, module) is module, [], None)
    finder.check(scope)
    modules = [found[end] for end in ends]
    found.clear()  # Python cannot collect a cycle through the finder.
    return modules
