"""Builds the tree of guards that Dynamo built after its trace, on the objects of this process.

A record lists the calls by which Dynamo made the tree. Later calls of the frame thus run Dynamo's own checks.
"""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch._C._dynamo import guards as native
from torch._dynamo import config
from torch._dynamo import guards as dynamo
from torch._functorch._aot_autograd.utils import saved_tensors_hooks_are_inlineable, top_saved_tensors_hooks
from torch._guards import CompileContext

from fxfarm.frames.record import constants
from fxfarm.frames.record.observations import LACKING, Frame
from fxfarm.frames.record.steps import STEPS
from fxfarm.ir import Struct

_KINDS = (dynamo.GuardManagerType.GUARD_MANAGER, dynamo.GuardManagerType.DICT_GUARD_MANAGER)
_READ_BY_MANAGERS = ("skip_tensor_guards_with_matching_dict_tags", "max_saved_pointers_for_recursive_dict_tags_check")


class _Node(NamedTuple):
    manager: Any
    name: str
    value: Any
    parent: int


class GuardTree:
    def __init__(self, frame: Frame, values: Sequence[Any], renamed: Mapping[str, str]) -> None:
        """`values` are the objects at the record's places. `renamed` has today's names of what Dynamo installed."""
        self._frame, self._values, self._renamed = frame, values, renamed
        self.wrapper = dynamo.GuardManagerWrapper()
        self._nodes = [_Node(self.wrapper.root, "", None, 0)]
        # It drops the frame's code when an object dies whose address a guard compares.
        self._owner = dynamo.CheckFunctionManager.__new__(dynamo.CheckFunctionManager)
        self._owner._weakrefs, self._owner.guard_manager = {}, self.wrapper

    def build(self, guards: Struct) -> None:
        with _settings_at_hand():
            for row in guards["managers"]:
                self._add_manager(*row)
        for index, kind, argument in guards["leaves"]:
            manager, name, value, _ = self._nodes[index]
            if manager is not None:
                _LEAVES[kind](self, manager, name, value, constants.decode(argument, self._values.__getitem__))
        for first, second in guards["same"]:
            a, b = self._nodes[first], self._nodes[second]
            if a.manager is not None and b.manager is not None:
                native.install_object_aliasing_guard(a.manager, b.manager, [f"{a.name} is {b.name}"], None)
        if distinct := [self._nodes[index] for index in guards["distinct"] if self._nodes[index].manager]:
            managers, names = [each.manager for each in distinct], [each.name for each in distinct]
            native.install_no_tensor_aliasing_guard(managers, names, ["the tensors are distinct"], None)
        for index, kind, _ in guards["leaves"]:
            if kind == "tensor_match" and not isinstance(self._nodes[index].value, torch.nn.Parameter):
                self._mark_changeable(index)

    def guard_on_result(self, alias: str, path: Sequence[str]) -> None:
        """Of the function that `path` leads to, from the global `alias`."""
        scope = self._frame.globals
        value, name = scope[alias], f"G[{alias!r}]"
        manager = self.wrapper.root.globals_dict_manager(scope, "G", scope, _KINDS[0])
        manager = manager.dict_getitem_manager(alias, name, value, _KINDS[0])
        for attribute in path:
            value, name = getattr(value, attribute), f"{name}.{attribute}"
            manager = manager.getattr_manager(attribute, name, value, _KINDS[0])
        result = value()
        manager = manager.call_function_no_args_manager(f"{name}()", result, _KINDS[0])
        manager.add_equals_match_guard(result, [f"{name}() == {result!r}"], None)

    def guard_on_sizes(self, hold: Callable[[dict[str, Any]], bool]) -> None:
        self.wrapper.root.add_epilogue_lambda_guard(hold, ["the guards on dynamic sizes"], None)

    def finish(self, cache_entries: Sequence[Any], on_failure: Any) -> Any:
        wrapper = self.wrapper
        shared = dynamo.update_diff_guard_managers_for_existing_cache_entries(cache_entries)
        wrapper.diff_guard_sources.update(shared)
        wrapper.populate_diff_guard_manager()
        wrapper.root.attach_compile_id(str(CompileContext.current_compile_id()))
        wrapper.closure_vars, wrapper.global_scope, wrapper.guard_fail_fn = {}, {"G": self._frame.globals}, on_failure
        self._owner._weakrefs.clear()
        return wrapper

    def address(self, value: Any, name: str) -> int:
        return self._owner.id_ref(value, name)

    def _add_manager(self, parent: int, method: str, key: Any, place: int, kind: int, kept: int, rest: str) -> None:
        owner, value = self._nodes[parent], self._values[place]
        name = owner.name[:kept] + rest
        if value is LACKING or owner.manager is None:
            self._nodes.append(_Node(None, name, None, parent))
            return
        if method == "globals_dict":
            key = [self._frame.globals]
        elif method == "lambda":
            key = [functools.partial(_follow, [(STEPS[step].take, constants.decode(each)) for step, each in key])]
        elif key and owner.value is self._frame.globals:
            key = [self._renamed.get(key[0], key[0])]
        elif key and type(key[0]) is list:
            key = [constants.decode(key[0])]
        manager = getattr(owner.manager, f"{method}_manager")(*key, name, value, _KINDS[kind])
        self._nodes.append(_Node(manager, name, value, parent))

    def _mark_changeable(self, index: int) -> None:
        """Only these guards run under the stance `skip_guard_eval_unsafe`."""
        while index:
            self.wrapper.diff_guard_sources.add(self._nodes[index].name)
            index = self._nodes[index].parent


@contextlib.contextmanager
def _settings_at_hand() -> Iterator[None]:
    """Each manager reads these, through a `__getattr__` that takes longer than all else that it does."""
    attributes = vars(config)
    attributes.update({name: getattr(config, name) for name in _READ_BY_MANAGERS})
    try:
        yield
    finally:
        for name in _READ_BY_MANAGERS:
            del attributes[name]


def _follow(steps: Sequence[tuple[Any, Any]], value: Any) -> Any:
    for take, key in steps:
        value = take(value, key)
    return value


def _type(tree: GuardTree, manager: Any, name: str, value: Any, _: None) -> None:
    cls = type(value)
    manager.add_type_match_guard(tree.address(cls, name), [f"type({name}) is {cls.__name__}"], None)


def _equals(_: GuardTree, manager: Any, name: str, value: Any, __: None) -> None:
    kept = copy.deepcopy(value) if type(value) in (list, set) else value
    manager.add_equals_match_guard(kept, [f"{name} == {value!r}"], None)


def _tensor(_: GuardTree, manager: Any, name: str, value: Any, layout: tuple[list[Any], list[Any]]) -> None:
    keys = torch._C._dispatch_keys(value)
    manager.add_tensor_match_guard(value, *layout, name, [f"check_tensor({name})"], None, type(value), keys)


def _constant_subclass(_: GuardTree, manager: Any, name: str, value: Any, __: None) -> None:
    base = next(base for base in (int, float, str) if isinstance(value, base))
    content = base(value)
    manager.add_lambda_guard(lambda other: base(other) == content, [f"{name} == {content!r}"], None)


def has_no_hooks_to_inline(_: Any = None) -> bool:
    return not saved_tensors_hooks_are_inlineable(top_saved_tensors_hooks())


def _leaf(method: str, template: str, arguments: Callable[[GuardTree, str, Any, Any], Sequence[Any]]) -> Any:
    def add(tree: GuardTree, manager: Any, name: str, value: Any, argument: Any) -> None:
        getattr(manager, method)(*arguments(tree, name, value, argument), [template.format(name, argument)], None)

    return add


def _stored(_: GuardTree, __: str, ___: Any, argument: Any) -> Any:
    return argument or ()


def _live(_: GuardTree, __: str, value: Any, ___: None) -> Any:
    return (value,)


_LEAVES: dict[str, Callable[[GuardTree, Any, str, Any, Any], None]] = {
    "type_match": _type,
    "equals_match": _equals,
    "tensor_match": _tensor,
    "constant_subclass": _constant_subclass,
    "id_match": _leaf(
        "add_id_match_guard", "{} is the same object", lambda tree, name, it, _: [tree.address(it, name)]
    ),
    "true_match": _leaf("add_true_match_guard", "{} == True", _stored),
    "false_match": _leaf("add_false_match_guard", "{} == False", _stored),
    "none_match": _leaf("add_none_match_guard", "{} is None", _stored),
    "not_none": _leaf("add_not_none_guard", "{} is not None", _stored),
    "float_is_nan": _leaf("add_float_is_nan_guard", "isnan({})", _stored),
    "length_check": _leaf("add_length_check_guard", "len({}) == {[0]}", _stored),
    "dict_length_check": _leaf("add_dict_length_check_guard", "len({}) == {[0]}", _stored),
    "dict_contains": _leaf("add_dict_contains_guard", "({1[1]!r} in {0}) == {1[0]}", _stored),
    "set_contains": _leaf("add_set_contains_guard", "({1[1]!r} in {0}) == {1[0]}", _stored),
    "no_hasattr": _leaf("add_no_hasattr_guard", "not hasattr({}, {[0]!r})", _stored),
    "dimension_marking": _leaf("add_dimension_marking_guard", "{} has the same marks on its sizes", _stored),
    "mapping_keys": _leaf("add_mapping_keys_guard", "{} has the same keys", _live),
    "dict_version": _leaf("add_dict_version_guard", "{} is unchanged", _live),
    "default_device": _leaf("add_default_device_guard", "the default device", _stored),
    "global_state": _leaf("add_global_state_guard", "the global state", lambda *_: [native.GlobalStateGuard()]),
    "torch_function_mode_stack": _leaf("add_torch_function_mode_stack_guard", "no function mode", lambda *_: [[]]),
    "saved_tensors_hooks": _leaf("add_lambda_guard", "no saved-tensor hooks", lambda *_: [has_no_hooks_to_inline]),
}
