#include <pybind11/stl.h>

#include "host/identity.hpp"
#include "ir/ordering.hpp"
#include "ir/raising.hpp"
#include "ir/target.hpp"
#include "ir/timing.hpp"
#include "ir/verify.hpp"
#include "messages/artifact.hpp"
#include "messages/codec.hpp"
#include "messages/options.hpp"
#include "messages/saved.hpp"
#include "runtime/python/bindings.hpp"

namespace py = pybind11;

namespace fxfarm::runtime {
namespace {

py::list option_table() {
  using namespace py::literals;
  py::list rows;
  for (const messages::OptionInfo& option : messages::option_table()) {
    rows.append(py::dict("name"_a = option.name, "kind"_a = ir::name_of(option.kind), "choices"_a = option.choices,
                         "affects_artifact"_a = option.affects_artifact, "help"_a = option.help));
  }
  return rows;
}

py::bytes encode_options(const std::map<std::string, std::string>& texts) {
  messages::Options options;
  for (const auto& [name, text] : texts) messages::set_option(options, name, text);
  return messages::encode(options);
}

auto choose_timing(std::string_view wanted, std::string_view passes) {
  const ir::Timing timing = ir::choose_timing(ir::enum_named<ir::PreGradTiming>(wanted).value(),
                                              messages::decode<std::vector<ir::PassIdentity>>(passes));
  return std::pair(ir::name_of(timing.chosen), timing.forbidden_by);
}

auto order_passes(std::string_view passes) {
  const ir::Ordering ordering =
      ir::order_passes(messages::decode<std::vector<ir::PassPlace>>(passes), ir::Blocked::pulls_it_forward);
  return std::pair(ordering.order, ordering.cycle);
}

}  // namespace

void bind_ir(py::module_& module) {
  module.attr("ARTIFACT_VERSION") = messages::artifact_version;
  module.attr("SAVED_REQUEST_VERSION") = messages::saved_request_version;
  module.def(
      "check_artifact", [](std::string_view artifact) { messages::decode_artifact(artifact); },
      py::call_guard<py::gil_scoped_release>(), "Raises an error unless this build understands all of the artifact.");
  module.def("build_of", [](const std::string& file) { return host::build_of(file); }, "The build id of an ELF file.");
  module.def("option_table", option_table);
  module.def("encode_options", encode_options, "The encoded `Options` with these values, given as text.");
  module.def("choose_timing", choose_timing, "The `Timing` for an encoded list of `PassIdentity`.");
  module.def("order_passes", order_passes, "The `Ordering` of an encoded list of `PassPlace`.");
  module.def(
      "target_named", [](std::string_view name) { return ir::name_of(ir::parse_target(name)); },
      "The best target that runs on a processor such as sm_100.");
  module.def("host_target", [] { return ir::name_of(ir::host_target()); });
  module.def(
      "raising_ops", [] { return std::vector(ir::raising_ops().begin(), ir::raising_ops().end()); },
      "The names of the ATen ops that raise for some contents of their tensors.");
  module.def(
      "canonical",
      [](std::string_view exprs) {
        return py::bytes(messages::encode(messages::decode<std::vector<ir::Expr>>(exprs)));
      },
      "An encoded list of expressions, as the farm would spell them.");
  module.def(
      "verify", [](std::string_view program) { ir::verify(messages::decode<ir::Program>(program)); },
      "Raises an error that names the fault in an encoded `Program`.");
}

}  // namespace fxfarm::runtime
