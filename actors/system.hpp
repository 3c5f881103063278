// How every process sets CAF up.
#pragma once

#include <caf/actor_system_config.hpp>

namespace fxfarm::actors {

struct SystemConfig : caf::actor_system_config {
  explicit SystemConfig(std::size_t threads) {
    // The default, work stealing, polls: it wakes an idle process 400 times a second.
    set("scheduler.policy", caf::atom("sharing"));
    set("scheduler.max-threads", threads);
  }
};

}  // namespace fxfarm::actors
