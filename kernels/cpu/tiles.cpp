#include "kernels/cpu/tiles.hpp"

#include "kernels/codegen/lanes.hpp"
#include "kernels/cpu/prefetch.hpp"
#include "kernels/cpu/sweeps.hpp"

namespace fxfarm::kernels::codegen {
namespace {

/// Lines of consecutive elements, `stride` apart.
struct Lines {
  Value first;
  Value stride;
};

/// Which dtype moves elements of `dtype` best. Floating vectors have the most shuffles.
DType carrier(DType dtype) {
  switch (ir::byte_size(dtype)) {
    case 1: return DType::uint8;
    case 2: return DType::uint16;
    case 4: return DType::float32;
    default: return DType::float64;
  }
}

void emit_transposition(const Lines& from, const Lines& to, int size) {
  Builder& b = from.first.builder();
  Values lines;
  for (int k = 0; k < size; ++k) lines.push_back(b.load(from.first + from.stride * k, size));
  lines = transpose(lines);
  for (int k = 0; k < size; ++k) b.store(to.first + to.stride * k, lines[k]);
}

void transpose_square(const Lines& from, const Lines& to, int size) {
  Builder& b = from.first.builder();
  const DType dtype = carrier(from.first.dtype());
  if (dtype == DType::float32 && size == b.lanes(dtype)) {
    return b.call_routine(TransposeSquare::symbol,
                          b.words({b.address(from.first), from.stride, b.address(to.first), to.stride}));
  }
  const Values arguments{reinterpret(from.first, dtype), from.stride, reinterpret(to.first, dtype), to.stride};
  const std::string name = "transpose_" + std::string(ir::name_of(dtype)) + "x" + std::to_string(size);
  b.call(name, arguments, [&](const Values& given) {
    emit_transposition({given[0], given[1]}, {given[2], given[3]}, size);
    return Values{};
  });
}

/// One tile. A line in memory is a column of it.
class Tile {
 public:
  Tile(const Scope& corner, const Vectors& vectors, const Value& height, const Value& width, const Value& whole)
      : corner_(corner), b_(corner.builder()), vectors_(vectors), height_(height), width_(width), whole_(whole) {}

  void read(int k, const Value& rows) const {
    b_.when(
        whole_, [&] { transpose_square(memory(k), packed(rows), vectors_.lanes); },
        [&] {
          const Lines padded = packed(spare(rows));
          copy_part(memory(k), padded);
          transpose_square(padded, packed(rows), vectors_.lanes);
        });
  }

  void write(int k, const Value& rows) const {
    b_.when(
        whole_, [&] { transpose_square(packed(rows), memory(k), vectors_.lanes); },
        [&] {
          const Lines padded = packed(spare(rows));
          transpose_square(packed(rows), padded, vectors_.lanes);
          copy_part(padded, memory(k));
        });
  }

 private:
  Lines packed(const Value& first) const { return {first, b_.constant(vectors_.lanes)}; }
  Value spare(const Value& like) const { return b_.stack(like.dtype(), vectors_.lanes * vectors_.lanes); }

  Lines memory(int k) const {
    const Dataflow& flow = corner_.flow();
    return {corner_.address(k), corner_.scalar(*flow.stride(flow[k].index, *vectors_.loop))};
  }

  void copy_part(const Lines& from, const Lines& to) const {
    const Value mask = b_.first_lanes(height_, vectors_.lanes);
    b_.loop(0, width_, 1, [&](const Value& line) {
      const Value values = b_.load(from.first + from.stride * line, vectors_.lanes, mask);
      b_.store(to.first + to.stride * line, values, mask);
    });
  }

  const Scope& corner_;
  Builder& b_;
  const Vectors& vectors_;
  Value height_;
  Value width_;
  Value whole_;
};

class TileEmitter {
 public:
  using Run = std::function<void(Scope& scope, const Instrs& wanted)>;

  TileEmitter(const Scope& scope, const Schedule& schedule, const Run& run)
      : scope_(scope), b_(scope.builder()), flow_(scope.flow()), vectors_(schedule.vectors), run_(run) {
    for (const int k : schedule.live) {
      if (!is_transposed(flow_, vectors_, k)) {
        direct_.push_back(k);
        continue;
      }
      const DType dtype = flow_.buffers()[flow_[k].buffer].dtype;
      (flow_[k].kind == ir::InstrKind::load ? loads_ : stores_)[k] = b_.stack(dtype, vectors_.lanes * vectors_.lanes);
    }
  }

  void emit(const Value& top, const Value& bottom, const Scope& column, const Value& right) const {
    const int size = vectors_.lanes;
    const Value left = column.position().loops[*vectors_.loop];
    const Value height = filled(*vectors_.tile_loop, bottom - top);
    const Value width = filled(*vectors_.loop, right - left);
    const Scope corner = scope_.at(*vectors_.tile_loop, top).at(*vectors_.loop, left);
    const Value full_height = eq(height, size);
    const Tile tile(corner, vectors_, height, width, full_height & eq(width, size));
    for (const auto& [k, rows] : loads_) tile.read(k, rows);
    b_.loop(0, height, 1, [&](const Value& row) {
      Scope inner = column.at(*vectors_.tile_loop, top + row);
      for (const auto& [k, rows] : loads_) inner.give(k, b_.load(rows + row * size, size));
      run_(inner, direct_);
      for (const auto& [k, rows] : stores_) b_.store(rows + row * size, broadcast(inner[flow_[k].operands[0]], size));
    });
    for (const auto& [k, rows] : stores_) tile.write(k, rows);
  }

 private:
  Value filled(int loop, const Value& remaining) const {
    const int size = vectors_.lanes;
    return is_multiple(flow_.loops()[loop].extent, size) ? b_.constant(size) : min(b_.constant(remaining), size);
  }

  const Scope& scope_;
  Builder& b_;
  const Dataflow& flow_;
  const Vectors& vectors_;
  const Run& run_;
  Instrs direct_;
  /// For each transposed access, its tile on the stack, row after row.
  std::map<int, Value> loads_;
  std::map<int, Value> stores_;
};

}  // namespace

void TransposeSquare::define(Builder& b, const Value&) {
  emit_transposition({b.buffer(0, DType::float32), b.scalar(1)}, {b.buffer(2, DType::float32), b.scalar(3)},
                     b.lanes(DType::float32));
}

int rows_at_a_time(const Schedule& schedule) {
  return schedule.prefetched.empty() ? schedule.vectors.lanes : block_side;
}

void emit_tiles(const Scope& scope, const Schedule& schedule, const Span& rows, const Span& columns,
                const std::function<void(Scope& scope, const Instrs& wanted)>& run) {
  const TileEmitter emitter(scope, schedule, run);
  const Vectors& vectors = schedule.vectors;
  Builder& b = scope.builder();
  const int tile_cost = vectors.lanes * cost_of(scope.flow(), vectors, schedule.live);
  const auto run_tiles = [&](const Span& down, const Span& across, const std::optional<Scope>& next_block) {
    b.loop(down.begin, down.end, vectors.lanes, [&](const Value& top) {
      for (const LoopPiece& loop_piece : cut_into_pieces(scope, schedule, across, 1, tile_cost)) {
        run_piece(scope, *vectors.loop, loop_piece, {}, [&](Scope& column, const Values&) {
          if (next_block) {
            const Value left = column.position().loops[*vectors.loop] - across.begin;
            const Value tile = ((top - down.begin) * (block_side / vectors.lanes) + left) / vectors.lanes;
            prefetch_in_tile(*next_block, schedule, tile);
          }
          emitter.emit(top, down.end, column, loop_piece.span.end);
          return Values{};
        });
      }
    });
  };
  if (schedule.prefetched.empty()) return run_tiles(rows, columns, std::nullopt);
  b.loop(rows.begin, rows.end, block_side, [&](const Value& top) {
    b.loop(columns.begin, columns.end, block_side, [&](const Value& left) {
      const Value bottom = min(top + block_side, rows.end), right = min(left + block_side, columns.end);
      const Value goes_on = right < longest_extent(scope, *vectors.loop);
      run_tiles(
          {top, bottom}, {left, right},
          scope.at(*vectors.tile_loop, select(goes_on, top, bottom)).at(*vectors.loop, select(goes_on, right, 0)));
    });
  });
}

}  // namespace fxfarm::kernels::codegen
