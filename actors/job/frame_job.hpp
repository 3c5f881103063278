// Level 0: finds a record of a frame that holds in the client's process, or has the client trace the frame.
//
// A key has one record. If that does not hold, the first difference extends the key. So each set of values that a
// program reads has an entry and a lease of its own.
#pragma once

#include "actors/job/future.hpp"
#include "cache/entries/requests.hpp"

namespace fxfarm::actors {

/// All that such a job can ask of the world. A failure arrives as an `ir::Error`.
class FramePorts {
 public:
  virtual ~FramePorts() = default;

  virtual Future<messages::FrameChecked> ask(messages::CheckFrame request) = 0;
  virtual Future<messages::FrameTraced> ask(messages::TraceFrame request) = 0;
  virtual void tell(messages::Heartbeat waiting_for) = 0;

  virtual Future<cache::Found> ask(cache::Lookup request) = 0;
  virtual Future<cache::FoundGraphs> ask(cache::FindGraphs request) = 0;
  virtual Future<cache::Published> ask(cache::Publish request) = 0;
};

class FrameJob {
 public:
  FrameJob(FramePorts& ports, const messages::FrameRequest& request, const cache::Compiler& compiler,
           cache::JobAccess access);

  /// The job outlives the future. After a failure or a cancellation, its owner ends the job's lease.
  Future<messages::FrameDone> run();

 private:
  /// These give whether the reply is complete.
  Future<bool> search();
  Future<bool> load(messages::Variant frame);
  Future<void> have_traced();

  FramePorts& ports_;
  cache::Lookup lookup_;
  const bool audit_;
  bool waited_ = false;
  /// The entry says that its last trace could not be stored.
  bool had_obstacle_ = false;
  /// The entry has a record, which no obstacle must replace.
  bool has_record_ = false;
  messages::FrameDone reply_;
};

}  // namespace fxfarm::actors
