#include "kernels/codegen/access.hpp"

#include <bit>

#include "kernels/codegen/index.hpp"
#include "kernels/codegen/lanes.hpp"

namespace fxfarm::kernels::codegen {
namespace {

Value reversed(const Value& value) {
  const int lanes = value.lanes();
  return lanes == 1 ? value : pick(value, lanes, [&](int lane) { return lanes - 1 - lane; });
}

/// The lanes that hold `lanes` elements and the gaps between them.
int span_of(int lanes, int stride) { return lanes * static_cast<int>(std::bit_ceil(static_cast<unsigned>(stride))); }

Value spread(const Value& vector, int stride) {
  const int lanes = vector.lanes();
  return pick(vector, span_of(lanes, stride), [&](int lane) { return std::min(lane / stride, lanes - 1); });
}

/// True at the elements of the active lanes, and false in the gaps, which may belong to another thread.
Value spread_mask(Builder& b, const Value& mask, int lanes, int stride) {
  const Value position = b.iota(DType::int32, span_of(lanes, stride));
  const Value wanted = eq(position % stride, 0) & (position < lanes * stride);
  return both(wanted, mask.lanes() > 1 ? spread(mask, stride) : mask);
}

std::optional<int> shuffled_stride(const Value& pointer, const Value& stride) {
  const std::int64_t step = stride.constant().value_or(0);
  if (step < 2 || step > longest_shuffled_stride || !pointer.builder().can().masks(pointer.dtype()))
    return std::nullopt;
  return static_cast<int>(step);
}

Value lane_pointers(const Value& pointer, const Value& stride, int lanes) {
  Builder& b = pointer.builder();
  const auto step = stride.constant();
  const bool near = step && narrowest_index_dtype({*step, *step}) == DType::int32 &&
                    narrowest_index_dtype({*step * lanes, *step * lanes}) == DType::int32;
  const DType dtype = near ? DType::int32 : DType::int64;
  const Value factor = convert(b.constant(stride), dtype);
  return broadcast(pointer, lanes) + b.iota(dtype, lanes) * factor;
}

}  // namespace

Value both(const Value& mask, const Value& other) {
  if (mask.is_none()) return other;
  return other.is_none() ? mask : mask & other;
}

Value load_strided(const Value& pointer, const Value& stride, int lanes, const Value& mask) {
  Builder& b = pointer.builder();
  if (lanes == 1 || stride.constant() == 1) return b.load(pointer, lanes, mask);
  if (stride.constant() == -1) {
    const Value last = pointer - (lanes - 1);
    return reversed(b.load(last, lanes, reversed(mask)));
  }
  if (const auto step = shuffled_stride(pointer, stride)) {
    const Value all = b.load(pointer, span_of(lanes, *step), spread_mask(b, mask, lanes, *step));
    return pick(all, lanes, [&](int lane) { return lane * *step; });
  }
  return b.load(lane_pointers(pointer, stride, lanes), lanes, mask);
}

void store_strided(const Value& pointer, const Value& stride, const Value& value, const Value& mask) {
  Builder& b = pointer.builder();
  const int lanes = value.lanes();
  if (lanes == 1 || stride.constant() == 1) return b.store(pointer, value, mask);
  if (stride.constant() == -1) {
    const Value last = pointer - (lanes - 1);
    const Value turned = reversed(value);
    return b.store(last, turned, reversed(mask));
  }
  if (const auto step = shuffled_stride(pointer, stride)) {
    const Value all = spread(value, *step);
    return b.store(pointer, all, spread_mask(b, mask, lanes, *step));
  }
  b.store(lane_pointers(pointer, stride, lanes), value, mask);
}

}  // namespace fxfarm::kernels::codegen
