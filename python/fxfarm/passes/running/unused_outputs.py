"""AOTAutograd gives an unused output a gradient of zeros, which makes NaNs, and zeros where eager has None. This runs
its backward graph as eager would, in which only the given gradients flow.

Sets of tangents are the bits of an integer.
"""

import functools
import operator
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from fxfarm import releases
from fxfarm.capture.outputs import FRESH
from fxfarm.ir import Compiled

#: These give zeros for a tangent of zeros, whatever their other operands hold.
_MOVING = ("add", "sub", "cat", "stack", "where", "masked_fill", "copy", "index_put", "scatter_add", "index_add")


@dataclass(frozen=True)
class Flows:
    """How a backward graph's results depend on its tangents."""

    tangents: int
    #: Those that hold gradients. The others are a subclass's offsets, sizes and the like, which are always given.
    gradients: int
    #: For each result, the tangents that reach it.
    sources: tuple[int, ...]
    #: For each result, the tangents of each op on the way that would make a NaN of a zero and an infinity.
    risks: tuple[frozenset[int], ...]

    @classmethod
    def of(cls, backward: GraphModule) -> "Flows | None":
        """None if there is only one gradient, which is then always given."""
        tangents = _tangents_of(backward.graph)
        gradients = _union(1 << index for index, node in enumerate(tangents) if _is_inexact(node.meta.get("val")))
        if gradients.bit_count() < 2:
            return None
        sources = _sources_in(backward.graph, gradients)
        risks: dict[Node, frozenset[int]] = {}
        for node, own in sources.items():
            earlier = frozenset[int]().union(*(risks.get(each, ()) for each in node.all_input_nodes))
            risks[node] = earlier | {own} if own and _is_risky(node, sources) else earlier
        results = backward.graph.output_node().args[0]
        return cls(
            len(tangents),
            gradients,
            tuple(sources.get(each, 0) for each in results),
            tuple(risks.get(each, frozenset()) for each in results),
        )

    def can_take_zeros(self, given: int) -> bool:
        wanted = (risks for sources, risks in zip(self.sources, self.risks, strict=True) if sources & given)
        return all(risk & given for risks in wanted for risk in risks)


def _tangents_of(graph: Graph) -> list[Node]:
    return [node for node in graph.find_nodes(op="placeholder") if node.name.startswith("tangents")]


def _union(sets: Iterable[int]) -> int:
    return functools.reduce(operator.or_, sets, 0)


def _is_inexact(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex())


def _sources_in(graph: Graph, gradients: int) -> dict[Node, int]:
    bits = {node: 1 << index & gradients for index, node in enumerate(_tangents_of(graph))}
    sources: dict[Node, int] = {}
    for node in graph.nodes:
        is_size = getattr(node.target, "__name__", "").startswith("sym_")
        sources[node] = 0 if is_size else bits.get(node) or _union(sources[each] for each in node.all_input_nodes)
    return sources


def _is_risky(node: Node, sources: dict[Node, int]) -> bool:
    name = getattr(node.target, "__name__", "").partition(".")[0]
    if name in _MOVING or name.endswith("_scatter"):
        return False
    saved = pytree.tree_leaves([each.meta.get("val") for each in node.all_input_nodes if not sources[each]])
    return any(map(_is_inexact, saved))


def minding_unused_outputs(run: Compiled, flows: Flows, compile_part: Callable[[GraphModule], Compiled]) -> Compiled:
    """Wraps what AOTAutograd returns. `compile_part` gets the part of the backward graph that some tangents reach."""

    def call(*args: Any) -> Any:
        results, node = results_and_node(run, args)
        if node:
            function = node._forward_cls
            if "fxfarm_backward" not in vars(function):
                function.fxfarm_backward = _Backward(function, flows, compile_part)
            node.register_prehook(function.fxfarm_backward.note)
            subclasses = (each for each in results if is_traceable_wrapper_subclass(each) and each.grad_fn is node)
            node.fxfarm_zeros = {each.output_nr: _maker_of_zeros(each.detach()) for each in subclasses}
        return results

    return call


def results_and_node(run: Compiled, args: Sequence[Any]) -> tuple[Any, Any]:
    """Calls what AOTAutograd returns. There is no node if nothing needs a gradient."""
    first = torch.autograd._get_sequence_nr()
    results = run(*args)
    made = range(first, torch.autograd._get_sequence_nr())
    return results, _node_of(results, made) or _node_of(args, made)


def _maker_of_zeros(like: Any) -> Callable[[], Any]:
    """Autograd's zeros are plain, and AOTAutograd refuses those for a subclass. It keeps no numbers of `like`."""
    if is_traceable_wrapper_subclass(like):
        kind, (names, context), layout = type(like), like.__tensor_flatten__(), (like.shape, like.stride())
        makers = {name: _maker_of_zeros(getattr(like, name)) for name in names}
        return lambda: kind.__tensor_unflatten__({name: make() for name, make in makers.items()}, context, *layout)
    if _is_inexact(like):
        return functools.partial(torch.zeros, like.shape, dtype=like.dtype, device=like.device)
    return lambda: like


def _node_of(values: Sequence[Any], made: range) -> Any:
    """Views and copies may lie between the values and the graph's node."""
    nearest_first = [each.grad_fn for each in values if isinstance(each, torch.Tensor)]
    for node in nearest_first:
        if node is None or node._sequence_nr() not in made:
            continue
        if hasattr(getattr(node, "_forward_cls", None), "_backward_impl"):
            return node
        nearest_first += [earlier for earlier, _ in node.next_functions]
    return None


class _Backward:
    """Takes over the backward pass of one of AOTAutograd's functions."""

    def __init__(self, function: Any, flows: Flows, compile_part: Callable[[GraphModule], Compiled]) -> None:
        self._function, self._flows, self._compile_part = function, flows, compile_part
        self._whole, self._whole_graph = function.backward, function._backward_impl
        function.backward, function._backward_impl = staticmethod(self._backward), staticmethod(self._run_graph)
        self._every = (1 << flows.tangents) - 1
        # A tensor subclass has several tangents, and several results of the graph make up its gradient.
        metadata, subclasses = function.metadata, function.maybe_subclass_metadata
        bits = _groups(metadata.subclass_tangent_meta, [1 << index for index in range(flows.tangents)])
        self._bits_by_output = dict(zip(_outputs_with_tangents(metadata), bits, strict=True))
        self._sources = _groups(subclasses.grad_input_metas, flows.sources) if subclasses else flows.sources
        # The engine calls a node's hook and then the node, in one thread.
        self._thread = threading.local()
        self._part_for = functools.cache(self._make_part)

    @torch._dynamo.disable
    def note(self, gradients: Sequence[Any]) -> None:
        outputs = self._bits_by_output.items()
        self._thread.given = _union(bits for output, bits in outputs if gradients[output] is not None)

    def _given(self) -> int:
        return getattr(self._thread, "given", self._every)

    @torch._dynamo.disable
    def _backward(self, context: Any, *tangents: Any) -> Any:
        given = self._given()
        boxed = tangents[0] if isinstance(tangents[0], list) else list(tangents)
        for output, make_zeros in getattr(context, "fxfarm_zeros", {}).items():
            if not self._bits_by_output.get(output, given) & given:
                boxed[output] = make_zeros()
        try:
            gradients = self._whole(context, *boxed) if releases.IS_2_11 else self._whole(context, boxed)
        finally:
            self._thread.given = self._every
        if given == self._every:
            return gradients
        pairs = zip(gradients, self._sources, strict=True)
        return tuple(None if sources and not sources & given else each for each, sources in pairs)

    def _run_graph(self, context: Any, args: list[Any]) -> Any:
        if (part := self._part_for(self._given())) is None:
            return self._whole_graph(context, args)
        context.maybe_clear_saved_tensors()
        with torch._C._DisableAutocast():
            return list(part(*args))

    def _make_part(self, given: int) -> Compiled | None:
        if self._flows.can_take_zeros(given):
            return None
        lazy = self._function._lazy_backward_info
        backward = lazy.bw_module if hasattr(lazy, "bw_module") else lazy.bw_module_fn()
        return self._compile_part(_reached_by(given, backward, self._flows.gradients))


def _groups(metas: Sequence[Any], sets: Sequence[int]) -> list[int]:
    each = iter(sets)
    return [_union(next(each) for _ in range(getattr(meta, "arg_count", 1))) for meta in metas]


def _outputs_with_tangents(metadata: Any) -> list[int]:
    written = (metadata.input_info[index] for index in metadata.mutated_inp_runtime_indices)
    has_tangent = [
        *(info.mutates_data and info.requires_grad for info in written),
        *(info.output_type in FRESH and releases.has_tangent(info) for info in metadata.output_info),
        *[True] * metadata.num_intermediate_bases,
    ]
    return [index for index, has in enumerate(has_tangent) if has]


def _zeros_like(value: Any) -> Any:
    return torch.zeros_like(value) if isinstance(value, torch.Tensor) else value


def _reached_by(given: int, backward: GraphModule, gradients: int) -> GraphModule:
    """What only the other tangents reach stays in the graph for its sizes, and a compiler removes it."""
    graph, copies = Graph(), dict[Node, Node]()
    results = graph.graph_copy(backward.graph, copies)
    sources = _sources_in(backward.graph, gradients)

    def operand(node: Node, user: Node) -> Node:
        if not sources[node] or sources[node] & given:
            return copies[node]
        with graph.inserting_before(copies[user]):
            return graph.call_function(_zeros_like, (copies[node],))

    for node in backward.graph.nodes:
        if node.op != "output" and sources[node] & given:
            copies[node].args, copies[node].kwargs = torch.fx.map_arg(
                (node.args, node.kwargs), functools.partial(operand, user=node)
            )
    is_reached = [not sources.get(each) or sources[each] & given for each in backward.graph.output_node().args[0]]
    pairs = zip(results, is_reached, strict=True)
    graph.output([each if reached else graph.call_function(_zeros_like, (each,)) for each, reached in pairs])
    for node in graph.nodes:
        node.meta = {"custom": node.meta["custom"]} if node.meta.get("custom") else {}
    return GraphModule(backward, graph)
