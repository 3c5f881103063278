// The sizes at which the generated code takes another form. Kernels on two sides of one cannot share their code.
#pragma once

#include <cstdint>

namespace fxfarm::kernels::codegen {

/// The float32 lanes of the widest register of any target.
inline constexpr int widest_lanes = 16;
/// A loop fills at most so many registers in a turn.
inline constexpr int most_registers_in_turn = 4;
inline constexpr int most_lanes_in_turn = widest_lanes * most_registers_in_turn;
/// The elements of a half type that a GPU's thread moves at once.
inline constexpr int widest_grid_lanes = 8;
/// Lanes that lie at most so far apart are loaded whole and shuffled. Others are gathered.
inline constexpr std::int64_t longest_shuffled_stride = 4;
/// A reduction with fewer results than chunks is cut into those, for the sake of threads.
inline constexpr std::int64_t usual_chunks = 64;
/// Fewer elements in a chunk would not repay the merging.
inline constexpr double least_elements_in_chunk = 1 << 14;

}  // namespace fxfarm::kernels::codegen
