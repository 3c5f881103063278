"""Which of the custom ops and functions that pre-grad passes insert hide nothing from the key.

A graph with only such calls hits at the first cache level, so that a late pass need not run.
"""

import dis
import types
from collections.abc import Iterable
from typing import Any

import torch
import torch.nn.functional as F

from fxfarm.capture.targets import is_pytorch_code
from fxfarm.passes.fingerprint import State, states_reached_by
from fxfarm.passes.summaries import with_inner_code

# PyTorch's identity and Python's fix what these do.
_PLAIN_MODULES = ("torch", "torch.nn.functional", "torch.ops.aten", "math", "operator", "_operator", "builtins")


class Coverage:
    """A function may close over what a pass read in the graph, so `with_functions` needs the original graph's key."""

    def __init__(self, keyed_passes: Iterable[Any], with_functions: bool) -> None:
        whole = [state.value for fn in keyed_passes for state in states_reached_by(fn) if state.summary.whole]
        self._ops = {op for op in whole if isinstance(op, torch._ops.OpOverload)}
        functions = (fn for fn in whole if with_functions and isinstance(fn, types.FunctionType))
        self._codes = {code for fn in functions for code in with_inner_code(fn.__code__)}

    def __call__(self, target: Any) -> bool:
        if isinstance(target, torch._ops.OpOverloadPacket):
            return all(getattr(target, name) in self._ops for name in target.overloads())
        if isinstance(target, types.FunctionType):
            return target.__code__ in self._codes and all(map(self._is_plain, states_reached_by(target)))
        return target in self._ops

    def _is_plain(self, state: State) -> bool:
        value = state.value
        if isinstance(value, types.FunctionType):
            if not state.summary.whole:
                return is_pytorch_code(value)
            return value.__code__ in self._codes and _names_only_plain_calls(value.__code__)
        if isinstance(value, types.ModuleType):
            return state.summary.whole or value.__name__ in _PLAIN_MODULES
        if isinstance(value, torch._ops.OpOverload):
            return state.summary.whole
        if isinstance(value, type | types.BuiltinFunctionType):
            module = value.__module__ or "builtins"
            return state.summary.whole or module in _PLAIN_MODULES or module.startswith("torch.")
        return not state.summary.opaque


def _names_only_plain_calls(code: types.CodeType) -> bool:
    """False if it may reach custom ops by name, import a library, or call what a user has put in place of PyTorch's."""
    codes = list(with_inner_code(code))
    names = {name for each in codes for name in each.co_names}
    if "ops" in names or any(step.opname == "IMPORT_NAME" for each in codes for step in dis.get_instructions(each)):
        return False
    found = (vars(owner).get(name) for owner in (torch, F, torch.Tensor) for name in names)
    return all(is_pytorch_code(each) for each in found if isinstance(each, types.FunctionType))
