// The connection to a farm, as Python sees it.

#include <pybind11/stl.h>

#include "runtime/python/bindings.hpp"
#include "transport/connection.hpp"

namespace fxfarm::runtime {
namespace {

namespace py = pybind11;
using transport::Connection;
using transport::Job;

/// How long Ctrl-C may go unnoticed.
constexpr std::chrono::milliseconds signal_poll{50};

/// Raises an `ir::Error` as `FarmError(kind, message)`.
template <class Call>
auto translated(py::handle farm_error, const Call& call) {
  try {
    return call();
  } catch (const ir::Error& error) {
    const py::object message = py::bytes(error.what()).attr("decode")("utf-8", "replace");
    PyErr_SetObject(farm_error.ptr(), py::make_tuple(ir::name_of(error.kind()), message).ptr());
    throw py::error_already_set();
  }
}

/// None after `seconds` without a message.
py::object receive(Job& job, double seconds) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  while (std::chrono::steady_clock::now() < deadline) {
    std::optional<messages::Message> message;
    {
      const py::gil_scoped_release unlocked;
      message = job.receive(signal_poll);
    }
    if (message) return py::make_tuple(message->type, py::bytes(message->body));
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
  }
  return py::none();
}

void bind_job(py::module_& module, py::handle error) {
  py::class_<Job>(module, "Job")
      .def(
          "receive",
          [error](Job& job, double timeout) { return translated(error, [&] { return receive(job, timeout); }); },
          py::arg("timeout"))
      .def("send", [error](Job& job, std::string type,
                           const py::bytes& body) { translated(error, [&] { job.send({std::move(type), body}); }); })
      .def("move_to", [error](Job& job, Connection& other) { translated(error, [&] { job.move_to(other); }); })
      .def_property_readonly("waiting_for", &Job::waiting_for)
      .def("close", &Job::close)
      .def("__enter__", [](py::object job) { return job; })
      .def("__exit__", [](Job& job, const py::args&) { job.close(); });
}

}  // namespace

void bind_connection(py::module_& module) {
  const py::handle error = PyErr_NewException("fxfarm._runtime.FarmError", PyExc_Exception, nullptr);
  module.attr("FarmError") = error;
  module.def("default_home", [] { return transport::default_home().string(); });

  py::class_<Connection>(module, "Connection")
      .def_static("remote",
                  [error](const std::vector<std::string>& urls, const std::string& key_file) {
                    return translated(error, [&] { return std::make_unique<Connection>(urls, key_file); });
                  })
      .def_static("embedded",
                  [](const std::string& program, const std::string& home, const std::vector<std::string>& plugins) {
                    return std::make_unique<Connection>(
                        transport::EmbeddedFarm{program, home, {plugins.begin(), plugins.end()}});
                  })
      .def("start", [](Connection& connection, std::string type, const py::bytes& body) {
        return connection.start({std::move(type), body});
      });
  bind_job(module, error);
}

}  // namespace fxfarm::runtime
