// One compile, from the request to the reply: what the cache is asked, and what is compiled when.
#pragma once

#include "actors/job/library.hpp"
#include "actors/job/stages.hpp"
#include "cache/entries/trail.hpp"

namespace fxfarm::actors {

class Job {
 public:
  /// The request's program is verified.
  Job(JobPorts& ports, messages::CompileRequest request, cache::Compiler compiler, cache::JobAccess access);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  /// The job outlives the future. After a failure or a cancellation, its owner ends the job's lease.
  Future<messages::Compiled> run();
  /// Why the reply says `miss` or `bypass`.
  cache::Cause cause() const { return cause_; }

 private:
  Future<void> arbitrate();
  Future<cache::Outcome> through_level(std::int32_t level);
  Future<cache::Found> look_up(cache::Trail& trail);
  Future<std::vector<messages::Read>> check(std::vector<messages::Read> reads);
  Future<cache::Outcome> lead(cache::Trail& trail);
  Future<cache::Outcome> audit(cache::Trail& trail, cache::Outcome stored);
  Future<cache::Outcome> compile(KernelSource kernels);
  Future<cache::Outcome> build_in_client();
  void settle_key(cache::Trail& trail, cache::Outcome& outcome);
  Future<void> publish(const cache::Trail& trail, cache::Outcome outcome, bool keep);
  cache::Lookup lookup_at(std::int32_t level);
  void report(messages::CacheResult result, cache::Miss miss);
  messages::Compiled finish(const cache::Outcome& outcome);

  JobState job_;
  Stages stages_;
  std::optional<cache::Miss> bypass_;
  cache::Cause cause_ = cache::Cause::cold;
  /// The seconds of work before the latest lookup, which a hit does not save.
  double work_before_lookup_ = 0;
};

}  // namespace fxfarm::actors
