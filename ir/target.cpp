#include "ir/target.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <string>

#include "ir/error.hpp"
#include "ir/words.hpp"

namespace fxfarm::ir {

std::string dashed_name(Target target) {
  std::string name(name_of(target));
  std::ranges::replace(name, '_', '-');
  return name;
}

Target parse_target(std::string_view name) {
  if (const auto target = enum_typed<Target>(name)) return *target;
  std::string known;
  for (const std::string_view target : spellings_of<Target>) known.append(known.empty() ? "" : ", ").append(target);
  std::ranges::replace(known, '_', '-');
  throw Error(ErrorKind::usage, fmt::format("unknown target '{}'; the targets are {}", name, known));
}

Target host_target() {
#if defined(__aarch64__)
  return Target::aarch64;
#else
  // Every processor with these features has the rest of its level too.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !__builtin_cpu_supports("bmi2")) {
    return Target::x86_64_v2;
  }
  const bool avx512 =
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
  return avx512 ? Target::x86_64_v4 : Target::x86_64_v3;
#endif
}

int vector_bytes(Target target) {
  if (target == Target::x86_64_v4) return 64;
  return target == Target::x86_64_v3 ? 32 : 16;
}

}  // namespace fxfarm::ir
