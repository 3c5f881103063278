// A coordinator's status, for people and for programs.
#pragma once

#include <string>

#include "messages/farm.hpp"

namespace fxfarm::cli {

/// For each worker: its name, state, finished tasks, and roles with plug-ins.
std::vector<std::vector<std::string>> worker_rows(const messages::Status& status);
/// For each namespace, the one that has saved most first: its hits, its joins, the time saved, and its name.
std::vector<std::vector<std::string>> savings_rows(const messages::Status& status);
/// Such as "1.2 s" or "3.5 h".
std::string duration_text(double seconds);
std::string status_table(const messages::Status& status);
std::string status_json(const messages::Status& status);

}  // namespace fxfarm::cli
