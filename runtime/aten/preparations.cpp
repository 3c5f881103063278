#include "runtime/aten/preparations.hpp"

namespace fxfarm::runtime {
namespace {

using c10::IValue;

std::uint32_t version_of(const at::Tensor& tensor) { return tensor.is_inference() ? 0 : tensor._version(); }

struct Weight {
  c10::weak_intrusive_ptr<c10::StorageImpl> storage;
  const char* address;
  c10::VariableVersion counter;
  std::uint32_t version;

  bool is_stale() const { return storage.expired() || (counter.enabled() && counter.current_version() != version); }
  bool is(const at::Tensor& tensor) const {
    return storage._unsafe_get_target() == tensor.storage().unsafeGetStorageImpl() &&
           address == tensor.const_data_ptr() && !is_stale() && version == version_of(tensor);
  }
};

}  // namespace

struct Preparations::Entry {
  std::vector<Weight> weights;
  Values results;
};

Preparations::Preparations(const ir::Artifact& artifact, const Library& library)
    : artifact_(artifact), executor_(*artifact.prepare, artifact, library) {}

Preparations::~Preparations() = default;

void Preparations::append(std::span<const IValue> arguments, Values& inputs) {
  const std::scoped_lock lock(mutex_);
  auto found = std::ranges::find_if(entries_, [&](const Entry& entry) { return is_current(entry, arguments); });
  if (found == entries_.end()) {
    std::erase_if(entries_, [](const Entry& entry) { return std::ranges::any_of(entry.weights, &Weight::is_stale); });
    found = entries_.insert(entries_.end(), prepare(arguments));
  }
  inputs.insert(inputs.end(), found->results.begin(), found->results.end());
}

bool Preparations::is_current(const Entry& entry, std::span<const IValue> arguments) const {
  return std::ranges::equal(entry.weights, artifact_.prepare_inputs, [&](const Weight& weight, std::int32_t input) {
    return weight.is(arguments[input].toTensor());
  });
}

Preparations::Entry Preparations::prepare(std::span<const IValue> arguments) const {
  Entry entry;
  Values inputs;
  for (const std::int32_t input : artifact_.prepare_inputs) {
    const at::Tensor& weight = arguments[input].toTensor();
    entry.weights.push_back({weight.storage().getWeakStorageImpl(), static_cast<const char*>(weight.const_data_ptr()),
                             weight.unsafeGetTensorImpl()->version_counter(), version_of(weight)});
    inputs.emplace_back(weight);
  }
  Symbols symbols(artifact_.symbols.size());
  entry.results = executor_.run(std::move(inputs), symbols, Misfit::reject);
  return entry;
}

}  // namespace fxfarm::runtime
