"""Reads `options=`, `mode=` and the `FXFARM_*` variables. The options are declared in messages/options.hpp."""

import difflib
import os
import typing
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgpack
import torch

from fxfarm import _runtime
from fxfarm.errors import UsageError
from fxfarm.ir import Struct
from fxfarm.passes import inductor

_TABLE = {option["name"]: option for option in _runtime.option_table()}
_EXPECTED = {"switch": "True or False", "list": "text or a list of texts", "text": "text"}


@dataclass(frozen=True)
class Settings:
    #: The `Options` of a request, without those that have their default.
    options: Struct
    #: As the user gave them. They may hold Inductor's settings.
    given: dict[str, Any]
    #: It is Inductor's. For the native compiler it only says whether to use CUDA graphs.
    mode: str | None = None
    #: Set if PyTorch's settings have overruled the option `cache`.
    cache_off_because: str | None = None

    @property
    def for_inductor(self) -> dict[str, Any]:
        """Inductor's own options, but for those that hold passes."""
        return {name.replace("-", "_"): value for name, value in self.given.items() if _is_inductors(name)}

    def __getitem__(self, name: str) -> Any:
        return self.options.get(name)


def resolve(options: Mapping[str, Any] | None = None, mode: str | None = None) -> Settings:
    given = dict(options or {})
    if mode is not None and mode not in (modes := torch._inductor.list_mode_options()):
        raise UsageError(f"unknown mode {mode!r}: use {', '.join(modes)}")
    texts = {"pre_grad_pass_timing": inductor.pre_grad_timing()}
    for name in _TABLE.keys() - given.keys():
        variable = f"FXFARM_{name.upper()}"
        if text := os.environ.get(variable, "").strip():
            texts[name] = _checked(name, text, variable)
    for name, value in given.items():
        if _is_inductors(name):
            _check_for_inductor(name.replace("-", "_"), value)
        elif name not in inductor.SLOTS:
            texts[name] = _text_of(name, value)
    encoded = msgpack.unpackb(_runtime.encode_options(texts))
    if torch.compiler.config.force_disable_caches or given.get("force_disable_caches"):
        return Settings(encoded | {"cache": "off"}, given, mode, "PyTorch's force_disable_caches is set")
    return Settings(encoded, given, mode)


def _is_inductors(name: Any) -> bool:
    is_taken = name in _TABLE or name in inductor.SLOTS
    return not is_taken and isinstance(name, str) and name.replace("-", "_") in torch._inductor.config._config


def _check_for_inductor(name: str, value: Any) -> None:
    """As `torch.compile` does for Inductor, which checks no type that has parameters."""
    wanted = torch._inductor.config.get_type(name)
    if typing.get_origin(wanted) is None and isinstance(wanted, type) and not isinstance(value, wanted):
        raise UsageError(f"Inductor's option {name!r} takes a {wanted.__name__}, and not {value!r}")


def _checked(name: str, text: str, variable: str) -> str:
    try:
        _runtime.encode_options({name: text})
    except UsageError as error:
        raise UsageError(f"the variable {variable}: {error}") from None
    return text


def _text_of(name: Any, value: Any) -> str:
    if name not in _TABLE:
        close = difflib.get_close_matches(str(name), [*_TABLE, *torch._inductor.config._config], n=1)
        advice = f"did you mean {close[0]!r}?" if close else f"the options are {', '.join(_TABLE)}, and Inductor's"
        raise UsageError(f"unknown option {name!r}: {advice}")
    kind = _TABLE[name]["kind"]
    if kind == "switch":
        if isinstance(value, bool):
            return "on" if value else "off"
    elif isinstance(value, str | os.PathLike):
        return os.fsdecode(value)
    elif value is None and kind != "choice":
        return ""
    elif (
        kind == "list" and isinstance(value, Collection) and all(isinstance(item, str | os.PathLike) for item in value)
    ):
        items = map(os.fsdecode, value)
        return ",".join(items if isinstance(value, Sequence) else sorted(items))
    expected = _EXPECTED.get(kind) or "one of " + ", ".join(map(repr, _TABLE[name]["choices"]))
    raise UsageError(f"the option {name!r} takes {expected}, and not {value!r}")
