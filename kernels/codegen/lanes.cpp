#include "kernels/codegen/lanes.hpp"

#include <array>
#include <numeric>

namespace fxfarm::kernels::codegen {
namespace {

/// Shuffles that stay within blocks of this many bytes, or that move whole blocks, need no index register.
constexpr int block_bytes = 16;

/// The two shuffles that together hold every lane of `a` and `b`. `source(lane, half)` picks for each.
std::array<Value, 2> exchange(const Value& a, const Value& b, const std::function<int(int lane, int half)>& source) {
  std::array<Value, 2> halves;
  for (int half = 0; half < 2; ++half) {
    std::vector<int> picks;
    for (int lane = 0; lane < a.lanes(); ++lane) picks.push_back(source(lane, half));
    halves[half] = permute(a, b, picks);
  }
  return halves;
}

/// Within each block of `block` lanes, alternates the lanes of `a` and `b`: the lower ones, then the upper ones.
std::array<Value, 2> interleave(const Value& a, const Value& b, int block) {
  return exchange(a, b, [&](int lane, int half) {
    return lane % 2 * a.lanes() + lane / block * block + half * block / 2 + lane % block / 2;
  });
}

/// The even blocks of `a` followed by `b`, then the odd ones.
std::array<Value, 2> unzip_blocks(const Value& a, const Value& b, int block) {
  return exchange(a, b, [&](int lane, int half) { return (lane / block * 2 + half) * block + lane % block; });
}

int block_lanes(const Value& vector) { return std::min(vector.lanes(), block_bytes / ir::byte_size(vector.dtype())); }

}  // namespace

Value pick(const Value& vector, int lanes, const std::function<int(int lane)>& source) {
  std::vector<int> picks;
  for (int lane = 0; lane < lanes; ++lane) picks.push_back(source(lane));
  return permute(vector, vector, picks);
}

Value concatenate(Values pieces) {
  while (pieces.size() > 1) {
    std::vector<int> picks(2 * static_cast<std::size_t>(pieces[0].lanes()));
    std::iota(picks.begin(), picks.end(), 0);
    Values joined;
    for (std::size_t k = 0; k < pieces.size(); k += 2) joined.push_back(permute(pieces[k], pieces[k + 1], picks));
    pieces = joined;
  }
  return pieces[0];
}

Value fold_each(Values vectors, const Combine& combine) {
  // The steps of a transposition, but the two halves of each exchange are combined.
  const int block = block_lanes(vectors[0]);
  for (int distance = block / 2; distance >= 1; distance /= 2) {
    Values folded;
    for (std::size_t row = 0; row < vectors.size(); ++row) {
      if ((row & distance) != 0) continue;
      const auto halves = interleave(vectors[row], vectors[row + distance], block);
      folded.push_back(combine(halves[0], halves[1]));
    }
    vectors = folded;
  }
  while (vectors.size() > 1) {
    Values folded;
    for (std::size_t row = 0; row < vectors.size(); row += 2) {
      const auto halves = unzip_blocks(vectors[row], vectors[row + 1], block);
      folded.push_back(combine(halves[0], halves[1]));
    }
    vectors = folded;
  }
  return vectors[0];
}

Value totals_of(Values sums) {
  const int count = static_cast<int>(sums.size());
  for (Value& sum : sums) {
    while (sum.lanes() > count) {
      const int half = sum.lanes() / 2;
      sum = slice(sum, 0, half) + slice(sum, half, half);
    }
  }
  return fold_each(sums, [](const Value& x, const Value& y) { return x + y; });
}

Values transpose(Values rows) {
  const int size = static_cast<int>(rows.size());
  const int block = block_lanes(rows[0]);
  const auto each_pair = [&](int distance, const auto& swap) {
    for (int row = 0; row < size; ++row) {
      if ((row & distance) != 0) continue;
      const auto halves = swap(rows[row], rows[row + distance], block);
      rows[row] = halves[0];
      rows[row + distance] = halves[1];
    }
  };
  // Each block is transposed in itself, and then the blocks change places.
  for (int distance = block / 2; distance >= 1; distance /= 2) each_pair(distance, interleave);
  for (int distance = block; distance < size; distance *= 2) each_pair(distance, unzip_blocks);
  return rows;
}

}  // namespace fxfarm::kernels::codegen
