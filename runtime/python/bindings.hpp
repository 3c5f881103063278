// The parts of the extension `fxfarm._runtime`.
#pragma once

#include <pybind11/pybind11.h>

namespace fxfarm::runtime {

/// Options, targets, versions and the verifier.
void bind_ir(pybind11::module_& module);
void bind_connection(pybind11::module_& module);
/// `load`, and the callable that it gives.
void bind_executable(pybind11::module_& module);
void bind_snapshot(pybind11::module_& module);

}  // namespace fxfarm::runtime
