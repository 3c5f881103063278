#include "kernels/cpu/nest.hpp"

#include <algorithm>
#include <cmath>

#include "kernels/codegen/grain.hpp"
#include "kernels/cpu/prefetch.hpp"
#include "kernels/cpu/sweeps.hpp"
#include "kernels/cpu/tiles.hpp"

namespace fxfarm::kernels::codegen {
namespace {

/// A thread must get about two microseconds of work to repay waking it.
constexpr double least_cost_for_thread = 12000;
/// With this many pieces, the work divides evenly enough.
constexpr double enough_pieces = 64;
/// What a symbolic extent adds to the pieces. It may be a small batch size.
constexpr double pieces_of_symbolic_extent = 8;
/// The vector loop is cut into pieces of this many turns, unless it is short and other loops give a few pieces.
constexpr std::int64_t turns_in_piece = 512;
constexpr std::int64_t longest_uncut_row = 4096;

/// An elementary function is one long chain of instructions, and four at once run a quarter faster on a Zen 3. That is
/// worth compiling in a large nest whose body is not huge already.
constexpr int least_chain_cost = 12;
constexpr int most_interleaved_cost = 96;
constexpr double fewest_interleaved_points = 1 << 18;

bool gains_from_interleaving(const Dataflow& flow, const Schedule& schedule) {
  if (schedule.vectors.tile_loop || schedule.parallel_loops.back() != schedule.vectors.loop) return false;
  const auto is_chain = [&](int k) {
    return flow[k].kind == ir::InstrKind::compute && varies_by_lane(flow, schedule.vectors, k) &&
           cost_of(flow, schedule.vectors, {k}) >= least_chain_cost;
  };
  return likely_points(flow, ~LoopSet{0}) >= fewest_interleaved_points &&
         std::ranges::any_of(schedule.live, is_chain) &&
         cost_of(flow, schedule.vectors, schedule.live) <= most_interleaved_cost;
}

/// The registers in one vector along a parallel loop.
int parallel_registers(const Dataflow& flow, const Schedule& schedule) {
  if (schedule.minor || !schedule.vectors.loop || flow.loops()[*schedule.vectors.loop].reduction) return 1;
  if (schedule.sweeps.empty()) {
    return gains_from_interleaving(flow, schedule) ? registers_to_fill(flow, schedule.vectors, most_registers_in_turn)
                                                   : 1;
  }
  // An outer reduction walks down a strip. A wide one reads several cache lines of each row, into several accumulators.
  const int cost = std::ranges::max(schedule.sweeps, {}, &Sweep::cost).cost;
  return registers_to_fill(flow, schedule.vectors, cost > 40 ? 1 : cost > 20 ? 2 : most_registers_in_turn);
}

/// A loop whose turns are dealt out to threads, `turns` at a time.
struct Cut {
  int loop;
  std::int64_t turns;
};

class NestEmitter {
 public:
  NestEmitter(Builder& b, const Dataflow& flow, const Schedule& schedule, const Values& buffers)
      : b_(b),
        flow_(flow),
        schedule_(schedule),
        outside_(b, flow, buffers),
        registers_(parallel_registers(flow, schedule)),
        wanted_(flow.closure(effects_of(flow), schedule.columns)) {}

  void emit(bool parallel) {
    Value has_points = b_.constant(1, DType::bool_);
    for (const int loop : schedule_.parallel_loops) has_points = has_points & (extent(loop) > 0);
    const std::vector<Cut> cuts = parallel && may_repay_threads() ? choose_cuts() : std::vector<Cut>();
    b_.when(has_points, [&] {
      if (cuts.empty()) return run_loops(prepare_thread(), 0, {});
      Value pieces = 1;
      for (const Cut& cut : cuts) pieces = pieces * piece_count(cut);
      b_.parallel_for(pieces, grain(cuts), [&](const Value& begin, const Value& end) {
        const Scope scope = prepare_thread();
        b_.loop(begin, end, 1, [&](const Value& piece) { run_loops(scope, 0, spans_of(piece, cuts)); });
      });
    });
  }

 private:
  using Spans = std::map<int, Span>;

  Value extent(int loop) const { return longest_extent(outside_, loop); }
  Value piece_count(const Cut& cut) const { return (extent(cut.loop) + (cut.turns - 1)) / cut.turns; }

  bool may_repay_threads() const {
    const bool unbounded = std::ranges::any_of(
        flow_.loops(), [&](const ir::Loop& loop) { return flow_.range(loop.extent).upper == INT64_MAX; });
    return unbounded || schedule_.cost_per_point * likely_points(flow_, ~LoopSet{0}) >= 2 * least_cost_for_thread;
  }

  /// As few outer loops as give enough pieces: a piece costs divisions to find, and the loops inside it cost nothing.
  std::vector<Cut> choose_cuts() const {
    const Vectors& vectors = schedule_.vectors;
    std::vector<Cut> cuts;
    double pieces = 1;
    for (const int loop : schedule_.parallel_loops) {
      const std::optional<std::int64_t> turns = flow_.typical_value(flow_.loops()[loop].extent);
      if (turns == 1) continue;
      if (pieces >= enough_pieces) break;
      if (loop == vectors.loop) {
        const bool short_row = turns && *turns <= longest_uncut_row && pieces >= pieces_of_symbolic_extent;
        if (!schedule_.sweeps.empty()) cuts.push_back({loop, registers_ * vectors.lanes});
        if (schedule_.sweeps.empty() && !short_row) cuts.push_back({loop, turns_in_piece});
        break;
      }
      cuts.push_back({loop, loop == vectors.tile_loop ? rows_at_a_time(schedule_) : 1});
      pieces *= turns ? std::ceil(static_cast<double>(*turns) / cuts.back().turns) : pieces_of_symbolic_extent;
    }
    return cuts;
  }

  /// The fewest pieces that are worth a thread.
  Value grain(const std::vector<Cut>& cuts) const {
    Value points = b_.constant(1);
    for (int loop = 0; loop < std::ssize(flow_.loops()); ++loop) {
      const auto cut = std::ranges::find(cuts, loop, &Cut::loop);
      points = points * (cut == cuts.end() ? max(extent(loop), 1) : min(extent(loop), cut->turns));
    }
    const double least_points = least_cost_for_thread / std::max(schedule_.cost_per_point, 1e-3);
    return static_cast<std::int64_t>(least_points) / points + 1;
  }

  Spans spans_of(Value piece, const std::vector<Cut>& cuts) const {
    Spans spans;
    for (std::size_t k = cuts.size(); k-- > 0;) {
      const auto& [loop, turns] = cuts[k];
      Value number = piece;
      if (k > 0) {
        const Value count = piece_count(cuts[k]);
        piece = convert(convert(piece, DType::uint64) / convert(count, DType::uint64), DType::int64);
        number = number - piece * count;
      }
      const Value first = number * turns;
      spans[loop] = {first, turns == 1 ? Value() : min(first + turns, extent(loop))};
    }
    return spans;
  }

  /// What each thread does before its first piece.
  Scope prepare_thread() {
    Scope scope = outside_;
    scope.advance(schedule_.live);
    rows_ = make_row_buffers(scope, schedule_, registers_ * schedule_.vectors.lanes);
    if (!schedule_.columns.empty()) fill_columns(scope);
    return scope;
  }

  void fill_columns(const Scope& scope) {
    const int loop = *schedule_.vectors.loop;
    const int lanes = schedule_.vectors.lanes;
    const ir::Expr& length = flow_.loops()[loop].extent;
    const std::int64_t longest = std::max<std::int64_t>(flow_.range(length).upper, 0);
    for (const int k : schedule_.columns) columns_[k] = b_.stack(flow_[k].dtype, longest + lanes);
    run_piece(scope, loop, {{0, extent(loop)}, lanes, !is_multiple(length, lanes)}, {},
              [&](Scope& inner, const Values&) {
                inner.advance(flow_.closure(schedule_.columns));
                for (const auto& [k, column] : columns_)
                  b_.store(column + inner.position().loops[loop], broadcast(inner[k], lanes));
                return Values{};
              });
  }

  /// Emits what has become possible on entering the vector loop.
  void enter_vector(Scope& scope, const Instrs& wanted) const {
    const Position& position = scope.position();
    for (const auto& [k, column] : columns_) {
      scope.give(k, b_.load(column + position.loops[position.vector_loop], position.lanes));
    }
    scope.advance(wanted);
  }

  /// The loops in `spans` run only over those turns. A span without an end is a single turn.
  void run_loops(Scope scope, std::size_t depth, const Spans& spans) const {
    if (depth == schedule_.parallel_loops.size()) return emit_sweeps(scope, schedule_, rows_);
    const auto span_of = [&](int loop) { return spans.contains(loop) ? spans.at(loop) : Span{0, extent(loop)}; };
    const int loop = schedule_.parallel_loops[depth];
    const Span span = span_of(loop);
    if (loop == schedule_.vectors.tile_loop) {
      return emit_tiles(scope, schedule_, span, span_of(*schedule_.vectors.loop),
                        [&](Scope& inner, const Instrs& wanted) { enter_vector(inner, wanted); });
    }
    if (loop == schedule_.vectors.loop) return run_vectors(scope, depth, span, spans);
    const auto run_turn = [&](const Value& index) {
      Scope inner = scope.at(loop, index);
      inner.advance(wanted_);
      run_loops(inner, depth + 1, spans);
    };
    span.end.is_none() ? run_turn(span.begin) : b_.loop(span.begin, span.end, 1, run_turn);
  }

  void run_vectors(const Scope& scope, std::size_t depth, const Span& span, const Spans& spans) const {
    const int cost = cost_of(flow_, schedule_.vectors, wanted_) * (schedule_.sweeps.empty() ? 1 : 8);
    for (const LoopPiece& loop_piece : cut_into_pieces(scope, schedule_, span, registers_, cost)) {
      run_piece(scope, *schedule_.vectors.loop, loop_piece, {}, [&](Scope& inner, const Values&) {
        enter_vector(inner, wanted_);
        prefetch_in_stream(inner, schedule_);
        run_loops(inner, depth + 1, spans);
        return Values{};
      });
    }
  }

  Builder& b_;
  const Dataflow& flow_;
  const Schedule& schedule_;
  const Scope outside_;
  const int registers_;
  const Instrs wanted_;
  RowBuffers rows_;
  std::map<int, Value> columns_;
};

}  // namespace

void emit_nest(Builder& b, const Dataflow& flow, const Schedule& schedule, const Values& buffers, bool parallel) {
  if (!schedule.live.empty()) NestEmitter(b, flow, schedule, buffers).emit(parallel);
}

std::optional<double> independent_pieces(const Dataflow& flow, const Schedule& schedule) {
  double pieces = 1;
  for (const int loop : schedule.parallel_loops) {
    const std::optional<std::int64_t> extent = flow.typical_value(flow.loops()[loop].extent);
    if (!extent) return std::nullopt;
    const int turns = loop == schedule.vectors.loop ? parallel_registers(flow, schedule) * schedule.vectors.lanes : 1;
    pieces *= std::ceil(static_cast<double>(*extent) / turns);
  }
  return pieces;
}

}  // namespace fxfarm::kernels::codegen
