"""Runs a graph op by op, with all of the user's Python passes.

Joint and post-grad passes need a traced graph, which AOTAutograd gives. If they leave it as it is, Dynamo's graph runs,
since nothing is closer to eager.
"""

import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch._dynamo.convert_frame import compile_lock
from torch._guards import TracingContext, tracing
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from fxfarm.capture.dynamo_graph import DynamoGraph
from fxfarm.capture.graph import example_value
from fxfarm.capture.prepare import copy_of
from fxfarm.client.job import Job
from fxfarm.errors import PassError
from fxfarm.ir import Struct
from fxfarm.ir.values import is_plain, storage_of
from fxfarm.passes.selection import Selected

# Each holds a few graphs. Dynamo's own limit is 8.
_KEPT_VARIANTS = 32


class _Variant(NamedTuple):
    run: Callable[..., Any]
    #: A traced graph that writes to inputs holds only for the way in which they overlapped.
    minds_overlap: bool = False


class Uncompiled:
    """Takes the arguments of the job's graph. It is cheap to make, and keeps none of the job's tensors alive.

    Without `prepare`, the passes run at the first call with each set of sizes.
    """

    def __init__(self, job: Job) -> None:
        self._function = job.function
        self._gm = job.dynamo_graph.gm
        has_run = job.dynamo_graph.original is not None
        self._passes = [each for each in job.passes if each.stage != "pre_grad" or not has_run]
        self._manifest = job.manifest
        self._farm_passes = job.farm_passes
        self._general = None if self._passes or self._farm_passes else _Variant(self._gm.forward)
        self._variants: dict[Hashable, _Variant] = {}
        #: The inputs that hold floats which a variant takes for constants.
        self._fixed_floats = [] if self._general else _float_inputs(self._gm, only_constant=True)
        #: The `PassRun`s so far.
        self.runs: list[Struct] = []

    @property
    def needs_trace(self) -> bool:
        return bool(self._farm_passes) or any(each.stage != "pre_grad" for each in self._passes)

    def prepare(self, dynamo_graph: DynamoGraph) -> None:
        """Runs the passes once for all sizes, if Dynamo is compiling `dynamo_graph` and so can still take guards."""
        context = TracingContext.try_get()
        if self._general or context is None or context.fake_mode is not dynamo_graph.fake_mode:
            return
        if any(isinstance(each, torch.SymInt) for each in dynamo_graph.inputs) and _shares_written_memory(dynamo_graph):
            return  # AOTAutograd fails on many of these, unless the sizes are fixed.
        variant = self._build(dynamo_graph)
        self._passes = [each for each in self._passes if each.stage != "pre_grad"]  # They have edited `_gm`.
        if not (variant.minds_overlap and _overlaps(dynamo_graph.inputs)):
            self._general = variant

    def __call__(self, *args: Any) -> Any:
        return self.code_for(args)(*args)

    def code_for(self, args: Sequence[Any]) -> Callable[..., Any]:
        """Raises a `PassError` if there is no way to run the passes."""
        if self._general and not (self._general.minds_overlap and _overlaps(args)):
            return self._general.run
        with compile_lock:
            try:
                return self._variant_for(args).run
            except PassError:
                if self._fixed_floats == (every := _float_inputs(self._gm, only_constant=False)):
                    raise
                self._fixed_floats = every  # Tracing may need their values, as of `alpha`.
                return self._variant_for(args).run

    def _variant_for(self, args: Sequence[Any]) -> _Variant:
        floats = {index: args[index].item() for index in self._fixed_floats}
        key = (_signature(args), repr(floats))
        if key not in self._variants:
            if len(self._variants) == _KEPT_VARIANTS:
                del self._variants[next(iter(self._variants))]
            self._variants[key] = self._build_for(args, floats)
        return self._variants[key]

    def _build_for(self, args: Sequence[Any], floats: dict[int, float]) -> _Variant:
        gm = _for_fixed_sizes(self._gm, floats)
        with tracing(TracingContext(FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True))):
            try:
                dynamo_graph = DynamoGraph.of(gm, args)
            except ValueError as error:
                raise self._refusal(str(error)) from error
            variant = self._build(dynamo_graph)
        if variant.minds_overlap and any(a != b for a, b in _overlaps(args)):
            raise self._refusal("it writes to inputs that have separate storages over the same memory")
        return variant

    def _build(self, dynamo_graph: DynamoGraph) -> _Variant:
        # Late, since a hit needs none of them.
        from fxfarm.fallbacks.double_backward import refusing_double_backward
        from fxfarm.fallbacks.intermediates import minding_intermediates
        from fxfarm.passes.running import stages, traced

        if self._farm_passes:
            raise no_farm_for(self._farm_passes, self._function)
        if first := [each for each in self._passes if each.stage == "pre_grad"]:
            self.runs += stages.run_pre_grad(first, dynamo_graph, self._manifest, for_farm=False)["runs"]
        if not self.needs_trace:
            return _Variant(dynamo_graph.gm.forward)
        try:
            result = traced.run_passes(self._later_passes(), dynamo_graph, self._manifest)
        except traced.UntraceableError as error:
            raise self._refusal(str(error)) from error
        self.runs += result.runs
        if not result.changed:
            return _Variant(dynamo_graph.gm.forward)
        run = minding_intermediates(refusing_double_backward(result.run), result.dependents, self._function)
        return _Variant(run, result.writes_inputs)

    def _later_passes(self) -> list[Selected]:
        return [each for each in self._passes if each.stage != "pre_grad"]

    def _refusal(self, cause: str) -> PassError:
        names = ", ".join(f"'{each.name}'" for each in self._later_passes() or self._passes)
        return PassError(
            f"the passes {names} cannot run on a graph of {self._function}, which cannot be traced: {cause}. "
            "Name them in the option disable_passes to run it without them"
        )


def no_farm_for(farm_passes: Sequence[str], function: str) -> PassError:
    names = ", ".join(f"'{name}'" for name in farm_passes)
    return PassError(
        f"the plug-in passes {names} cannot run on a graph of {function}, since the farm does not compile it. "
        "Name them in the option disable_passes to run it without them"
    )


def _float_inputs(gm: GraphModule, only_constant: bool) -> list[int]:
    """Dynamo passes a float in a tensor, also one that it then guards to be constant."""

    def is_float(user: Node) -> bool:
        value = example_value(user)
        if user.target != "item" or not isinstance(value, torch.SymFloat) or value.node.hint is None:
            return False
        return value.node.expr.is_number or not only_constant

    return [index for index, node in enumerate(gm.graph.find_nodes(op="placeholder")) if any(map(is_float, node.users))]


def _for_fixed_sizes(gm: GraphModule, floats: dict[int, float]) -> GraphModule:
    """A copy without Dynamo's symbols."""
    copy = copy_of(gm)
    copy.meta.pop("dynamo_compile_id", None)  # AOTAutograd would guard on Dynamo's sources of the inputs.
    inputs = copy.graph.find_nodes(op="placeholder")
    for index, value in floats.items():
        for user in [user for user in inputs[index].users if user.target == "item"]:
            user.replace_all_uses_with(value)
            copy.graph.erase_node(user)
    for node in copy.graph.nodes:
        for key in ("example_value", "val", "unbacked_bindings"):
            node.meta.pop(key, None)
    return copy


def _overlaps(args: Sequence[Any]) -> list[tuple[int, int]]:
    """The two storages of each pair of neighbours in memory that intersect."""
    storages = (each.untyped_storage() for each in args if is_plain(each) and each.numel())
    extents = sorted((each.data_ptr(), each.data_ptr() + each.nbytes(), each._cdata) for each in storages)
    return [(a, b) for (_, end, a), (start, _, b) in itertools.pairwise(extents) if start < end]


def _shares_written_memory(dynamo_graph: DynamoGraph) -> bool:
    """Dynamo has run the graph on its fake inputs."""
    shared = {storage for pair in _overlaps(dynamo_graph.inputs) for storage in pair}
    pairs = zip(dynamo_graph.gm.graph.find_nodes(op="placeholder"), dynamo_graph.inputs, strict=True)
    return any(
        is_plain(real) and storage_of(real) in shared and example_value(node)._version > 0 for node, real in pairs
    )


def _signature(args: Sequence[Any]) -> Hashable:
    """All that a trace for fixed sizes relies on, beside Dynamo's guards."""
    firsts: dict[int, int] = {}
    parts: list[Hashable] = [any(a != b for a, b in _overlaps(args))]
    for index, value in enumerate(args):
        if is_plain(value):
            storage = value.untyped_storage()
            place = (firsts.setdefault(storage._cdata, index), storage.nbytes(), value.storage_offset())
            parts.append((value.shape, value.stride(), place))
        elif isinstance(value, torch.Tensor):
            parts.append(repr(value.shape) if not value.is_nested else None)
        elif isinstance(value, int | float):
            parts.append(value)
    return tuple(parts)
