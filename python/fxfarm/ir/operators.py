"""Ops that plans call where ATen has no pure one, and what is asked of any op."""

import torch

_library = torch.library.Library("fxfarm", "FRAGMENT")
_library.define("normal_singly(Tensor like, float mean, float std) -> Tensor", tags=[torch.Tag.nondeterministic_seeded])


def _normal_singly(like: torch.Tensor, mean: float, std: float) -> torch.Tensor:
    """What `normal_` writes to a tensor that is not contiguous. For a contiguous one it has another method, and that is
    what ATen's pure form takes whenever copying its argument closes the gaps."""
    result = torch.empty_like(like)
    with_gaps = result.new_empty_strided(result.shape, [2 * stride for stride in result.stride()])
    return result.copy_(with_gaps.normal_(mean, std))


_library.impl("normal_singly", _normal_singly, "CompositeExplicitAutograd")
# `register_fake` would look through all modules for this file, which takes as long as the rest of fxfarm's import.
_library.impl("normal_singly", lambda like, mean, std: torch.empty_like(like), "Meta")


def draws(target: object) -> bool:
    """Whether the target of a node may draw random numbers."""
    return torch.Tag.nondeterministic_seeded in getattr(target, "tags", ())
