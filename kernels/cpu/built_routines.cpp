#include "kernels/cpu/built_routines.hpp"

#include <algorithm>

namespace fxfarm::kernels::products {

std::vector<ir::Bytes> routines_for(std::span<const ir::Bytes> objects, ir::Target target) {
  std::vector<ir::Bytes> called;
  for (const BuiltRoutine& routine : built_routines()) {
    // An object's string table names all that it calls.
    const auto calls = [&](const ir::Bytes& object) { return object.data.find(routine.symbol) != std::string::npos; };
    if (routine.target == target && (std::ranges::any_of(objects, calls) || std::ranges::any_of(called, calls))) {
      called.push_back({std::string(routine.object)});
    }
  }
  return called;
}

}  // namespace fxfarm::kernels::products
