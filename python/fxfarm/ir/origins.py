"""What a node hands on to those that replace it: its line in the user's program, and its hints."""

import functools
import json
import math
import os
import re
from collections.abc import Mapping
from typing import Any

import torch

from fxfarm.errors import UsageError
from fxfarm.ir import Struct

#: The key of `node.meta["custom"]` that holds the hints for the node's backward ops. AOTAutograd copies nothing else.
BACKWARD_KEY = "fxfarm.backward"

# The hints that the compiler acts on.
_SWITCHES = ("fuse", "recompute", "parallel", "exact")
_FRAME = re.compile(r'File "(.*)", line (\d+)(?:, in (.*))?')
TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep


def check_hints(hints: Mapping[Any, Any], path: str = "") -> None:
    """Raises an error that names the key if anything in `hints` is not JSON data, or not what the compiler takes."""
    for key, value in hints.items():
        if not isinstance(key, str):
            raise UsageError(f"hint {path}{key!r}: a key must be a string")
        if not path and key in _SWITCHES and not isinstance(value, bool):
            raise UsageError(f"hint {key!r}: the compiler takes True or False, and not {value!r}")
        _check_value(value, path + key)


def _check_value(value: Any, path: str) -> None:
    if isinstance(value, dict):
        check_hints(value, path + ".")
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            _check_value(item, f"{path}[{index}]")
    elif isinstance(value, float) and not math.isfinite(value):
        raise UsageError(f"hint {path!r}: {value} is not JSON data")
    elif value is not None and not isinstance(value, int | float | str):
        raise UsageError(
            f"hint {path!r}: a {type(value).__name__} is not JSON data; "
            "use None, a bool, a number, a string, or a list or dict of those"
        )


def merge_hints(outer: Mapping[str, Any], inner: Mapping[str, Any]) -> dict[str, Any]:
    """Objects merge recursively, and otherwise the inner value wins."""
    merged = dict(outer)
    for key, value in inner.items():
        both = isinstance(value, dict) and isinstance(outer.get(key), dict)
        merged[key] = merge_hints(outer[key], value) if both else value
    return merged


def encode_hints(hints: Mapping[str, Any]) -> dict[str, str]:
    """`Hints`: each value as canonical JSON."""
    check_hints(hints)
    return {key: json.dumps(hints[key], sort_keys=True, separators=(",", ":")) for key in sorted(hints)}


def decode_hints(hints: Mapping[str, str]) -> dict[str, Any]:
    return {key: json.loads(text) for key, text in hints.items()}


@functools.lru_cache(maxsize=4096)
def source_line(stack_trace: str) -> str:
    """ "file:line" of the innermost frame outside PyTorch."""
    frames = _FRAME.findall(stack_trace)
    outside = [frame for frame in frames if not frame[0].startswith(TORCH_FOLDER)] or frames
    return ":".join(outside[-1][:2]).encode(errors="replace").decode() if outside else ""


def outermost_function(stack_trace: str) -> str:
    """Its name, file and line."""
    frame = _FRAME.search(stack_trace)
    return frame.expand(r"\3 (\1:\2)") if frame else ""


def hints_of(node: Any, backward: bool) -> dict[str, Any]:
    """Those that hold for an FX node itself. `backward` says that it is a backward op."""
    hints = dict(node.meta.get("custom") or {})
    for_backward = hints.pop(BACKWARD_KEY, {})
    return merge_hints(hints, for_backward) if backward else hints


def encode_origin(node: Any, backward: bool = False) -> Struct:
    """The `source` and `hints` of an FX node's `Origin`."""
    origin: Struct = {}
    if stack_trace := node.meta.get("stack_trace"):
        origin["source"] = source_line(stack_trace)
    if node.meta.get("custom"):
        origin["hints"] = encode_hints(hints_of(node, backward))
    return origin
