"""AOTAutograd refuses a double backward through a node that often has no edge to the graph's inputs. `autograd.grad`
then passes over that node, and its result lacks terms."""

from collections.abc import Callable
from typing import Any

import torch

from fxfarm import _runtime, releases
from fxfarm.passes.running.unused_outputs import results_and_node


def refusing_double_backward(run: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps what AOTAutograd returns for a graph with gradients."""
    is_connected = False

    def call(*args: Any) -> Any:
        nonlocal is_connected
        if is_connected:
            return run(*args)
        results, node = results_and_node(run, args)
        if node:
            _connect(node._forward_cls)
            is_connected = True
        return results

    return call


def _connect(function: Any) -> None:
    refuse = function._double_backward

    def refuse_with_edge(context: Any, compute: Any, args: list[Any]) -> Any:
        return refuse(context, compute, [_runtime.tensor_from_running_node(), *args])

    def backward(context: Any, *tangents: Any) -> Any:
        if torch.is_grad_enabled():
            return refuse_with_edge(context, lambda _: usual(context, *tangents), list(tangents))
        return usual(context, *tangents)

    if releases.IS_2_11:  # It refuses only if a tangent or a saved tensor requires a gradient.
        usual, function.backward = function.backward, staticmethod(backward)
    else:
        function._double_backward = staticmethod(refuse_with_edge)
