// The results of the `prepare` plan, for each set of weights that is still alive. One graph serves many modules.
#pragma once

#include <list>
#include <mutex>

#include "runtime/executor/executor.hpp"

namespace fxfarm::runtime {

class Preparations {
 public:
  /// The artifact must have a `prepare` plan. It must outlive this.
  explicit Preparations(const Loaded& loaded);
  ~Preparations();

  /// Adds to the inputs of the forward plan what is prepared from the weights among the arguments, as they
  /// are now.
  void append(std::span<const c10::IValue> arguments, Values& inputs);

 private:
  struct Entry;

  Entry& entry_for(std::span<const c10::IValue> arguments);
  Values prepare(std::span<const c10::IValue> arguments) const;

  const ir::Artifact& artifact_;
  Executor executor_;
  std::mutex mutex_;
  std::list<Entry> entries_;
};

}  // namespace fxfarm::runtime
