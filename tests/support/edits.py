"""Changes to a model, each of one function, attribute, global or hook that its forward pass reaches."""

import functools
import sys
import types
from unittest import mock

import torch
from torch.utils._pytree import tree_map_only


def edits_of(model, call):
    """Yields the name of each change, with a context manager that makes it."""
    reached = _code_reached_by(call)
    classes = {base for module in model.modules() for base in type(module).__mro__}
    scopes = {sys.modules[scope["__name__"]] for scope in reached.values() if scope.get("__name__") in sys.modules}
    used = {name for code in reached for name in code.co_names}
    for owner in sorted([*classes, *scopes], key=lambda each: each.__name__):
        for name, value in sorted(vars(owner).items()):
            is_reached = isinstance(value, types.FunctionType) and value.__code__ in reached
            if is_reached and not value.__module__.startswith(("torch.", "contextlib", "functools")):
                yield f"{owner.__name__}.{name}", mock.patch.object(owner, name, _skewed(value))
            elif type(value) in (bool, int, float) and name in used and not owner.__name__.startswith("torch"):
                yield f"{owner.__name__}.{name}", mock.patch.object(owner, name, _other(value))
    for path, owner in [*model.named_modules(), ("config", model.config)]:
        for name, value in sorted(vars(owner).items()):
            if type(value) in (bool, int, float) and name in used:
                yield f"{path}.{name}", mock.patch.dict(vars(owner), {name: _other(value)})
        if isinstance(owner, torch.nn.Module):
            yield f"a hook on {path}", _Hook(owner)
            yield f"the forward of {path} alone", mock.patch.dict(vars(owner), forward=_skewed(owner.forward))


def _code_reached_by(call):
    reached = {}
    sys.setprofile(lambda frame, event, _: event == "call" and reached.setdefault(frame.f_code, frame.f_globals))
    try:
        call()
    finally:
        sys.setprofile(None)
    return reached


def _other(value):
    return not value if isinstance(value, bool) else value + 1


def _skew(value):
    return tree_map_only(torch.Tensor, lambda each: each * 1.5 + 0.25 if each.is_floating_point() else each, value)


def _skewed(function):
    @functools.wraps(function)
    def skewed(*args, **kwargs):
        return _skew(function(*args, **kwargs))

    return skewed


class _Hook:
    def __init__(self, module):
        self._module = module

    def __enter__(self):
        self._handle = self._module.register_forward_hook(lambda _, __, output: _skew(output))

    def __exit__(self, *_):
        self._handle.remove()
