// The built-in passes. Each returns whether it changed anything. pipeline/order.cpp puts them in order.
#pragma once

#include "passes/registry.hpp"

namespace fxfarm::passes {

/// Removes pure nodes whose results nobody needs.
bool remove_dead_code(ir::Graph& graph, const PassContext& context);
/// Merges pure nodes that compute the same, if their hints, phase and checkpoint policy are the same too.
bool merge_common_subexpressions(ir::Graph& graph, const PassContext& context);
/// Computes pointwise ops on constants, where the result is the same on every machine.
bool fold_constants(ir::Graph& graph, const PassContext& context);
/// Removes views that change nothing, and chains of views that cancel.
bool simplify_views(ir::Graph& graph, const PassContext& context);
/// Writes a backward node such as `zeros_like` without the forward tensor that lends it a shape, which is then not
/// saved.
bool detach_fills(ir::Graph& graph, const PassContext& context);
/// Removes ops that give back their operand for every value, NaN and negative zero included.
bool simplify_algebra(ir::Graph& graph, const PassContext& context);
/// Writes a `_foreach_` op as the plain op on each tensor, so that the ops of an optimizer fuse.
bool unroll_foreach(ir::Graph& graph, const PassContext& context);
/// Lets attention read the keys and values that several heads share, rather than a copy for each head.
bool group_heads(ir::Graph& graph, const PassContext& context);
/// Drops a shift of int8 to uint8 before a product, and its correction after it.
bool unshift_bytes(ir::Graph& graph, const PassContext& context);
/// On a GPU, sums the gradients of an embedding and of indexing in float32, as eager does. They can then get a kernel.
bool widen_scatters(ir::Graph& graph, const PassContext& context);
/// Writes compound ops in terms of those that kernels are generated for.
bool decompose(ir::Graph& graph, const PassContext& context);
/// On a GPU, eager does not round a number to a half type before it adds or multiplies.
bool keep_scalars_precise(ir::Graph& graph, const PassContext& context);

/// Folds batch norm, and any other constant scale and shift of each channel, into the convolution before it.
bool fold_into_convolutions(ir::Graph& graph, const PassContext& context);
/// Gives the results of convolutions, and what is computed from them, channels as their innermost dimension.
bool choose_layouts(ir::Program& program, const PassContext& context);
/// Where many terms of junctions are zero but for a slice, just the slice goes through a junction, and the part that
/// takes it adds it in its place. A junction that a hook can see keeps its terms.
bool narrow_junctions(ir::Program& program, const PassContext& context);
/// Leaves, for each part of the backward graph in the order in which gradients flow, its junctions and then an
/// `ir::part_op` that takes saved values and their sums. No kernel then spans two parts: see ir/parts.hpp.
bool separate_parts(ir::Program& program, const PassContext& context);
/// Drops the `max(1, size)` that PyTorch puts into strides for the sake of empty tensors. Closes the gaps of a result
/// that inherited them from a slice, as that of `copy` does, if nothing can tell.
bool tidy_layouts(ir::Graph& graph, const PassContext& context);
/// Turns `split` and `unbind` into a view for each result, so that a group holds only those that it reads.
bool separate_views(ir::Graph& graph, const PassContext& context);
/// Gives flex attention to the tiled routine. What of its function cannot be computed for one score runs beforehand.
bool tile_flex_attention(ir::Graph& graph, const PassContext& context);
/// Writes flex attention as products and a softmax over all scores.
bool expand_flex_attention(ir::Graph& graph, const PassContext& context);
/// Restates each long chain of writes to parts of a tensor, and each that leads from a mutated input to its new value,
/// so that it can happen in place. Short ones stay: they fuse into one pass over the tensor.
bool restate_chains(ir::Graph& graph, const PassContext& context);
/// Writes depthwise convolution and pooling, forward and backward, as ops that fuse with their neighbours.
bool expand_windows(ir::Graph& graph, const PassContext& context);
/// Computes large 3x3 convolutions with frozen weights by Winograd's transform.
bool use_winograd(ir::Graph& graph, const PassContext& context);
/// Chooses the matrix products, convolutions and attention that get generated code.
bool select_products(ir::Graph& graph, const PassContext& context);
/// Gathers the nodes that compute frozen constants in one `ir::prepared_op`. They stay ATen calls: a kernel that runs
/// once is not worth compiling.
bool gather_constants(ir::Graph& graph, const PassContext& context);
/// Lets a product run between the start of each collective and the wait for it. Collectives keep their order.
bool overlap_collectives(ir::Graph& graph, const PassContext& context);

}  // namespace fxfarm::passes
