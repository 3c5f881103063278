"""The IR's flex attention as a node of an FX graph. ir/flex_attention.hpp explains it."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

#: The values of `BlockKind`.
EMPTY_BLOCK, PARTIAL_BLOCK, FULL_BLOCK = range(3)


def for_each_head(shared: Any, query: Any) -> Any:
    """Keys or values, with the batches and heads of the queries."""
    batches, heads = query.shape[:2]
    return shared[:, :, None].expand(batches, -1, heads // shared.size(1), -1, -1).flatten(1, 2)


def is_seen(allowed: Any, kinds: Any) -> Any:
    return (kinds == FULL_BLOCK) | ((kinds == PARTIAL_BLOCK) & allowed)


class _FlexAttention(torch._ops.HigherOrderOperator):
    """Only a Python pass ever calls it, on fake values or real ones."""

    def __call__(
        self, query: Any, key: Any, value: Any, _key_block: int, function: Callable[..., Any], operands: Sequence[Any]
    ) -> tuple[Any, Any]:
        scores, allowed, kinds = function(query @ for_each_head(key, query).mT, *operands)
        scores = torch.where(is_seen(allowed, kinds), scores, -math.inf)
        return torch._safe_softmax(scores, -1) @ for_each_head(value, query), scores.logsumexp(-1)


FLEX_ATTENTION = _FlexAttention("fxfarm_flex_attention")
