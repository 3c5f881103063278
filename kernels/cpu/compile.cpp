// From a kernel to machine code: the way through this folder.
#include "kernels/codegen/index.hpp"
#include "kernels/cpu/backend.hpp"
#include "kernels/cpu/nest.hpp"
#include "kernels/cpu/products.hpp"
#include "kernels/cpu/split.hpp"

namespace fxfarm::kernels {
namespace codegen {
namespace {

/// Not the area of the row buffers: the calling thread needs both at once.
constexpr int split_scratch_area = 1;
/// More partial results than these no longer lie in the caches, and are read faster in wide strips.
constexpr double most_points_in_minor_merge = 1 << 16;

void emit_split(Builder& b, const Split& split, std::span<const ir::KnownScalar> known, Values buffers) {
  const std::span temporaries = std::span(split.buffers).subspan(buffers.size());
  Values offsets{b.constant(0)};
  for (const ir::KernelBuffer& buffer : temporaries) {
    const Value bytes = emit_expr(b, buffer.elements) * ir::byte_size(buffer.dtype);
    offsets.push_back(offsets.back() + ((bytes + (ir::cache_line - 1)) & -ir::cache_line));
  }
  const Value memory = b.scratch(split_scratch_area, DType::uint8, offsets.back());
  for (std::size_t k = 0; k < temporaries.size(); ++k) {
    buffers.push_back(reinterpret(memory + offsets[k], temporaries[k].dtype));
  }
  for (const ir::Nest& nest : split.nests) {
    const Dataflow flow(split.buffers, nest, known);
    Schedule schedule = schedule_nest(flow, b.target());
    schedule.minor = merges_chunks(nest) && likely_points(flow, ~LoopSet{0}) <= most_points_in_minor_merge;
    emit_nest(b, flow, schedule, buffers, true);
  }
}

void emit_nests(Builder& b, const ir::Kernel& kernel) {
  Values buffers;
  for (int k = 0; k < std::ssize(kernel.buffers); ++k) buffers.push_back(b.buffer(k, kernel.buffers[k].dtype));
  for (const ir::Nest& nest : kernel.nests) {
    const Dataflow flow(kernel.buffers, nest, kernel.known_scalars);
    const Schedule schedule = schedule_nest(flow, b.target());
    if (const auto split = kernel.parallel ? split_reductions(flow, schedule) : std::nullopt) {
      emit_split(b, *split, kernel.known_scalars, buffers);
    } else {
      emit_nest(b, flow, schedule, buffers, kernel.parallel);
    }
  }
}

void emit_kernel(Builder& b, const ir::Kernel& kernel) {
  check_scalars(kernel);
  if (kernel.product) return products::emit_product(b, kernel);
  if (kernel.attention) return products::emit_attention(b, kernel);
  emit_nests(b, kernel);
}

}  // namespace
}  // namespace codegen

ir::Bytes cpu::compile(const ir::Kernel& kernel, const std::string& symbol, ir::Target target) {
  codegen::Builder builder(target, symbol);
  codegen::emit_kernel(builder, kernel);
  return builder.object();
}

}  // namespace fxfarm::kernels
