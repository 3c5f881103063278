#include "kernels/lowering/simplify.hpp"

#include <algorithm>

#include "ir/loops/failures.hpp"

namespace fxfarm::kernels {
namespace {

/// Each nest costs milliseconds to compile, whatever its size.
constexpr std::size_t max_cut_flats = 16;
constexpr std::size_t max_cut_growth = 3;

Op constant(DType dtype, std::int64_t value) { return {{.kind = InstrKind::value, .dtype = dtype}, Index(value)}; }

/// Rebuilds a list of ops, one at a time.
class Folder {
 public:
  Folder(const Axes& axes, const Sizes& sizes) : axes_(axes), sizes_(sizes) {}

  int add(Op op) {
    if (const auto mask = op.instr.mask ? truth(*op.instr.mask) : std::nullopt) {
      op.instr.mask.reset();
      if (!*mask) op = constant(op.instr.dtype, 0);
    }
    if (const auto outcome = op.test == Test::none ? std::nullopt : decide(op.index))
      op = constant(DType::bool_, *outcome);
    if (const auto operand = op.is(InstrKind::compute) ? chosen_operand(op.instr) : std::nullopt) return *operand;
    const auto at = std::ranges::find(ops, op) - ops.begin();
    if (at == std::ssize(ops)) ops.push_back(std::move(op));
    return static_cast<int>(at);
  }

  std::vector<Op> ops;

 private:
  std::optional<bool> truth(int at) const {
    const Op& op = ops[at];
    const bool known = op.is(InstrKind::value) && op.instr.dtype == DType::bool_ && op.test == Test::none &&
                       op.index.uniform() && op.index.rest().is_constant();
    return known ? std::optional(op.index.rest() != 0) : std::nullopt;
  }

  std::optional<bool> decide(const Index& tested) const {
    const auto bounds = bounds_of(tested, axes_, sizes_);
    if (bounds && sizes_.at_most(0, bounds->lower)) return true;
    if (bounds && sizes_.at_most(bounds->upper, -1)) return false;
    return std::nullopt;
  }

  std::optional<int> chosen_operand(const ir::Instr& instr) const {
    const auto& operands = instr.operands;
    if (instr.prim == Prim::select) {
      if (const auto condition = truth(operands[0])) return operands[*condition ? 1 : 2];
    } else if (instr.prim == Prim::and_) {
      if (const auto first = truth(operands[0])) return operands[*first ? 1 : 0];
      if (const auto second = truth(operands[1])) return operands[*second ? 0 : 1];
    }
    return std::nullopt;
  }

  const Axes& axes_;
  const Sizes& sizes_;
};

void drop_unused(std::vector<Op>& ops) {
  std::vector<bool> used(ops.size());
  for (auto at = std::ssize(ops) - 1; at >= 0; --at) {
    const Op& op = ops[at];
    if (!used[at] && !has_effect(op.instr)) continue;
    used[at] = true;
    for (const int operand : op.instr.operands) used[operand] = true;
    if (op.instr.mask) used[*op.instr.mask] = true;
  }
  std::vector<int> renamed(ops.size());
  std::vector<Op> kept;
  for (std::size_t at = 0; at < ops.size(); ++at) {
    if (!used[at]) continue;
    renamed[at] = static_cast<int>(kept.size());
    rename_operands(kept.emplace_back(std::move(ops[at])), renamed);
  }
  ops = std::move(kept);
}

struct Cut {
  int axis = 0;
  Expr at;
};

/// The place on a parallel axis where a test changes its outcome, if no other axis matters to it.
std::optional<Cut> cut_for(const Index& tested, const Axes& axes, const Sizes& sizes) {
  for (int axis = 0; axis < std::ssize(axes); ++axis) {
    const Expr& stride = tested.stride(axis);
    if (axes[axis].reduction || stride == 0 || !stride.is_constant()) continue;
    const bool rises = stride.value() > 0;
    const Index coarse = divide(tested, std::abs(stride.value()), axes, sizes).quotient;
    if (!coarse.regular() || coarse.with_rest(0) != Index::along(axis, rises ? 1 : -1)) continue;
    const Expr at = rises ? -coarse.rest() : coarse.rest() + 1;
    if (sizes.at_most(0, at) && sizes.at_most(at, axes[axis].extent)) return Cut{axis, at};
  }
  return std::nullopt;
}

std::optional<Cut> find_cut(const FlatNest& flat, const Sizes& sizes) {
  for (const Op& op : flat.ops) {
    if (auto cut = op.test == Test::seam ? cut_for(op.index, flat.axes, sizes) : std::nullopt) return cut;
  }
  return std::nullopt;
}

FlatNest part_of(FlatNest flat, int axis, const Expr& begin, const Expr& end, const Sizes& sizes) {
  std::vector<Index> images;
  for (int k = 0; k < std::ssize(flat.axes); ++k) images.push_back(Index::along(k));
  images[axis] = (end - begin == 1 ? Index() : images[axis]) + begin;
  Axes axes = flat.axes;
  axes[axis].extent = end - begin;
  flat.reindex(std::move(axes), images);
  simplify(flat, sizes);
  return flat;
}

/// Positive if more bytes are accessed with `a` outside `b` than the other way round. A store counts twice, since it
/// first reads its cache line.
std::int64_t outer_votes(const FlatNest& flat, int a, int b, const Sizes& sizes) {
  std::int64_t votes = 0;
  for (const Op& op : flat.ops) {
    if (!op.is(InstrKind::load) && !op.is(InstrKind::store)) continue;
    const std::int64_t along_a = std::abs(sizes.estimate(op.index.stride(a)));
    const std::int64_t along_b = std::abs(sizes.estimate(op.index.stride(b)));
    if (along_a == 0 || along_b == 0 || along_a == along_b) continue;
    votes += (along_a > along_b ? 1 : -1) * ir::byte_size(op.instr.dtype) * (op.is(InstrKind::store) ? 2 : 1);
  }
  return votes;
}

std::vector<int> loop_order(const FlatNest& flat, const Sizes& sizes) {
  std::vector<int> order;
  for (int axis = 0; axis < std::ssize(flat.axes); ++axis) {
    if (flat.axes[axis].extent == 1 && !flat.axes[axis].reduction) continue;
    auto place = order.end();
    while (place != order.begin() && outer_votes(flat, axis, place[-1], sizes) > 0) --place;
    order.insert(place, axis);
  }
  std::ranges::stable_partition(order, [&](int axis) { return !flat.axes[axis].reduction; });
  return order;
}

bool act_as_one(const FlatNest& flat, int outer, int inner) {
  const ir::Loop& loop = flat.axes[inner];
  return flat.axes[outer].reduction == loop.reduction && std::ranges::all_of(flat.ops, [&](const Op& op) {
           const Index& index = op.index;
           return index.stride(outer) == index.stride(inner) * loop.extent &&
                  !index.rest().contains(Expr::loop(outer)) && !index.rest().contains(Expr::loop(inner));
         });
}

}  // namespace

void simplify(FlatNest& flat, const Sizes& sizes) {
  Folder folder(flat.axes, sizes);
  std::vector<int> renamed;
  for (Op& op : flat.ops) {
    rename_operands(op, renamed);
    renamed.push_back(folder.add(std::move(op)));
  }
  flat.ops = std::move(folder.ops);
  drop_unused(flat.ops);
}

std::vector<FlatNest> cut_at_seams(FlatNest flat, const Sizes& sizes) {
  std::vector<FlatNest> parts{flat};
  std::size_t ops = 0;
  for (std::size_t at = 0; at < parts.size() && parts.size() <= max_cut_flats;) {
    const auto cut = find_cut(parts[at], sizes);
    if (!cut) {
      ops += parts[at++].ops.size();
      continue;
    }
    FlatNest rest = part_of(parts[at], cut->axis, cut->at, parts[at].axes[cut->axis].extent, sizes);
    parts[at] = part_of(std::move(parts[at]), cut->axis, 0, cut->at, sizes);
    parts.insert(parts.begin() + static_cast<std::ptrdiff_t>(at) + 1, std::move(rest));
  }
  if (parts.size() > max_cut_flats || ops > max_cut_growth * flat.ops.size()) return {std::move(flat)};
  return parts;
}

void arrange_loops(FlatNest& flat, const Sizes& sizes) {
  const std::vector<int> order = loop_order(flat, sizes);
  Axes axes;
  std::vector<Index> images(flat.axes.size());
  for (std::size_t k = 0; k < order.size(); ++k) {
    const ir::Loop& loop = flat.axes[order[k]];
    if (k > 0 && act_as_one(flat, order[k - 1], order[k])) {
      axes.back().extent = axes.back().extent * loop.extent;
      images[order[k - 1]] = {};
    } else {
      axes.push_back(loop);
    }
    images[order[k]] = Index::along(static_cast<int>(axes.size()) - 1);
  }
  flat.reindex(std::move(axes), images);
}

}  // namespace fxfarm::kernels
