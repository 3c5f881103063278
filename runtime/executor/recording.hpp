// One run of a plan as a CUDA graph, which has every address built in.
#pragma once

#include "runtime/aten/frame.hpp"
#include "runtime/executor/loans.hpp"
#include "runtime/executor/recorder.hpp"

namespace fxfarm::runtime {

inline bool has_memory(const c10::IValue& value) { return value.isTensor() && value.toTensor().defined(); }

class Recording {
 public:
  /// By input and by output.
  struct Copies {
    /// It has another address each time, so it is copied to one that the graph knows.
    std::vector<bool> inputs;
    /// It outlives the next run, so the caller gets a copy. Other outputs are lent.
    std::vector<bool> outputs;
  };

  /// Nothing runs yet.
  Recording(const Values& inputs, const Copies& copies, const Recorder& recorder,
            const std::function<Values(Values)>& run_steps);

  /// False if there was too little memory to record it.
  bool exists() const { return static_cast<bool>(launch_); }

  /// Marks the inputs that have left their address, and the lent outputs that someone still holds. Returns whether
  /// there is none, so that it may be replayed.
  bool check(const Values& inputs, Copies& copies) const;
  Values replay(const Values& inputs, const Copies& copies, std::span<const std::int32_t> written_inputs) const;

 private:
  struct Input {
    const void* address = nullptr;
    /// Undefined unless it is copied.
    at::Tensor copy;
  };

  /// A tensor is described rather than held, so that it keeps no input alive and counts as no holder of its memory.
  struct Output {
    /// Set if it is no tensor, or an undefined one.
    std::optional<c10::IValue> fixed;
    /// The input that it views, or else one of `memories_`.
    std::optional<std::size_t> input;
    std::size_t memory = 0;
    caffe2::TypeMeta dtype;
    c10::DimVector sizes, strides;
    /// From the input's first element, or from the start of the memory.
    std::int64_t byte_offset = 0;
  };

  Output describe(const c10::IValue& value, const Values& inputs);

  std::vector<Input> inputs_;
  std::vector<Output> outputs_;
  std::vector<Lender> memories_;
  std::function<void()> launch_;
};

}  // namespace fxfarm::runtime
