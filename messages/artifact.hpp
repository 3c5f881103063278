// An artifact as it travels and is kept: with its version, and read whole or not at all.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "ir/plan/plan.hpp"

namespace fxfarm::messages {

/// Changes with any struct in an artifact, with what one of them means, and with ir/loops/kernel_abi.hpp.
inline constexpr std::int64_t artifact_version = 3;
/// An artifact of this version has no field that says so.
inline constexpr std::int64_t first_artifact_version = 1;

std::string encode_artifact(ir::Artifact artifact);
/// Any fault is a `refused` error, even a field that this build does not know: to skip one could change what the plan
/// computes.
ir::Artifact decode_artifact(std::string_view bytes);

}  // namespace fxfarm::messages
