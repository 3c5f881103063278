"""What to call the graph that Dynamo is compiling: its model, function, file and line."""

import functools
import inspect
import re
import types
from typing import Any

from torch._dynamo import external_utils
from torch._dynamo.symbolic_convert import tls as translator
from torch.fx import GraphModule
from torch.nn import Module

from fxfarm.ir.origins import outermost_function

_RESUMED = re.compile(r"torch_dynamo_resume_in_(.*)_at_(\d+)")


def label_of(gm: GraphModule, name: str | None) -> str:
    """Such as "Net.forward (/src/net.py:12)". A graph break leaves several graphs under one `name`."""
    if tx := getattr(translator, "current_tx", None):
        return label_of_frame(tx.f_code, tx.f_locals, first_model_in(gm), name)
    # The backend was called outside a frame.
    traces = (node.meta.get("stack_trace") or "" for node in gm.graph.nodes)
    return _named(name, next(filter(None, map(outermost_function, traces)), "<graph>"))


def label_of_frame(code: types.CodeType, variables: dict[str, Any], called_model: str | None, name: str | None) -> str:
    return _named(name, _label_of_frame(code, variables, called_model))


def _named(name: str | None, label: str) -> str:
    return f"{name}: {label}" if name else label


def _label_of_frame(code: types.CodeType, variables: dict[str, Any], called_model: str | None) -> str:
    # Dynamo puts a frame of its own around what it would skip, such as the modules of `torch.nn`.
    if code.co_filename == external_utils.__file__ and "fn" in variables:
        return _label_of_callable(variables["fn"], called_model)
    model = variables.get("self")
    if not isinstance(model, Module):
        return _label_of_code(code, called_model)
    forward = _forward_of(model)
    if code is getattr(forward, "__code__", None):  # It may be a decorator's.
        code = _code_of(forward) or code
    return f"{type(model).__name__}.{_label_of_code(code)}"


def _label_of_callable(function: Any, called_model: str | None) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    if isinstance(function, types.MethodType) and isinstance(function.__self__, Module):
        model = function.__self__
        function = _forward_of(model) if function.__name__.endswith("call_impl") else function.__func__
    elif isinstance(function, Module):
        model, function = function, _forward_of(function)
    else:
        model = None
    code = _code_of(function)
    if model is not None:
        return f"{type(model).__name__}.{_label_of_code(code) if code else 'forward'}"
    return _label_of_code(code, called_model) if code else getattr(function, "__name__", type(function).__name__)


def _forward_of(model: Module) -> Any:
    return inspect.getattr_static(type(model), "forward", None)


def _code_of(function: Any) -> types.CodeType | None:
    return getattr(inspect.unwrap(function), "__code__", None) if isinstance(function, types.FunctionType) else None


def _label_of_code(code: types.CodeType, called_model: str | None = None) -> str:
    resumed = _RESUMED.fullmatch(code.co_name)
    name, line = (f"{resumed[1]}, resumed", resumed[2]) if resumed else (code.co_name, code.co_firstlineno)
    return f"{name}{f' with {called_model}' if called_model else ''} ({code.co_filename}:{line})"


def first_model_in(gm: GraphModule) -> str | None:
    """The class of the first module that a plain function calls."""
    for node in gm.graph.nodes:
        for _, kind in (node.meta.get("nn_module_stack") or {}).values():
            return getattr(kind, "__name__", None) or str(kind).rpartition(".")[2]
    return None
