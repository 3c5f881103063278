"""Adds to a traced graph the ATen ops that a Python function runs."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.exc import exceptions_allowed_to_be_fallback
from torch._guards import detect_fake_mode
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree

from fxfarm.capture.autocast import without_autocast
from fxfarm.capture.fakes import faking
from fxfarm.errors import UnsupportedError, with_type

# The FX form of an `Origin`.
_INHERITED = ("custom", "stack_trace", "partitioner_tag", "recompute")


def value_of(arg: Any) -> Any:
    return arg.meta.get("val") if isinstance(arg, Node) else arg


@contextlib.contextmanager
def on_values_of(call: Node) -> Iterator[Any]:
    """What to trace under. Gives the fake mode."""
    fake_mode = detect_fake_mode([value_of(operand) for operand in call.all_input_nodes])
    with faking(fake_mode), torch.no_grad(), without_autocast():
        try:
            yield fake_mode
        except exceptions_allowed_to_be_fallback as error:  # Dynamo would take it, and run the frame with no report.
            raise UnsupportedError(f"PyTorch cannot trace a function of {call.target}: {with_type(error)}") from error


def graph_of(
    function: Callable[..., Any], examples: Sequence[Any], decompositions: Mapping[Any, Any] | None = None
) -> GraphModule:
    # An example that comes twice would make the trace read one input for both.
    distinct = [each.detach() if isinstance(each, torch.Tensor) else each for each in examples]
    return make_fx(lambda *inputs: function(*inputs), decompositions)(*distinct)


def with_nodes_as_inputs(function: Callable[..., Any], args: Any) -> tuple[Callable[..., Any], list[Node]]:
    """Binds the last arguments of `function`, but for the nodes in them. Also returns those, whose values it takes."""
    leaves, structure = pytree.tree_flatten(args)
    nodes = [*dict.fromkeys(leaf for leaf in leaves if isinstance(leaf, Node))]

    def call(*values: Any) -> Any:
        free = len(values) - len(nodes)
        given = dict(zip(nodes, values[free:], strict=True))
        bound = [given[leaf] if isinstance(leaf, Node) else leaf for leaf in leaves]
        return function(*values[:free], *pytree.tree_unflatten(bound, structure))

    return call, nodes


class Splicer:
    """New nodes come before `call`, and have its origin."""

    def __init__(self, gm: GraphModule, call: Node) -> None:
        self._gm = gm
        self._call = call

    def run(self, function: Callable[..., Any], *args: Any, decompositions: Mapping[Any, Any] | None = None) -> Any:
        """The nodes of what `function` returns."""
        call, operands = with_nodes_as_inputs(function, args)
        traced = graph_of(call, [*map(value_of, operands)], decompositions)
        for constant in traced.graph.find_nodes(op="get_attr"):
            constant.target = self._hold(getattr(traced, constant.target))
        copies = dict(zip(traced.graph.find_nodes(op="placeholder"), operands, strict=True))
        with self._gm.graph.inserting_before(self._call):
            results = self._gm.graph.graph_copy(traced.graph, copies)
        for old, new in copies.items():
            if old.op != "placeholder":
                self._describe(new, value_of(old))
        return results

    def add(self, target: Any, args: tuple[Any, ...], value: Any) -> Node:
        with self._gm.graph.inserting_before(self._call):
            return self._describe(self._gm.graph.call_function(target, args), value)

    def copy_like(self, tensor: Node, model: Any) -> Node:
        """With the dtype and strides of the fake value `model`."""
        copy = self.add(torch.ops.aten._to_copy.default, (tensor,), model)
        copy.kwargs = {"dtype": model.dtype}
        return copy

    def attach(self, region: GraphModule) -> Node:
        with self._gm.graph.inserting_before(self._call):
            return self._describe(self._gm.graph.get_attr(self._hold(region)), region)

    def _hold(self, attribute: Any) -> str:
        name = self._call.name
        while hasattr(self._gm, name):
            name += "_"
        setattr(self._gm, name, attribute)
        return str(name)

    def _describe(self, node: Node, value: Any) -> Node:
        node.meta = {key: self._call.meta[key] for key in _INHERITED if key in self._call.meta} | {"val": value}
        return node
