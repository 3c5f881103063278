"""Runs a traced function of single elements or slices under `vmap`."""

from typing import Any

import torch
from torch.fx import Interpreter, Node


class UnderVmap(Interpreter):
    def run_node(self, node: Node) -> Any:
        # Dynamo passes a symbolic float in a tensor, and only the first trace knows its symbol.
        if node.target is torch.ops.aten._local_scalar_dense.default and node.args[0].op == "placeholder":
            self.env[node.args[0]].item_memo = node.meta["val"]
        return super().run_node(node)

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        # A score function is traced on int32 positions and scores in the queries' dtype. Eager runs it on wider ones.
        if target is torch.ops.aten._assert_tensor_metadata.default:
            return None
        if _takes_number_as_tensor(target, args):
            dtype = torch.result_type(args[0], 0 if isinstance(args[1], torch.SymInt) else 0.0)
            args = (args[0], torch.scalar_tensor(args[1], dtype=dtype, device=args[0].device), *args[2:])
        return super().call_function(target, args, kwargs)


def _takes_number_as_tensor(target: Any, args: Any) -> bool:
    """`vmap` promotes such a number beside a 0-d tensor, and fails to if it is symbolic."""
    if not hasattr(target, "_schema") or len(args) < 2 or not isinstance(args[1], torch.SymInt | torch.SymFloat):
        return False
    is_scalar = isinstance(args[0], torch.Tensor) and args[0].ndim == 0
    return is_scalar and isinstance(target._schema.arguments[1].type, torch.TensorType)
