// A loaded artifact: its plans, and the calling convention that makes them behave as the user's function.
#pragma once

#include <atomic>
#include <memory>

#include "runtime/executor/executor.hpp"
#include "runtime/executor/replay.hpp"

namespace fxfarm::runtime {

class Preparations;

class Executable : public std::enable_shared_from_this<Executable> {
 public:
  /// Throws an `invalid` error on an artifact that is not valid.
  static std::shared_ptr<Executable> load(ir::Artifact artifact, const Device& device, Replayer replayer = {});
  ~Executable();

  const ir::Artifact& artifact() const { return loaded_.artifact; }
  const Device& device() const { return loaded_.device; }
  const Executor& backward(std::size_t part) const { return backward_[part]; }

  /// As `Executor::record_with`, for each of its plans.
  std::optional<std::string> record_with(const Recorder& recorder);

  /// Whether the arguments lie in memory as they did when the graph was traced, as far as it can tell: how those that
  /// it writes to overlap others, and where those that it addresses by offset start. If not, `call` would be wrong.
  bool lie_as_traced(std::span<const c10::IValue> arguments) const;
  Values call(std::span<const c10::IValue> arguments) const;

  /// Throws if it was loaded without a replayer.
  std::vector<at::Tensor> replay(const Replay& replay) const;
  /// From now on its calls keep all their inputs. A program that has used `create_graph` will do so again.
  void expect_higher_order() const { expects_higher_order_ = true; }

 private:
  Executable(ir::Artifact artifact, const Device& device, Replayer replayer);
  bool overlap_as_traced(std::span<const c10::IValue> arguments) const;
  void copy_borrowed_mutations(std::span<const c10::IValue> arguments, std::span<c10::IValue> results) const;
  void write_back_unseen(std::span<const c10::IValue> arguments, std::span<const c10::IValue> results) const;
  c10::IValue output(std::size_t index, std::span<const c10::IValue> arguments, const Values& results,
                     const Symbols& symbols) const;

  Loaded loaded_;
  Executor forward_;
  std::vector<Executor> backward_;
  std::unique_ptr<Preparations> preparations_;
  Replayer replayer_;
  bool draws_ = false;
  mutable std::atomic<bool> expects_higher_order_ = false;
};

}  // namespace fxfarm::runtime
