// What a job asks of the cache, and what it is told. These stay inside one process.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cache/keys/key.hpp"

namespace fxfarm::cache {

/// The label under which a miss or a bypass is counted.
FXFARM_ENUM(Cause, cold, changed, guards, damaged, evicted, audit, off, no_uuid, store, untracked);

struct Miss {
  Cause cause = Cause::cold;
  std::string reason;
};

/// A variant, with its encoded artifact if it has one.
struct Outcome {
  messages::Variant variant;
  std::shared_ptr<const std::string> artifact;
};

/// A job, and what it may do in the cache. A job has at most one lookup or lease open at a time.
struct JobAccess {
  std::string job;
  std::string name_space;
  bool read_only = false;
  /// In place of that of the settings.
  std::optional<std::chrono::seconds> lease_deadline;
};

/// Answered by `Arbitration`.
struct Arbitrate {
  ir::PreGradTiming wanted = ir::PreGradTiming::default_;
  std::vector<ir::PassIdentity> passes;
};

/// Answered by `Found`, once there is an outcome or the job is to compile. Others then wait for its `Publish`.
struct Lookup {
  JobAccess access;
  std::shared_ptr<const Key> key;
  /// The program that the key was made of.
  std::shared_ptr<const ir::Program> program;
  /// The reason of a miss, where the job knows it better than a comparison of keys could.
  std::optional<std::string> reason;
  /// As in `CompileRequest`.
  std::string unusable;

  bool is_unusable(const messages::Variant& variant) const { return !unusable.empty() && variant.artifact == unusable; }
};

struct Found {
  std::optional<Outcome> outcome;
  /// The outcome is of a compile that was still running when the job asked.
  bool waited = false;
  /// Without an outcome.
  Miss miss;
  /// What went wrong with the store. The job then leaves it alone, so that it pays for one time-out at most.
  std::optional<std::string> store_failure;
};

/// Hands an outcome to the waiters and ends the job's lease on that key. Answered by `Published`.
struct Publish {
  Lookup lookup;
  Outcome outcome;
  /// Whether it also goes into the store.
  bool keep = true;
  /// No lookup has missed this key, so `explain` has no description of it yet.
  bool is_new_key = false;
};

struct Published {
  std::optional<std::string> store_failure;
};

/// Answered by `FoundGraphs`.
struct FindGraphs {
  JobAccess access;
  std::vector<messages::GraphLink> links;
  /// Whether they count as joined, and not as hits.
  bool waited = false;
};

struct FoundGraphs {
  /// One for each link. Absent if any is gone, or if the store fails.
  std::optional<std::vector<Outcome>> outcomes;
  std::optional<std::string> store_failure;
};

/// Answered by `FoundKernels`.
struct FindKernels {
  JobAccess access;
  std::vector<std::string> keys;
};

struct FoundKernels {
  /// One for each key.
  std::vector<std::optional<std::string>> objects;
  std::optional<std::string> store_failure;
};

/// Not answered: nothing waits for it.
struct KeepKernels {
  JobAccess access;
  std::vector<std::string> keys;
  std::vector<std::string> objects;
};

}  // namespace fxfarm::cache
