"""Keeps Dynamo from dropping what a gradient of higher order, or a transform, needs of an `autograd.Function`.

Dynamo traces a backward function with grad mode off. So it leaves no trace of a `no_grad` in there, and takes only the
forward of a custom function in there. Each now leaves a needless switch of grad mode, which derived/nested.py finds.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.exc import unimplemented
from torch._dynamo.variables.ctx_manager import GradModeVariable
from torch._dynamo.variables.misc import AutogradFunctionVariable

from fxfarm.dynamo.transforms import is_admitted


def install(is_ours: Callable[[Any], Any]) -> None:
    """`is_ours` takes Dynamo's compiler."""
    switch, apply = GradModeVariable._call_func, AutogradFunctionVariable.call_apply

    def mark_if_in_backward(tx: Any) -> None:
        if tx.strict_checks_fn and not torch.is_grad_enabled() and is_ours(tx.output.compiler_fn):
            tx.output.create_node("call_function", torch._C._set_grad_enabled, (False,), {})

    def switch_grad_mode(variable: Any, tx: Any, values: Sequence[bool]) -> None:
        if not any(values):
            mark_if_in_backward(tx)
        switch(variable, tx, values)

    def apply_function(variable: Any, tx: Any, *args: Any, **kwargs: Any) -> Any:
        if is_admitted.get():  # Dynamo would lose its rules for the transforms, and may lose its backward.
            unimplemented(
                gb_type="autograd.Function under torch.func",
                context=str(variable.fn_cls),
                explanation="fxfarm runs a custom function eagerly if a transform surrounds the compiled code.",
                hints=[],
            )
        mark_if_in_backward(tx)
        return apply(variable, tx, *args, **kwargs)

    GradModeVariable._call_func, AutogradFunctionVariable.call_apply = switch_grad_mode, apply_function
