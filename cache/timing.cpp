#include "cache/timing.hpp"

#include <fmt/format.h>

#include "ir/error.hpp"
#include "ir/timing.hpp"

namespace fxfarm::cache {
namespace {

constexpr std::string_view remedy = "Give it one with register_pass(uuid=...) or a uuid() method";

std::string lacks_uuid(const ir::PassIdentity& pass) {
  return fmt::format("the {} pass {} has no UUID", ir::name_of(pass.stage), pass.name);
}

}  // namespace

Arbitration arbitrate(ir::PreGradTiming wanted, std::span<const ir::PassIdentity> passes) {
  const ir::Timing timing = ir::choose_timing(wanted, passes);
  if (timing.forbidden_by) {
    throw ir::Error(ir::ErrorKind::pass, fmt::format("pre_grad_pass_timing is 'late', but {}. {}, or choose 'early'.",
                                                     lacks_uuid(passes[*timing.forbidden_by]), remedy));
  }
  Arbitration result{.timing = timing.chosen};
  for (const ir::PassIdentity& pass : passes) {
    if (pass.uuid) continue;
    const std::string lack = lacks_uuid(pass);
    if (pass.stage != ir::Stage::pre_grad) {
      result.bypass = result.bypass ? *result.bypass + "; " + lack : lack;
      result.warnings.push_back(fmt::format("{}, so every compile bypasses the cache. {}.", lack, remedy));
    } else if (wanted == ir::PreGradTiming::default_) {
      result.warnings.push_back(
          fmt::format("{}, so the pre-grad passes run early, before every cache lookup. {}.", lack, remedy));
    }
  }
  return result;
}

}  // namespace fxfarm::cache
