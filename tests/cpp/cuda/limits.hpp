// An H100's figures, where more than one call needs them.
#pragma once

#include <array>

namespace fxfarm::testing::cuda {

constexpr int cuda_version = 13000;
/// The newest `.version` that this release of the driver reads, as major * 10 + minor.
constexpr int newest_ptx_version = 90;
constexpr int capability_major = 9, capability_minor = 0;
constexpr int max_block_threads = 1024;
constexpr std::array<int, 3> max_block = {1024, 1024, 64};
constexpr std::array<int, 3> max_grid = {2147483647, 65535, 65535};
constexpr int max_block_shared_bytes = 48 << 10;

}  // namespace fxfarm::testing::cuda
