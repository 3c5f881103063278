"""Teaches Dynamo `fxfarm.hints`, as a context that needs no graph break and is entered again after one."""

import contextlib
from collections.abc import Set
from typing import Any

from torch._dynamo import variables
from torch._dynamo.exc import unimplemented
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource
from torch._dynamo.variables.builder import VariableBuilder
from torch._dynamo.variables.ctx_manager import ContextWrappingVariable
from torch.fx import traceback

from fxfarm import releases
from fxfarm.errors import UsageError
from fxfarm.hinting import SET_KEYS, hints, nest_hints


class HintsVariable(ContextWrappingVariable):
    """`target_values` are the arguments with which the code after a graph break calls `hints` again."""

    def enter(self, tx: Any) -> Any:
        outer = traceback.get_current_meta().get("custom", {})
        inner = hints(*self.target_values).custom()
        stack = contextlib.ExitStack()
        stack.enter_context(
            traceback.annotate(nest_hints(outer, inner) | {SET_KEYS: (*outer.get(SET_KEYS, ()), *inner)})
        )
        stack.enter_context(traceback.preserve_node_meta())
        self.set_cleanup_hook(tx, stack.close)
        return variables.ConstantVariable.create(None)

    if releases.IS_2_11:  # Later releases trace the decorator themselves, but only if this method is not overridden.

        def call_method(self, tx: Any, name: str, args: Any, kwargs: Any) -> Any:
            if name == "_recreate_cm":
                return HintsVariable(target_values=self.target_values)
            return super().call_method(tx, name, args, kwargs)

    def module_name(self) -> str:
        return hints.__module__

    def fn_name(self) -> str:
        return hints.__name__

    def python_type(self) -> type:
        return hints


def _variable_of(region: hints) -> HintsVariable:
    return HintsVariable(target_values=(region.forward_text, region.backward_text))


def _constant(variable: Any) -> Any:
    """The value of an argument, with guards on all of it."""
    variable = variable.realize()
    if isinstance(variable, variables.SymNodeVariable):
        return variable.evaluate_expr()
    # PyTorch 2.11 models a set as a dict.
    if isinstance(variable, variables.ConstDictVariable) and not issubclass(variable.python_type(), Set):
        return {key: _constant(value) for key, value in variable.keys_as_python_constant().items()}
    if isinstance(variable, variables.BaseListVariable):
        return [_constant(item) for item in variable.items]
    # Anything else is no JSON, and any object of its type draws the same error.
    return variable.as_python_constant() if variable.is_python_constant() else variable


def _construct(*args: Any, **kwargs: Any) -> HintsVariable:
    try:
        return _variable_of(hints(*map(_constant, args), **{key: _constant(value) for key, value in kwargs.items()}))
    except (UsageError, TypeError) as error:
        # After the break the call runs as plain Python, and raises its own error.
        unimplemented(gb_type="Invalid fxfarm.hints", context="", explanation=str(error), hints=[])
        raise


def _wrap_class(builder: Any, _: type) -> Any:
    builder.install_guards(GuardBuilder.CLASS_MATCH)
    return variables.LambdaVariable(_construct, source=builder.source)


def _wrap_instance(builder: Any, region: hints) -> HintsVariable:
    builder.install_guards(GuardBuilder.TYPE_MATCH)
    for text in ("forward_text", "backward_text"):
        install_guard(AttrSource(builder.source, text).make_guard(GuardBuilder.EQUALS_MATCH))
    return _variable_of(region)


def install() -> None:
    VariableBuilder._id_dispatch()[id(hints)] = _wrap_class
    for trace_numpy in (False, True):
        VariableBuilder._type_dispatch_impl(trace_numpy)[hints] = _wrap_instance
