// The extension `fxfarm._runtime`. PyTorch must be imported first.
#include "ir/error.hpp"
#include "runtime/python/bindings.hpp"

namespace py = pybind11;

namespace {

/// Raises an `ir::Error` as the class of its kind in `fxfarm.errors`.
void translate_error(std::exception_ptr thrown) {
  try {
    std::rethrow_exception(std::move(thrown));
  } catch (const fxfarm::ir::Error& error) {
    const std::string_view message = error.what();
    const py::object text = py::bytes(message).attr("decode")("utf-8", "replace");
    const py::object raised =
        py::module_::import("fxfarm.errors").attr("error_of_kind")(fxfarm::ir::name_of(error.kind()), text);
    py::set_error(py::type::handle_of(raised), raised);
  }
}

}  // namespace

PYBIND11_MODULE(_runtime, module) {
  py::register_local_exception_translator(translate_error);
  fxfarm::runtime::bind_ir(module);
  fxfarm::runtime::bind_connection(module);
  fxfarm::runtime::bind_executable(module);
  fxfarm::runtime::bind_snapshot(module);
}
