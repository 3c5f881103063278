#include "frontend/interpreter.hpp"

#include <algorithm>

#include "frontend/aliasing.hpp"
#include "frontend/devices.hpp"
#include "frontend/foreach.hpp"
#include "frontend/hints.hpp"
#include "frontend/regions.hpp"
#include "frontend/rules.hpp"
#include "frontend/tracing.hpp"
#include "ir/ops.hpp"

namespace fxfarm::frontend {
namespace {

/// Strides address nothing in an empty tensor or along a dimension of size 1.
bool agrees(Tensor x, const Type& recorded, bool in_offset) {
  if (!recorded.is_tensor() || recorded.exotic || x.dtype() != recorded.dtype) return false;
  if (x.type().on_host != recorded.on_host || !equal(x.sizes(), recorded.sizes)) return false;
  if (is_empty(x)) return true;
  for (int d = 0; d < x.rank(); ++d) {
    if (x.size(d) != 1 && !equal(x.stride(d), recorded.strides[d]) && !is_one(x.size(d))) return false;
  }
  return !in_offset || equal(x.type().offset, recorded.offset);
}

/// The client counts offsets from the graph's inputs, so they compare only if each input has its memory to itself.
bool offsets_compare(const ArgList& arguments) {
  const auto is_view = [](const Arg& arg) { return arg.is_value() && Tensor::of(arg)->object->view; };
  const auto is_shared = [](const ir::InputState& input) { return input.shares_storage_with.has_value(); };
  return std::ranges::none_of(arguments, is_view) && std::ranges::none_of(tracing().state.inputs, is_shared);
}

class Interpreter {
 public:
  Interpreter(const ir::Graph& graph, ir::Phase phase)
      : graph_(graph),
        phase_(phase),
        objects_(graph.types.size()),
        checks_at_end_(std::ranges::any_of(graph.nodes,
                                           [](const ir::Node& node) { return rules().reshapes_in_place(node.op); })) {}

  ArgList run(const ArgList& arguments) {
    decline_if(arguments.size() != graph_.inputs.size(), "a nested graph takes another number of inputs");
    for (std::size_t i = 0; i < arguments.size(); ++i) objects_[graph_.inputs[i]] = Tensor::of(arguments[i]);
    checks_offsets_ = offsets_compare(arguments);
    for (const ir::Node& node : graph_.nodes) naming("", node, [&] { step(node); });
    if (checks_at_end_) {
      for (const ir::Node& node : graph_.nodes) naming("", node, [&] { check(node); });
    }
    return resolved(graph_.outputs);
  }

 private:
  void resolve(Arg& arg) const {
    ir::each_atom(arg, [&](Arg& atom) {
      if (!atom.is_value()) return;
      const Tensor x = objects_[atom.value()];
      atom = x ? current(object_of(x)) : x;
    });
  }

  ArgList resolved(ArgList args) const {
    for (Arg& arg : args) resolve(arg);
    return args;
  }

  void step(const ir::Node& node) {
    Tracing& trace = tracing();
    trace.origin = origin_of(node.origin, phase_);
    trace.recorded = node.results.empty() ? nullptr : &graph_.type(node.results[0]);
    trace.tape.enter(node);
    const auto first_new = static_cast<ir::ValueId>(trace.values.size());
    const Tensors results = call(node);
    trace.tape.check_complete();
    for (std::size_t i = 0; i < std::min(results.size(), node.results.size()); ++i)
      objects_[node.results[i]] = results[i];
    if (checks_at_end_) return;
    check(node);
    // Dynamo's way to write the same type makes later sizes equal without a guard.
    for (const ir::ValueId id : node.results) {
      const Tensor x = objects_[id];
      if (!x || x->object->id < first_new) continue;
      x->type.sizes = graph_.type(id).sizes;
      x->type.strides = graph_.type(id).strides;
    }
  }

  Tensors call(const ir::Node& node) const {
    const ArgList args = resolved(node.args);
    if (!node.regions.empty()) return call_with_regions(node, args, phase_);
    check_devices(node, graph_);
    if (node.op == ir::constant_op) return {constant(node)};
    if (node.op == "method.item") return item(node, args);
    std::vector<ir::Keyword> keywords = node.keywords;
    for (ir::Keyword& keyword : keywords) resolve(keyword.value);
    if (std::optional<Tensors> results = call_foreach(node.op, args, keywords)) return std::move(*results);
    return rules().call(node.op, args, keywords);
  }

  Tensor constant(const ir::Node& node) const {
    const Tensor x = emit(node.op, node.args, graph_.type(node.results.at(0)));
    x->read_only = "a constant";
    return x;
  }

  /// Binds the symbol that stands for a Python float that Dynamo has made an input. Later nodes use the symbol.
  Tensors item(const ir::Node& node, const ArgList& args) const {
    const Type& type = graph_.type(node.results.at(0));
    decline_if(type.kind != ir::TypeKind::number || type.value.fn() != ir::Fn::fsymbol, "the number is no float");
    return emit_all("aten._local_scalar_dense.default", args, {type});
  }

  void check(const ir::Node& node) const {
    for (const ir::ValueId id : node.results) {
      const Type& recorded = graph_.type(id);
      const Tensor x = objects_[id] ? object_of(objects_[id]) : Tensor();
      if (x ? agrees(x, recorded, checks_offsets_) : !recorded.is_tensor()) continue;
      decline("the rule gives " + ir::to_string(x ? x.type() : Type::none()) + ", but Dynamo recorded " +
              ir::to_string(recorded));
    }
  }

  const ir::Graph& graph_;
  ir::Phase phase_;
  /// By Dynamo's `ValueId`.
  Tensors objects_;
  /// Dynamo records each tensor as it is at the end, which differs if an op such as `t_` has changed its shape.
  bool checks_at_end_;
  bool checks_offsets_ = false;
};

}  // namespace

ArgList interpret(const ir::Graph& graph, const ArgList& arguments, ir::Phase phase) {
  return Interpreter(graph, phase).run(arguments);
}

}  // namespace fxfarm::frontend
