#include "kernels/cpu/routines/widening.hpp"

#include "kernels/codegen/prims.hpp"
#include "kernels/cpu/routines/indexing.hpp"

namespace fxfarm::kernels::products {
namespace {

using codegen::cast;

void widen_plain(Builder& b, const WidenLines& job, const Value& source) {
  b.loop(0, job.lines, 1, [&](const Value& line) {
    const Value from = source + (b.load(job.offsets + line) + job.first_depth);
    const Value to = job.destination + line * job.pitch;
    each_vector(b, job.depth, [&](const Value& k, const Value& mask) { b.store(to + k, load_wide(from + k, mask)); });
  });
}

void widen_groups(Builder& b, const WidenLines& job, const Value& source, DType rounded) {
  const Groups& groups = job.groups;
  const Value end = job.first_depth + job.depth;
  const Value first_group = job.first_depth / groups.size;
  const Value end_group = ceil_div(end, groups.size);
  b.loop(0, job.lines, 1, [&](const Value& line) {
    const Value from = source + b.load(job.offsets + line);
    const Value to = job.destination + (line * job.pitch - job.first_depth);
    const Value row = (job.first_line + line) * groups.per_line;
    b.loop(first_group, end_group, 1, [&](const Value& group) {
      const Decoder decoder = Decoder::of(groups, {row + group}, source.dtype(), rounded)[0];
      const Value first = max(group * groups.size, job.first_depth);
      const Value group_from = from + first, group_to = to + first;
      each_vector(b, min((group + 1) * groups.size, end) - first, [&](const Value& k, const Value& mask) {
        b.store(group_to + k, decoder.load(group_from + k, mask));
      });
    });
  });
}

}  // namespace

std::vector<Decoder> Decoder::of(const Groups& groups, const Values& indices, DType stored, DType rounded) {
  Builder& b = groups.size.builder();
  const int lanes = b.lanes(sum_dtype);
  // A product is never wider than its scale.
  const std::array scale_dtypes{sum_dtype, rounded};
  const Values scales =
      for_dtype(b, groups.scales.dtype, std::span(scale_dtypes).first(rounded == sum_dtype ? 1 : 2), [&](DType dtype) {
        Values loaded;
        for (const Value& index : indices) {
          loaded.push_back(cast(broadcast(b.load(groups.scales.as(dtype) + index), lanes), sum_dtype));
        }
        return loaded;
      });
  const DType steps = is_pair(stored) ? DType::int16 : DType::int32;
  const DType unsigned_steps = is_pair(stored) ? DType::uint16 : DType::uint32;
  const Values zeros = b.branch(
      eq(b.address(groups.zeros), 0), [&] { return Values(indices.size(), b.constant(0, steps, b.lanes(steps))); },
      [&] {
        Values loaded;
        for (const Value& index : indices) {
          // Broadcasting a byte from memory, and shifting it, spares the way through a general register.
          const Value bytes = broadcast(b.load(groups.zeros + index), b.can().vector_bytes);
          const Value words = reinterpret(bytes, byte_in(stored) == DType::int8 ? steps : unsigned_steps);
          loaded.push_back(reinterpret(words >> (ir::info(steps).bits - 8), steps));
        }
        return loaded;
      });
  std::vector<Decoder> decoders;
  for (std::size_t k = 0; k < indices.size(); ++k) decoders.push_back({scales[k], zeros[k], rounded});
  return decoders;
}

void Decoder::visit(const Elements& elements, const Groups& groups,
                    const std::function<void(const Value&, DType)>& body) {
  Builder& b = elements.start.builder();
  const auto each_rounding = [&](const Value& pointer) {
    for_dtype(b, groups.dtype, float_dtypes, [&](DType dtype) {
      body(pointer, dtype);
      return Values{};
    });
  };
  b.when(
      elements.are_pairs(),
      [&] { elements.visit(pair_dtypes, [&](const Value& pointer) { body(pointer, sum_dtype); }); },
      [&] { elements.visit(byte_dtypes, each_rounding); });
}

Value Decoder::load(const Value& pointer, const Value& mask) const {
  if (is_pair(pointer.dtype()))
    return reinterpret(reinterpret(load_wide(pointer, mask), DType::int16) - zero, sum_dtype);
  const Value steps = convert(pointer.builder().load(pointer, scale.lanes(), mask), DType::int32) - zero;
  const Value element = cast(cast(convert(steps, sum_dtype) * scale, rounded), sum_dtype);
  return mask.is_none() ? element : select(mask, element, 0);
}

void WidenLines::define(Builder& b, const Value& words) {
  const auto job = from_words<WidenLines>(b, words);
  b.when(
      job.groups.exist(),
      [&] {
        Decoder::visit(job.source, job.groups,
                       [&](const Value& source, DType rounded) { widen_groups(b, job, source, rounded); });
      },
      [&] { job.source.visit(all_dtypes, [&](const Value& source) { widen_plain(b, job, source); }); });
}

}  // namespace fxfarm::kernels::products
