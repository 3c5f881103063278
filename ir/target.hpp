// The instruction sets that kernels are built for, and the one table of what each can do.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "ir/device.hpp"
#include "ir/dtype.hpp"

namespace fxfarm::ir {

FXFARM_ENUM(Target, x86_64_v2, x86_64_v3, x86_64_v4, aarch64, sm_80, sm_90);

/// For a message or a text that names none.
inline constexpr Target default_target = Target::x86_64_v3;
/// In bytes, on every target.
inline constexpr int cache_line = 64;

struct TargetInfo {
  Target target;
  Device device = Device::cpu;
  /// The next target whose code also runs on this one.
  std::optional<Target> extends;
  /// As LLVM and ELF name it.
  const char* triple = "x86_64-unknown-linux-gnu";
  const char* processor = "";
  const char* features = "";
  std::uint16_t elf_machine = 62;
  /// A GPU's compute capability, as in 90 for 9.0. Its code runs on all later ones too.
  int capability = 0;

  int vector_bytes = 16;
  bool fma = false;
  bool convert_float16 = false;
  bool convert_bfloat16 = false;
  /// Whether one instruction multiplies by a power of two.
  bool scale_by_exponent = false;
  /// The narrowest element whose masked loads and stores are single instructions, or zero.
  int masked_bits = 0;
  /// Whether those cost no more than plain ones. AMD's x86-64-v3 stores are too slow for a main loop.
  bool free_masks = false;
  /// The LLVM intrinsic that multiplies int16 lanes and adds neighbours into int32 lanes, or null.
  const char* pair_products = nullptr;

  /// Whether large products and attention are generated. Without fused multiply-adds they are left to ATen.
  bool large_products = false;
  /// The lines of a product's register tile: see kernels/products/tiling.hpp.
  int tile_lines = 6;
  /// Whether the registers hold a third vector of sums for each line. A tile then takes one from another panel, and
  /// needs fewer loads for each multiply-add: a quarter faster on a Skylake.
  bool wide_tiles = false;
  /// How much of a product's packed panels stays in the second-level cache, beside its lines and sums.
  int cached_panel_kib = 192;

  /// Whether a kernel is a grid of many light threads. Those have 32-bit registers, and vectors only in memory.
  constexpr bool runs_grids() const { return device != Device::cpu; }
  constexpr int lanes(DType dtype) const { return 8 * vector_bytes / info(dtype).bits; }
  constexpr bool masks(DType dtype) const { return masked_bits != 0 && info(dtype).bits >= masked_bits; }
};

inline constexpr auto target_table = std::to_array<TargetInfo>({
    {.target = Target::x86_64_v2, .processor = "x86-64-v2", .pair_products = "llvm.x86.sse2.pmadd.wd"},
    {.target = Target::x86_64_v3,
     .extends = Target::x86_64_v2,
     .processor = "x86-64-v3",
     .vector_bytes = 32,
     .fma = true,
     .convert_float16 = true,
     .masked_bits = 32,
     .pair_products = "llvm.x86.avx2.pmadd.wd",
     .large_products = true,
     .cached_panel_kib = 224},
    {.target = Target::x86_64_v4,
     .extends = Target::x86_64_v3,
     .processor = "x86-64-v4",
     .vector_bytes = 64,
     .fma = true,
     .convert_float16 = true,
     .scale_by_exponent = true,
     .masked_bits = 8,
     .free_masks = true,
     .pair_products = "llvm.x86.avx512.pmaddw.d.512",
     .large_products = true,
     .tile_lines = 8,
     .wide_tiles = true,
     .cached_panel_kib = 512},
    {.target = Target::aarch64,
     .triple = "aarch64-unknown-linux-gnu",
     .processor = "generic",
     .features = "+neon",
     .elf_machine = 183,
     .fma = true,
     .convert_float16 = true,
     .large_products = true,
     .tile_lines = 12,
     .cached_panel_kib = 384},
    {.target = Target::sm_80,
     .device = Device::cuda,
     .triple = "nvptx64-nvidia-cuda",
     .processor = "sm_80",
     .features = "+ptx78",
     .capability = 80,
     .fma = true,
     .convert_float16 = true,
     .convert_bfloat16 = true},
    {.target = Target::sm_90,
     .device = Device::cuda,
     .extends = Target::sm_80,
     .triple = "nvptx64-nvidia-cuda",
     .processor = "sm_90",
     .features = "+ptx78",
     .capability = 90,
     .fma = true,
     .convert_float16 = true,
     .convert_bfloat16 = true},
});
static_assert(has_a_row_each(target_table, &TargetInfo::target));

constexpr const TargetInfo& info(Target target) { return target_table[static_cast<std::size_t>(target)]; }

/// Whether code for `target` runs on `host`.
constexpr bool runs_on(Target target, Target host) {
  return target == host || (info(host).extends && runs_on(target, *info(host).extends));
}

/// As people write it: "x86-64-v3" or "sm_90".
std::string dashed_name(Target target);
/// Takes "x86-64-v3" and "x86_64_v3" alike. A GPU without a row, such as "sm_100", gives the best target that runs on
/// it. An unknown name is a `usage` error that lists the known ones.
Target parse_target(std::string_view name);
/// The best target that this machine runs. For clients and tests: a worker never asks.
Target host_target();

}  // namespace fxfarm::ir
