// Instructions that only some processors of a target have. Code asks for them as it runs, so it suits the whole target.
#pragma once

#include <cstdint>

#include "ir/target.hpp"

namespace fxfarm::ir {

/// Bits of `KernelContext::extensions`.
enum Extension : std::uint8_t { avx512_vnni = 1, avx512_bf16 = 2 };

struct ExtensionInfo {
  Target target;
  /// As LLVM names it.
  const char* feature;
};

constexpr ExtensionInfo info(Extension extension) {
  return {Target::x86_64_v4, extension == avx512_vnni ? "+avx512vnni" : "+avx512bf16"};
}

/// Those of this machine.
std::int64_t host_extensions();

}  // namespace fxfarm::ir
