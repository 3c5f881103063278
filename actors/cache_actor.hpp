// The cache actor, of which a coordinator has one. Its store is only ever called on threads of its own.
#pragma once

#include <asio/thread_pool.hpp>
#include <caf/fwd.hpp>

#include "actors/metrics.hpp"
#include "actors/protocols.hpp"
#include "cache/entries/requests.hpp"
#include "cache/leases/store_calls.hpp"
#include "cache/timing.hpp"
#include "messages/farm.hpp"

namespace fxfarm::actors {

/// Work that goes on in the cache actor, once a store thread has done its part.
struct Continuation {
  std::function<void()> run;
};

struct CheckStore {
  std::function<void(messages::StoreStatus)> reply;
};

using CacheActor = caf::typed_actor<
    // Decides the pre-grad timing, and whether the cache is bypassed.
    caf::replies_to<cache::Arbitrate>::with<cache::Arbitration>,
    // After a miss the sender holds the key's lease, until it publishes or ends.
    caf::replies_to<cache::Lookup>::with<cache::Found>, caf::replies_to<cache::Publish>::with<cache::Published>,
    // The code that a frame of level 0 calls.
    caf::replies_to<cache::FindGraphs>::with<cache::FoundGraphs>,
    // The third level.
    caf::replies_to<cache::FindKernels>::with<cache::FoundKernels>, caf::reacts_to<cache::KeepKernels>,
    // For the status.
    caf::reacts_to<CheckStore>,
    // From itself.
    caf::reacts_to<Continuation>>;

CacheActor spawn_cache_actor(caf::actor_system& system, std::shared_ptr<const cache::OpenStore> store,
                             std::shared_ptr<asio::thread_pool> threads, std::chrono::seconds lease_deadline,
                             std::shared_ptr<Metrics> metrics);

}  // namespace fxfarm::actors

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::actors::CheckStore)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::actors::Continuation)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::cache::Arbitrate)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::cache::Arbitration)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::cache::Lookup)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::cache::Found)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::cache::Publish)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::cache::Published)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::cache::FindGraphs)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::cache::FoundGraphs)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::cache::FindKernels)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::cache::FoundKernels)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(fxfarm::cache::KeepKernels)
