// A coordinator's status, for people and for programs.
#pragma once

#include <string>

#include "messages/node.hpp"

namespace fxfarm::cli {

/// For each worker: its name, state, finished tasks, and roles with plug-ins.
std::vector<std::vector<std::string>> worker_rows(const messages::Status& status);
std::string status_table(const messages::Status& status);
std::string status_json(const messages::Status& status);

}  // namespace fxfarm::cli
