"""From AOTAutograd's metadata to the `Convention` of ir/convention.hpp."""

import operator
from typing import Any

import torch
from torch._functorch._aot_autograd.schemas import OutputType

from fxfarm.capture.outputs import FRESH
from fxfarm.errors import UnsupportedError
from fxfarm.ir import Struct
from fxfarm.ir.symbols import SymbolTable
from fxfarm.ir.values import encode_type
from fxfarm.tracing.capture import Joint

#: Eager updates running statistics behind the version counter's back.
_BATCH_NORMS = (
    torch.ops.aten._native_batch_norm_legit_functional.default,
    torch.ops.aten._batch_norm_with_update_functional.default,
)


def describe_convention(joint: Joint, dynamo_graph: Any, overlaps: list[Struct], symbols: SymbolTable) -> Struct:
    """Also takes the outputs that the runtime rebuilds from their bases out of the joint graph."""
    metadata, results = joint.metadata, joint.outputs
    mutations = [_mutation(joint, index, result) for index, result in zip(joint.mutated_inputs, results, strict=False)]
    overlaid = {overlap[end] for overlap in overlaps for end in ("input", "first")}
    outputs = [_output(joint, index, dynamo_graph, overlaid, symbols) for index in range(len(joint.output_info))]
    for position, output in enumerate(outputs, len(mutations)):
        if "alias" in output:
            results[position] = None
    joint.outputs = results
    return {
        "needs_autograd": joint.needs_autograd,
        "mutations": mutations,
        "outputs": outputs,
        "hidden_bases": metadata.num_intermediate_bases,
        "tangents": joint.tangents,
        "gradient_parts": joint.gradient_parts,
        "grad_mode_after": metadata.grad_enabled_mutation,
        "overlaps": overlaps,
    }


def _mutation(joint: Joint, index: int, result: Any) -> Struct:
    info = joint.metadata.input_info[index]
    if info.mutates_metadata or info.mutation_inductor_storage_resize:
        raise UnsupportedError("the graph changes the shape or the storage of an input in place")
    is_statistic = result.target is operator.getitem and result.args[0].target in _BATCH_NORMS and result.args[1] > 2
    return {
        "input": index,
        "differentiable": joint.needs_autograd and index in joint.observed.with_new_history,
        "bumps_version": index in joint.observed.with_new_version and not is_statistic,
    }


def _output(joint: Joint, index: int, dynamo_graph: Any, overlaid: set[int], symbols: SymbolTable) -> Struct:
    info, mutations = joint.output_info[index], len(joint.mutated_inputs)
    output: Struct = {"requires_grad": info.requires_grad}
    if index in joint.observed.repeats:
        return output | {"alias": "is_output", "base": joint.observed.repeats[index]}
    # AOTAutograd takes some views of an input for fresh: those of a custom function, and the pieces of a split.
    viewed = joint.observed.viewed_inputs.get(index)
    if info.output_type in FRESH and viewed is None:
        return output
    if info.output_type is OutputType.is_input:
        return output | {"alias": "is_input", "base": info.base_idx}

    view = joint.outputs[mutations + index].meta["val"]
    if viewed is not None:
        output |= {"alias": "view_of_input", "base": viewed}
        base = joint.inputs[viewed].meta["val"]
        if viewed in overlaid or view.untyped_storage() is not base.untyped_storage():
            # The pure graph views the input's new value, or a stand-in for it. Dynamo saw the real layout.
            view = dynamo_graph.graph.output_node().args[0][index].meta["example_value"]
            base = dynamo_graph.graph.find_nodes(op="placeholder")[viewed].meta["example_value"]
    else:
        position = mutations + _base_of(joint, index)
        output |= {"alias": "view_of_result", "base": position}
        base = joint.outputs[position].meta["val"]
    return output | {
        "layout": encode_type(view, symbols, root=base),
        "untracked": index in joint.observed.untracked,
        "conj": view.is_conj(),
        "neg": view.is_neg(),
    }


def _base_of(joint: Joint, index: int) -> int:
    """Counts through the outputs and then the hidden bases. AOTAutograd may name one that is itself rebuilt."""
    index = joint.observed.repeats.get(index, index)
    info = joint.output_info[index]
    if info.output_type in FRESH:
        return index
    if info.output_type is OutputType.alias_of_intermediate_base_is_user_output:
        return _base_of(joint, info.base_idx)
    return len(joint.output_info) + int(info.base_idx)
