// The protocols between the actors inside a coordinator.
#pragma once

#include <functional>

#include "actors/coordinator/activity.hpp"
#include "actors/coordinator/scheduler.hpp"
#include "actors/events.hpp"
#include "actors/jobs.hpp"
#include "actors/log.hpp"

namespace fxfarm::actors {

struct FindWorkers {
  /// Of plug-in passes.
  std::vector<std::string> passes;
};

/// What a session has found in its request.
struct RequestRead {
  /// What it calls its client.
  std::string client;
  bool may_wait_for_inductor = false;
};

struct WorkersFound {
  std::vector<ir::PassIdentity> passes;
  std::size_t codegen_workers = 0;
};

}  // namespace fxfarm::actors

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::actors::RequestRead)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::actors::FindWorkers)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::actors::WorkersFound)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::actors::TaskOrder)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::actors::TaskOutcome)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::messages::StatusRequest)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::messages::Status)

namespace fxfarm::actors {

/// Admits peers, supervises a session for each job, and schedules tasks. It decodes no large message.
using CoordinatorActor = NetworkActor::extend<
    // Answers once a worker has, or once the task has failed for good.
    caf::replies_to<TaskOrder>::with<TaskOutcome>,
    // Waits a little for workers that have the passes. If there are none, that is a `pass` error.
    caf::replies_to<FindWorkers>::with<WorkersFound>,
    // From a session, for the job's time limit, and for the log if it is abandoned.
    caf::reacts_to<RequestRead>,
    // At once, and so without `store`.
    caf::replies_to<messages::StatusRequest>::with<messages::Status>>;

/// Stands between one job and its client: it decodes, verifies and encodes, and ends the job when it ends itself.
using SessionActor = ClientActor::extend<
    // From the client: the request, and later its answers.
    caf::reacts_to<messages::Message>,
    // Time for a heartbeat.
    caf::reacts_to<Tick>>;

/// What the actors of one coordinator share. It outlives them.
struct Services {
  std::string build;
  Limits limits;
  transport::Send send;
  Metrics& metrics;
  Activity& activity;
  Jobs& jobs;
  /// Counted on for kernel batches even while they are starting.
  std::size_t local_workers = 0;
};

struct SessionSetup {
  Owner owner;
  /// The client's own number for the job.
  std::int64_t number = 0;
  bool read_only = false;
  CoordinatorActor coordinator;
  Caller caller;
};

struct CoordinatorPolicy {
  /// If set, a peer that comes with a key gets what that is granted. Any other peer may do anything.
  std::shared_ptr<transport::KeyDirectory> keys;
  /// Only an embedded farm stops on request.
  bool stoppable = false;
  /// Called when it has drained.
  std::function<void()> on_stopped;
};

CoordinatorActor spawn_coordinator(caf::actor_system& system, const Services& services, CoordinatorPolicy policy);
SessionActor spawn_session(caf::actor_system& system, const Services& services, SessionSetup setup);
WorkersActor spawn_dispatcher(caf::actor_system& system, CoordinatorActor coordinator, Owner owner, WorkersFound found);

}  // namespace fxfarm::actors
