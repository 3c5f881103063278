// Transpositions. A square goes through shared memory, so that both its reads and its writes are consecutive.
#include <map>
#include <utility>

#include "ir/loops/grids.hpp"
#include "kernels/cuda/emitters.hpp"

namespace fxfarm::kernels::cuda {
namespace {

using codegen::filtered;

class TileEmitter {
 public:
  TileEmitter(const Block& block, const Tiles& style)
      : b_(block.b),
        flow_(block.outside.flow()),
        live_(block.schedule.live),
        side_(style.side),
        lines_at_once_(ir::threads_in_block / side_),
        loads_(without_stores(flow_, style.turned)),
        stores_(filtered(style.turned, [&](int k) { return !codegen::contains(loads_, k); })),
        tile_(block.outside) {
    Walk outer = block.schedule.parallel;
    const Values coordinates = coordinates_of(tile_, outer, block.number);
    for (Side* side : {&along_, &across_}) {
      const int loop = outer.loops.back();
      outer.loops.pop_back();
      *side = {loop, coordinates[outer.loops.size()] * side_, tile_.scalar(flow_.loops()[loop].extent)};
    }
    tile_ = enter(tile_, outer, coordinates);
    tile_.advance(without_stores(flow_, live_));

    std::int64_t bytes = 0;
    for (const int k : style.turned) {
      const std::int64_t start =
          std::exchange(bytes, bytes + std::int64_t{side_} * pitch() * ir::byte_size(flow_[k].dtype));
      squares_[k] = reinterpret(b_.shared_memory(bytes) + start, flow_[k].dtype);
    }
    place_ = convert(b_.thread() % side_, DType::int64);
    first_line_ = convert(b_.thread() / side_, DType::int64);
  }

  void emit() const {
    if (!loads_.empty()) {
      fetch();
      b_.barrier();
    }
    b_.loop(first_line_, side_, lines_at_once_, [&](const Value& line) { compute(line, place_); });
    if (!stores_.empty()) {
      b_.barrier();
      b_.loop(first_line_, side_, lines_at_once_, [&](const Value& line) { deliver(place_, line); });
    }
    b_.barrier();
  }

 private:
  struct Side {
    int loop = 0;
    Value first, end;

    Value contains(const Value& offset) const { return first + offset < end; }
  };

  /// One more than the side, so that the elements of a column lie in different banks.
  int pitch() const { return side_ + 1; }

  Value slot(int k, const Value& across, const Value& along) const {
    return squares_.at(k) + (along * pitch() + across);
  }

  /// Threads outside the tensor load its edge, so that no branch stands between the loads.
  void fetch() const {
    const Scope column = tile_.at(across_.loop, min(across_.first + place_, across_.end - 1));
    std::vector<Scope> scopes;
    for (int line = 0; line < side_; line += lines_at_once_) {
      scopes.push_back(column.at(along_.loop, min(along_.first + first_line_ + line, along_.end - 1)));
      scopes.back().advance(loads_);
    }
    for (int turn = 0; const Scope& scope : scopes) {
      const Value line = first_line_ + lines_at_once_ * turn++;
      for (const int k : loads_) b_.store(slot(k, place_, line), scope[k]);
    }
  }

  void at_point(const Value& across, const Value& along, const std::function<void(Scope&)>& body) const {
    const Value is_across_inside = across_.contains(across);
    b_.when(is_across_inside & along_.contains(along), [&] {
      Scope scope = tile_.at(across_.loop, across_.first + across).at(along_.loop, along_.first + along);
      body(scope);
    });
  }

  void compute(const Value& across, const Value& along) const {
    at_point(across, along, [&](Scope& scope) {
      for (const int k : loads_) scope.give(k, b_.load(slot(k, across, along)));
      scope.advance(filtered(live_, [&](int k) { return !codegen::contains(stores_, k); }));
      for (const int k : stores_) b_.store(slot(k, across, along), scope[flow_[k].operands[0]]);
    });
  }

  void deliver(const Value& across, const Value& along) const {
    at_point(across, along, [&](Scope& scope) {
      for (const int k : stores_) scope.give(flow_[k].operands[0], b_.load(slot(k, across, along)));
      scope.advance(stores_);
    });
  }

  GridBuilder& b_;
  const Dataflow& flow_;
  const Instrs& live_;
  int side_;
  int lines_at_once_;
  /// Those that are turned, and a square of shared memory for each.
  Instrs loads_, stores_;
  std::map<int, Value> squares_;
  Scope tile_;
  Side across_, along_;
  /// The thread's place in a line of the square, and the first line that it takes.
  Value place_, first_line_;
};

}  // namespace

void emit_block(const Block& block, const Tiles& style) { TileEmitter(block, style).emit(); }

}  // namespace fxfarm::kernels::cuda
