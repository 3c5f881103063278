// Tells quickly that Python objects are as they were, by their types, the versions of their dicts and their layouts.
#include <torch/csrc/autograd/python_variable.h>

#include <algorithm>
#include <span>
#include <vector>

#include "runtime/python/bindings.hpp"

namespace fxfarm::runtime {
namespace {

/// Objects lie far apart, and after a model's step none of them is in a cache.
constexpr std::size_t objects_ahead = 12;

/// No two states of any dicts have the same one. Zero stands for a Python that does not count them.
std::uint64_t version_of([[maybe_unused]] PyObject* dict) {
#if PY_VERSION_HEX < 0x030C0000
  return reinterpret_cast<PyDictObject*>(dict)->ma_version_tag;
#else
  return 0;
#endif
}

/// The object itself, or its attributes, or null.
PyObject* dict_of(PyObject* object) {
  if (PyDict_Check(object)) return object;
  PyObject** slot = _PyObject_GetDictPtr(object);
  return slot == nullptr ? nullptr : *slot;
}

struct Traits {
  c10::DispatchKeySet keys;
  caffe2::TypeMeta dtype;
  c10::Device device{c10::kCPU};
  bool requires_grad = false;
  std::int64_t rank = 0;

  static Traits of(const at::Tensor& tensor) {
    return {tensor.key_set(), tensor.dtype(), tensor.device(), tensor.requires_grad(), tensor.dim()};
  }
  bool operator==(const Traits&) const = default;
};

/// It owns none of the objects. Each is held by an earlier one, so it is read only once that has been found unchanged.
class Snapshot {
 public:
  /// A list's items must be immutable, and a tensor must be strided.
  explicit Snapshot(const py::list& objects) {
    for (const py::handle each : objects) {
      PyObject* object = each.ptr();
      Entry& entry = entries_.emplace_back(object, Py_TYPE(object), Py_TYPE(object)->tp_version_tag, dict_of(object));
      if (entry.dict != nullptr) entry.version = version_of(entry.dict);
      if (PyList_Check(object)) entry.items = py::tuple(py::reinterpret_borrow<py::object>(each));
      if (!THPVariable_Check(object)) continue;
      const at::Tensor& tensor = THPVariable_Unpack(object);
      entry.tensor = tensor.unsafeGetTensorImpl();
      entry.traits = Traits::of(tensor);
      for (const c10::IntArrayRef shape : {tensor.sizes(), tensor.strides()})
        shapes_.insert(shapes_.end(), shape.begin(), shape.end());
    }
  }

  bool holds_for(py::handle first) const {
    if (entries_.empty() || first.ptr() != entries_[0].object) return false;
    const std::int64_t* shape = shapes_.data();
    for (std::size_t i = 0; i < entries_.size(); ++i) {
      if (i + objects_ahead < entries_.size()) entries_[i + objects_ahead].prefetch();
      if (!entries_[i].holds(shape)) return false;
    }
    return true;
  }

 private:
  struct Entry {
    PyObject* object;
    PyTypeObject* type;
    /// A change to the class or a base makes it zero, and a later lookup gives it a new one.
    unsigned int type_version;
    PyObject* dict;
    std::uint64_t version = 0;
    py::object items;
    /// Where it was. It may have been swapped for another.
    const c10::TensorImpl* tensor = nullptr;
    Traits traits;

    void prefetch() const {
      __builtin_prefetch(object);
      __builtin_prefetch(dict);
      if (tensor == nullptr) return;
      for (std::size_t at = 0; at < sizeof *tensor; at += 64)
        __builtin_prefetch(reinterpret_cast<const char*>(tensor) + at);
    }

    bool holds(const std::int64_t*& shape) const {
      if (Py_TYPE(object) != type || type_version == 0 || type->tp_version_tag != type_version) return false;
      if (dict_of(object) != dict || (dict != nullptr && (version == 0 || version_of(dict) != version))) return false;
      if (items && !std::ranges::equal(items_of(object), items_of(items.ptr()))) return false;
      if (tensor == nullptr) return true;
      const at::Tensor& now = THPVariable_Unpack(object);
      if (Traits::of(now) != traits) return false;
      const auto next_is = [&](c10::IntArrayRef numbers) {
        return std::equal(numbers.begin(), numbers.end(), std::exchange(shape, shape + numbers.size()));
      };
      return next_is(now.sizes()) && next_is(now.strides());
    }
  };

  static std::span<PyObject*> items_of(PyObject* sequence) {
    return {PySequence_Fast_ITEMS(sequence), static_cast<std::size_t>(PySequence_Fast_GET_SIZE(sequence))};
  }

  std::vector<Entry> entries_;
  /// The sizes and strides of each tensor in turn.
  std::vector<std::int64_t> shapes_;
};

}  // namespace

void bind_snapshot(py::module_& module) {
  py::class_<Snapshot>(module, "Snapshot")
      .def(py::init<const py::list&>())
      .def("holds_for", &Snapshot::holds_for, "Whether it is the first of the objects, and all of them are unchanged.");
}

}  // namespace fxfarm::runtime
