#include "kernels/fusion/align.hpp"

#include <algorithm>
#include <array>

namespace fxfarm::kernels {
namespace {

/// A factor of an axis of one cluster.
struct Piece {
  int axis = 0;
  ir::Loop loop;
  /// What one step along it adds to the axis.
  Expr step = 1;
  /// Equal in the two pieces that become one loop.
  std::optional<int> pair;

  Expr stride(const Index& index) const { return index.stride(axis) * step; }
};
using Pieces = std::vector<Piece>;

/// How the first and the second cluster address one tensor.
using Accesses = std::array<const Index*, 2>;

const Piece* find_pair(const Pieces& pieces, std::optional<int> pair) {
  const auto found = pair ? std::ranges::find(pieces, pair, &Piece::pair) : pieces.end();
  return found == pieces.end() ? nullptr : &*found;
}

class Matching {
 public:
  Matching(const Axes& first, const Axes& second) {
    for (int axis = 0; axis < std::ssize(first); ++axis) sides_[0].push_back({axis, first[axis]});
    for (int axis = 0; axis < std::ssize(second); ++axis) sides_[1].push_back({axis, second[axis]});
  }

  /// Pairs pieces until the two addresses are equal at every point.
  bool equate(const Accesses& accesses) {
    if (!accesses[0]->regular() || accesses[0]->rest() != accesses[1]->rest()) return false;
    while (pair_equal_strides(accesses)) {
    }
    return agrees(0, accesses) && agrees(1, accesses);
  }

  /// Pairs what is left by extents alone, innermost first.
  void pair_leftovers() {
    while (innermost_free(0) >= 0 && innermost_free(1) >= 0 && pair_up({innermost_free(0), innermost_free(1)})) {
    }
  }

  bool all_paired(int side) const { return innermost_free(side) < 0; }

  /// A cluster either runs at every point of the nest, or once for each run of the other's reduction loops.
  bool makes_nest() const {
    const bool both_reduce = reduces(0) && reduces(1);
    for (const int side : {0, 1}) {
      const bool whole = all_paired(side);
      if (!whole && (both_reduce || !all_paired(1 - side))) return false;
      for (const Piece& piece : sides_[side]) {
        if (!whole && piece.loop.reduction == piece.pair.has_value()) return false;
        if (both_reduce && piece.loop.reduction != find_pair(sides_[1 - side], piece.pair)->loop.reduction)
          return false;
      }
    }
    return true;
  }

  Alignment alignment(std::array<std::size_t, 2> axis_counts) const {
    const int lead = all_paired(1) ? 0 : 1;
    Axes axes;
    std::array images{std::vector<Index>(axis_counts[0]), std::vector<Index>(axis_counts[1])};
    const auto place = [&](int side, const Piece& piece) {
      Index& image = images[side][piece.axis];
      image = image + Index::along(static_cast<int>(axes.size()) - 1, piece.step);
      axes.back().reduction |= piece.loop.reduction;
    };
    for (const Piece& piece : sides_[lead]) {
      axes.push_back(piece.loop);
      place(lead, piece);
      if (const Piece* partner = find_pair(sides_[1 - lead], piece.pair)) place(1 - lead, *partner);
    }
    return {std::move(axes), std::move(images[0]), std::move(images[1])};
  }

 private:
  bool reduces(int side) const {
    return std::ranges::any_of(sides_[side], [](const Piece& piece) { return piece.loop.reduction; });
  }

  int innermost_free(int side) const {
    int at = static_cast<int>(sides_[side].size()) - 1;
    while (at >= 0 && sides_[side][at].pair) --at;
    return at;
  }

  bool agrees(int side, const Accesses& accesses) const {
    return std::ranges::all_of(sides_[side], [&](const Piece& piece) {
      const Piece* partner = find_pair(sides_[1 - side], piece.pair);
      return piece.stride(*accesses[side]) == (partner ? partner->stride(*accesses[1 - side]) : 0);
    });
  }

  bool pair_equal_strides(const Accesses& accesses) {
    for (int a = 0; a < std::ssize(sides_[0]); ++a) {
      const Expr stride = sides_[0][a].stride(*accesses[0]);
      if (sides_[0][a].pair || stride == 0) continue;
      for (int b = 0; b < std::ssize(sides_[1]); ++b) {
        if (!sides_[1][b].pair && sides_[1][b].stride(*accesses[1]) == stride && pair_up({a, b})) return true;
      }
    }
    return false;
  }

  /// Pairs the shorter piece with the inner part of the longer.
  bool pair_up(std::array<int, 2> at) {
    for (const int side : {0, 1}) {
      Piece& longer = sides_[side][at[side]];
      Piece& shorter = sides_[1 - side][at[1 - side]];
      const auto laps = divide(longer.loop.extent, shorter.loop.extent);
      if (!laps) continue;
      const Piece outer{longer.axis, {*laps, longer.loop.reduction}, longer.step * shorter.loop.extent};
      longer.loop.extent = shorter.loop.extent;
      longer.pair = shorter.pair = pairs_++;
      if (*laps != 1) sides_[side].insert(sides_[side].begin() + at[side], outer);
      return true;
    }
    return false;
  }

  std::array<Pieces, 2> sides_;
  int pairs_ = 0;
};

std::vector<const Op*> loads_of(const Cluster& cluster) {
  std::vector<const Op*> loads;
  for (const Definition& definition : cluster.definitions) {
    for (const Op& op : definition.ops) {
      if (op.is(ir::InstrKind::load)) loads.push_back(&op);
    }
  }
  return loads;
}

/// Each load by one cluster of what the other computes, after the address that it is computed at.
std::vector<Accesses> dependences(const Cluster& writer, const std::vector<const Op*>& loads) {
  std::vector<Accesses> found;
  for (const Definition& definition : writer.definitions) {
    for (const Op* load : loads) {
      if (load->instr.buffer == definition.value) found.push_back({&definition.address, &load->index});
    }
  }
  return found;
}

/// Pairs further axes by a tensor that both clusters read at every point.
bool follow_shared_read(Matching& matching, const Cluster& first, const std::vector<const Op*>& first_loads,
                        const Cluster& second, const std::vector<const Op*>& second_loads) {
  for (const Op* a : first_loads) {
    for (const Op* b : second_loads) {
      if (a->instr.buffer != b->instr.buffer || !a->index.covers(first.axes) || !b->index.covers(second.axes)) continue;
      Matching attempt = matching;
      if (!attempt.equate({&a->index, &b->index}) || !attempt.makes_nest()) continue;
      matching = std::move(attempt);
      return true;
    }
  }
  return false;
}

void reindex(Cluster& cluster, const std::vector<Index>& images) {
  bool same = true;
  for (int axis = 0; axis < std::ssize(images); ++axis) same = same && images[axis] == Index::along(axis);
  if (same) return;
  for (Definition& definition : cluster.definitions) {
    definition.address = definition.address.through(images);
    for (Op& op : definition.ops) op.index = op.index.through(images);
  }
}

}  // namespace

std::optional<Alignment> align(const Cluster& first, const Cluster& second) {
  const std::vector<const Op*> first_loads = loads_of(first);
  const std::vector<const Op*> second_loads = loads_of(second);
  std::vector<Accesses> needed = dependences(first, second_loads);
  bool reads_reduced = std::ranges::any_of(needed, [&](const Accesses& pair) { return !pair[0]->covers(first.axes); });
  for (const auto& [written, read] : dependences(second, first_loads)) {
    needed.push_back({read, written});
    reads_reduced |= !written->covers(second.axes);
  }

  Matching matching(first.axes, second.axes);
  if (!std::ranges::all_of(needed, [&](const Accesses& accesses) { return matching.equate(accesses); })) {
    return std::nullopt;
  }
  const bool reads_broadcast = !needed.empty() && !matching.all_paired(0) && !matching.all_paired(1);
  if (needed.empty() || reads_broadcast) {
    if (reads_broadcast && !has_reduction(first.axes) && !has_reduction(second.axes)) return std::nullopt;
    if (!follow_shared_read(matching, first, first_loads, second, second_loads) && needed.empty()) return std::nullopt;
    matching.pair_leftovers();
  }
  if (!matching.makes_nest()) return std::nullopt;
  Alignment alignment = matching.alignment({first.axes.size(), second.axes.size()});
  alignment.sweeps_again = reads_reduced && matching.all_paired(0) && matching.all_paired(1);
  return alignment;
}

Cluster merge(Cluster first, Cluster second, Alignment alignment) {
  reindex(first, alignment.first);
  reindex(second, alignment.second);
  first.axes = std::move(alignment.axes);
  const auto middle = std::ssize(first.definitions);
  std::ranges::move(second.definitions, std::back_inserter(first.definitions));
  std::ranges::inplace_merge(first.definitions, first.definitions.begin() + middle, {},
                             [](const Definition& definition) { return definition.nodes.back(); });
  return first;
}

}  // namespace fxfarm::kernels
