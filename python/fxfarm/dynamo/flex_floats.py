"""Makes constants of the floats that the functions of `flex_attention` capture, where PyTorch's op cannot take them.

Dynamo would break the graph and call the op without the captured tensors, which then silently get no gradient.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo.exc import TensorifyScalarRestartAnalysis
from torch._dynamo.variables.higher_order_ops import FlexAttentionHigherOrderVariable
from torch.fx import Node

from fxfarm.capture.graph import example_value

#: An attribute of the log that Dynamo keeps through the restarts of one compile.
_FIXES_FLOATS = "fxfarm_fixes_floats"


def install(is_ours: Callable[[Any], Any]) -> None:
    """`is_ours` takes Dynamo's compiler."""
    trace_function = FlexAttentionHigherOrderVariable.create_wrapped_node

    def trace_with_constants(variable: Any, tx: Any, query: Any, function: Any, name: str) -> Any:
        fixes_floats = hasattr(tx.speculation_log, _FIXES_FLOATS)
        with torch._dynamo.config.patch({"specialize_float": True} if fixes_floats else {}):
            body, captured = trace_function(variable, tx, query, function, name)
        if not (captured and is_ours(tx.output.compiler_fn)):
            return body, captured
        module = tx.output.nn_modules[body.node.target]
        inputs = module.graph.find_nodes(op="placeholder")[-len(captured) :]
        is_tracked = query.requires_grad or any(getattr(example_value(it), "requires_grad", False) for it in inputs)
        # A float that the function is the first to read arrives in a tensor. Only the op's gradient fails on that.
        reads_floats = any(map(_is_known_float, module.graph.find_nodes(op="call_method", target="item")))
        if reads_floats and is_tracked and torch.is_grad_enabled() and not fixes_floats:
            setattr(tx.speculation_log, _FIXES_FLOATS, True)
            raise TensorifyScalarRestartAnalysis
        for node in filter(_is_known_float, inputs):
            node.replace_all_uses_with(float(example_value(node)))  # This adds the guard.
            module.graph.erase_node(node)
        module.recompile()
        return body, tuple(proxy for proxy, node in zip(captured, inputs, strict=True) if not node._erased)

    FlexAttentionHigherOrderVariable.create_wrapped_node = trace_with_constants


def _is_known_float(node: Node) -> bool:
    value = example_value(node)
    return isinstance(value, torch.SymFloat) and value.node.hint is not None
