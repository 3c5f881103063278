#include "runtime/executor/executable.hpp"

#include <ATen/ops/empty.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/python_variable.h>

#include "ir/error.hpp"
#include "messages/artifact.hpp"
#include "runtime/aten/storage_watch.hpp"
#include "runtime/cpu/device.hpp"
#include "runtime/cuda/device.hpp"
#include "runtime/python/bindings.hpp"

namespace fxfarm::runtime {
namespace {

c10::IValue from_python(py::handle object) {
  PyObject* raw = object.ptr();
  if (THPVariable_Check(raw)) return THPVariable_Unpack(raw);
  if (PyBool_Check(raw)) return raw == Py_True;
  if (PyLong_Check(raw)) return object.cast<std::int64_t>();
  if (PyFloat_Check(raw)) return PyFloat_AS_DOUBLE(raw);
  if (object.is_none()) return {};
  throw py::type_error(c10::str("a compiled graph takes tensors and numbers, and got a ", Py_TYPE(raw)->tp_name));
}

py::object to_python(c10::IValue value) {
  if (value.isTensor()) {
    PyObject* wrapped = THPVariable_Wrap(std::move(value).toTensor());
    if (wrapped == nullptr) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(wrapped);
  }
  if (value.isBool()) return py::bool_(value.toBool());
  if (value.isInt()) return py::int_(value.toInt());
  if (value.isDouble()) return py::float_(value.toDouble());
  return py::none();
}

void count_calls(const ir::Plan& plan, std::map<std::string, int>& counts) {
  for (const ir::Step& step : plan.steps) {
    if (step.kind == ir::StepKind::call) ++counts[step.op];
    for (const ir::Plan& region : step.regions) count_calls(region, counts);
  }
}

/// For each forward result with a slot in the backward pass: how to find it after running the graph in Python.
py::dict differentiable_results(const ir::Artifact& artifact) {
  const ir::Convention& convention = artifact.convention;
  const std::int32_t first_output = std::ssize(convention.mutations);
  py::dict results;
  std::vector<std::int32_t> slots;
  for (const ir::BackwardPart& part : artifact.backward)
    slots.insert(slots.end(), part.slots.begin(), part.slots.end());
  std::erase(slots, ir::BackwardPart::inner);
  for (const std::int32_t result : slots) {
    const auto views_it = [&](const ir::Output& output) {
      return output.alias == ir::Alias::view_of_result && output.base == result && output.requires_grad;
    };
    if (result < first_output) {
      results[py::int_(result)] = py::make_tuple("input", convention.mutations[result].input);
    } else if (result < first_output + std::ssize(convention.outputs)) {
      results[py::int_(result)] = py::make_tuple("output", result - first_output);
    } else if (const auto view = std::ranges::find_if(convention.outputs, views_it); view != convention.outputs.end()) {
      results[py::int_(result)] = py::make_tuple("base", view - convention.outputs.begin());
    }
  }
  return results;
}

std::vector<at::Tensor> ask(const py::object& function, const ir::Artifact& artifact, const Replay& replay) {
  using namespace py::literals;
  const ir::Convention& convention = artifact.convention;
  py::list arguments, tangents, written, states;
  for (const at::Generator& generator : replay.generators) states.append(to_python(generator.get_state()));
  for (const c10::IValue& value : replay.arguments.values) arguments.append(to_python(value));
  for (const at::Tensor& tangent : replay.tangents) tangents.append(to_python(bare_alias(tangent)));
  for (const ir::Mutation& mutation : convention.mutations) written.append(mutation.input);
  const py::object answer =
      function(arguments, tangents, "tracked"_a = replay.arguments.tracked, "lost"_a = replay.arguments.lost,
               "written"_a = written, "random_states"_a = states, "results"_a = differentiable_results(artifact),
               "result_count"_a = convention.forward_results(), "roots"_a = replay.roots, "wanted"_a = replay.wanted,
               "minds_placement"_a = !convention.overlaps.empty() || !convention.storage_offsets.empty());
  std::vector<at::Tensor> gradients;
  for (const py::handle each : answer)
    gradients.push_back(each.is_none() ? at::Tensor() : from_python(each).toTensor());
  return gradients;
}

/// A tensor keeps its Python object alive.
bool is_bare_tensor(const at::Tensor& tensor) {
  PyObject* object = tensor.unsafeGetTensorImpl()->pyobj_slot()->load_pyobj();
  return object != nullptr && reinterpret_cast<PyObject*>(Py_TYPE(object)) == THPVariableClass;
}

py::object tensor_from_running_node() {
  const at::Tensor tensor = at::empty({0}, at::TensorOptions(at::kFloat).device(at::kCPU));
  if (auto node = torch::autograd::get_current_node()) {
    torch::autograd::impl::set_gradient_edge(tensor, {std::move(node), 0});
  }
  return to_python(tensor);
}

/// For autograd's threads, which call it and may destroy it without the GIL.
class SharedFunction {
 public:
  explicit SharedFunction(py::object function)
      : function_(new py::object(std::move(function)), [](const py::object* object) {
          if (Py_IsInitialized() == 0) return;
          const py::gil_scoped_acquire locked;
          delete object;
        }) {}

  template <class Use>
  auto use(const Use& body) const {
    const py::gil_scoped_acquire locked;
    try {
      return body(*function_);
    } catch (py::error_already_set& error) {
      error.restore();
      python_error for_autograd;
      for_autograd.persist();
      throw std::move(for_autograd);
    }
  }

 private:
  std::shared_ptr<py::object> function_;
};

Replayer replayer_of(py::object function) {
  if (function.is_none()) return {};
  return [shared = SharedFunction(std::move(function))](const ir::Artifact& artifact, const Replay& replay) {
    return shared.use([&](const py::object& answer) { return ask(answer, artifact, replay); });
  };
}

Recorder recorder_of(py::object function) {
  return [shared = SharedFunction(std::move(function))](const std::function<void()>& work) {
    return shared.use([&](const py::object& record) -> std::function<void()> {
      py::object launch = record(py::cpp_function(torch::wrap_pybind_function_no_gil([&] { work(); })));
      if (launch.is_none()) return {};
      return [own = SharedFunction(std::move(launch))] { own.use([](const py::object& replay) { replay(); }); };
    });
  };
}

/// The callable that Dynamo gets.
class CompiledGraph {
 public:
  CompiledGraph(std::string_view artifact, py::object on_overlap, py::object on_replay, std::optional<int> gpu)
      : on_overlap_(std::move(on_overlap)) {
    Replayer replayer = replayer_of(std::move(on_replay));
    const py::gil_scoped_release unlocked;
    executable_ = Executable::load(messages::decode_artifact(artifact), gpu ? cuda::device(*gpu) : cpu::device(),
                                   std::move(replayer));
    find_dynamic_outputs();
  }

  py::object call(const py::args& objects) const {
    // Taking or dropping a tensor's second reference needs the GIL, so these are held from before it is released.
    c10::SmallVector<c10::IValue, 16> arguments;
    for (const py::handle object : objects) arguments.push_back(from_python(object));
    if (!executable_->lie_as_traced(arguments)) {
      if (!on_overlap_.is_none()) return on_overlap_(*objects, py::arg("placed") = placed_inputs());
      throw ir::Error(ir::ErrorKind::unsupported,
                      "an input overlaps others or starts in its storage differently than when the graph was compiled");
    }
    Values outputs = run(arguments);
    py::tuple results(outputs.size());
    for (std::size_t i = 0; i < outputs.size(); ++i) results[i] = to_python(std::move(outputs[i]));
    for (const auto& [output, dims] : dynamic_outputs_) mark_dynamic(results[output], dims);
    return results;
  }

  std::optional<std::string> record_with(py::object recorder) {
    return executable_->record_with(recorder_of(std::move(recorder)));
  }

  std::map<std::string, int> aten_calls() const {
    std::map<std::string, int> counts;
    count_calls(artifact().forward, counts);
    for (const ir::BackwardPart& part : artifact().backward) count_calls(part.plan, counts);
    return counts;
  }

  /// Whether any call can go to `on_overlap`.
  bool minds_placement() const { return !artifact().convention.mutations.empty() || !placed_inputs().empty(); }

  const ir::Artifact& artifact() const { return executable_->artifact(); }

 private:
  /// The positions of those whose storage offset matters.
  std::vector<std::int32_t> placed_inputs() const {
    std::vector<std::int32_t> inputs;
    for (const ir::StorageOffset& offset : artifact().convention.storage_offsets) inputs.push_back(offset.input);
    return inputs;
  }

  Values run(std::span<const c10::IValue> arguments) const {
    try {
      torch::PyWarningHandler warnings;
      try {
        const py::gil_scoped_release unlocked;
        return executable_->call(arguments);
      } catch (...) {
        warnings.set_in_exception();
        throw;
      }
    } catch (const ir::Error&) {
      throw;
    } catch (const KernelIndexError& error) {
      py::set_error(py::module_::import("fxfarm._runtime").attr("KernelIndexError"), error.what_without_backtrace());
    } catch (const std::exception&) {
      torch::translate_exception_to_python(std::current_exception());
    }
    throw py::error_already_set();
  }

  void find_dynamic_outputs() {
    const ir::Convention& convention = artifact().convention;
    for (std::size_t i = 0; i < convention.outputs.size(); ++i) {
      const ir::Arg& output = artifact().forward.outputs[convention.mutations.size() + i];
      const std::optional<ir::Type>& layout = convention.outputs[i].layout;
      if ((!layout && !output.is_value()) || convention.outputs[i].alias == ir::Alias::is_input) continue;
      const ir::Shape& sizes = (layout ? *layout : artifact().forward.types[output.value()]).sizes;
      for (std::size_t dim = 0; dim < sizes.size(); ++dim) {
        if (!sizes[dim].is_constant()) dynamic_outputs_[i].push_back(dim);
      }
    }
  }

  /// Tells Dynamo that the graph which takes this output should start with these sizes symbolic.
  static void mark_dynamic(py::handle tensor, const std::vector<std::size_t>& dims) {
    static const py::handle name = PyUnicode_InternFromString("_dynamo_propagated_dynamic_indices");
    py::set marks;
    for (const std::size_t dim : dims) marks.add(dim);
    if (!tensor.is_none()) py::setattr(tensor, name, marks);
  }

  std::shared_ptr<Executable> executable_;
  py::object on_overlap_;
  std::map<std::size_t, std::vector<std::size_t>> dynamic_outputs_;
};

}  // namespace

void bind_executable(py::module_& module) {
  tell_data_by(is_bare_tensor);
  const py::tuple bases = py::make_tuple(py::handle(PyExc_IndexError), py::handle(PyExc_RuntimeError));
  module.add_object("KernelIndexError", PyErr_NewException("fxfarm._runtime.KernelIndexError", bases.ptr(), nullptr));

  py::class_<CompiledGraph>(module, "CompiledGraph")
      .def("__call__", &CompiledGraph::call)
      .def("record_with", &CompiledGraph::record_with,
           "Before any call: makes its plans CUDA graphs. If one of them cannot be, it gives the reason.")
      .def_property_readonly("aten_calls", &CompiledGraph::aten_calls)
      .def_property_readonly("minds_placement", &CompiledGraph::minds_placement)
      .def_property_readonly("needs_autograd",
                             [](const CompiledGraph& graph) { return graph.artifact().convention.needs_autograd; })
      .def_property_readonly("honoured_hints",
                             [](const CompiledGraph& graph) { return graph.artifact().honoured_hints; });
  module.def(
      "load",
      [](std::string_view artifact, py::object on_overlap, py::object on_replay, std::optional<int> gpu) {
        return CompiledGraph(artifact, std::move(on_overlap), std::move(on_replay), gpu);
      },
      py::arg("artifact"), py::arg("on_overlap") = py::none(), py::arg("on_replay") = py::none(),
      py::arg("gpu") = py::none(),
      "Checks and loads an encoded `Artifact`, for the CPU or for the GPU of that index. A call whose inputs lie in "
      "memory in a way that the graph was not "
      "traced for is handed to `on_overlap`, and a gradient of higher order to `on_replay`.");
  module.def("tensor_from_running_node", tensor_from_running_node,
             "An empty tensor whose `grad_fn` is the node that autograd is running. No gradient may reach it.");
  module.def("keep_all_inputs", keep_all_inputs,
             "Sets whether calls keep all their inputs, and gives the old setting.");
  module.def(
      "can_watch", [](py::handle tensor) { return can_watch(from_python(tensor).toTensor()); },
      "Whether writes to the tensor can be noticed without reading it.");
  module.def("release_idle_memory", cpu::release_idle_memory, "Gives the pages that are kept between calls back.");
}

}  // namespace fxfarm::runtime
