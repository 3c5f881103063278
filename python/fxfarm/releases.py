"""Where PyTorch 2.11 differs from the later releases that fxfarm supports."""

import contextlib
import dataclasses
import functools
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch

from fxfarm.patching import replaced

IS_2_11 = str(torch.__version__).startswith("2.11.")


def reader_of_override(config: Any, name: str) -> Callable[[], object]:
    """Gives what the user has set, in a fraction of the time that the attribute takes."""
    entry = config._config[name]
    return functools.partial(getattr, entry, "user_override") if IS_2_11 else entry.user_override.get


def has_tangent(output_info: Any) -> bool:
    """For a fresh output in AOTAutograd's metadata. 2.11 also gives one to a view that was made under `no_grad`."""
    return output_info.requires_grad if IS_2_11 else output_info.requires_grad_for_backward


def wrap_cache_size(compute: Callable[..., Any], wrap: Callable[[Any], Callable[..., Any]]) -> Callable[..., Any]:
    """Wraps Dynamo's `compute_cache_size`. For `wrap` it takes a list and a total, where 2.11 has a chain."""
    if not IS_2_11:
        return wrap(compute)

    def of_list(frame: Any, entries: list[Any], _total: int) -> Any:
        chain = None
        for each in entries:
            chain = types.SimpleNamespace(guard_manager=each.guard_manager, next=chain)
        return compute(frame, chain)

    def of_chain(frame: Any, entry: Any) -> Any:
        entries = []
        while entry:
            entries.append(entry)
            entry = entry.next
        return wrapped(frame, entries, len(entries))

    wrapped = wrap(of_list)
    return of_chain


def is_inference_aware(graph_pass: Any) -> bool:
    from torch._inductor import custom_graph_pass

    return not IS_2_11 and isinstance(graph_pass, custom_graph_pass.CustomInferenceAwareGraphPass)


def for_inductor(**settings: Any) -> dict[str, Any]:
    """Settings that 2.11 lacks. It always runs pre-grad passes early, and finds cubins in its Triton bundle."""
    return {} if IS_2_11 else settings


def autograd_cache_miss(settings: Any, info: Any) -> Any:
    """What `AOTAutogradCache.try_load` does and gives if there is no entry, and one is to be saved."""
    if IS_2_11:
        settings.cache_info = info
        return None
    return None, dataclasses.replace(settings, cache_info=info)


@contextlib.contextmanager
def tracing_as_later_releases() -> Iterator[None]:
    """Around AOTAutograd's first stage."""
    with contextlib.ExitStack() as stack:
        if IS_2_11:
            from torch._functorch._aot_autograd import utils

            for owner, name, correct in (
                (torch._library.utils, "is_impure", _is_impure),
                (utils, "_copy_metadata_to_bw_nodes_in_subgraph", _merge_annotations),
            ):
                stack.enter_context(replaced(owner, name, functools.partial(correct, getattr(owner, name))))
        yield


def _is_impure(usual: Callable[..., bool], op: Any, **call: Any) -> bool:
    """2.11 drops the checks of `linalg`, and an unused higher-order op although FX lists it as having effects."""
    is_listed = isinstance(op, torch._ops.HigherOrderOperator) and op in torch.fx.node._side_effectful_functions
    return is_listed or op is torch.ops.aten._linalg_check_errors.default or usual(op, **call)


def _merge_annotations(copy: Callable[..., None], gm: Any, forward_nodes: Any) -> None:
    """2.11 gives a backward op those of its forward op in place of its own."""
    own = {node: node.meta["custom"] for node in gm.graph.nodes if node.meta.get("custom")}
    copy(gm, forward_nodes)
    for node, custom in own.items():
        node.meta["custom"] = custom | node.meta["custom"]


def detecting(fake_mode: Any) -> contextlib.AbstractContextManager[None]:
    """In 2.11 a higher-order op takes the tracing context's fake mode, and not the active one."""
    context = torch._guards.TracingContext.try_get() if IS_2_11 else None
    return replaced(context, "fake_mode", fake_mode) if context else contextlib.nullcontext()
