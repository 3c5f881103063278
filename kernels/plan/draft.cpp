#include "kernels/plan/draft.hpp"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "ir/checked.hpp"
#include "ir/ops.hpp"
#include "ir/scans.hpp"
#include "kernels/fusion/clustering.hpp"
#include "kernels/fusion/groups.hpp"
#include "kernels/lowering/emit.hpp"
#include "kernels/lowering/views.hpp"
#include "kernels/lowering/write_ops.hpp"
#include "kernels/plan/products.hpp"

namespace fxfarm::kernels {
namespace {

/// Enough to tell kernels apart in a profile.
constexpr std::size_t max_name_parts = 6;

/// The distinct ops of a group, such as "add_mul_sum".
std::string kernel_name(const Roles& roles) {
  std::vector<std::string_view> parts;
  std::string name;
  for (std::size_t at = 0; at < roles.of_node.size() && parts.size() < max_name_parts; ++at) {
    if (roles.of_node[at] != Role::inlined && roles.of_node[at] != Role::defined) continue;
    std::string_view op = roles.graph.nodes[at].op;
    op.remove_prefix(op.find_first_not_of('_', op.find('.') + 1));
    op = op.substr(0, op.find_last_not_of('_', op.find('.') - 1) + 1);
    const bool is_mere_number = op == "scalar_tensor" && roles.of_node[at] == Role::inlined;
    if (is_mere_number || std::ranges::count(parts, op) > 0) continue;
    parts.push_back(op);
    name.append(name.empty() ? "" : "_").append(op);
  }
  return name;
}

struct LoweredGroup {
  BoundKernel bound;
  std::string name;
};

/// Nothing unless the region is one nest that computes each output once, which a pass may have spoilt.
std::optional<LoweredGroup> lower_group(const ir::Graph& region, const Sizes& sizes) {
  const Roles roles = assign_roles(region, sizes);
  std::vector<Action> actions = cluster_graph(roles);
  if (actions.size() != 1 || actions[0].call) return std::nullopt;
  Action& action = actions[0];
  if (!std::ranges::is_permutation(ir::values_in(region.outputs), action.outputs) ||
      region.outputs.size() != action.outputs.size()) {
    return std::nullopt;
  }
  const bool parallel = may_use_threads(region.nodes[action.cluster.definitions[0].nodes.back()]);
  LoweredGroup group{emit_kernel(region, std::move(action.cluster), action.outputs, sizes), kernel_name(roles)};
  group.bound.kernel.parallel = parallel;
  return group;
}

std::size_t rough_hash(const ir::Graph& region) {
  std::size_t hash = 0;
  for (const ir::Type& type : region.types) {
    hash = ir::mix_hash(hash, ir::hash_of(type.offset));
    for (int dim = 0; dim < type.rank(); ++dim) {
      hash = ir::mix_hash(ir::mix_hash(hash, ir::hash_of(type.sizes[dim])), ir::hash_of(type.strides[dim]));
    }
  }
  for (const ir::Node& node : region.nodes) {
    hash = ir::mix_hash(hash, std::hash<std::string>()(node.op) + std::hash<std::string>()(node.origin.source));
    for (const ir::Arg& arg : node.args) hash = ir::mix_hash(hash, ir::hash_of(arg));
  }
  return hash;
}

StepKind step_kind(const ir::Node& node) {
  if (node.op == ir::constant_op) return StepKind::constant;
  if (node.op == ir::cond_op) return StepKind::branch;
  return node.op == ir::while_op || ir::is_scan(node.op) ? StepKind::loop : StepKind::call;
}

class Drafter {
 public:
  Drafter(const Sizes& sizes, const RegionPlanner& plan_region) : sizes_(sizes), plan_region_(plan_region) {}

  Draft run(const ir::Graph& graph) {
    draft_.plan = {.types = graph.types, .inputs = graph.inputs, .outputs = graph.outputs};
    std::vector<ValueId> same(graph.types.size());
    std::iota(same.begin(), same.end(), 0);
    add_nodes(graph, same);
    return std::move(draft_);
  }

 private:
  /// `names` gives the plan's value for each of the graph's.
  void add_nodes(const ir::Graph& graph, const std::vector<ValueId>& names) {
    for (const ir::Node& node : graph.nodes) {
      ir::Step step{.kind = step_kind(node), .args = node.args};
      for (const ValueId result : node.results) step.results.push_back(names[result]);
      for (ir::Arg& arg : step.args) {
        ir::each_atom(arg, [&](ir::Arg& atom) {
          if (atom.is_value()) atom = ir::Ref{names[atom.value()]};
        });
      }
      if (node.op == ir::fused_op) {
        add_group(node.regions[0], step);
      } else if (is_described_view(graph, node, sizes_)) {
        for (const ValueId result : step.results) add_view(step.args[0].value(), result);
      } else if (std::optional<DraftKernel> product = products::lower(node, step, draft_.plan, sizes_)) {
        step.kernel = static_cast<std::int32_t>(draft_.kernels.size());
        draft_.kernels.push_back(std::move(*product));
        draft_.plan.steps.push_back(std::move(step));
      } else {
        add_call(node, std::move(step));
      }
    }
  }

  ValueId add_value(ir::Type type) {
    draft_.plan.types.push_back(std::move(type));
    return static_cast<ValueId>(draft_.plan.types.size()) - 1;
  }

  void add_view(ValueId base, ValueId view) {
    draft_.plan.steps.push_back({.kind = StepKind::view, .results = {view}, .operands = {base}});
  }

  void add_call(const ir::Node& node, ir::Step step) {
    if (step.kind == StepKind::call || ir::is_scan(node.op)) {
      step.op = node.op;
      step.mutates = node.mutates;
      step.view = ir::is_view(node);
    }
    if (in_place_overload(node.op)) draft_.scatters.emplace(step.results.at(0), node);
    for (const ir::Graph& region : node.regions) step.regions.push_back(plan_region_(region));
    draft_.plan.steps.push_back(std::move(step));
  }

  /// Layers repeat, so most groups have been seen before.
  const std::optional<LoweredGroup>& lowered(const ir::Graph& region) {
    auto& bucket = seen_[rough_hash(region)];
    const auto found = std::ranges::find(bucket, region, &Seen::region);
    return (found != bucket.end() ? *found : bucket.emplace_back(Seen{region, lower_group(region, sizes_)})).group;
  }

  void add_group(const ir::Graph& region, const ir::Step& call) {
    const auto& group = lowered(region);
    if (!group) return add_ungrouped(region, call);
    ir::Step step{.kind = StepKind::kernel,
                  .results = call.results,
                  .kernel = static_cast<std::int32_t>(draft_.kernels.size()),
                  .scalars = group->bound.scalars};
    for (const auto& [value, offset] : group->bound.operands) {
      const auto input = std::ranges::find(region.inputs, value) - region.inputs.begin();
      const auto output = std::ranges::find(region.outputs, ir::Arg(ir::Ref{value})) - region.outputs.begin();
      const ValueId whole = input < std::ssize(region.inputs) ? call.args[input].value() : call.results[output];
      const ir::KernelBuffer& buffer = group->bound.kernel.buffers[step.operands.size()];
      step.operands.push_back(offset == 0 ? whole : add_slice(whole, offset, buffer.elements));
    }
    DraftKernel& kernel = draft_.kernels.emplace_back(DraftKernel{group->bound.kernel, group->name});
    for (const ir::Node& node : region.nodes) {
      kernel.fusible = kernel.fusible && may_fuse(node);
      const std::string& source = node.origin.source;
      if (!source.empty() && std::ranges::count(kernel.sources, source) == 0) kernel.sources.push_back(source);
    }
    draft_.plan.steps.push_back(std::move(step));
  }

  ValueId add_slice(ValueId whole, std::int64_t offset, const ir::Expr& elements) {
    const ir::Type& type = draft_.plan.types[whole];
    const ValueId slice =
        add_value({.dtype = type.dtype, .sizes = {elements}, .strides = {1}, .offset = type.offset + offset});
    add_view(whole, slice);
    return slice;
  }

  /// Plans the inside of a group like any graph. Its new groups are smaller, so this ends.
  void add_ungrouped(const ir::Graph& region, const ir::Step& call) {
    const ir::Graph graph = group_nodes(region, sizes_);
    const std::vector<ValueId> roots = ir::storage_roots(graph);
    std::vector<ValueId> names(graph.types.size(), -1);
    for (std::size_t k = 0; k < graph.inputs.size(); ++k) names[graph.inputs[k]] = call.args[k].value();
    for (const ir::Node& node : graph.nodes) {
      for (const ValueId result : node.results) {
        ir::Type type = graph.type(result);
        if (roots[result] != result) type.offset = type.offset + draft_.plan.types[names[roots[result]]].offset;
        names[result] = add_value(std::move(type));
      }
    }
    add_nodes(graph, names);
    for (std::size_t k = 0; k < graph.outputs.size(); ++k) add_view(names[graph.outputs[k].value()], call.results[k]);
  }

  struct Seen {
    ir::Graph region;
    std::optional<LoweredGroup> group;
  };

  const Sizes& sizes_;
  const RegionPlanner& plan_region_;
  Draft draft_;
  std::unordered_map<std::size_t, std::vector<Seen>> seen_;
};

}  // namespace

Draft draft_plan(const ir::Graph& graph, const Sizes& sizes, const RegionPlanner& plan_region) {
  return Drafter(sizes, plan_region).run(graph);
}

}  // namespace fxfarm::kernels
