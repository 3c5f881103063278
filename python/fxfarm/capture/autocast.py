"""The state of autocast, on all devices that fxfarm compiles for."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

#: For each type of device, whether it is on, and its dtype.
Autocast = tuple[tuple[str, bool, Any], ...]


def autocast_now() -> Autocast:
    return tuple((each, torch.is_autocast_enabled(each), torch.get_autocast_dtype(each)) for each in ("cpu", "cuda"))


@contextlib.contextmanager
def in_autocast(state: Autocast, cache_enabled: bool | None = None) -> Iterator[None]:
    """Unlike `torch.autocast`, it does not ask for a GPU."""
    (_, enabled, dtype), *others = state
    before = autocast_now()[1:]
    with torch.autocast("cpu", dtype, enabled, cache_enabled):
        try:
            _set(tuple(others))
            yield
        finally:
            _set(before)


def without_autocast() -> contextlib.AbstractContextManager[None]:
    return in_autocast(tuple((device, False, dtype) for device, _, dtype in autocast_now()))


def _set(state: Autocast) -> None:
    for device, enabled, dtype in state:
        torch.set_autocast_enabled(device, enabled)
        torch.set_autocast_dtype(device, dtype)
