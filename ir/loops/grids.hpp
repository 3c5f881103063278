// How the runtime launches a kernel on a GPU. Every expression is of the kernel's scalars.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ir/expr.hpp"

namespace fxfarm::ir {

inline constexpr int threads_in_block = 256;
/// What a launch may pass on any GPU, in 64-bit words.
inline constexpr int most_launch_words = 512;

/// One way to run a kernel, for some sizes and addresses.
///
/// Each grid has an entry, whose one parameter is an array of 64-bit words: for each call its buffers, its scalars and
/// the address of the scratch memory. A block's index in y is its call. Any number of blocks in x does all the work.
struct KernelForm {
  Expr condition = 1;
  /// What the address of each buffer must be a multiple of.
  std::vector<std::int32_t> alignments;
  /// For each grid, the blocks that have work. They run in order.
  std::vector<Expr> blocks;
  /// Uninitialised memory, in which a grid leaves results for the next.
  Expr scratch_bytes;
  /// How many calls the parameter has room for. More than one need no scratch memory.
  std::int32_t calls = 1;
  FXFARM_FIELDS(KernelForm, condition, alignments, blocks, scratch_bytes, calls);
};

inline std::string entry_name(const std::string& symbol, std::size_t form, std::size_t grid) {
  return symbol + "_" + std::to_string(form) + "_" + std::to_string(grid);
}

/// A GPU's library is PTX: a header, and then for each entry this mark, its name, a line break and all that it needs.
/// So the driver can be given the header and just the entry that is about to run.
inline constexpr std::string_view entry_mark = "\n// entry ";

}  // namespace fxfarm::ir
