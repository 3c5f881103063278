#include "kernels/planner.hpp"

#include "ir/ops.hpp"
#include "kernels/plan/memory.hpp"

namespace fxfarm::kernels {
namespace {

bool is_plain_view(const ir::Graph& graph, const ir::Node& node) {
  if (ir::kind_of(node) != ir::OpKind::view) return false;
  const ir::Type& base = graph.type(node.args[0]);
  for (ir::ValueId result : node.results) {
    if (graph.type(result).exotic || graph.type(result).dtype != base.dtype) return false;
  }
  return !base.exotic;
}

ir::StepKind step_kind(const ir::Node& node) {
  if (node.op == ir::constant_op) return ir::StepKind::constant;
  if (node.op == ir::cond_op) return ir::StepKind::branch;
  return node.op == ir::while_op ? ir::StepKind::loop : ir::StepKind::call;
}

ir::Plan plan_graph(const ir::Graph& graph) {
  ir::Plan plan{.types = graph.types, .inputs = graph.inputs, .outputs = graph.outputs};
  for (const ir::Node& node : graph.nodes) {
    if (is_plain_view(graph, node)) {
      for (ir::ValueId result : node.results) {
        plan.steps.push_back({.kind = ir::StepKind::view, .results = {result}, .operands = {node.args[0].value()}});
      }
      continue;
    }
    ir::Step step{.kind = step_kind(node), .results = node.results, .args = node.args};
    if (step.kind == ir::StepKind::call) {
      step.op = node.op;
      step.mutates = node.mutates;
      step.view = ir::is_view(node);
    }
    for (const ir::Graph& region : node.regions) step.regions.push_back(plan_graph(region));
    plan.steps.push_back(std::move(step));
  }
  plan_memory(plan);
  return plan;
}

}  // namespace

void fuse(ir::Program& /*program*/, ir::Target /*target*/, const ir::Options& /*options*/) {}

Planned plan(const ir::Program& program, ir::Target target, const ir::Options& /*options*/) {
  Planned planned{.artifact = {.target = target,
                               .symbols = program.symbols,
                               .guards = program.guards,
                               .convention = program.convention,
                               .forward = plan_graph(program.graph)}};
  if (program.backward) planned.artifact.backward = plan_graph(*program.backward);
  return planned;
}

}  // namespace fxfarm::kernels
