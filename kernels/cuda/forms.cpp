#include "kernels/cuda/forms.hpp"

#include <algorithm>

#include "ir/error.hpp"
#include "kernels/cuda/backend.hpp"
#include "kernels/cuda/grid_builder.hpp"
#include "kernels/cuda/memory_order.hpp"

namespace fxfarm::kernels::cuda {
namespace {

void add_needs_of(const Dataflow& flow, const Schedule& schedule, ir::KernelForm& launch) {
  launch.blocks.resize(std::max(launch.blocks.size(), schedule.blocks.size()));
  for (std::size_t grid = 0; grid < schedule.blocks.size(); ++grid)
    launch.blocks[grid] = launch.blocks[grid] + schedule.blocks[grid];
  launch.scratch_bytes = launch.scratch_bytes + scratch_share(schedule);
  const Walk& walk = schedule.widest();
  if (walk.lanes == 1) return;
  for (const Expr& number : schedule.multiples) {
    launch.condition = launch.condition * Expr::apply(ir::Fn::eq, {ir::mod(number, walk.lanes), 0});
  }
  for (const int k : schedule.live) {
    if (!is_access(flow[k]) || !is_consecutive(flow, k, walk.loops.back())) continue;
    std::int32_t& alignment = launch.alignments[flow[k].buffer];
    alignment = std::max(alignment, std::min(walk.lanes * ir::byte_size(flow[k].dtype), access_bytes));
  }
}

Form form_of(const ir::Kernel& kernel, std::span<const Dataflow> flows, const SizeClass& sizes, Accesses accesses) {
  Form form{{.condition = sizes.condition, .alignments = std::vector<std::int32_t>(kernel.buffers.size(), 1)}};
  if (kernel.batched) form.launch.calls = ir::most_launch_words / words_of(kernel);
  for (const Dataflow& flow : flows) {
    add_needs_of(flow, form.schedules.emplace_back(schedule_nest(flow, sizes.sizes, accesses)), form.launch);
  }
  return form;
}

bool has_vectors(const Form& form) {
  return std::ranges::any_of(form.schedules, [](const Schedule& schedule) { return schedule.widest().lanes > 1; });
}

/// Whether vectors suit only some sizes that are not known. Those of a family mostly do, since its members are alike.
bool depends_on_sizes(const Form& form, std::span<const Dataflow> flows) {
  return std::ranges::any_of(form.schedules, [&](const Schedule& schedule) {
    return std::ranges::any_of(schedule.multiples, [&](const Expr& number) { return !flows[0].typical_value(number); });
  });
}

}  // namespace

Expr scratch_share(const Schedule& schedule) {
  return schedule.scratch_bytes == 0 ? 0 : ir::ceil_div(schedule.scratch_bytes, access_bytes) * access_bytes;
}

std::vector<Dataflow> flows_of(const ir::Kernel& kernel) {
  codegen::check_scalars(kernel);
  if (kernel.product || kernel.attention) throw ir::Error(ir::ErrorKind::invalid, "a GPU has no generated products");
  if (words_of(kernel) > ir::most_launch_words)
    throw ir::Error(ir::ErrorKind::limit, "a kernel has too many arguments");
  std::vector<Dataflow> flows;
  for (const ir::Nest& nest : kernel.nests) flows.emplace_back(kernel.buffers, nest, kernel.known_scalars);
  return flows;
}

std::vector<Form> choose_forms(const ir::Kernel& kernel, std::span<const Dataflow> flows) {
  // The calls of a batch fill the GPU together.
  const std::vector<SizeClass> classes =
      kernel.batched || flows.empty() ? std::vector<SizeClass>(1) : size_classes(flows[0]);
  std::vector<Form> forms;
  for (const SizeClass& sizes : classes) {
    Form wide = form_of(kernel, flows, sizes, Accesses::vectors);
    const bool may_not_suit = depends_on_sizes(wide, flows);
    if (!has_vectors(wide)) {
      forms.push_back(std::move(wide));
      continue;
    }
    // Rows of any length have three classes already, and are quick enough by elements.
    if (!may_not_suit || classes[0].sizes != RowSizes::brief) forms.push_back(std::move(wide));
    forms.push_back(form_of(kernel, flows, sizes, may_not_suit ? Accesses::elements : Accesses::plain));
  }
  return forms;
}

std::vector<ir::KernelForm> forms(const ir::Kernel& kernel) {
  std::vector<ir::KernelForm> launches;
  for (Form& form : choose_forms(kernel, flows_of(kernel))) launches.push_back(std::move(form.launch));
  return launches;
}

}  // namespace fxfarm::kernels::cuda
