"""Makes Dynamo compile a frame again when its surroundings change: the Python passes, or the hints around its call.

Dynamo guards on `token()`. Code for an earlier token stays in its cache, so going back costs nothing.
"""

import contextvars
import dataclasses
import json
from collections.abc import Callable
from typing import Any

from torch._dynamo import convert_frame
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource, CallFunctionNoArgsSource
from torch._dynamo.symbolic_convert import tls as translator
from torch._dynamo.utils import ExactWeakKeyDictionary
from torch._guards import _TLS, CompileContext

from fxfarm import hinting
from fxfarm.passes import inductor, registry, selection

_WATCHED = (hinting.ambient, selection.running, *inductor.SLOT_VARIABLES)
_read = contextvars.ContextVar.get

#: The last surroundings that `token` saw, and their token. Each call of a compiled function compares them.
_last: tuple[list[Any], str] = ([], "")
#: For each code object, the passes that each of its compiles had.
_compiled_with = ExactWeakKeyDictionary()


def token() -> str:
    """Equal for surroundings in which a frame compiles to the same code."""
    global _last
    compiling = _TLS.__dict__.get("compile_context")
    if compiling is not None and hasattr(compiling, "fxfarm_token"):
        return compiling.fxfarm_token  # Dynamo is building the guard, for passes that may have changed since.
    now = [registry.registered, *map(_read, _WATCHED)]
    seen, result = _last
    if now != seen:
        result = _token_of(selection.current_digest())
        _last = (now, result)
    return result


def _token_of(passes: str) -> str:
    return f"passes {passes}, hints {json.dumps(hinting.ambient_hints(), sort_keys=True)}"


def guard_surroundings(passes: str) -> None:
    """Ties the frame that Dynamo is compiling to the passes with this digest. Call it last in the backend."""
    global _last
    tx, compiling = getattr(translator, "current_tx", None), CompileContext.try_get()
    if tx is None or compiling is None:
        return
    _last = ([], "")  # A pass's state may have changed since `token` last looked.
    compiling.fxfarm_token = _token_of(passes)
    source = CallFunctionNoArgsSource(AttrSource(tx.import_source(__name__), token.__name__))
    install_guard(source.make_guard(GuardBuilder.EQUALS_MATCH))
    if tx.f_code not in _compiled_with:
        _compiled_with[tx.f_code] = {}
    _compiled_with[tx.f_code][compiling.compile_id] = passes


def compiling_function() -> str:
    """The name, file and line of the frame that Dynamo is compiling."""
    tx = getattr(translator, "current_tx", None)
    return f"{tx.f_code.co_name} ({tx.f_code.co_filename}:{tx.f_code.co_firstlineno})" if tx else "<graph>"


def _excusing_other_passes(compute_cache_size: Callable[..., Any]) -> Callable[..., Any]:
    def compute(frame: Any, entries: list[Any], total: int = 0) -> Any:
        compiles = _compiled_with.get(frame.f_code)
        if not compiles:
            return compute_cache_size(frame, entries, total)
        passes = selection.current_digest()
        counted = [entry for entry in entries if compiles.get(entry.compile_id, passes) == passes]
        excused = len(entries) - len(counted)
        size = compute_cache_size(frame, counted, total - excused)
        size.fxfarm_excused = excused
        return size

    return compute


def _discounting_compiles(exceeds_recompile_limit: Callable[..., Any]) -> Callable[..., Any]:
    def exceeds(size: Any, compile_id: Any) -> Any:
        if excused := getattr(size, "fxfarm_excused", 0):
            compile_id = dataclasses.replace(compile_id, frame_compile_id=compile_id.frame_compile_id - excused)
        return exceeds_recompile_limit(size, compile_id)

    return exceeds


def install() -> None:
    """Gives each set of passes its own recompile limit. A frame past the limit would run eagerly, without passes."""
    convert_frame.compute_cache_size = _excusing_other_passes(convert_frame.compute_cache_size)
    convert_frame.exceeds_recompile_limit = _discounting_compiles(convert_frame.exceeds_recompile_limit)
