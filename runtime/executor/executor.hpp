// Runs a plan. Any number of threads may run an executor at once.
#pragma once

#include <c10/util/Exception.h>

#include "runtime/aten/call.hpp"
#include "runtime/device.hpp"
#include "runtime/executor/recorder.hpp"

namespace fxfarm::runtime {

/// A kernel met an index out of range. Eager raises IndexError for some ops and RuntimeError for others.
struct KernelIndexError : c10::IndexError {
  using c10::IndexError::IndexError;
};

/// A valid artifact, with its kernels on their device.
struct Loaded {
  ir::Artifact artifact;
  const Device& device;
  std::unique_ptr<Library> library = device.load(artifact);
};

class Recordings;

class Executor {
 public:
  /// The plan must be one of `loaded`, which must outlive this.
  Executor(const ir::Plan& plan, const Loaded& loaded);
  Executor(Executor&&) noexcept;
  ~Executor();

  /// Makes later runs replay a recording where they can, or gives the reason why none could. Call it before any run.
  std::optional<std::string> record_with(const Recorder& recorder, std::vector<std::int32_t> written_inputs = {});

  /// Takes the inputs away, so that each can be freed after its last use. Autograd and autocast see nothing of it.
  Values run(Values inputs, Symbols& symbols, Misfit misfit) const;
  /// Whether an output is a tensor in the memory of a constant, or of one of the first `inputs` inputs.
  bool borrows_output(std::size_t index, std::size_t inputs = SIZE_MAX) const {
    if (!plan_.outputs[index].is_value()) return false;
    const std::optional<std::size_t>& lender = schedule_.values[plan_.outputs[index].value()].lender;
    return lender && (*lender < inputs || *lender == ValueFacts::constant);
  }

 private:
  struct Kernels;

  Values run_steps(Values inputs, Symbols& symbols, Misfit misfit) const;
  Values run_region(Values inputs, const Symbols& outer) const;
  void run_kernel(const ir::Step& step, Frame& frame, Kernels& kernels) const;
  static void run_branch(const ir::Step& step, std::span<const Executor> regions, Frame& frame);
  static void run_loop(const ir::Step& step, std::span<const Executor> regions, Frame& frame);

  const ir::Plan& plan_;
  const Loaded& loaded_;
  Schedule schedule_;
  /// Each in the order of the steps that use them.
  std::vector<at::Tensor> constants_;
  std::vector<Call> calls_;
  std::vector<Executor> regions_;
  std::unique_ptr<Recordings> recordings_;
};

}  // namespace fxfarm::runtime
