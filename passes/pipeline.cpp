#include "passes/pipeline.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <unordered_map>

#include "ir/error.hpp"
#include "ir/ops.hpp"
#include "ir/verify.hpp"
#include "passes/partition/partition.hpp"

namespace fxfarm::passes {
namespace {

constexpr const char* partition_name = "partition";

using OpCounts = std::unordered_map<std::string, std::int32_t>;

OpCounts count_ops(const ir::Program& program) {
  OpCounts counts;
  for (const ir::Node& node : program.graph.nodes) ++counts[node.op];
  if (!program.backward) return counts;
  for (const ir::Node& node : program.backward->nodes) ++counts[node.op];
  return counts;
}

ir::PassRun observed(ir::Stage stage, const std::string& name, const ir::Program& program,
                     const std::function<bool()>& run) {
  const OpCounts before = count_ops(program);
  const auto start = std::chrono::steady_clock::now();
  ir::PassRun record{.stage = stage, .name = name, .changed = run()};
  record.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  if (!record.changed) return record;
  for (const auto& [op, count] : count_ops(program)) record.op_changes[op] = count;
  for (const auto& [op, count] : before) record.op_changes[op] -= count;
  std::erase_if(record.op_changes, [](const auto& change) { return change.second == 0; });
  return record;
}

/// A fusion group's region belongs to its node: a pass that cares looks inside by itself.
bool run_nested(const Pass& pass, ir::Graph& graph, const PassContext& context) {
  bool changed = false;
  for (ir::Node& node : graph.nodes) {
    if (node.op == ir::fused_op) continue;
    for (ir::Graph& region : node.regions) changed |= run_nested(pass, region, context);
  }
  return pass.run(graph, context) || changed;
}

bool run_on_graphs(const Pass& pass, ir::Program& program, const ir::Options& options) {
  const PassContext context{program, options};
  const bool changed = run_nested(pass, program.graph, context);
  return (program.backward && run_nested(pass, *program.backward, context)) || changed;
}

bool run_plugin(const Pass& pass, ir::Program& program, const ir::Options& options) {
  std::string_view outcome = "failed";
  try {
    const bool changed = run_on_graphs(pass, program, options);
    outcome = "left an invalid graph";
    ir::verify(program);
    return changed;
  } catch (const std::bad_alloc&) {
    throw;  // Another worker may have more memory.
  } catch (const std::exception& error) {
    throw ir::Error(ir::ErrorKind::pass, fmt::format("the pass '{}' {}: {}", pass.name, outcome, error.what()));
  }
}

ir::PassRun run_pass(const Pass& pass, ir::Program& program, const ir::Options& options) {
  return observed(pass.stage, pass.name, program, [&] {
    return pass.built_in ? run_on_graphs(pass, program, options) : run_plugin(pass, program, options);
  });
}

ir::PassRun run_partitioner(ir::Program& program) {
  return observed(ir::Stage::partition, partition_name, program, [&] {
    partition(program);
    return program.backward.has_value();
  });
}

void compact(ir::Program& program) {
  ir::compact(program.graph);
  if (program.backward) ir::compact(*program.backward);
}

}  // namespace

std::vector<ir::PassRun> run_stage(ir::Stage stage, ir::Program& program, const PassSet& passes,
                                   const ir::Options& options) {
  std::vector<ir::PassRun> runs;
  if (stage == ir::Stage::partition) runs.push_back(run_partitioner(program));
  for (const auto& pass : passes) {
    if (pass->stage == stage) runs.push_back(run_pass(*pass, program, options));
  }
  if (stage == ir::Stage::post_grad) drop_unread_saved_values(program);
  // Also when nothing changed, so that equal graphs leave with equal numbering.
  if (stage != ir::Stage::pre_grad || !runs.empty()) compact(program);
  return runs;
}

std::vector<ir::PassRun> run_named(const std::vector<std::string>& names, ir::Program& program,
                                   const Registry& registry, const ir::Options& options) {
  const PassSet known = registry.all();
  std::vector<ir::PassRun> runs;
  for (const std::string& name : names) {
    const auto pass = std::ranges::find_if(known, [&](const auto& candidate) { return candidate->name == name; });
    if (pass == known.end() && name != partition_name) {
      throw ir::Error(ir::ErrorKind::usage, fmt::format("there is no pass '{}'; `fxfarm passes` lists them", name));
    }
    const bool wants_dynamo = pass != known.end() && (*pass)->stage == ir::Stage::pre_grad;
    if (wants_dynamo != (program.level == ir::Level::dynamo)) {
      throw ir::Error(ir::ErrorKind::usage,
                      fmt::format("the pass '{}' does not run on a {} program", name, ir::name_of(program.level)));
    }
    runs.push_back(pass == known.end() ? run_partitioner(program) : run_pass(**pass, program, options));
    ir::verify(program);
  }
  compact(program);
  return runs;
}

}  // namespace fxfarm::passes
