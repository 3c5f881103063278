"""Runs one of Dynamo's graphs again, at a later time and under other transforms than it was captured for."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._dispatch.python import no_python_dispatcher
from torch._ops import HigherOrderOperator
from torch.fx import GraphModule, Interpreter, Node
from torch.nn.attention import SDPBackend, sdpa_kernel

from fxfarm.capture.autocast import Autocast, autocast_now, in_autocast
from fxfarm.derived import control_flow

# PyTorch's Python rules for these draw otherwise than eager's kernels.
_DRAWS_IN_CPP = re.compile("dropout|lstm|gru|rnn_")
# Dynamo writes the level of a transform as a number. This is its position among the arguments.
_LEVEL_POSITIONS = {"_wrap_for_grad": 1, "_unwrap_for_grad": 1, "_add_batch_dim": 2, "_remove_batch_dim": 1}


def name_of(node: Node) -> str:
    """Of what the node calls."""
    return getattr(node.target, "__name__", str(node.target)) if node.op.startswith("call_") else ""


def _attention_backends() -> tuple[SDPBackend, ...]:
    """Another kernel would drop other elements."""
    are_on = {
        SDPBackend.FLASH_ATTENTION: torch._C._get_flash_sdp_enabled(),
        SDPBackend.EFFICIENT_ATTENTION: torch._C._get_mem_efficient_sdp_enabled(),
        SDPBackend.CUDNN_ATTENTION: torch._C._get_cudnn_sdp_enabled(),
    }
    return tuple(backend for backend, is_on in are_on.items() if is_on)


@dataclass(frozen=True)
class Modes:
    """PyTorch's state around the call of a graph. By default it is the present one."""

    grad: bool = field(default_factory=torch.is_grad_enabled)
    autocast: Autocast = field(default_factory=autocast_now)
    default_dtype: Any = field(default_factory=torch.get_default_dtype)
    attention: tuple[SDPBackend, ...] = field(default_factory=_attention_backends)
    transforms: int = field(default_factory=torch._C._functorch.get_dynamic_layer_stack_depth)

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.set_grad_enabled(self.grad))
            stack.enter_context(in_autocast(self.autocast, cache_enabled=False))
            stack.enter_context(sdpa_kernel([SDPBackend.MATH, *self.attention]))
            stack.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(self.default_dtype)
            yield


def run(gm: GraphModule, modes: Modes, args: Sequence[Any]) -> list[Any]:
    """A float may stand for an input that the graph only calls `item` on."""
    shift = torch._C._functorch.get_dynamic_layer_stack_depth() - modes.transforms
    with modes.restored():
        return list(_Runner(gm, shift).run(*args))


class _Runner(Interpreter):
    def __init__(self, gm: GraphModule, level_shift: int) -> None:
        super().__init__(gm)
        self.extra_traceback = False
        self._level_shift = level_shift

    def run_node(self, node: Node) -> Any:
        name = name_of(node)
        if name == "item" and isinstance(value := self.env[node.args[0]], float | torch.SymFloat):
            return value
        if name == "tag_activation_checkpoint":
            (body, *operands), _ = self.fetch_args_kwargs_from_env(node)
            return _Runner(body, self._level_shift).run(*operands)
        if isinstance(node.target, HigherOrderOperator) and name in control_flow.BY_NAME:
            args, _ = self.fetch_args_kwargs_from_env(node)
            return control_flow.BY_NAME[name](*map(self._callable, args))
        if name == "register_hook":
            (tensor, hook, *operands), _ = self.fetch_args_kwargs_from_env(node)
            tensor.register_hook(lambda gradient: None if gradient is None else hook(gradient, *operands))
            return tensor
        if name in _LEVEL_POSITIONS and type(node.args[position := _LEVEL_POSITIONS[name]]) is int:
            args, kwargs = self.fetch_args_kwargs_from_env(node)
            return node.target(*args[:position], args[position] + self._level_shift, *args[position + 1 :], **kwargs)
        with no_python_dispatcher() if _DRAWS_IN_CPP.search(name) else contextlib.nullcontext():
            return super().run_node(node)

    def _callable(self, value: Any) -> Any:
        return (lambda *args: _Runner(value, self._level_shift).run(*args)) if isinstance(value, GraphModule) else value


@contextlib.contextmanager
def drawing_again(states: Sequence[Any], gpu: torch.device | None = None) -> Iterator[None]:
    """Repeats the draws that followed the CPU's state and the GPU's, as far as those are given. Then it leaves the
    generators as they are now."""
    generators = [torch.default_generator, *([torch.cuda.default_generators[gpu.index]] if gpu else [])]
    with contextlib.ExitStack() as stack:
        for generator, state in zip(generators, states, strict=False):
            stack.callback(generator.set_state, generator.get_state())
            generator.set_state(state)
        yield
