// The `_foreach_` ops. On the CPU each is a loop over a plain op, whose rule therefore serves it.
#pragma once

#include <optional>
#include <string_view>

#include "frontend/tensor.hpp"

namespace fxfarm::frontend {

/// Runs a call of a `_foreach_` op, or declines. Gives nothing for any other op.
std::optional<Tensors> call_foreach(std::string_view op, const ArgList& args, const std::vector<ir::Keyword>& keywords);

}  // namespace fxfarm::frontend
