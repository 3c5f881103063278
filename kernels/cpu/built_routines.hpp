// The routines that products, attention and transpositions call. They take every size at run time, so they are compiled
// when fxfarm is built, and a product costs no more to compile than its epilogue.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "ir/arg.hpp"
#include "ir/target.hpp"

namespace fxfarm::kernels::products {

struct BuiltRoutine {
  ir::Target target;
  std::string_view symbol;
  std::string_view object;
};

/// Each comes before those that it calls. main.cpp writes the definition.
std::span<const BuiltRoutine> built_routines();

/// The objects of the routines that `objects` call, directly or not.
std::vector<ir::Bytes> routines_for(std::span<const ir::Bytes> objects, ir::Target target);

}  // namespace fxfarm::kernels::products
