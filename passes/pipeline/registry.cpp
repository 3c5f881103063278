#include "passes/registry.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "ir/error.hpp"
#include "ir/ordering.hpp"
#include "passes/pipeline/run.hpp"

namespace fxfarm::passes {
namespace {

bool has(const std::vector<std::string>& names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

std::string names_of(const PassSet& passes) {
  std::vector<std::string> names;
  for (const auto& pass : passes) {
    if (!has(names, pass->name)) names.push_back(pass->name);
  }
  return fmt::format("{}", fmt::join(names, ", "));
}

/// Where no constraint decides, plug-ins run before the built-in passes, which would take apart the ops that they look
/// for. Among themselves they go by name, since workers may have loaded them in different orders.
PassSet in_running_order(PassSet waiting) {
  std::ranges::stable_sort(
      waiting, [](const auto& a, const auto& b) { return !a->built_in && (b->built_in || a->name < b->name); });
  std::vector<ir::PassPlace> places;
  for (const auto& pass : waiting) places.push_back({pass->stage, pass->name, pass->before, pass->after});
  const ir::Ordering ordering = ir::order_passes(places, ir::Blocked::lets_others_pass);
  PassSet ordered;
  for (const std::size_t position : ordering.order) ordered.push_back(std::move(waiting[position]));
  if (ordering.cycle.empty()) return ordered;
  std::erase_if(waiting, [](const auto& pass) { return !pass || pass->built_in; });
  throw ir::Error(ir::ErrorKind::usage, "`before` and `after` form a cycle among the passes " + names_of(waiting));
}

void check_neighbours(const Pass& pass, const PassSet& known) {
  for (const auto* names : {&pass.before, &pass.after}) {
    for (const std::string& name : *names) {
      if (std::ranges::none_of(known,
                               [&](const auto& other) { return other->stage == pass.stage && other->name == name; })) {
        throw ir::Error(ir::ErrorKind::usage, fmt::format("pass '{}' is ordered against '{}', which is no {} pass",
                                                          pass.name, name, ir::name_of(pass.stage)));
      }
    }
  }
}

}  // namespace

Registry::Registry() {
  for (Pass& pass : built_in_passes()) add(std::move(pass));
}

void Registry::add(Pass pass) {
  using enum ir::Stage;
  const auto refuse = [&](std::string_view why) {
    throw ir::Error(ir::ErrorKind::usage, fmt::format("cannot register the pass '{}': {}", pass.name, why));
  };
  if (pass.name.empty() || pass.name.find(',') != std::string::npos) refuse("a name is not empty and has no comma");
  if (!pass.run && !pass.built_in) refuse("it has no function");
  if (pass.stage != pre_grad && pass.stage != joint && pass.stage != post_grad && pass.stage != fusion) {
    refuse("its stage must be pre_grad, joint, post_grad or fusion");
  }
  if (pass.stage == fusion && !pass.built_in) pass.after.emplace_back("group_nodes");
  for (const auto& other : passes_) {
    if (other->stage == pass.stage && other->name == pass.name) refuse("its stage has a pass of that name");
  }
  passes_.push_back(std::make_shared<const Pass>(std::move(pass)));
}

PassSet Registry::all() const { return in_running_order(passes_); }

PassSet Registry::select(const ir::Options& options) const {
  const auto require = [&](const std::vector<std::string>& names, ir::ErrorKind kind, std::string_view option) {
    for (const std::string& name : names) {
      if (std::ranges::any_of(passes_, [&](const auto& pass) { return pass->name == name; })) continue;
      throw ir::Error(kind, fmt::format("{} names '{}', but the passes are {}", option, name, names_of(passes_)));
    }
  };
  require(options.disable_passes, ir::ErrorKind::usage, "disable_passes");
  require(options.farm_passes, ir::ErrorKind::pass, "farm_passes");

  PassSet chosen = passes_;
  std::erase_if(chosen, [&](const auto& pass) { return !pass->built_in && !has(options.farm_passes, pass->name); });
  for (const auto& pass : chosen) check_neighbours(*pass, passes_);
  // Ordered before any is disabled, so that the others keep their places.
  chosen = in_running_order(std::move(chosen));
  std::erase_if(chosen, [&](const auto& pass) {
    if (!has(options.disable_passes, pass->name)) return false;
    if (pass->required)
      throw ir::Error(ir::ErrorKind::usage, fmt::format("the pass '{}' cannot be disabled", pass->name));
    return true;
  });
  return chosen;
}

}  // namespace fxfarm::passes
