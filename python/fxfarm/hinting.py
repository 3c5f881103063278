"""`fxfarm.hints`: data for the compiler and for custom passes, on every op of a region."""

import contextlib
import contextvars
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from fxfarm.errors import UsageError
from fxfarm.ir.origins import BACKWARD_KEY, check_hints, merge_hints

#: While Dynamo traces, the key of `meta["custom"]` that lists the keys which the open regions set, outermost first.
SET_KEYS = "fxfarm.set"


class Ambient(NamedTuple):
    """The regions that are open in running Python. They apply to the frames that Dynamo compiles inside them."""

    custom: dict[str, Any]
    #: The same, for Dynamo to guard on.
    text: str
    outer: "Ambient | None"


ambient: contextvars.ContextVar[Ambient | None] = contextvars.ContextVar("fxfarm_hints", default=None)


def ambient_hints() -> dict[str, Any]:
    region = ambient.get()
    return region.custom if region else {}


def nest_hints(outer: Mapping[str, Any], inner: Mapping[str, Any]) -> dict[str, Any]:
    """The `meta["custom"]` of a region inside another. An inner hint also beats an outer one for the backward ops."""
    nested = merge_hints(outer, inner)
    if BACKWARD_KEY in outer:
        backward = outer[BACKWARD_KEY]
        overridden = merge_hints(backward, {key: value for key, value in inner.items() if key in backward})
        nested[BACKWARD_KEY] = merge_hints(overridden, inner.get(BACKWARD_KEY, {}))
    return nested


def _parse(given: Any) -> dict[str, Any]:
    if given is None:
        return {}
    if isinstance(given, str):
        try:
            given = json.loads(given.removeprefix("\N{BYTE ORDER MARK}"))
        except json.JSONDecodeError as error:
            raise UsageError(f"the hints {given!r} are not valid JSON: {error}") from None
    if not isinstance(given, Mapping):
        raise UsageError(f"hints must be a dict, or a JSON object as text, and not {given!r}")
    check_hints(given)
    return dict(given)


class hints(contextlib.ContextDecorator):
    """Puts hints on every op of a `with` block or a decorated function. It changes no result.

    Hints are keywords, a dict, or a JSON object as text, and their values are JSON data. They reach the region's
    backward ops too, with those in `backward` merged over them. Regions nest: objects merge, and the inner value wins.
    A custom pass finds them in `node.meta["custom"]`.
    """

    @torch.compiler.disable
    def __init__(
        self,
        data: Mapping[str, Any] | str | None = None,
        /,
        backward: Mapping[str, Any] | str | None = None,
        **named: Any,
    ) -> None:
        # As text they are safe from later changes, and Dynamo can guard on them and carry them over a graph break.
        self.forward_text = json.dumps(merge_hints(_parse(data), _parse(named)), sort_keys=True)
        self.backward_text = json.dumps(_parse(backward), sort_keys=True)

    def custom(self) -> dict[str, Any]:
        """The region's part of `meta["custom"]`."""
        backward = json.loads(self.backward_text)
        return json.loads(self.forward_text) | ({BACKWARD_KEY: backward} if backward else {})

    @torch.compiler.disable
    def __enter__(self) -> None:
        custom = nest_hints(ambient_hints(), self.custom())
        ambient.set(Ambient(custom, json.dumps(custom, sort_keys=True), ambient.get()))

    @torch.compiler.disable
    def __exit__(self, *exception: object) -> None:
        region = ambient.get()
        ambient.set(region.outer if region else None)
