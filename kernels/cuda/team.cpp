#include "kernels/cuda/team.hpp"

#include <algorithm>
#include <utility>

#include "ir/loops/grids.hpp"

namespace fxfarm::kernels::cuda {

Team::Team(GridBuilder& b, const Rows& rows)
    : b_(b), size_(rows.team), spacing_(rows.is_inner ? 1 : ir::threads_in_block / rows.team) {}

int Team::teams_in_block() const { return ir::threads_in_block / size_; }

Value Team::number() const { return spacing_ == 1 ? b_.thread() / size_ : b_.thread() % spacing_; }

Value Team::member() const { return b_.thread() / spacing_ % size_; }

Values Team::merge(const codegen::Accumulators& accumulators, Values partials) const {
  for (int distance = spacing_; distance < std::min(spacing_ * size_, warp_threads); distance *= 2) {
    Values others;
    for (const Value& partial : partials) others.push_back(b_.from_neighbour(partial, distance));
    partials = accumulators.merge(partials, others);
  }
  return size_ > 1 && spacing_ * size_ > warp_threads ? merge_warps(accumulators, partials) : partials;
}

/// The members within a warp agree by now. The first of them speaks for all.
Values Team::merge_warps(const codegen::Accumulators& accumulators, const Values& partials) const {
  const int between_speakers = std::max(spacing_, warp_threads);
  const int speakers = spacing_ * size_ / between_speakers;
  const int slots = ir::threads_in_block / between_speakers * spacing_;
  Values arrays;
  std::int64_t bytes = 0;
  for (const Value& partial : partials) {
    const std::int64_t start =
        std::exchange(bytes, bytes + std::int64_t{slots} * partial.lanes() * ir::byte_size(partial.dtype()));
    arrays.push_back(reinterpret(b_.shared_memory(bytes) + start, partial.dtype()));
  }
  // Lanes lie a whole array apart, so that neighbouring threads use different banks.
  const auto each_lane = [&](const Value& slot, const std::function<void(std::size_t, int, const Value&)>& visit) {
    for (std::size_t k = 0; k < partials.size(); ++k) {
      for (int lane = 0; lane < partials[k].lanes(); ++lane) visit(k, lane, arrays[k] + slot + lane * slots);
    }
  };

  const Value thread = b_.thread();
  const Value column = thread % spacing_;
  b_.when(thread % between_speakers < spacing_, [&] {
    each_lane(thread / between_speakers * spacing_ + column,
              [&](std::size_t k, int lane, const Value& place) { b_.store(place, extract(partials[k], lane)); });
  });
  b_.barrier();
  const Value first = convert(thread / (spacing_ * size_) * (speakers * spacing_) + column, DType::int64);
  const auto said_by = [&](const Value& speaker) {
    Values said = partials;
    each_lane(first + speaker * spacing_,
              [&](std::size_t k, int lane, const Value& place) { said[k] = insert(said[k], lane, b_.load(place)); });
    return said;
  };
  Values merged = b_.loop(1, speakers, 1, said_by(0), [&](const Value& speaker, const Values& so_far) {
    return accumulators.merge(so_far, said_by(speaker));
  });
  b_.barrier();
  return merged;
}

}  // namespace fxfarm::kernels::cuda
