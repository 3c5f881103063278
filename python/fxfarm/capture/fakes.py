"""Runs the nodes of an FX graph on fake values."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import maybe_get_fake_mode
from torch.fx import GraphModule, Interpreter, Node
from torch.fx.node import map_arg

from fxfarm import releases
from fxfarm.capture.autocast import autocast_now, in_autocast
from fxfarm.capture.graph import example_value
from fxfarm.ir.symbols import SYMBOLIC


@contextlib.contextmanager
def faking(fake_mode: Any) -> Iterator[None]:
    with fake_mode, enable_python_dispatcher(), fake_mode.shape_env.ignore_fresh_unbacked_symbols():
        yield


@contextlib.contextmanager
def restoring_modes() -> Iterator[None]:
    """Dynamo's graphs switch grad mode and autocast, and one that fails halfway does not switch back."""
    with torch.set_grad_enabled(torch.is_grad_enabled()), in_autocast(autocast_now()):
        yield


class FakeRunner(Interpreter):
    """Runs single nodes on the values in their operands' metadata. Use it under `faking`."""

    def __init__(self, gm: GraphModule, fake_mode: Any) -> None:
        super().__init__(gm, garbage_collect_values=False)
        self.fake_mode = fake_mode

    def fetch_args_kwargs_from_env(self, node: Node) -> Any:
        return map_arg((node.args, node.kwargs), lambda operand: operand.meta.get("val"))

    def get_attr(self, target: Any, args: Any, kwargs: Any) -> Any:
        value = super().get_attr(target, args, kwargs)
        return self.fake_mode.from_tensor(value, static_shapes=True) if isinstance(value, torch.Tensor) else value

    def value_of(self, node: Node) -> Any:
        try:
            return getattr(self, node.op)(node.target, *self.fetch_args_kwargs_from_env(node))
        except Exception as error:
            raise ValueError(f"{node.format_node()} fails: {error}") from error


def fake_mode_of(values: list[Any], default: Any) -> Any:
    return next(filter(None, map(maybe_get_fake_mode, values)), default)


def run_on_fakes(gm: GraphModule, default_mode: Any) -> None:
    """For Dynamo's level, where calls mutate and switch modes, so that all of them have to run again."""
    inputs = gm.graph.find_nodes(op="placeholder")
    values = [example_value(node) for node in inputs]
    fake_mode = fake_mode_of(values, default_mode)
    runner = FakeRunner(gm, fake_mode)
    with faking(fake_mode), restoring_modes(), releases.detecting(fake_mode):
        for node in gm.graph.nodes:
            if node.op == "placeholder":
                node.meta["val"] = example_value(node)
            elif node.op != "output":
                node.meta["val"] = node.meta["example_value"] = runner.value_of(node)
    for node in gm.graph.nodes:
        # Dynamo gives no value to a call that has no result, or whose result is some other object.
        if not isinstance(node.meta.get("val"), (torch.Tensor, list, tuple, int, float, *SYMBOLIC)):
            node.meta.pop("example_value", None)
            node.meta.pop("val", None)
