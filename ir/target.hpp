// The instruction sets that kernels are built for.
#pragma once

#include <string>
#include <string_view>

#include "ir/reflect.hpp"

namespace fxfarm::ir {

FXFARM_ENUM(Target, x86_64_v2, x86_64_v3, x86_64_v4, aarch64);

/// In bytes, on every target.
inline constexpr int cache_line = 64;

/// As people and LLVM write it: "x86-64-v3".
std::string dashed_name(Target target);
/// Takes "x86-64-v3" and "x86_64_v3" alike. An unknown name is a `usage` error that lists the known ones.
Target parse_target(std::string_view name);
/// The best target that this machine runs. For clients and tests: a worker never asks.
Target host_target();
int vector_bytes(Target target);

}  // namespace fxfarm::ir
