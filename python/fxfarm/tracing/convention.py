"""From AOTAutograd's metadata to the `Convention` of ir/convention.hpp."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch._functorch._aot_autograd.schemas import OutputType

from fxfarm.errors import UnsupportedError
from fxfarm.ir import Struct
from fxfarm.ir.symbols import SymbolTable
from fxfarm.ir.values import encode_type
from fxfarm.tracing.capture import Joint

_FRESH = (OutputType.non_alias, OutputType.unsafe_view_alias, OutputType.custom_function_view)
#: Eager updates running statistics behind the version counter's back.
_BATCH_NORMS = (
    torch.ops.aten._native_batch_norm_legit_functional.default,
    torch.ops.aten._batch_norm_with_update_functional.default,
)


def describe_convention(
    joint: Joint, dynamo_graph: Any, arguments: Sequence[Any], overlaps: list[Struct], symbols: SymbolTable
) -> Struct:
    """Also takes the outputs that the runtime rebuilds from their bases out of the joint graph."""
    metadata, results = joint.metadata, joint.outputs
    mutations = [
        _mutation(joint, index, arguments[index], result)
        for index, result in zip(joint.mutated_inputs, results, strict=False)
    ]
    overlaid = {overlap[end] for overlap in overlaps for end in ("input", "first")}
    outputs = [_output(joint, index, dynamo_graph, overlaid, symbols) for index in range(len(metadata.output_info))]
    for position, output in enumerate(outputs, len(mutations)):
        if "alias" in output:
            results[position] = None
    joint.outputs = results
    return {
        "needs_autograd": joint.needs_autograd,
        "mutations": mutations,
        "outputs": outputs,
        "hidden_bases": metadata.num_intermediate_bases,
        "tangents": _tangents(joint) if joint.needs_autograd else [],
        "grad_mode_after": metadata.grad_enabled_mutation,
        "overlaps": overlaps,
    }


def _mutation(joint: Joint, index: int, argument: Any, result: Any) -> Struct:
    info = joint.metadata.input_info[index]
    if info.mutates_metadata or info.mutation_inductor_storage_resize:
        raise UnsupportedError("the graph changes the shape or the storage of an input in place")
    unseen = info.mutations_hidden_from_autograd or info.mutations_under_no_grad_or_inference_mode
    unseen |= info.is_leaf and argument.requires_grad  # Only through `detach()`, as an embedding's `max_norm` does.
    is_statistic = result.target is operator.getitem and result.args[0].target in _BATCH_NORMS and result.args[1] > 2
    return {
        "input": index,
        "differentiable": joint.needs_autograd and info.requires_grad and not unseen,
        "bumps_version": not (is_statistic or info.mutations_hidden_from_autograd),
    }


def _output(joint: Joint, index: int, dynamo_graph: Any, overlaid: set[int], symbols: SymbolTable) -> Struct:
    info = joint.metadata.output_info[index]
    output: Struct = {"requires_grad": info.requires_grad}
    if info.output_type in _FRESH:
        return output
    if info.output_type is OutputType.is_input:
        return output | {"alias": "is_input", "base": info.base_idx}

    mutations = len(joint.mutated_inputs)
    view = joint.outputs[mutations + index].meta["val"]
    if info.output_type is OutputType.alias_of_input:
        output |= {"alias": "view_of_input", "base": info.base_idx}
        base = joint.inputs[info.base_idx].meta["val"]
        if info.base_idx in overlaid or view.untyped_storage() is not base.untyped_storage():
            # The pure graph views the input's new value, or a stand-in for it. Dynamo saw the real layout.
            view = dynamo_graph.graph.output_node().args[0][index].meta["example_value"]
            base = dynamo_graph.graph.find_nodes(op="placeholder")[info.base_idx].meta["example_value"]
    else:
        is_hidden = info.output_type is not OutputType.alias_of_intermediate_base_is_user_output
        position = mutations + info.base_idx + (len(joint.metadata.output_info) if is_hidden else 0)
        output |= {"alias": "view_of_result", "base": position}
        base = joint.outputs[position].meta["val"]
    return output | {
        "layout": encode_type(view, symbols, root=base),
        "untracked": info.requires_grad and not info.requires_grad_for_backward,
        "conj": view.is_conj(),
        "neg": view.is_neg(),
    }


def _tangents(joint: Joint) -> list[int]:
    metadata = joint.metadata
    has_tangent = [metadata.input_info[index].requires_grad for index in joint.mutated_inputs]
    has_tangent += [info.output_type in _FRESH and info.requires_grad_for_backward for info in metadata.output_info]
    has_tangent += [True] * metadata.num_intermediate_bases
    return [position for position, flag in enumerate(has_tangent) if flag]
