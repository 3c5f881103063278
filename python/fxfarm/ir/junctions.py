"""The op through which a gradient enters a part of the backward pass. ir/parts.hpp explains it."""

from typing import Any

import torch
from torch.fx.node import has_side_effect

#: The source of a tangent.
CALLER = -1

_library = torch.library.Library("fxfarm", "FRAGMENT")
_library.define("junction(Tensor[] terms, int[] sources, int part) -> Tensor")
JUNCTION = has_side_effect(torch.ops.fxfarm.junction.default)


@torch.library.impl(_library, "junction", "CompositeExplicitAutograd")
def _sum(terms: list[Any], _sources: list[int], _part: int) -> Any:
    return sum(terms[:-1], terms[-1].clone())


@torch.library.register_fake(JUNCTION, lib=_library)
def _type_of_sum(terms: list[Any], _sources: list[int], _part: int) -> Any:
    return torch.empty_like(terms[-1])
