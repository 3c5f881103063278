"""Inductor's settings for custom passes, which work here as they do there."""

from collections.abc import Mapping
from typing import Any

from torch._inductor import config

from fxfarm import releases
from fxfarm.errors import UsageError
from fxfarm.passes.registry import Pass, Stage, default_name

#: Their passes run before the registered ones of their stage.
LEADING_SLOTS: dict[str, Stage] = {
    "pre_grad_custom_pass": "pre_grad",
    "joint_custom_pre_pass": "joint",
    "post_grad_custom_pre_pass": "post_grad",
}
TRAILING_SLOTS: dict[str, Stage] = {"joint_custom_post_pass": "joint", "post_grad_custom_post_pass": "post_grad"}
SLOTS = LEADING_SLOTS | TRAILING_SLOTS
SLOT_READERS = tuple(releases.reader_of_override(config, slot) for slot in SLOTS)


def passes_in(slots: Mapping[str, Stage], options: Mapping[str, Any]) -> list[Pass]:
    """The passes in some settings. A setting in `options` replaces the one in `torch._inductor.config`."""
    passes = []
    for slot, stage in slots.items():
        value = options[slot] if slot in options else getattr(config, slot)
        for fn in value if isinstance(value, list | tuple) else [] if value is None else [value]:
            if not callable(fn):
                raise UsageError(f"{slot} takes a pass or a list of passes, and not {fn!r}")
            passes.append(Pass(stage, fn, default_name(fn), slot=slot))
    return passes


def pre_grad_timing() -> str:
    return "default" if releases.IS_2_11 else config.pre_grad_pass_timing
