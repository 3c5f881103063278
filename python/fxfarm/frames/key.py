"""What a frame is looked up by, before anything is known of what it reads. Also whether it is looked up at all."""

import itertools
import json
import re
import sys
import types
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import torch
from torch._C._dynamo.guards import GlobalStateGuard
from torch._dynamo import compiled_autograd, config, convert_frame
from torch._dynamo.distributed import get_compile_pg
from torch._dynamo.utils import _get_error_on_graph_break
from torch._logging._internal import log_state, trace_log
from torch.fx import traceback
from torch.fx.experimental import _config as shapes_config
from torch.nn.modules import module as nn_module

from fxfarm import hinting
from fxfarm.capture.gpus import DEVICE_TYPES
from fxfarm.frames.current import why_unchecked
from fxfarm.frames.record import automatic_sizes
from fxfarm.frames.record.guard_tree import has_no_hooks_to_inline
from fxfarm.frames.record.observations import Frame
from fxfarm.frames.record.texts import Texts, code_text, storable
from fxfarm.ir import Struct

_CONFIGS = {"torch._dynamo.config": config, "torch.compiler.config": torch.compiler.config, "shapes": shapes_config}
# They say where to write, what to log and when to stop compiling, and often differ between ranks.
_NOT_KEYED = re.compile(r"_dir|log_|^verbose|^job_id|^pgo_|_limit|^fail_on_|^error_on_recompile|^run_gc|^repro_")
# With any of these set, Dynamo does more than a record can repeat.
_SETTINGS_THAT_NEED_DYNAMO = (
    *("repro_after", "verify_correctness", "replay_record_enabled", "nested_graph_breaks", "cprofile"),
    *("automatic_dynamic_exclusion_guard", "enable_cpp_symbolic_shape_guards", "use_lamba_guard_for_object_aliasing"),
    *("debug_backend_override", "debug_dynamo_config_override", "debug_inductor_config_override"),
    "_dynamic_shapes_spec",
)
#: How deep, and at first how wide, an argument is searched for a tensor.
_GLANCE = 8
_SETTINGS_THAT_FREE_SIZES = ("dynamic_sources", "dynamic_values", "unbacked_sources")
_MARK_THAT_FREES_SIZES = re.compile(r"_dynamo_\w*(dynamic|unbacked)_indices")
_LOGS_THAT_NEED_NO_TRACE = {"recompiles", "recompiles_verbose"}
_GLOBAL_HOOKS = [name for name in vars(nn_module) if name.startswith("_global_") and name.endswith("_hooks")]


def why_not_looked_up(frame: Frame, hooks: Any) -> str | None:
    if reason := why_unchecked():
        return reason
    if log_state.log_qname_to_level or log_state.artifact_names - _LOGS_THAT_NEED_NO_TRACE or _is_tracing_logs():
        return "PyTorch's logs are on, and would have nothing to show"
    callbacks = torch._dynamo.callback_handler
    watchers = (hooks.guard_export_fn, hooks.guard_filter_fn, callbacks.start_callbacks, callbacks.end_callbacks)
    if any(watchers) or convert_frame._bytecode_hooks:
        return "a hook watches Dynamo compile"
    if get_compile_pg():
        return "the ranks agree on dynamic sizes while they trace"
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        return "a CUDA graph is being captured"  # Dynamo refuses that.
    return why_not_recorded(frame, DEVICE_TYPES)


def why_not_recorded(frame: Frame, devices: Collection[str] = ("cpu",)) -> str | None:
    """`devices` are the types whose graphs can be stored."""
    if setting := next((name for name in _SETTINGS_THAT_NEED_DYNAMO if getattr(config, name)), None):
        return f"Dynamo's setting {setting} is on"
    if torch._C._len_torch_function_stack() or torch._C._functorch.get_dynamic_layer_stack_depth():
        return "a function mode or a transform of torch.func is active"
    if compiled_autograd.compiled_autograd_enabled or compiled_autograd.in_compiled_autograd_region:
        return "compiled autograd is on"
    if not has_no_hooks_to_inline():
        return "saved-tensor hooks are traced with it"
    taken = (value.device for _, value in _arguments(frame) if isinstance(value, torch.Tensor))
    if other := next((each for each in taken if each.type not in devices), None):
        return f"it takes a tensor that is not on the CPU, but on {other}"
    return None


def state_that_changes_results() -> dict[str, Any]:
    """For a file, which has no key. A server may well differ in the rest, such as grad mode."""
    return {
        "autocast": torch.is_autocast_enabled("cpu") and str(torch.get_autocast_dtype("cpu")),
        "default_dtype": str(torch.get_default_dtype()),
        **{name: len(getattr(nn_module, name)) for name in _GLOBAL_HOOKS},
    }


def _is_tracing_logs() -> bool:
    return any(getattr(handler, "root_dir", None) for handler in trace_log.handlers)


def _arguments(frame: Frame) -> Iterator[tuple[str, Any]]:
    """Each with Dynamo's name for it."""
    for name, value in frame.locals.items():
        if type(value) not in (tuple, dict):
            yield f"L[{name!r}]", value
            continue
        for key, part in enumerate(value) if type(value) is tuple else value.items():
            yield f"L[{name!r}][{key if type(key) in (int, str) else ...!r}]", part


def gpus_of(frame: Frame) -> list[str]:
    """As far as a glance shows. Otherwise all ranks would wait for a compile that serves only those with one index."""
    tensors = (_first_tensor_in(value, _GLANCE) for value in frame.locals.values())
    return sorted({str(each.device) for each in tensors if each is not None and each.is_cuda})


def _static_sizes_of(frame: Frame) -> str:
    """Those that a glance shows, and that Dynamo will fix. Ranks that differ in them have different graphs."""
    if not config.assume_static_by_default or any(getattr(torch.compiler.config, s) for s in _SETTINGS_THAT_FREE_SIZES):
        return "dynamic"
    memory = automatic_sizes.memory_of(frame.code, frame.closure) if config.automatic_dynamic_shapes else {}
    sizes = []
    for name, value in _arguments(frame):
        tensor = _first_tensor_in(value, _GLANCE)
        if tensor is None or tensor.is_nested or any(map(_MARK_THAT_FREES_SIZES.fullmatch, vars(tensor))):
            continue
        is_known = name in memory and tensor.layout is torch.strided
        if not memory or (is_known and automatic_sizes.what_varies(memory, name, tensor) == "nothing"):
            sizes.append(str(list(tensor.shape)))
    return " ".join(sizes) or "none"


def _first_tensor_in(value: Any, depth: int) -> torch.Tensor | None:
    """It calls none of the user's code."""
    cls = type(value)
    if cls in (torch.Tensor, torch.nn.Parameter):
        return value
    parts: Iterable[Any] = ()
    if issubclass(cls, torch.nn.Module):
        own = object.__getattribute__(value, "__dict__")
        parts = (own.get("_parameters"), own.get("_modules"))
    elif issubclass(cls, dict):
        parts = dict.values(value)
    elif cls in (list, tuple):
        parts = value
    found = (_first_tensor_in(part, depth - 1) for part in itertools.islice(parts, depth))
    return next((each for each in found if each is not None), None)


def fields_of(frame: Frame, settings: dict[str, Any], gpus: list[str], is_for_inductor: bool) -> list[Struct]:
    """`settings` are those of this call of `torch.compile`."""
    texts = Texts()
    owners = [
        texts.of(value) for value in frame.locals.values() if isinstance(value, torch.nn.Module | types.FunctionType)
    ]
    name = " ".join([re.sub(r"_at_\d+", "", frame.code.co_qualname), *owners])
    fields = [("function", "name", name), ("function", "code", code_text(frame.code))]
    state = json.loads(GlobalStateGuard().__getstate__())
    del state["num_threads"]
    settings = settings | {
        "Python": ".".join(map(str, sys.version_info[:3])),
        "error_on_graph_break": _get_error_on_graph_break(),
        "Inductor's freezing": torch._inductor.config.freezing,
        "Inductor's triton.cudagraphs": torch._inductor.config.triton.cudagraphs,  # It keeps floats constant.
        "override_cudagraphs": torch._dynamo.utils._get_cudagraph_override(),
        "hints": (region := hinting.ambient.get()) and region.text,
        "annotations": traceback.has_preserved_node_meta() and traceback.get_current_meta().get("custom"),
        **state_that_changes_results(),
        **state,
    }
    fields.append(("setting", "GPUs", " ".join(gpus) or "none"))
    if is_for_inductor:  # The frame's lease is then held for minutes, for which ranks with other sizes must not wait.
        fields.append(("setting", "sizes", storable(_static_sizes_of(frame))))
    fields += [("setting", name, storable(texts.of(value))) for name, value in settings.items()]
    for subject, module in _CONFIGS.items():
        for name, entry in module._config.items():
            if not (entry.hide or entry.deprecated or entry.alias or _NOT_KEYED.search(name)):
                fields.append((subject, name, storable(texts.of(getattr(module, name)))))
    return [{"subject": each, "name": name, "value": value, "opaque": value[0] == "#"} for each, name, value in fields]
