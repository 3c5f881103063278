#include "runtime/executor/preparations.hpp"

#include <string_view>

#include "runtime/aten/storage_watch.hpp"

namespace fxfarm::runtime {
namespace {

using c10::IValue;

/// Tells whether a weight has changed. It reads the weight only after a sign that it may have.
class Weight {
 public:
  explicit Weight(const at::Tensor& tensor) : watch_(tensor), offset_(tensor.storage_offset()) {}

  bool is(const at::Tensor& tensor) const { return watch_.is_on(tensor) && offset_ == tensor.storage_offset(); }
  bool has_expired() const { return watch_.has_expired(); }

  /// Since the last time that it was asked.
  bool has_changed(const at::Tensor& tensor) {
    // An op of another thread may have asked for the address before the watch began. It bumps the version at its end.
    const std::pair signs{tensor.storage().data(), tensor.is_inference() ? 0 : tensor._version()};
    if (watch_.is_quiet(tensor) && signs == signs_) return false;
    watch_.restart(tensor);
    signs_ = signs;
    const auto [first, last] = address_range(tensor);
    const std::size_t digest = std::hash<std::string_view>()({first, last});
    return std::exchange(digest_, digest) != digest;
  }

 private:
  StorageWatch watch_;
  std::int64_t offset_;
  std::pair<const void*, std::int64_t> signs_;
  std::size_t digest_ = 0;
};

}  // namespace

struct Preparations::Entry {
  std::vector<Weight> weights;
  /// Absent from a change of the weights until the plan has run on them.
  std::optional<Values> results;
};

Preparations::Preparations(const Loaded& loaded) : artifact_(loaded.artifact), executor_(*artifact_.prepare, loaded) {}

Preparations::~Preparations() = default;

void Preparations::append(std::span<const IValue> arguments, Values& inputs) {
  const std::scoped_lock lock(mutex_);
  Entry& entry = entry_for(arguments);
  for (std::size_t k = 0; k < entry.weights.size(); ++k) {
    if (entry.weights[k].has_changed(arguments[artifact_.prepare_inputs[k]].toTensor())) entry.results.reset();
  }
  if (!entry.results) entry.results = prepare(arguments);
  inputs.insert(inputs.end(), entry.results->begin(), entry.results->end());
}

Preparations::Entry& Preparations::entry_for(std::span<const IValue> arguments) {
  const auto is_given = [&](const Weight& weight, std::int32_t input) {
    return weight.is(arguments[input].toTensor());
  };
  for (Entry& entry : entries_) {
    if (std::ranges::equal(entry.weights, artifact_.prepare_inputs, is_given)) return entry;
  }
  std::erase_if(entries_, [](const Entry& entry) { return std::ranges::any_of(entry.weights, &Weight::has_expired); });
  Entry entry;
  for (const std::int32_t input : artifact_.prepare_inputs) entry.weights.emplace_back(arguments[input].toTensor());
  return entries_.emplace_back(std::move(entry));
}

Values Preparations::prepare(std::span<const IValue> arguments) const {
  Values weights;
  for (const std::int32_t input : artifact_.prepare_inputs) weights.push_back(arguments[input]);
  Symbols symbols(artifact_.symbols.size());
  return executor_.run(std::move(weights), symbols, Misfit::reject);
}

}  // namespace fxfarm::runtime
