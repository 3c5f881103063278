// The page at a coordinator's HTTP root. It has no scripts and loads nothing.
#pragma once

#include <string>

#include "actors/coordinator/running_coordinator.hpp"

namespace fxfarm::cli {

std::string status_page(const actors::Overview& overview);
/// For anyone: nothing on it names a namespace, a program or a host.
std::string counts_page(const actors::Overview& overview);

}  // namespace fxfarm::cli
