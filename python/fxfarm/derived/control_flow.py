"""Branches and loops as plain Python, with the arguments that they have in Dynamo's graphs.

The gradients of PyTorch's own ops lack terms when they are differentiated. Those of their steps do not.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

Body = Callable[..., Any]


def _cond(predicate: Any, if_true: Body, if_false: Body, operands: Sequence[Any]) -> Any:
    return (if_true if predicate else if_false)(*operands)


def _scan(body: Body, carried: Sequence[Any], sequences: Sequence[Any], others: Sequence[Any]) -> Any:
    rows = []
    for items in zip(*map(torch.unbind, sequences), strict=True):
        results = body(*carried, *items, *others)
        carried = results[: len(carried)]
        rows.append(results[len(carried) :])
    return (*carried, *(None if column[0] is None else torch.stack(column) for column in zip(*rows, strict=True)))


def _map(body: Body, sequences: Sequence[Any], others: Sequence[Any]) -> Any:
    return _scan(body, (), sequences, others)


BY_NAME: dict[str, Body] = {"cond": _cond, "scan": _scan, "map_impl": _map}
