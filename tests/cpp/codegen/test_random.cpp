// Random nests: any mix of extents, layouts, masks, dtypes and reductions. Their arithmetic is exact.
#include <algorithm>
#include <numeric>
#include <random>

#include "codegen/compare.hpp"

namespace fxfarm::testing {
namespace {

constexpr std::int64_t most_points = 60000;

class RandomNest {
 public:
  explicit RandomNest(int seed) : random_(seed), sketch_(make_loops()) {
    dtype_ = pick<DType>({DType::float32, DType::float32, DType::float32, DType::float64, DType::int32, DType::int64});
    int value = combine(input(all_loops()), input(some_loops()));
    if (chance(3)) value = combine(value, costly(input(some_loops())));
    for (int level = 0; parallel_ < std::ssize(extents_) && level < 3 && (level == 0 || chance(2)); ++level) {
      if (chance(2)) value = costly(value);
      if (chance(4)) output(value, all_loops());
      const int reduced = reduce(value);
      if (level == 0 || chance(2)) output(reduced, parallel_loops());
      value = sketch_.apply(Prim::minimum, {value, sketch_.apply(Prim::maximum, {reduced, sketch_.value(dtype_, -3)})});
    }
    if (parallel_ == std::ssize(extents_) || chance(2)) output(value, all_loops());
    if (chance(4)) output(combine(value, value), all_loops());
  }

  const ir::Kernel& kernel() const { return sketch_.kernel; }
  const Scalars& scalars() const { return scalars_; }

 private:
  struct Layout {
    Expr index;
    Expr elements;
  };

  int below(int bound) { return static_cast<int>(random_() % bound); }
  bool chance(int one_in) { return below(one_in) == 0; }

  template <class T>
  T pick(const std::vector<T>& choices) {
    return choices[below(static_cast<int>(choices.size()))];
  }

  Sketch make_loops() {
    std::int64_t points = 1;
    for (int count = 1 + below(4); count > 0; --count) {
      auto extent = pick<std::int64_t>({1, 2, 3, 4, 7, 8, 16, 17, 32, 49, 64, 100, 128, 200, 513, 2100, 5000, 40000});
      if (points * extent > most_points) extent = std::min<std::int64_t>(5, most_points / points);
      points *= extent;
      extents_.push_back(chance(4) ? Expr::symbol(std::ssize(scalars_)) : extent);
      if (!extents_.back().is_constant()) scalars_.push_back(extent);
    }
    parallel_ = chance(2) ? static_cast<int>(extents_.size()) : below(static_cast<int>(extents_.size()));
    const auto first_reduction = extents_.begin() + parallel_;
    return Sketch({extents_.begin(), first_reduction}, {first_reduction, extents_.end()}, std::ssize(scalars_));
  }

  std::vector<int> all_loops() const {
    std::vector<int> loops(extents_.size());
    std::iota(loops.begin(), loops.end(), 0);
    return loops;
  }

  std::vector<int> parallel_loops() const {
    std::vector<int> loops = all_loops();
    loops.resize(parallel_);
    return loops;
  }

  std::vector<int> some_loops() {
    std::vector<int> loops = all_loops();
    std::erase_if(loops, [&](int) { return chance(2); });
    return loops;
  }

  /// Dense or sliced, in any order, and at times flipped or repeated.
  Layout layout(std::vector<int> loops, bool may_repeat) {
    if (chance(2) && !loops.empty()) std::rotate(loops.begin(), loops.begin() + below(std::ssize(loops)), loops.end());
    Layout layout{0, 1};
    Expr stride = 1;
    for (auto loop = loops.rbegin(); loop != loops.rend(); ++loop) {
      const Expr last = extents_[*loop] - 1;
      if (chance(10)) stride = stride * (2 + below(4));
      Expr step = chance(12) ? last - Expr::loop(*loop) : Expr::loop(*loop);
      if (may_repeat && chance(16)) step = floordiv(step, 2 + below(2));
      layout = {layout.index + step * stride, layout.elements + last * stride};
      stride = stride * extents_[*loop];
    }
    return layout;
  }

  Sketch::Mask mask(const std::vector<int>& loops) {
    if (loops.empty() || !chance(5)) return std::nullopt;
    return sketch_.value(DType::bool_, Expr::apply(Fn::lt, {0, Expr::loop(pick(loops))}));
  }

  int input(const std::vector<int>& loops) {
    const Layout place = layout(loops, true);
    const DType dtype = chance(3) ? pick(all_dtypes) : dtype_;
    return sketch_.cast(sketch_.input(dtype, place.elements, place.index, mask(all_loops())), dtype_);
  }

  void output(int value, const std::vector<int>& loops) {
    const Layout place = layout(loops, false);
    const int stored = sketch_.cast(value, chance(3) ? pick(all_dtypes) : dtype_);
    sketch_.output(stored, place.elements, place.index, mask(loops));
  }

  int combine(int a, int b) { return sketch_.apply(pick<Prim>({Prim::add, Prim::sub, Prim::minimum}), {a, b}); }
  int costly(int value) { return sketch_.apply(Prim::remainder, {value, sketch_.value(dtype_, 7)}); }

  int reduce(int value) {
    const auto reducer = pick<Reducer>({Reducer::sum, Reducer::sum, Reducer::max, Reducer::min, Reducer::argmax});
    Expr position = 0;
    for (int loop = std::ssize(extents_) - 1; loop >= parallel_; --loop) {
      position = position * extents_[loop] + Expr::loop(loop);
    }
    return sketch_.cast(sketch_.reduce(reducer, value, reducer == Reducer::argmax ? position : 0), dtype_);
  }

  std::mt19937 random_;
  ir::Shape extents_;
  Scalars scalars_;
  int parallel_ = 0;
  Sketch sketch_;
  DType dtype_ = DType::float32;
};

void check_seeds(int first, int last) {
  for (int seed = first; seed < last; ++seed) {
    CAPTURE(seed);
    const RandomNest nest(seed);
    // The tolerance admits nothing but a zero of the other sign, which a minimum may pick in any order.
    check_kernel(nest.kernel(), {nest.scalars()}, {.absolute = 1e-30});
  }
}

}  // namespace

TEST_CASE("random nests agree with the reference") { check_seeds(0, 120); }

TEST_CASE("many more random nests agree with the reference", "[.long]") { check_seeds(120, 1500); }

}  // namespace fxfarm::testing
