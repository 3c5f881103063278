#include "kernels/cpu/split.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "kernels/codegen/grain.hpp"
#include "kernels/cpu/nest.hpp"

namespace fxfarm::kernels::codegen {
namespace {

struct Grain {
  std::int64_t most_chunks;
  /// Each chunk of an outer reduction writes a whole row of partial results, so it must have read many rows.
  double least_rows;
};
constexpr Grain usual_grain{.most_chunks = usual_chunks, .least_rows = 64};
/// An outer reduction that reads memory fetches the next chunk, which must fit in the second-level cache beside this
/// one.
constexpr Grain streaming_grain{.most_chunks = 256, .least_rows = 24};
constexpr double fewest_streaming_points = 1 << 22;

/// The loop numbers in the new nests: the chunks, then the old loops.
constexpr int chunk_loop = 0;
Expr moved_loop(std::int64_t loop) { return Expr::loop(loop + 1); }

struct Chunks {
  int loop;
  Expr size;
  Expr count;
};

std::optional<Chunks> choose_chunks(const Dataflow& flow, const Schedule& schedule) {
  const std::optional<double> pieces = independent_pieces(flow, schedule);
  if (schedule.reduction_loops.empty() || schedule.sweeps.empty() || schedule.sweeps[0].reduces.empty() || !pieces) {
    return std::nullopt;
  }
  const int loop = std::ranges::max(schedule.reduction_loops, {}, [&](int k) { return likely_extent(flow, k); });
  const bool outer = schedule.vectors.loop && !flow.loops()[*schedule.vectors.loop].reduction;
  const double rows = likely_points(flow, ~flow.reduction_loops());
  const bool streams = outer && likely_points(flow, ~LoopSet{0}) >= fewest_streaming_points;
  const auto [most_chunks, least_rows] = streams ? streaming_grain : usual_grain;
  const double turns = outer ? std::max(least_rows, least_elements_in_chunk / rows) : least_elements_in_chunk;
  const auto least =
      static_cast<std::int64_t>(std::ceil(turns / likely_points(flow, flow.reduction_loops() & ~only(loop))));

  const Expr& extent = flow.loops()[loop].extent;
  const std::int64_t multiple = loop == schedule.vectors.loop ? most_lanes_in_turn : 1;
  const Expr size = ceil_div(ir::max(ceil_div(extent, most_chunks), least), multiple) * multiple;
  const Expr count = ceil_div(extent, size);
  if (static_cast<double>(flow.typical_value(count).value_or(most_chunks)) <= std::max(*pieces, 1.0) || *pieces == 0) {
    return std::nullopt;
  }
  return Chunks{loop, size, count};
}

/// Builds one of the new nests, copying instructions from the old one as they are needed.
class NestWriter {
 public:
  /// `offset` is added to the variable of loop `offset_loop`.
  NestWriter(const Dataflow& flow, std::vector<ir::Loop> loops, int offset_loop, Expr offset)
      : flow_(flow), nest_{std::move(loops), {}}, offset_loop_(offset_loop), offset_(std::move(offset)) {}

  int add(Instr instr) {
    nest_.body.push_back(std::move(instr));
    return static_cast<int>(nest_.body.size()) - 1;
  }

  int load(int buffer, DType dtype, const Expr& index) {
    return add({.kind = InstrKind::load, .dtype = dtype, .buffer = buffer, .index = index});
  }

  void store(int buffer, int value, const Expr& index) {
    add({.kind = InstrKind::store, .dtype = dtype_of(value), .operands = {value}, .buffer = buffer, .index = index});
  }

  int cast(int value, DType dtype) { return add({.dtype = dtype, .operands = {value}}); }
  DType dtype_of(int value) const { return nest_.body[value].dtype; }

  /// The old instruction `k` is to be the new one `value`.
  void define(int k, int value) { copies_[k] = value; }

  /// The old instruction `k` with its inputs copied, not yet added.
  Instr translated(int k) {
    Instr instr = flow_[k];
    for (std::int32_t& operand : instr.operands) operand = copy(operand);
    if (instr.mask) instr.mask = copy(*instr.mask);
    instr.index = ir::substitute(instr.index, [&](const Expr& leaf) {
      if (leaf.fn() == ir::Fn::loaded) return Expr::leaf(ir::Fn::loaded, copy(static_cast<int>(leaf.value())));
      if (leaf.fn() != ir::Fn::loop) return leaf;
      return moved_loop(leaf.value()) + (leaf.value() == offset_loop_ ? offset_ : Expr(0));
    });
    return instr;
  }

  int copy(int k) {
    if (!copies_.contains(k)) define(k, add(translated(k)));
    return copies_[k];
  }

  ir::Nest take() { return std::move(nest_); }

 private:
  const Dataflow& flow_;
  ir::Nest nest_;
  int offset_loop_;
  Expr offset_;
  std::map<int, int> copies_;
};

class Splitter {
 public:
  Splitter(const Dataflow& flow, Chunks chunks) : flow_(flow), chunks_(std::move(chunks)) {
    split_.buffers.assign(flow.buffers().begin(), flow.buffers().end());
    for (int loop = 0; loop < std::ssize(flow.loops()); ++loop) {
      if (flow.loops()[loop].reduction) continue;
      row_ = row_ * flow.loops()[loop].extent + moved_loop(loop);
      rows_ = rows_ * flow.loops()[loop].extent;
    }
  }

  Split run(const std::vector<Sweep>& sweeps) {
    const auto levels = std::ranges::count_if(sweeps, [](const Sweep& sweep) { return !sweep.reduces.empty(); });
    for (int level = 0; level < levels; ++level) {
      const std::vector<Partial> partials = reduce_chunks(sweeps[level].reduces, level);
      merge_chunks(partials, level + 1 == levels, level + 1 == std::ssize(sweeps));
    }
    if (levels < std::ssize(sweeps)) {
      NestWriter writer = start({1}, [](ir::Loop& loop, int) { loop.reduction = false; });
      copy_effects(writer, [&](int k) { return flow_.is_in_sweep(k) && flow_.level(k) == levels; });
      split_.nests.push_back(writer.take());
    }
    return std::move(split_);
  }

 private:
  /// The buffers that hold a reduce's result for each chunk.
  struct Partial {
    int reduce;
    int values;
    std::optional<int> positions;
  };

  int temporary(DType dtype, const Expr& elements) {
    split_.buffers.push_back({dtype, true, elements});
    return static_cast<int>(split_.buffers.size()) - 1;
  }

  Expr partial_index() const { return Expr::loop(chunk_loop) * rows_ + row_; }

  /// A nest in which the results so far are loads. `change` adapts each old reduction loop.
  NestWriter start(const ir::Loop& first, const std::function<void(ir::Loop&, int number)>& change,
                   const Expr& offset = 0) const {
    std::vector<ir::Loop> loops{first};
    for (int loop = 0; loop < std::ssize(flow_.loops()); ++loop) {
      loops.push_back(flow_.loops()[loop]);
      if (loops.back().reduction) change(loops.back(), loop);
    }
    NestWriter writer(flow_, loops, chunks_.loop, offset);
    for (const auto& [k, buffer] : results_) writer.define(k, writer.load(buffer, flow_[k].dtype, row_));
    return writer;
  }

  void copy_effects(NestWriter& writer, const std::function<bool(int)>& belongs) const {
    for (const int k : effects_of(flow_)) {
      if (belongs(k)) writer.copy(k);
    }
  }

  std::vector<Partial> reduce_chunks(const Instrs& reduces, int level) {
    const Expr first_turn = chunks_.size * Expr::loop(chunk_loop);
    const auto shorten = [&](ir::Loop& loop, int number) {
      if (number != chunks_.loop) return;
      const bool even = loop.extent == chunks_.size * chunks_.count;
      loop.extent = even ? chunks_.size : ir::min(chunks_.size, loop.extent - first_turn);
    };
    NestWriter writer = start({chunks_.count}, shorten, first_turn);
    copy_effects(writer, [&](int k) { return flow_.is_in_sweep(k) && flow_.level(k) == level; });
    const auto save = [&](const Instr& reduce) {
      const int buffer = temporary(reduce.dtype, chunks_.count * rows_);
      writer.store(buffer, writer.add(reduce), partial_index());
      return buffer;
    };
    std::vector<Partial> partials;
    for (const int k : reduces) {
      Instr reduce = writer.translated(k);
      const DType dtype = ir::math_type(writer.dtype_of(reduce.operands[0]));
      reduce.operands[0] = writer.cast(reduce.operands[0], dtype);
      std::optional<int> positions;
      if (ir::yields_position(reduce.reducer)) {
        positions = save(reduce);
        reduce.reducer = reduce.reducer == Reducer::argmin ? Reducer::min : Reducer::max;
      }
      reduce.dtype = dtype;
      partials.push_back({k, save(reduce), positions});
    }
    split_.nests.push_back(writer.take());
    return partials;
  }

  void merge_chunks(const std::vector<Partial>& partials, bool last_merge, bool last_nest) {
    NestWriter writer = start({chunks_.count, true}, [](ir::Loop& loop, int) { loop.extent = 1; });
    for (const auto& [k, values, positions] : partials) {
      const DType dtype = split_.buffers[values].dtype;
      Instr merge{.kind = InstrKind::reduce,
                  .dtype = positions ? DType::int64 : dtype,
                  .reducer = flow_[k].reducer,
                  .operands = {writer.load(values, dtype, partial_index())}};
      if (positions) merge.index = Expr::leaf(ir::Fn::loaded, writer.load(*positions, DType::int64, partial_index()));
      const int result = writer.cast(writer.add(merge), flow_[k].dtype);
      writer.define(k, result);
      if (last_nest) continue;
      results_[k] = temporary(flow_[k].dtype, rows_);
      writer.store(results_[k], result, row_);
    }
    if (last_merge) copy_effects(writer, [&](int k) { return !flow_.is_in_sweep(k); });
    split_.nests.push_back(writer.take());
  }

  const Dataflow& flow_;
  Chunks chunks_;
  /// The place of a point of the parallel loops, and their number.
  Expr row_ = 0;
  Expr rows_ = 1;
  /// The buffer of each reduce that is finished.
  std::map<int, int> results_;
  Split split_;
};

}  // namespace

bool merges_chunks(const ir::Nest& nest) { return nest.loops[chunk_loop].reduction; }

std::optional<Split> split_reductions(const Dataflow& flow, const Schedule& schedule) {
  const std::optional<Chunks> chunks = choose_chunks(flow, schedule);
  if (!chunks) return std::nullopt;
  return Splitter(flow, *chunks).run(schedule.sweeps);
}

}  // namespace fxfarm::kernels::codegen
