"""Makes constants of the floats that the functions of `flex_attention` capture.

PyTorch's op takes no symbolic float. Dynamo would break the graph and call it without the captured tensors, which then
silently get no gradient.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo.variables.higher_order_ops import FlexAttentionHigherOrderVariable


def install(is_ours: Callable[[Any], Any]) -> None:
    """`is_ours` takes Dynamo's compiler."""
    trace_function = FlexAttentionHigherOrderVariable.create_wrapped_node

    def trace_with_constants(variable: Any, tx: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_ours(tx.output.compiler_fn):
            return trace_function(variable, tx, *args, **kwargs)
        with torch._dynamo.config.patch(specialize_float=True):
            body, captured = trace_function(variable, tx, *args, **kwargs)
        module = tx.output.nn_modules[body.node.target]
        kept = []
        inputs = module.graph.find_nodes(op="placeholder")
        for proxy, node in zip(captured, inputs[len(inputs) - len(captured) :], strict=True):
            value = proxy.node.meta.get("example_value")
            if isinstance(value, torch.SymFloat) and value.node.hint is not None:  # It was read before the call.
                node.replace_all_uses_with(float(value))
                module.graph.erase_node(node)
            else:
                kept.append(proxy)
        module.recompile()
        return body, tuple(kept)

    FlexAttentionHigherOrderVariable.create_wrapped_node = trace_with_constants
