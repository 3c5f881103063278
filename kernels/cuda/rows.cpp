// Nests with reductions. A team sweeps a row, or a chunk of one, once for each level.
#include <algorithm>

#include "kernels/codegen/access.hpp"
#include "kernels/cuda/emitters.hpp"
#include "kernels/cuda/team.hpp"

namespace fxfarm::kernels::cuda {
namespace {

using codegen::Accumulators, codegen::both, codegen::filtered;

/// A thread that may add more terms than these compensates its sums, so that their error does not grow.
constexpr std::int64_t most_plain_terms = 64;

class RowEmitter {
 public:
  RowEmitter(const Block& block, const Rows& style)
      : block_(block),
        b_(block.b),
        flow_(block.outside.flow()),
        schedule_(block.schedule),
        style_(style),
        team_(b_, style),
        levels_(levels_of(flow_, schedule_.live)),
        of_rows_(filtered(schedule_.live, [&](int k) { return !flow_.is_in_sweep(k); })),
        row_(block.outside) {
    const Expr units = schedule_.parallel.units();
    const Counter count(block.outside, style.chunks ? schedule_.blocks[0] * team_.teams_in_block() : units);
    Value row_block = count(block.number);
    if (style.chunks) {
      const Value row_blocks = count(ir::max(ir::ceil_div(units, team_.teams_in_block()), 1));
      const Value chunk = row_block / row_blocks;
      row_block = row_block - chunk * row_blocks;
      chunk_ = convert(chunk, DType::int64);
    }
    Value unit = row_block * team_.teams_in_block() + count(team_.number());
    // A team past the end goes through the motions on the last row, since all threads must reach each barrier.
    if (!ir::exact_quotient(units, team_.teams_in_block())) {
      exists_ = unit < count(units);
      unit = select(exists_, unit, count(units) - 1);
    }
    unit_ = convert(unit, DType::int64);
    row_ = enter(row_, schedule_.parallel, coordinates_of(row_, schedule_.parallel, unit));
    row_.advance(without_stores(flow_, of_rows_));
    if (style.is_held) held_ = turns_from(convert(team_.member(), DType::int64), row_.scalar(style.sweep.units()));
  }

  void emit() {
    const int first_sweep = style_.chunks ? static_cast<int>(block_.grid) : 0;
    for (int level = 1; level <= levels_; ++level) {
      const Accumulators accumulators(b_, flow_, reduces_at(flow_, schedule_.live, level));
      const Values own = level <= first_sweep ? recall_chunks(accumulators, level) : sweep(accumulators, level);
      const Values merged = team_.merge(accumulators, own);
      if (style_.chunks && level > first_sweep) return save_chunk(merged, level);
      accumulators.finish(merged, row_);
      row_.advance(without_stores(flow_, of_rows_));
    }
    if (!effects_after(flow_, levels_).empty()) sweep(Accumulators(b_, flow_, {}), levels_ + 1);
    store_if(row_, of_rows_, both(speaks_for_row(), chunk_.is_none() ? Value() : eq(chunk_, 0)));
  }

 private:
  /// One unit of a sweep. One past the end stands on a unit that exists, so that no branch comes between the loads.
  struct Turn {
    Scope scope;
    /// None if it surely does.
    Value exists;
  };

  Value speaks_for_row() const { return both(exists_, style_.team == 1 ? Value() : eq(team_.member(), 0)); }

  std::vector<Turn> turns_from(const Value& first, const Value& end) const {
    const std::int64_t fewest = flow_.range(style_.sweep.units()).lower;
    const Counter count(row_, style_.sweep.units());
    std::vector<Turn> turns;
    for (int turn = 0; turn < schedule_.turns; ++turn) {
      const bool is_sure = style_.is_held ? std::int64_t{turn + 1} * style_.team <= fewest : turn == 0;
      Value unit = count(first) + turn * style_.team;
      const Value exists = is_sure ? Value() : unit < count(end);
      if (!is_sure) unit = select(exists, unit, count(end) - 1);
      turns.push_back({enter(row_, style_.sweep, coordinates_of(row_, style_.sweep, unit)), exists});
    }
    return turns;
  }

  Values run_turns(std::vector<Turn>& turns, const Instrs& instrs, const Accumulators& accumulators,
                   Values partials) const {
    for (Turn& turn : turns) {
      for (const int k : of_rows_) turn.scope.give(k, row_[k]);
      turn.scope.advance(without_stores(flow_, instrs));
    }
    for (const auto& [scope, exists] : turns) {
      const Values added = accumulators.add(partials, scope);
      for (std::size_t k = 0; k < added.size(); ++k)
        partials[k] = exists.is_none() ? added[k] : select(exists, added[k], partials[k]);
      store_if(scope, instrs, style_.is_held ? both(exists_, exists) : exists);
    }
    return partials;
  }

  /// Gives this thread's results for the reductions of `level`, and does all that the earlier ones allow.
  Values sweep(const Accumulators& accumulators, int level) {
    Instrs roots = effects_after(flow_, level - 1);
    for (const int k : reduces_at(flow_, schedule_.live, level))
      roots.insert(roots.end(), flow_.inputs(k).begin(), flow_.inputs(k).end());
    const Instrs instrs = flow_.closure(roots, of_rows_);
    const Values start = accumulators.start(schedule_.widest().lanes);
    const Values partials =
        style_.is_held ? run_turns(held_, instrs, accumulators, start) : stream(instrs, accumulators, start);
    return accumulators.narrow(partials, schedule_.parallel.lanes);
  }

  Values stream(const Instrs& instrs, const Accumulators& accumulators, const Values& start) const {
    const Expr units = style_.sweep.units();
    // Chunks of whole steps keep a warp's accesses within as few lines of the cache as can be.
    const Expr share =
        style_.chunks ? ir::ceil_div(ir::ceil_div(units, *style_.chunks), style_.team) * style_.team : units;
    const Value begin = style_.chunks ? chunk_ * row_.scalar(share) : b_.constant(0);
    Value end = style_.chunks ? min(begin + row_.scalar(share), row_.scalar(units)) : row_.scalar(units);
    if (!exists_.is_none()) end = select(exists_, end, 0);

    const bool settles = accumulators.has_floating_sums() && flow_.range(share).upper / style_.team > most_plain_terms;
    const auto step = [&](const Value& first, Values all) {
      std::vector<Turn> turns = turns_from(first, end);
      const auto totals = all.begin() + static_cast<std::ptrdiff_t>(accumulators.partial_count());
      std::ranges::copy(run_turns(turns, instrs, accumulators, Values(all.begin(), totals)), all.begin());
      return settles ? accumulators.settle(all) : all;
    };
    const Values all = b_.loop(begin + convert(team_.member(), DType::int64), end, style_.team * schedule_.turns,
                               settles ? accumulators.with_totals(start) : start, step);
    return settles ? accumulators.without_totals(all) : all;
  }

  /// Where the partial result number `k` of a level lies for this row. Each has an array with room for any dtype.
  Value chunk_result(int level, std::size_t k, DType dtype, const Value& chunk) const {
    for (int earlier = 1; earlier < level; ++earlier) {
      k += Accumulators(b_, flow_, reduces_at(flow_, schedule_.live, earlier)).partial_count();
    }
    const Value chunks = row_.scalar(*style_.chunks);
    const Value rows = row_.scalar(schedule_.parallel.units());
    const int lanes = schedule_.parallel.lanes;
    const Value array = reinterpret(block_.scratch + chunks * rows * (k * lanes * sizeof(double)), dtype);
    return array + (style_.is_inner ? unit_ * chunks + chunk : chunk * rows + unit_) * lanes;
  }

  void save_chunk(const Values& partials, int level) const {
    const Value speaks = speaks_for_row();
    b_.when(speaks.is_none() ? b_.constant(1, DType::bool_) : speaks, [&] {
      for (std::size_t k = 0; k < partials.size(); ++k)
        b_.store(chunk_result(level, k, partials[k].dtype(), chunk_), partials[k]);
    });
  }

  Values recall_chunks(const Accumulators& accumulators, int level) const {
    const int lanes = schedule_.parallel.lanes;
    return b_.loop(convert(team_.member(), DType::int64), row_.scalar(*style_.chunks), style_.team,
                   accumulators.start(lanes), [&](const Value& chunk, const Values& so_far) {
                     Values saved;
                     for (const Value& like : so_far)
                       saved.push_back(b_.load(chunk_result(level, saved.size(), like.dtype(), chunk), lanes));
                     return accumulators.merge(so_far, saved);
                   });
  }

  const Block& block_;
  GridBuilder& b_;
  const Dataflow& flow_;
  const Schedule& schedule_;
  const Rows& style_;
  Team team_;
  int levels_;
  /// The live instructions that do not vary within a row.
  Instrs of_rows_;
  Scope row_;
  /// The row's number, and whether it is this team's own; none if it surely is.
  Value unit_, exists_;
  /// None unless rows are split.
  Value chunk_;
  std::vector<Turn> held_;
};

}  // namespace

void emit_block(const Block& block, const Rows& style) { RowEmitter(block, style).emit(); }

}  // namespace fxfarm::kernels::cuda
