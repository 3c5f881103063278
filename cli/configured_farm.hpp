// How to reach the farm that a config file of `serve` and `worker` describes.
#pragma once

#include "cli/farm_choice.hpp"

namespace fxfarm::cli {

/// One file may serve all machines, so there are up to two: the coordinator that it starts on this one, and then those
/// that it gives to workers. What `given` has comes before the file.
std::vector<FarmChoice> configured_farms(const std::string& path, const FarmChoice& given);

}  // namespace fxfarm::cli
