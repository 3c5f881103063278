#include "passes/pipeline/run.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <unordered_map>

#include "ir/checked.hpp"
#include "ir/error.hpp"
#include "ir/ops.hpp"
#include "ir/parts.hpp"
#include "ir/verify.hpp"
#include "kernels/plan/draft.hpp"
#include "kernels/products/score_function.hpp"
#include "passes/partition/partition.hpp"

namespace fxfarm::passes {
namespace {

using OpCounts = std::unordered_map<std::string, std::int32_t>;

const Pass partitioner{.name = "partition",
                       .stage = ir::Stage::partition,
                       .built_in = true,
                       .run_on_program = [](ir::Program& program, const PassContext&) {
                         partition(program);
                         return program.backward.has_value();
                       }};

bool has_parts(const ir::Graph& graph) { return std::ranges::count(graph.nodes, ir::part_op, &ir::Node::op) > 0; }

void count_ops(const ir::Graph& graph, OpCounts& counts) {
  for (const ir::Node& node : graph.nodes) {
    if (node.op == ir::part_op) count_ops(node.regions[0], counts);
    ++counts[node.op];
  }
}

/// Changes with anything that a pass on plans does.
std::size_t outline_of(const ir::Plan& plan) {
  std::size_t hash = 0;
  for (const ir::Step& step : plan.steps) {
    hash = ir::mix_hash(hash, step.op.size() + (step.joins_next ? 1 : 0));
    for (const ir::ValueId operand : step.operands) hash = ir::mix_hash(hash, operand);
  }
  return hash;
}

/// A kernel's region belongs to its node: a pass that cares looks inside by itself. The built-in passes leave
/// frozen constants to ATen, and the nodes between the parts of a backward graph to the runtime.
bool run_nested(const Pass& pass, ir::Graph& graph, const PassContext& context) {
  bool changed = false;
  for (ir::Node& node : graph.nodes) {
    const bool is_kernel = node.op == ir::fused_op || node.op == kernels::products::tiled_flex_op;
    if (is_kernel || (pass.built_in && node.op == ir::prepared_op)) continue;
    for (ir::Graph& region : node.regions) changed |= run_nested(pass, region, context);
  }
  return (!(pass.built_in && has_parts(graph)) && pass.run(graph, context)) || changed;
}

class Driver {
 public:
  Driver(ir::Program& program, const Goal& goal) : program_(program), goal_(goal) {}

  /// A pass on plans waits for `finish`.
  void run(const Pass& pass) {
    if (pass.only_for_cpus && ir::info(goal_.target).device != ir::Device::cpu) return;
    if (pass.run_on_plan != nullptr) return on_plans_.push_back(&pass);
    if (!counts_) counts_ = count();
    ir::PassRun& record = outcome_.runs.emplace_back(ir::PassRun{pass.stage, pass.name});
    observe(record, [&](const PassContext& context) {
      return pass.built_in ? run_plain(pass, context) : run_plugin(pass, context);
    });
    if (!record.changed) return;
    for (const auto& [op, before] : *counts_) record.op_changes[op] = -before;
    counts_ = count();
    for (const auto& [op, after] : *counts_) record.op_changes[op] += after;
    std::erase_if(record.op_changes, [](const auto& change) { return change.second == 0; });
  }

  /// Numbers the values anew, so that equal graphs leave with equal numbering.
  Outcome finish() {
    ir::compact(program_.graph);
    if (program_.backward) ir::compact(*program_.backward);
    if (on_plans_.empty()) return std::move(outcome_);
    const std::size_t first = outcome_.runs.size();
    for (const Pass* pass : on_plans_) outcome_.runs.push_back({pass->stage, pass->name});
    outcome_.planned = kernels::plan(program_, goal_.target, [&](kernels::Draft& draft) {
      draft.deterministic = goal_.state.deterministic;
      for (std::size_t k = 0; k < on_plans_.size(); ++k) {
        observe(outcome_.runs[first + k], [&](const PassContext&) {
          const std::size_t before = outline_of(draft.plan);
          on_plans_[k]->run_on_plan(draft);
          return outline_of(draft.plan) != before;
        });
      }
    });
    return std::move(outcome_);
  }

 private:
  OpCounts count() const {
    OpCounts counts;
    count_ops(program_.graph, counts);
    if (program_.backward) count_ops(*program_.backward, counts);
    return counts;
  }

  void observe(ir::PassRun& record, const std::function<bool(const PassContext&)>& work) const {
    const auto decline = [&](const ir::Node& node, std::string_view reason) {
      ++record.declined[fmt::format("{}: {}", node.op, reason)];
    };
    const auto start = std::chrono::steady_clock::now();
    record.changed |= work({program_, goal_.options, goal_.target, goal_.state, decline});
    record.seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  bool run_plain(const Pass& pass, const PassContext& context) const {
    if (pass.run_on_program != nullptr) return pass.run_on_program(program_, context);
    const bool changed = run_nested(pass, program_.graph, context);
    return (program_.backward && run_nested(pass, *program_.backward, context)) || changed;
  }

  bool run_plugin(const Pass& pass, const PassContext& context) const {
    std::string_view outcome = "failed";
    try {
      const bool changed = run_plain(pass, context);
      outcome = "left an invalid graph";
      ir::verify(program_);
      return changed;
    } catch (const std::bad_alloc&) {
      throw;  // Another worker may have more memory.
    } catch (const std::exception& error) {
      throw ir::Error(ir::ErrorKind::pass, fmt::format("the pass '{}' {}: {}", pass.name, outcome, error.what()));
    }
  }

  ir::Program& program_;
  const Goal& goal_;
  std::optional<OpCounts> counts_;
  std::vector<const Pass*> on_plans_;
  Outcome outcome_;
};

std::vector<const Pass*> passes_named(const std::string& name, const PassSet& known) {
  if (name == partitioner.name) return {&partitioner};
  std::vector<const Pass*> found;
  for (const auto& pass : known) {
    if (pass->name == name) return {pass.get()};
    if (pass->built_in && ir::name_of(pass->stage) == name) found.push_back(pass.get());
  }
  if (!found.empty()) return found;
  throw ir::Error(ir::ErrorKind::usage, fmt::format("there is no pass '{}'; `fxfarm passes` lists them", name));
}

}  // namespace

Outcome run_stage(ir::Stage stage, ir::Program& program, const PassSet& passes, const Goal& goal) {
  const auto is_due = [&](const auto& pass) { return pass->stage == stage; };
  if (stage == ir::Stage::pre_grad && std::ranges::none_of(passes, is_due)) return {};
  Driver driver(program, goal);
  if (stage == ir::Stage::partition) driver.run(partitioner);
  for (const auto& pass : passes) {
    if (is_due(pass)) driver.run(*pass);
  }
  if (stage == ir::Stage::post_grad) drop_unread_saved_values(program);
  return driver.finish();
}

Outcome run_named(const std::vector<std::string>& names, ir::Program& program, const Registry& registry,
                  const Goal& goal) {
  const PassSet known = registry.all();
  Driver driver(program, goal);
  for (const std::string& name : names) {
    for (const Pass* pass : passes_named(name, known)) {
      const bool is_too_early =
          pass->stage == ir::Stage::fusion && pass->built_in && program.level != ir::Level::partitioned;
      if (is_too_early || (pass->stage == ir::Stage::pre_grad) != (program.level == ir::Level::dynamo)) {
        throw ir::Error(ir::ErrorKind::usage,
                        fmt::format("the pass '{}' does not run on a {} program", name, ir::name_of(program.level)));
      }
      driver.run(*pass);
      ir::verify(program);
    }
  }
  return driver.finish();
}

}  // namespace fxfarm::passes
