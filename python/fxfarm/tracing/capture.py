"""Runs AOTAutograd's first stage."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._dynamo.exc import exceptions_allowed_to_be_fallback
from torch._functorch.aot_autograd import aot_export_joint_with_descriptors
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from fxfarm import releases
from fxfarm.capture.outputs import FRESH
from fxfarm.errors import SubclassError, UnsupportedError, with_type
from fxfarm.ir.symbols import SYMBOLIC
from fxfarm.tracing import stale
from fxfarm.tracing.backward_hints import hinting_bodies
from fxfarm.tracing.corrections import corrections
from fxfarm.tracing.observed import Observed
from fxfarm.tracing.parts import Parts


@dataclass
class Joint:
    """A pure ATen graph, with the inputs and outputs that ir/convention.hpp lists."""

    module: Any
    #: AOTAutograd's `ViewAndMutationMeta`.
    metadata: Any
    observed: Observed
    #: As in the `Convention`.
    tangents: list[int] = field(default_factory=list)
    gradient_parts: list[int] = field(default_factory=list)

    @property
    def needs_autograd(self) -> bool:
        return bool(self.tangents)

    @property
    def inputs(self) -> list[Any]:
        return list(self.module.graph.find_nodes(op="placeholder"))

    @property
    def outputs(self) -> list[Any]:
        return list(self.module.graph.output_node().args[0])

    @outputs.setter
    def outputs(self, outputs: Sequence[Any]) -> None:
        self.module.graph.output_node().args = (tuple(outputs),)

    @property
    def mutated_inputs(self) -> list[int]:
        return list(self.metadata.mutated_inp_runtime_indices)

    @property
    def output_info(self) -> list[Any]:
        return list(self.metadata.output_info[: len(self.metadata.output_info) - len(self.observed.twinned)])

    @property
    def forward_results(self) -> int:
        return len(self.mutated_inputs) + len(self.output_info) + self.metadata.num_intermediate_bases


def capture(module: Any, inputs: Sequence[Any]) -> Joint:
    _check_inputs(inputs)
    for name, _ in (*module.named_parameters(), *module.named_buffers()):
        raise UnsupportedError(f"the graph holds the tensor {name} itself, in place of taking it as an input")
    try:
        return _capture(module, inputs, contextlib.nullcontext)
    except RuntimeError as error:
        if stale.COMPLAINT not in str(error):
            raise
    return _capture(module, inputs, stale.raising_when_run)


def _capture(module: Any, inputs: Sequence[Any], around: Callable[[], contextlib.AbstractContextManager[Any]]) -> Joint:
    observed, parts = Observed(module, around), Parts()
    with contextlib.ExitStack() as stack:
        # The first form of a mutating custom op is the IR's own: the op, and copies of what it writes to.
        stack.enter_context(torch._inductor.config.patch(enable_auto_functionalized_v2=False))
        # Keeps a random op whose result is unused, since it advances the generator.
        stack.enter_context(torch._inductor.config.patch(fallback_random=True))
        stack.enter_context(corrections(module))
        stack.enter_context(hinting_bodies(module))
        stack.enter_context(parts.tracing(observed))
        stack.enter_context(torch._functorch.config.patch(unlift_effect_tokens=False, functionalize_rng_ops=False))
        # Programs call `backward` outside of autocast. A gradient has the dtypes that its forward op had.
        stack.enter_context(torch._functorch.config.patch(backward_pass_autocast="off"))
        try:
            exported = aot_export_joint_with_descriptors(
                stack, observed, tuple(inputs), keep_inference_input_mutations=False
            )
        except exceptions_allowed_to_be_fallback as error:  # Dynamo would take it, and run the frame with no report.
            raise UnsupportedError(f"PyTorch cannot trace the graph: {with_type(error)}") from error
    if exported._aot_graph_capture.maybe_subclass_meta is not None:
        raise SubclassError("the graph makes a tensor subclass")
    if any(wrapper.needs_post_compile for wrapper in exported._aot_graph_capture.wrappers):
        raise UnsupportedError("the graph writes to an input that is a conjugated or negated view of another")
    joint = Joint(exported.graph_module, exported._aot_state.fw_metadata, observed)
    _remove_tokens(joint)
    if exported._aot_state.needs_autograd:
        _settle_tangents(joint)
        parts.join(joint.module.graph)
    _remove_twins(joint)
    if not parts.is_one:
        found = iter(parts.of_gradients)
        joint.gradient_parts = [next(found) if getattr(each, "requires_grad", False) else -1 for each in inputs]
    return joint


def _settle_tangents(joint: Joint) -> None:
    """Keeps those that the backward pass has started from. That of a twin belongs to its view."""
    metadata, mutations = joint.metadata, len(joint.mutated_inputs)
    results = [
        position for position, index in enumerate(joint.mutated_inputs) if metadata.input_info[index].requires_grad
    ]
    for index, info in zip(
        (*range(len(joint.output_info)), *joint.observed.twinned), metadata.output_info, strict=True
    ):
        if info.output_type in FRESH and releases.has_tangent(info):
            results.append(mutations + index)
    results += range(mutations + len(joint.output_info), joint.forward_results)
    for result, tangent in zip(results, joint.inputs[len(metadata.input_info) :], strict=True):
        if tangent.users:
            joint.tangents.append(result)
        else:
            joint.module.graph.erase_node(tangent)


def _remove_twins(joint: Joint) -> None:
    outputs, first = joint.outputs, len(joint.mutated_inputs) + len(joint.output_info)
    twins = outputs[first : first + len(joint.observed.twinned)]
    del outputs[first : first + len(twins)]
    joint.outputs = outputs if joint.needs_autograd else outputs[: joint.forward_results]
    for twin in twins:
        joint.module.graph.erase_node(twin)


def _check_inputs(inputs: Sequence[Any]) -> None:
    for value in inputs:
        if is_traceable_wrapper_subclass(value):
            raise SubclassError(f"an input is the tensor subclass {type(value).__name__}")
        if not isinstance(value, (torch.Tensor, *SYMBOLIC, int, float, type(None))):
            raise UnsupportedError(f"an input is a {type(value).__name__}, which is no tensor or number")


def _remove_tokens(joint: Joint) -> None:
    """Effect tokens only order ops, which the IR does by their place in the graph."""
    forward, backward = len(joint.metadata.tokens), joint.metadata.num_backward_tokens
    inputs, outputs = joint.inputs, joint.outputs
    joint.outputs = outputs[forward : len(outputs) - backward]
    for token in inputs[:forward] + inputs[len(inputs) - backward :]:
        token.replace_all_uses_with(None)
        joint.module.graph.erase_node(token)
