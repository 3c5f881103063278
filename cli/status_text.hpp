// A coordinator's status, for people and for programs.
#pragma once

#include <string>

#include "messages/node.hpp"

namespace fxfarm::cli {

std::string status_table(const messages::Status& status);
std::string status_json(const messages::Status& status);

}  // namespace fxfarm::cli
