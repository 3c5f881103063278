// Carries the channels-last layout through convolutional networks, saved tensors included. Whatever could tell (an
// output, an unknown op, a view that needs the old strides) reads a copy in the old layout. Grouping drops those
// unread.
#include "passes/built_in.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "ir/ops.hpp"
#include "kernels/lowering/rules.hpp"
#include "kernels/lowering/views.hpp"
#include "passes/rewriter.hpp"
#include "passes/tensor.hpp"

namespace fxfarm::passes {

using namespace kernels;

namespace {

constexpr int image_rank = 4;
/// With fewer channels than a vector has lanes, the loops over them would run scalar.
constexpr std::int64_t min_channels = 8;
constexpr std::int64_t onednns_block = 16;

bool is_convolution(const Node& node) {
  return node.op == "aten.convolution.default" || node.op == "aten.convolution_backward.default";
}

/// ATen has channels-last code for these, and gives their results the layout of their images.
bool follows_its_images(const Node& node) {
  static const std::set<std::string_view> ops = {"aten._adaptive_avg_pool2d.default",
                                                 "aten._adaptive_avg_pool2d_backward.default",
                                                 "aten.avg_pool2d.default",
                                                 "aten.avg_pool2d_backward.default",
                                                 "aten.max_pool2d_with_indices.default",
                                                 "aten.max_pool2d_with_indices_backward.default",
                                                 "aten.upsample_bilinear2d.default",
                                                 "aten.upsample_bilinear2d_backward.default",
                                                 "aten.upsample_nearest2d.default",
                                                 "aten.upsample_nearest2d_backward.default"};
  return ops.contains(node.op);
}

bool takes_any_strides(const Node& node) {
  return node.op == "aten.mm.default" || node.op == "aten.addmm.default" || node.op == "aten.bmm.default";
}

/// A value that moves gets a twin in the new layout. Readers that do not mind take the twin.
class Mover {
 public:
  Mover(ir::Graph& graph, const Sizes& sizes) : graph_(graph), sizes_(sizes), rewriter_(graph) {}

  /// The input will arrive with these strides.
  void move_input(std::size_t position, const ir::Shape& strides) {
    const ValueId old = graph_.inputs[position];
    Type type = graph_.type(old);
    type.strides = strides;
    graph_.inputs[position] = add_twin(old, old, std::move(type));
    restore(old);
  }

  bool run() {
    return rewriter_.redefine([&](const Node& node) { return visit(node); });
  }

  std::optional<ValueId> twin(const Arg& arg) const {
    const auto found = arg.is_value() ? twins_.find(arg.value()) : twins_.end();
    return found == twins_.end() ? std::nullopt : std::optional(found->second.value);
  }

 private:
  struct Twin {
    ValueId value = 0;
    /// The old value that the old one views.
    ValueId base = 0;
  };

  ValueId add_twin(ValueId old, ValueId base, Type type) {
    return (twins_[old] = {rewriter_.declare(std::move(type)), base}).value;
  }

  void restore(ValueId old) { rewriter_.define("aten.clone.default", {ir::Ref{twins_.at(old).value}, {}}, {old}); }

  bool is_image(ValueId value) const {
    const Type& type = graph_.type(value);
    return type.is_tensor() && type.rank() == image_rank && ir::has_kernels(type.dtype) && !type.is_foreign() &&
           !sizes_.data_dependent(type) && sizes_.elements(type) > 0;
  }

  bool visit(const Node& node) {
    if (node.origin.is_exact()) return false;
    if (is_convolution(node)) return move_convolution(node);
    if (std::ranges::none_of(ir::operands_of(node), [&](ValueId value) { return twins_.contains(value); }))
      return false;
    if (is_transparent_view(graph_, node, sizes_)) {
      add_twin_view(node);
      return false;
    }
    if (follows_its_images(node) && is_image(node.args[0].value())) {
      move_images(node, node.args.size(), node.results.size());
    } else if (can_lower(graph_, node, sizes_)) {
      const auto layout = layout_from_operands(node);
      add(with_twins(node), {layout.value_or(result_of(graph_, node))});
    } else if (takes_any_strides(node)) {
      add(with_twins(node), {});
    } else {
      return false;
    }
    return true;
  }

  Node with_twins(Node node) const {
    for (Arg& arg : node.args) {
      ir::each_atom(arg, [&](Arg& atom) {
        if (const auto moved = twin(atom)) atom = ir::Ref{*moved};
      });
    }
    return node;
  }

  /// Adds the node with these types for its first results.
  void add(Node node, const std::vector<Type>& types) {
    std::vector<ValueId> moved;
    for (std::size_t k = 0; k < types.size(); ++k) {
      ValueId& result = node.results[k];
      if (ir::same_layout(types[k], graph_.type(result)) || !ir::is_dense(graph_.type(result))) continue;
      moved.push_back(result);
      result = add_twin(result, result, types[k]);
    }
    rewriter_.append(std::move(node));
    for (const ValueId old : moved) restore(old);
  }

  bool move_convolution(const Node& node) {
    const bool backward = node.takes("grad");
    const Type& weight = graph_.type(node.arg("weight"));
    const bool transposed = node.arg("transposed").boolean();
    if (!is_image(node.args[0].value()) || !ir::is_floating(weight.dtype)) return false;
    if (backward && overruns_in_onednn(node, weight)) return false;
    const bool has_channels = sizes_.estimate(weight.sizes[transposed ? 1 : 0]) >= min_channels;
    if (!has_channels && !twin(node.arg("self"))) return false;
    move_images(node, backward ? 2 : 1, 1);
    return true;
  }

  /// On channels-last images, its gradient of a strided 1 x 1 filter with few input channels writes past a buffer.
  bool overruns_in_onednn(const Node& backward, const Type& weight) const {
    const auto may_be_one = [&](const ir::Expr& size) { return !sizes_.at_most(2, size); };
    const auto is_one = [](const ir::Expr& step) { return step == 1; };
    return !sizes_.at_most(onednns_block, weight.sizes[1]) &&
           std::ranges::all_of(std::span(weight.sizes).subspan(2), may_be_one) &&
           !std::ranges::all_of(backward.arg("stride").shape(), is_one);
  }

  /// Makes the images among the first arguments and results channels-last.
  void move_images(Node node, std::size_t arguments, std::size_t results) {
    for (Arg& arg : std::span(node.args).first(arguments)) {
      if (arg.is_value() && is_image(arg.value())) arg = ir::Ref{as_channels_last(arg)};
    }
    std::vector<Type> types;
    for (const ValueId result : std::span(node.results).first(results)) {
      const Type& type = graph_.type(result);
      types.push_back(is_image(result) ? channels_last(type.dtype, type.sizes) : type);
    }
    add(std::move(node), types);
  }

  ValueId as_channels_last(const Arg& image) {
    const ValueId value = twin(image).value_or(image.value());
    const Type wanted = channels_last(graph_.type(value).dtype, graph_.type(value).sizes);
    if (ir::same_layout(graph_.type(value), wanted)) return value;
    if (!copies_.contains(value)) copies_[value] = rewriter_.add("aten.clone.default", {ir::Ref{value}, {}}, wanted).id;
    return copies_[value];
  }

  /// The result, with its dimensions in the order of a twin that it is computed from element by element.
  std::optional<Type> layout_from_operands(const Node& node) const {
    Type result = result_of(graph_, node);
    if (ir::kind_of(node) == ir::OpKind::reduction) return std::nullopt;
    for (const ValueId operand : data_operands(graph_, node)) {
      const auto moved = twin(ir::Ref{operand});
      if (!moved || graph_.type(*moved).rank() != result.rank()) continue;
      const Type& model = graph_.type(*moved);
      bool spans = true;
      for (int dim = 0; dim < result.rank(); ++dim) {
        spans = spans && (result.sizes[dim] == 1 || (model.sizes[dim] != 1 && model.strides[dim] != 0));
      }
      if (!spans) continue;
      result.strides = sizes_.dense_like(result.sizes, model);
      return result;
    }
    return std::nullopt;
  }

  void add_twin_view(const Node& node) {
    const ValueId base = twins_.at(node.args[0].value()).base;
    std::vector<Type> types;
    for (const ValueId result : node.results) {
      auto type = moved_view(graph_.type(result), graph_.type(base), graph_.type(twins_.at(base).value), sizes_);
      if (!type) return;
      types.push_back(std::move(*type));
    }
    Node view = with_twins(node);
    for (std::size_t k = 0; k < types.size(); ++k)
      view.results[k] = add_twin(node.results[k], base, std::move(types[k]));
    rewriter_.append(std::move(view));
  }

  ir::Graph& graph_;
  const Sizes& sizes_;
  Rewriter rewriter_;
  std::map<ValueId, Twin> twins_;
  /// Channels-last copies of images that have no such twin.
  std::map<ValueId, ValueId> copies_;
};

}  // namespace

bool choose_layouts(ir::Program& program, const PassContext& context) {
  if (std::ranges::none_of(program.graph.nodes, is_convolution)) return false;
  const Sizes sizes(context.program.symbols);
  Mover forward(program.graph, sizes);
  const bool changed = forward.run();
  if (!program.backward) return changed;

  Mover backward(*program.backward, sizes);
  const std::span saved = std::span(program.graph.outputs).subspan(program.convention.forward_results());
  for (std::size_t k = 0; k < saved.size(); ++k) {
    const auto twin = forward.twin(saved[k]);
    if (!twin || !ir::is_dense(program.graph.type(saved[k]))) continue;
    backward.move_input(k, program.graph.type(*twin).strides);
    saved[k] = ir::Ref{*twin};
  }
  return backward.run() || changed;
}

}  // namespace fxfarm::passes
