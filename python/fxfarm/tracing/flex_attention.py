"""Restates PyTorch's flex attention as the IR's, and its backward as plain ops on all scores."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node

from fxfarm.capture.graph import attribute
from fxfarm.errors import UnsupportedError
from fxfarm.ir.flex_attention import EMPTY_BLOCK, FLEX_ATTENTION, FULL_BLOCK, PARTIAL_BLOCK, for_each_head, is_seen
from fxfarm.tracing.splicing import Splicer, graph_of, on_values_of, value_of, with_nodes_as_inputs
from fxfarm.tracing.under_vmap import UnderVmap

#: The size of the one block that stands for a missing block mask.
_WHOLE = 1 << 30


class _Blocks(NamedTuple):
    """What matters of a `BlockMask`, beside its function."""

    queries: int
    keys: int
    #: For partial blocks and for full ones: how many each row of blocks has, and their columns.
    lists: tuple[Any, ...]

    @classmethod
    def of(cls, block_mask: Sequence[Any]) -> "_Blocks":
        queries, keys = (int(value_of(size)) for size in block_mask[-3:-1])
        return cls(queries, keys, () if queries == keys == _WHOLE else tuple(block_mask[2:6]))


def restate_flex_attention(gm: GraphModule) -> None:
    for name, restate in (("flex_attention", _restate_forward), ("flex_attention_backward", _restate_backward)):
        for call in gm.graph.find_nodes(op="call_function", target=getattr(torch.ops.higher_order, name)):
            with on_values_of(call):
                _replace(call, restate(gm, call))


def _replace(call: Node, results: Any) -> None:
    """`results` are nested as the value of `call` is."""
    for item in list(call.users):
        result = results[item.args[1]]
        if isinstance(result, Node):
            item.replace_all_uses_with(result)
            call.graph.erase_node(item)
        elif result is not None:
            _replace(item, result)
        elif item.users:
            raise UnsupportedError("the graph uses the greatest scores of flex_attention")
        else:
            call.graph.erase_node(item)
    call.graph.erase_node(call)


def _working_dtype(query: Any) -> Any:
    return torch.float64 if query.dtype is torch.float64 else torch.float32


def _table_of_kinds(key: Any, block_keys: int, lists: Sequence[Any]) -> Any:
    """The kind of each block. A last column takes the entries of the lists that do not count."""
    spare = (key.size(2) + block_keys - 1) // block_keys
    kinds = lists[0].new_full((*lists[1].shape[:-1], spare + 1), EMPTY_BLOCK)
    for kind, counts, columns in zip((PARTIAL_BLOCK, FULL_BLOCK), lists[::2], lists[1::2], strict=True):
        if counts is not None:
            counted = torch.arange(columns.size(-1), device=key.device) < counts[..., None]
            kinds = kinds.scatter(-1, torch.where(counted & (columns < spare), columns.long(), spare), kind)
    return kinds.view(*[1] * (4 - kinds.ndim), *kinds.shape)


def _positions(products: Any) -> list[Any]:
    return [torch.arange(size, device=products.device) for size in products.shape]


def _kinds_of_scores(products: Any, table: Any, blocks: _Blocks) -> Any:
    if table is None:
        return products.new_full((), PARTIAL_BLOCK, dtype=torch.int32).expand(products.shape)
    batch, head, query, key = _positions(products)
    shared = (batch % table.size(0))[:, None, None, None], (head % table.size(1))[:, None, None]
    return table[(*shared, (query // blocks.queries)[:, None], key // blocks.keys)]


def _on_all_scores(function: Callable[..., Any], scores: int, out_dims: Any = 0) -> Callable[..., Any]:
    """Vectorises `function(batch, head, query, key, *scores)`."""
    for dim in reversed(range(4)):
        function = torch.vmap(function, (*(0 if each == dim else None for each in range(4)), *[0] * scores), out_dims)
    return function


class _Functions(NamedTuple):
    """The user's, and the blocks that go with them."""

    score: GraphModule
    mask: GraphModule
    blocks: _Blocks

    def apply(self, products: Any, scale: Any, table: Any, in_score: Any, in_mask: Any) -> tuple[Any, Any, Any]:
        """The three outputs of the IR's region."""

        def score(*args: Any) -> Any:
            return UnderVmap(self.score).run(args[4], *args[:4], *in_score)

        def mask(*positions: Any) -> Any:
            return UnderVmap(self.mask).run(*positions, *in_mask)

        positions = _positions(products)
        return (
            _on_all_scores(score, 1)(*positions, products * scale).to(products.dtype),
            _on_all_scores(mask, 0)(*positions).bool(),
            _kinds_of_scores(products, table, self.blocks),
        )


def _functions_of(gm: GraphModule, score: Node, block_mask: Sequence[Any]) -> _Functions:
    return _Functions(attribute(gm, score.target), attribute(gm, block_mask[-1].target), _Blocks.of(block_mask))


def _add_table(splicer: Splicer, key: Node, blocks: _Blocks) -> Node | None:
    return splicer.run(_table_of_kinds, key, blocks.keys, blocks.lists) if blocks.lists else None


def _restate_forward(gm: GraphModule, call: Node) -> Any:
    query, key, value, score, block_mask, scale, _options, in_score, in_mask = call.args
    splicer, functions = Splicer(gm, call), _functions_of(gm, score, block_mask)
    result, log_sum, _ = call.meta["val"]
    dtype = _working_dtype(value_of(query))
    query, key, value = (splicer.run(torch.Tensor.to, each, dtype) for each in (query, key, value))

    table = _add_table(splicer, key, functions.blocks)
    apply, operands = with_nodes_as_inputs(functions.apply, (scale, table, in_score, in_mask))
    products = value_of(query).new_empty((*log_sum.shape, value_of(key).size(2)))
    region = graph_of(apply, [products, *map(value_of, operands)])

    values = torch.empty_like(result, dtype=dtype), torch.empty_like(log_sum, dtype=dtype)
    args = (query, key, value, functions.blocks.keys, splicer.attach(region), tuple(operands))
    attention = splicer.add(FLEX_ATTENTION, args, values)
    items = [splicer.add(operator.getitem, (attention, index), each) for index, each in enumerate(values)]
    return (
        splicer.run(torch.Tensor.to, items[0], result.dtype),
        splicer.run(lambda natural: (natural / math.log(2)).to(log_sum.dtype), items[1]),
        None,
    )


def _restate_backward(gm: GraphModule, call: Node) -> Any:
    *tensors, _, _, of_result, of_log_sum, score, joint, block_mask, scale, _options, in_score, in_mask = call.args
    splicer, functions = Splicer(gm, call), _functions_of(gm, score, block_mask)
    table = _add_table(splicer, tensors[1], functions.blocks)
    flat = splicer.run(
        functools.partial(_gradients, functions, attribute(gm, joint.target)),
        *(tensors, of_result, of_log_sum, (scale, table, in_score, in_mask)),
        decompositions={torch.ops.flex_lib.zeros_and_scatter.default: _scatter_into_zeros},
    )
    *of_tensors, of_captured = call.meta["val"]
    fitted = [
        None if gradient is None else splicer.copy_like(gradient, model)
        for gradient, model in zip(flat, (*of_tensors, *of_captured), strict=True)
    ]
    return (*fitted[:3], fitted[3:])


def _gradients(
    functions: _Functions, joint: GraphModule, tensors: Any, of_result: Any, of_log_sum: Any, operands: Any
) -> list[Any]:
    """Of the queries, keys and values, and then of what the score function captures."""
    scale, _, in_score, _ = operands
    query, shared_key, shared_value = (each.to(_working_dtype(tensors[0])) for each in tensors)
    key, value = for_each_head(shared_key, query), for_each_head(shared_value, query)
    products = query @ key.mT
    scores, allowed, kinds = functions.apply(products, *operands)
    seen = is_seen(allowed, kinds)
    probabilities = torch._safe_softmax(torch.where(seen, scores, -math.inf), -1)

    of_result = value.new_zeros((*query.shape[:3], value.size(3))) if of_result is None else of_result.to(value.dtype)
    slopes = of_result @ value.mT
    slopes = slopes - (probabilities * slopes).sum(-1, keepdim=True)
    if of_log_sum is not None:
        slopes = slopes + of_log_sum[..., None].to(slopes.dtype) / math.log(2)

    def differentiate(*args: Any) -> Any:
        of_score, _, _, _, _, *of_captured = UnderVmap(joint).run(args[4], *args[:4], args[5], *in_score)
        return (of_score, *of_captured)

    # The gradient of what is captured is a sum over all scores, and so has no dimensions of theirs.
    of_scores, *of_captured = _on_all_scores(differentiate, 2, (0, *[None] * len(in_score)))(
        *_positions(products), products * scale, probabilities * slopes
    )
    of_products = torch.where(seen, of_scores * scale, 0).to(products.dtype)

    def summed(gradient: Any, shared: Any) -> Any:
        return gradient.unflatten(1, (shared.size(1), -1)).sum(2).sum_to_size(shared.shape)

    of_key, of_value = summed(of_products.mT @ query, shared_key), summed(probabilities.mT @ of_result, shared_value)
    return [of_products @ key, of_key, of_value, *of_captured]


def _scatter_into_zeros(sizes: Sequence[Any], indices: Sequence[Any], terms: Any) -> Any:
    """PyTorch defines this op in Python, where a process that only loads the artifact would not find it."""
    return terms.new_zeros(sizes).index_put(tuple(indices), terms, accumulate=True) if indices else terms.sum()
