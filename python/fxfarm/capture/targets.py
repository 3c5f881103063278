"""Portable names for what a graph calls, and whether the name says all that the call does."""

import sys
import types
from typing import Any, NamedTuple

import torch
from torch._dynamo.trace_rules import torch_non_c_binding_in_graph_functions

from fxfarm.ir.origins import TORCH_FOLDER

_ALIASES = {"_operator": "operator", "torch.functional": "torch", "torch.fx.experimental.symbolic_shapes": "torch"}
_ARITHMETIC_MODULES = ("operator", "math", "builtins")
# PyTorch's identity is in the key, and fixes what these do. Its other modules have functions that read side tables.
_KNOWN_MODULES = (
    "torch",
    "torch._refs",
    "torch.nn.functional",
    "torch.nn.init",
    "torch.amp.autocast_mode",
    "torch._tensor",
)
# Higher-order ops that do nothing but run their nested graphs, although PyTorch does not mark them as cacheable.
_KNOWN_WRAPPERS = frozenset(
    {
        *("autograd_function_apply", "tag_activation_checkpoint", "register_hook", "cond", "while_loop"),
        *("scan", "associative_scan", "map_impl"),
        *("wrap", "wrap_with_autocast", "wrap_with_set_grad_enabled"),
    }
)
_SIZE_QUERIES = ("size", "stride", "numel", "nelement", "dim", "storage_offset", "sym_size", "sym_stride", "sym_numel")


class Target(NamedTuple):
    name: str
    #: Whether its behaviour can change while its name and PyTorch stay the same.
    opaque: bool = False
    #: Whether, given numbers, it only computes a number.
    arithmetic: bool = False
    #: Whether it only reads a tensor's layout.
    size_query: bool = False


def describe_method(name: str) -> Target:
    opaque = not is_pytorch_code(getattr(torch.Tensor, name, None)) and not name.startswith("__")
    return Target("method." + name, opaque, arithmetic=True, size_query=name in _SIZE_QUERIES)


def describe_function(function: Any) -> Target:
    if isinstance(function, torch._ops.HigherOrderOperator):
        known = function.name() in _KNOWN_WRAPPERS or function.cacheable()
        return Target(f"higher_order.{function.name()}", not (known and type(function).__module__.startswith("torch.")))
    if isinstance(function, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        namespace, name, *_ = str(function).split(".")
        query = namespace == "aten" and name.removeprefix("sym_") in _SIZE_QUERIES
        return Target(str(function), not _is_pytorch_op(namespace, name), size_query=query)
    module = getattr(function, "__module__", None) or type(function).__module__
    name = getattr(function, "__name__", type(function).__name__)
    if isinstance(function, types.MethodDescriptorType) and function.__objclass__ is torch._C.TensorBase:
        return describe_method(name)
    importable = getattr(sys.modules.get(module), name, None) is function
    listed = f"{module}.{name}" in torch_non_c_binding_in_graph_functions
    module = _ALIASES.get(module, module)
    arithmetic = module in _ARITHMETIC_MODULES or (module == "torch" and name.lstrip("_").startswith(("sym_", "Size")))
    if isinstance(function, types.BuiltinFunctionType):
        known = arithmetic or module.partition(".")[0] == "torch"
    else:
        known = importable and (arithmetic or listed or module in _KNOWN_MODULES) and is_pytorch_code(function)
    query = (module, name) in (("builtins", "getattr"), ("builtins", "len"), ("torch", "numel"))
    return Target(f"{module}.{name}", not known, arithmetic and known, query)


def _is_pytorch_op(namespace: str, name: str) -> bool:
    """A user's library may add ops to ATen's namespace. PyTorch defines none there from Python."""
    if namespace == "aten":
        return all(defined.partition(".")[0] != f"aten::{name}" for defined in torch.library._defs)
    return namespace == "prims"


def is_pytorch_code(function: Any) -> bool:
    """False for a function that a user has put in place of PyTorch's, whatever it calls itself."""
    if isinstance(function, types.FunctionType):
        return function.__code__.co_filename.startswith(TORCH_FOLDER)
    return isinstance(function, types.BuiltinFunctionType | types.MethodDescriptorType | type)
