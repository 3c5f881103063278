#include "ir/target.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <string>

#include "ir/error.hpp"
#include "ir/extensions.hpp"
#include "ir/words.hpp"

#if defined(__x86_64__)
#ifndef _Bool
#define _Bool bool  // NOLINT(bugprone-reserved-identifier): glibc's header is C, and Clang does not define this
#endif
#include <sys/platform/x86.h>
#endif

namespace fxfarm::ir {
namespace {

#if defined(__x86_64__)
/// Each feature is asked for, since a hypervisor can hide any of them. Unlike GCC's built-in, glibc knows all vendors.
Target best_x86_target() {
  const auto has = [](auto... features) { return (x86_cpu_active(features) && ...); };
  if (!has(x86_cpu_CMPXCHG16B, x86_cpu_LAHF64_SAHF64, x86_cpu_POPCNT, x86_cpu_SSE3, x86_cpu_SSSE3, x86_cpu_SSE4_1,
           x86_cpu_SSE4_2)) {
    throw Error(ErrorKind::unsupported,
                "this CPU is below x86-64-v2, which fxfarm's kernels need; a virtual machine may be hiding SSE4.2");
  }
  if (!has(x86_cpu_AVX, x86_cpu_AVX2, x86_cpu_BMI1, x86_cpu_BMI2, x86_cpu_F16C, x86_cpu_FMA, x86_cpu_LZCNT,
           x86_cpu_MOVBE)) {
    return Target::x86_64_v2;
  }
  return has(x86_cpu_AVX512F, x86_cpu_AVX512BW, x86_cpu_AVX512CD, x86_cpu_AVX512DQ, x86_cpu_AVX512VL)
             ? Target::x86_64_v4
             : Target::x86_64_v3;
}
#endif

std::optional<Target> target_for_gpu(std::string_view name) {
  constexpr std::string_view prefix = "sm_";
  int capability = 0;
  if (!name.starts_with(prefix) ||
      std::from_chars(name.begin() + prefix.size(), name.end(), capability).ptr != name.end()) {
    return std::nullopt;
  }
  std::optional<Target> best;
  for (const TargetInfo& row : target_table) {
    if (row.device == Device::cuda && row.capability <= capability) best = row.target;
  }
  return best;
}

}  // namespace

std::string dashed_name(Target target) {
  std::string name(name_of(target));
  if (info(target).device == Device::cpu) std::ranges::replace(name, '_', '-');
  return name;
}

Target parse_target(std::string_view name) {
  if (const auto target = enum_typed<Target>(name)) return *target;
  if (const auto target = target_for_gpu(name)) return *target;
  std::string known;
  for (const TargetInfo& row : target_table) known.append(known.empty() ? "" : ", ").append(dashed_name(row.target));
  throw Error(ErrorKind::usage, fmt::format("unknown target '{}'; the targets are {} and later GPUs", name, known));
}

Target host_target() {
#if defined(__aarch64__)
  return Target::aarch64;
#else
  const Target best = best_x86_target();
  // PyTorch's own switch, by which users keep a fleet's results alike, or avoid instructions that slow a processor.
  const char* variable = std::getenv("ATEN_CPU_CAPABILITY");
  const std::string_view capability = variable != nullptr ? variable : "";
  if (capability == "default") return Target::x86_64_v2;
  return capability == "avx2" && runs_on(Target::x86_64_v3, best) ? Target::x86_64_v3 : best;
#endif
}

std::int64_t host_extensions() {
#if defined(__x86_64__)
  static const std::int64_t found =
      (x86_cpu_active(x86_cpu_AVX512_VNNI) ? avx512_vnni : 0) | (x86_cpu_active(x86_cpu_AVX512_BF16) ? avx512_bf16 : 0);
  return found;
#else
  return 0;
#endif
}

}  // namespace fxfarm::ir
