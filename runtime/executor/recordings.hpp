// Decides, for the runs of one plan, when to record a CUDA graph and when to replay one.
//
// An output that is still held is never overwritten.
#pragma once

#include <map>
#include <mutex>

#include "runtime/executor/recording.hpp"

namespace fxfarm::runtime {

/// Why no run of the plan can be recorded, if that is so.
std::optional<std::string> obstacle_to_recording(const ir::Plan& plan);

class Recordings {
 public:
  Recordings(const ir::Plan& plan, const Device& device, Recorder recorder, std::vector<std::int32_t> written_inputs);

  /// `run_steps` runs the plan as usual, and binds `symbols`.
  Values run(Values inputs, Symbols& symbols, const std::function<Values(Values)>& run_steps);

 private:
  /// The runs with one stream and one set of sizes.
  struct Series {
    int runs = 0;
    int recordings = 0;
    Recording::Copies copies;
    /// Of the last usual run.
    std::vector<const void*> addresses;
    std::vector<std::pair<std::size_t, c10::weak_intrusive_ptr<c10::StorageImpl>>> fresh_outputs;
    std::vector<std::int64_t> output_bytes;

    std::optional<Recording> recording;
    std::optional<Symbols> symbols;
  };

  Series* series_of(const Values& inputs, const Symbols& symbols);
  static void learn_from(const Values& inputs, Series& series);
  static Values run_and_watch(Values inputs, Series& series, const std::function<Values(Values)>& run_steps);
  bool repays(const Values& inputs, const Series& series) const;

  const Device& device_;
  Recorder recorder_;
  std::vector<std::int32_t> written_inputs_;
  std::size_t outputs_;
  std::int64_t launches_;
  std::mutex mutex_;
  std::map<std::vector<std::int64_t>, Series> series_;
};

}  // namespace fxfarm::runtime
