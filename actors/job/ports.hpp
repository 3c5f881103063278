// All that a job can ask of the world. A failure arrives as an `ir::Error`.
#pragma once

#include "actors/job/future.hpp"
#include "cache/entries/requests.hpp"
#include "cache/timing.hpp"
#include "messages/build.hpp"
#include "messages/task.hpp"

namespace fxfarm::actors {

class JobPorts {
 public:
  virtual ~JobPorts() = default;

  // The client.
  virtual Future<messages::PassesDone> ask(messages::RunPasses request) = 0;
  virtual Future<messages::Traced> ask(messages::Trace request) = 0;
  virtual Future<messages::Built> ask(messages::Build request) = 0;
  virtual Future<messages::ReadsChecked> ask(messages::CheckReads request) = 0;
  virtual void tell(messages::Heartbeat waiting_for) = 0;

  // The workers.
  virtual Future<messages::StageResult> ask(messages::StageTask task) = 0;
  virtual Future<messages::CodegenResult> ask(messages::CodegenTask task) = 0;
  virtual Future<messages::LinkResult> ask(messages::LinkTask task) = 0;

  // The cache.
  virtual Future<cache::Arbitration> ask(cache::Arbitrate request) = 0;
  virtual Future<cache::Found> ask(cache::Lookup request) = 0;
  virtual Future<cache::Published> ask(cache::Publish request) = 0;
  virtual Future<cache::FoundKernels> ask(cache::FindKernels request) = 0;
  virtual void tell(cache::KeepKernels request) = 0;
};

}  // namespace fxfarm::actors
