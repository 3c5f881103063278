"""Higher-order ops, whose gradients PyTorch did not build to be differentiated."""

import torch
from torch.fx import GraphModule, Node

from fxfarm.capture.graph import attribute, graph_modules, nodes_of
from fxfarm.capture.prepare import copy_of
from fxfarm.derived import control_flow
from fxfarm.derived.running import name_of
from fxfarm.errors import UnsupportedError

_CUSTOM = "autograd_function_apply"
_TRANSPARENT = (
    _CUSTOM,
    "register_hook",
    "tag_activation_checkpoint",
    "wrap",
    "wrap_with_autocast",
    *control_flow.BY_NAME,
)


def with_differentiable_gradients(gm: GraphModule) -> GraphModule:
    """Raises if a gradient of higher order could silently lack terms."""
    for node in nodes_of(gm):
        name = name_of(node)
        if isinstance(node.target, torch._ops.HigherOrderOperator) and name not in _TRANSPARENT:
            raise UnsupportedError(f"the graph has the higher-order op {name}")
        if name == "register_hook" and _is_visible(node):
            raise UnsupportedError("the graph registers a hook on a tensor that it takes or returns")
    if all(name_of(node) != _CUSTOM for node in nodes_of(gm)):
        return gm
    gm = copy_of(gm)
    for owner in graph_modules(gm):
        for call in [node for node in owner.graph.nodes if name_of(node) == _CUSTOM]:
            _keep_grad_mode(attribute(owner, call.args[1].target))
    return gm


def _is_visible(hook: Node) -> bool:
    tensor = hook.args[0]
    return tensor.op == "placeholder" or any(user.op == "output" for user in (*hook.users, *tensor.users))


def _keep_grad_mode(backward: GraphModule) -> None:
    """Dynamo turns it off at the start and back on at the end. dynamo/custom_functions.py tells of other switches."""
    switches = [node for node in nodes_of(backward) if name_of(node) == "_set_grad_enabled"]
    if [node.args[0] for node in switches] != [False, True]:
        raise UnsupportedError(
            "the backward of a custom function switches grad mode, is once_differentiable, or calls another one"
        )
    for node in switches:
        node.graph.erase_node(node)
