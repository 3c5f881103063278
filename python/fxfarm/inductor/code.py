"""Inductor's code as bytes, and back. These are pickles, so they must come from the farm's signed cache alone."""

import copy
import pickle
import re
from typing import Any

import torch
import torch._inductor.debug  # Each call of the code reads it.
from torch._functorch._aot_autograd.aot_autograd_result import BundledOutputCodeLoadable
from torch._guards import TracingContext, tracing
from torch._inductor.codecache import FxGraphCache, code_hash
from torch._inductor.cudagraph_utils import BoxedDeviceIndex
from torch._inductor.runtime.cache_dir_utils import cache_dir
from torch._inductor.triton_bundler import TritonBundler
from torch._inductor.utils import BoxedBool
from torch._subclasses.fake_tensor import FakeTensorMode, unset_fake_temporarily
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._python_dispatch import _disable_current_modes

from fxfarm.capture.graph import graph_modules
from fxfarm.capture.prepare import copy_of
from fxfarm.errors import Error
from fxfarm.inductor import libraries
from fxfarm.inductor.imports import imports_compiler, without_compiler
from fxfarm.inductor.libraries import Libraries
from fxfarm.inductor.settings import Setup
from fxfarm.ir import Compiled
from fxfarm.patching import replaced
from fxfarm.wrapped.calls import Facts

#: They are for PyTorch's logs, and have the paths of the process that compiled.
_TEXTS_OF_GRAPH = ("runnable_graph_str", "inductor_post_grad_graph_str")
_TEXTS_OF_WHOLE = ("aot_joint_graph_str", "aot_forward_graph_str", "aot_backward_graph_str", "min_cut_info_str")


class BackwardGraph:
    """In place of PyTorch's form, which is read by tracing its source, and so cannot hold a higher-order op."""

    def __init__(self, gm: GraphModule) -> None:
        self._gm = gm

    def __getstate__(self) -> bytes:
        from torch.fx._graph_pickler import GraphPickler, Options

        gm = copy_of(self._gm)
        for each in graph_modules(gm):
            each.meta = {}
            for node in each.graph.nodes:
                node.meta = {"custom": node.meta["custom"]} if node.meta.get("custom") else {}
        return GraphPickler.dumps(gm, Options(ops_filter=None))

    def __setstate__(self, pickled: bytes) -> None:
        self._pickled = pickled

    def deserialize(self) -> GraphModule:
        from torch.fx._graph_pickler import GraphPickler

        return GraphPickler.loads(self._pickled, FakeTensorMode(shape_env=ShapeEnv()))


def pack_whole(entry: Any, facts: Facts, built: Libraries) -> bytes:
    """`entry` is AOTAutograd's, with the forward and backward code and all that wraps them."""
    entry.guards_expr = None  # The farm has them, as data.
    for name in _TEXTS_OF_WHOLE:
        setattr(entry, name, None)
    for part in filter(None, (entry.compiled_fw, entry.compiled_bw)):
        part.result = _portable(part.result)
    return _dumps((entry, facts, built))


def load_whole(code: bytes, setup: Setup, is_logged: bool = True) -> tuple[Compiled, Facts]:
    """Unless `is_logged`, it does without Inductor's account of a hit, for which that imports its compiler."""
    entry, facts, built = _loads(code)
    context = TracingContext.try_get() or TracingContext(FakeTensorMode(shape_env=ShapeEnv()))
    # What code for a GPU needs of the compiler may be more than it imports by itself.
    sources = [part.result.source_code for part in (entry.compiled_fw, entry.compiled_bw) if part]
    needs_compiler = setup.devices != ["cpu"] and any(map(imports_compiler, sources))
    finish = FxGraphCache.cache_hit_post_compile if is_logged or needs_compiler else _only_load
    with (
        torch._inductor.config.patch(setup.patches),
        tracing(context),
        libraries.serving(built),
        replaced(FxGraphCache, "cache_hit_post_compile", finish),
    ):
        cudagraphs = BoxedBool(torch._inductor.config.triton.cudagraphs)
        settings = {"cudagraphs": cudagraphs, "boxed_forward_device_index": BoxedDeviceIndex(None)}
        run = entry.wrap_post_compile([], entry.sanitized_aot_config, settings)
    return (lambda *args: run(list(args))), facts


def _only_load(graph: Any, info: Any, constants: Any) -> tuple[Any, Any]:
    if graph._triton_bundle:
        TritonBundler.read_and_emit(graph._triton_bundle)
    graph.after_deserialization(constants)
    return graph, info


def pack_graph(graph: Any, built: Libraries) -> bytes:
    """For one of the graphs that AOTAutograd hands to Inductor."""
    return _dumps((_portable(graph), built))


def load_graph(code: bytes, inputs: Any, settings: dict[str, Any]) -> Any:
    graph, built = _loads(code)
    loadable = BundledOutputCodeLoadable(graph)
    with libraries.serving(built), _disable_current_modes():
        return loadable.post_compile(loadable.load(inputs), settings)


def _portable(graph: Any) -> Any:
    """Paths of this machine stay only in comments and debug information."""
    # A C++ wrapper loads a GPU's kernels by their paths.
    if re.search(f"[\"']{re.escape(cache_dir())}/", graph.source_code):
        raise Error("it names a file in Inductor's folder")
    graph = copy.copy(graph)
    graph.prepare_for_serialization()
    for name in _TEXTS_OF_GRAPH:
        setattr(graph, name, "")
    graph.cache_linemap = []
    graph.fx_kwargs = {name: value for name, value in graph.fx_kwargs.items() if name != "get_decomp_fn"}
    graph.source_code = without_compiler(graph.source_code)
    graph.cache_key = code_hash(graph.source_code)
    graph.inductor_provenance_mapping_str = graph.inductor_provenance_stack_traces_str = None
    # These are Inductor's copies for saving. Loaded, they would read and write their best configs in this folder.
    for saved in graph._triton_bundle.static_autotuners if graph._triton_bundle else ():
        saved.kernel.filename = saved.kernel.save_cache_hook = None
    return graph


def _dumps(value: Any) -> bytes:
    with _disable_current_modes():
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)


def _loads(code: bytes) -> Any:
    with unset_fake_temporarily(), _disable_current_modes():
        return pickle.loads(code)
