"""Lets Dynamo trace a function for fxfarm that is called under `torch.func`, as it does for its eager backend."""

import contextvars
import dataclasses
import functools
import inspect
import time
from collections.abc import Callable
from typing import Any

from torch._C._functorch import get_dynamic_layer_stack_depth
from torch._dynamo import convert_frame, eval_frame, exc
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.types import ConvertFrameReturn
from torch._subclasses.meta_utils import MetaTensorDescriber

from fxfarm.capture.identity import digest
from fxfarm.client.options import resolve
from fxfarm.dynamo.labels import label_of_frame
from fxfarm.errors import with_type
from fxfarm.reporting import Report, record, warn_once

# What the wrapper that `torch.compile` returns has found on entry.
_DEPTH_ON_ENTRY = "saved_dynamic_layer_stack_depth"
# How Dynamo fails on wrapped tensors, apart from its graph breaks.
_FAILURES = (AssertionError, exc.InternalTorchDynamoError, exc.TorchRuntimeError)

#: Whether Dynamo is tracing such a frame.
is_admitted = contextvars.ContextVar("is_admitted", default=False)


def is_transforming() -> bool:
    return get_dynamic_layer_stack_depth() > 0


def _all_began_outside() -> bool:
    """Otherwise a graph break has left a transform inside the compiled function to eager, with PyTorch's own frames."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_filename == eval_frame.__file__ and _DEPTH_ON_ENTRY in frame.f_code.co_varnames:
            return frame.f_locals.get(_DEPTH_ON_ENTRY) == get_dynamic_layer_stack_depth()
    return False


@functools.cache
def _patch_tracing() -> None:
    refuse, describe = InstructionTranslator._throw_if_in_functorch, MetaTensorDescriber.describe_tensor

    def refuse_others(translator: Any) -> None:
        if not is_admitted.get():
            refuse(translator)

    def describe_as_leaf(*args: Any, **kwargs: Any) -> Any:
        # Dynamo cannot fake a wrapped view, or one with a history. They matter to writes, which fxfarm refuses here.
        found = describe(*args, **kwargs)
        if found.is_functorch_wrapped and is_admitted.get():
            return dataclasses.replace(found, is_view=False, base=None, is_leaf=True)
        return found

    InstructionTranslator._throw_if_in_functorch = refuse_others
    MetaTensorDescriber.describe_tensor = describe_as_leaf


def install(use_of: Callable[[Any], Any]) -> None:
    """`use_of` takes Dynamo's compiler, and gives the `Use` of frames/hook.py if it is fxfarm's."""
    original = convert_frame._compile

    @functools.wraps(original)
    def compile_frame(*args: Any, **kwargs: Any) -> Any:
        if not is_transforming():
            return original(*args, **kwargs)
        start, given = time.perf_counter(), inspect.signature(original).bind(*args, **kwargs).arguments
        if not ((use := use_of(given["compiler_fn"])) and _all_began_outside()):
            return original(*args, **kwargs)
        _patch_tracing()
        token = is_admitted.set(True)
        try:
            return original(*args, **kwargs)
        except _FAILURES as error:
            if given["one_graph"] or resolve(use.keywords.get("options"), use.keywords.get("mode"))["strict"]:
                raise
            return _skip(given, use.keywords.get("name"), error, start)
        finally:
            is_admitted.reset(token)

    convert_frame._compile = compile_frame


def _skip(given: dict[str, Any], name: str | None, error: Exception, start: float) -> Any:
    """The frame runs eagerly, as it does with other backends."""
    label = "a transform of " + label_of_frame(given["code"], given["locals"], None, name)
    cause = "Dynamo cannot trace it: " + with_type(error).partition("\n")[0]
    warn_once(f"{label} runs eagerly: {cause}", topic=cause)
    seconds = {"total": time.perf_counter() - start}
    record(Report(digest(given["code"].co_code), "bypass", "eager", cause, seconds=seconds, function=label))
    return ConvertFrameReturn(skip_reason=cause)
