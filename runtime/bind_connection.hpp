// The connection to a farm, as Python sees it.
#pragma once

#include <pybind11/pybind11.h>

namespace fxfarm::runtime {

/// Adds `Connection`, `Job`, `FarmError` and `default_home`.
void bind_connection(pybind11::module_& module);

}  // namespace fxfarm::runtime
