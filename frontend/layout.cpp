#include "frontend/layout.hpp"

#include <algorithm>
#include <numeric>

#include "frontend/tracing.hpp"

namespace fxfarm::frontend {
namespace {

std::int64_t sample(const Expr& expr) { return tracing().sizes.sample(expr); }

/// Guards only when it says yes. Callers take a path that is right for all sizes when it says no.
bool matches(const Expr& a, const Expr& b) { return sample(a) == sample(b) && equal(a, b); }

/// The dimensions of a format, outermost first.
std::vector<int> order_of(Format format, int rank) {
  std::vector<int> order = ir::dim_range(0, rank);
  if (format == Format::channels_last || format == Format::channels_last_3d) {
    decline_if(rank != (format == Format::channels_last ? 4 : 5), "the memory format does not suit the rank");
    std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  }
  return order;
}

Type dense_type(DType dtype, Shape sizes, const std::vector<int>& order) {
  Shape strides = ir::dense_strides(sizes, order);
  return {.dtype = dtype, .sizes = std::move(sizes), .strides = std::move(strides)};
}

bool looks_contiguous(const Type& type) {
  std::int64_t expected = 1;
  for (int d = type.rank() - 1; d >= 0; --d) {
    const std::int64_t size = sample(type.sizes[d]);
    if (size != 1 && sample(type.strides[d]) != expected) return false;
    expected *= size;
  }
  return true;
}

/// TensorIterator's order: an insertion sort in which a broadcast dimension has no say.
std::vector<int> iteration_order(const Shape& sizes, const std::vector<const Type*>& operands) {
  const int rank = static_cast<int>(sizes.size());
  const auto stride_in = [&](const Type& operand, int d) -> std::int64_t {
    const int own = d - (rank - operand.rank());
    return own < 0 || sample(operand.sizes[own]) != sample(sizes[d]) ? 0 : sample(operand.strides[own]);
  };
  const auto compare = [&](int a, int b) {
    for (const Type* operand : operands) {
      const std::int64_t first = stride_in(*operand, a);
      const std::int64_t second = stride_in(*operand, b);
      if (first == 0 || second == 0) continue;
      if (first != second) return first < second ? -1 : 1;
      if (sample(sizes[a]) > sample(sizes[b])) return 1;
    }
    return 0;
  };
  std::vector<int> innermost_first(rank);
  std::iota(innermost_first.rbegin(), innermost_first.rend(), 0);
  for (int next = 1; next < rank; ++next) {
    int moving = next;
    for (int at = next - 1; at >= 0; --at) {
      const int comparison = compare(innermost_first[at], innermost_first[moving]);
      if (comparison < 0) break;
      if (comparison > 0) std::swap(innermost_first[at], innermost_first[std::exchange(moving, at)]);
    }
  }
  return {innermost_first.rbegin(), innermost_first.rend()};
}

}  // namespace

Arg format_arg(Format format) { return ir::Tagged{"memory_format", {std::string(ir::name_of(format))}}; }

Type in_format(DType dtype, Shape sizes, Format format) {
  const std::vector<int> order = order_of(format, static_cast<int>(sizes.size()));
  return dense_type(dtype, std::move(sizes), order);
}

bool is_contiguous(Tensor x, Format format) {
  if (format == Format::contiguous_format && is_empty(x)) return true;
  const Type wanted = in_format(x.dtype(), x.sizes(), format);
  for (int d = 0; d < x.rank(); ++d) {
    if (!matches(x.stride(d), wanted.strides[d]) && !matches(x.size(d), 1)) return false;
  }
  return true;
}

Format suggested_format(Tensor x) {
  if (x.rank() != 4 && x.rank() != 5) return Format::contiguous_format;
  const Format candidate = x.rank() == 4 ? Format::channels_last : Format::channels_last_3d;
  const std::vector<int> order = order_of(candidate, x.rank());
  const std::int64_t channel_stride = sample(x.stride(1));
  std::int64_t least = channel_stride;
  for (auto d = order.rbegin(); d != order.rend(); ++d) {
    const std::int64_t size = sample(x.size(*d));
    const std::int64_t stride = sample(x.stride(*d));
    // With one element in each image the formats cannot be told apart, and eager takes the default.
    const bool ambiguous = *d == 0 && least == channel_stride;
    if (channel_stride == 0 || size == 0 || stride < least || ambiguous) return Format::contiguous_format;
    least = stride * size;
  }
  return candidate;
}

Type like(Tensor x, DType dtype, Format format) {
  if (format != Format::preserve_format) return in_format(dtype, x.sizes(), format);
  if (ir::is_dense(x.type())) return {.dtype = dtype, .sizes = x.sizes(), .strides = x.type().strides};
  return dense_type(dtype, x.sizes(), iteration_order(x.sizes(), {&x.type()}));
}

Shape broadcast(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast(b, a);
  Shape sizes = a;
  for (std::size_t d = 0; d < b.size(); ++d) {
    Expr& size = sizes[a.size() - b.size() + d];
    if (size == b[d] || b[d] == 1) continue;
    if (size == 1) {
      size = b[d];
    } else if (!matches(size, b[d]) && !matches(b[d], 1)) {
      decline_if(!matches(size, 1), "the shapes do not broadcast");
      size = b[d];
    }
  }
  return sizes;
}

Type pointwise_type(DType dtype, const std::vector<const Type*>& operands) {
  Shape sizes;
  for (const Type* operand : operands) sizes = broadcast(sizes, operand->sizes);
  if (std::ranges::all_of(operands, [](const Type* operand) { return looks_contiguous(*operand); })) {
    return Type::contiguous(dtype, std::move(sizes));
  }
  const std::vector<int> order = iteration_order(sizes, operands);
  return dense_type(dtype, std::move(sizes), order);
}

std::optional<Shape> view_strides(Tensor x, const Shape& sizes) {
  if (sizes == x.sizes()) return x.type().strides;
  if (is_contiguous(x)) return ir::contiguous_strides(sizes);
  // Each run of old dimensions with no gaps between them must be a whole number of new dimensions.
  Shape strides(sizes.size());
  int next = static_cast<int>(sizes.size()) - 1;
  Expr run_stride = x.stride(-1);
  Expr run = 1;
  for (int d = x.rank() - 1; d >= 0; --d) {
    run = run * x.size(d);
    if (d > 0 && (matches(x.size(d - 1), 1) || matches(x.stride(d - 1), run * run_stride))) continue;
    Expr covered = 1;
    for (; next >= 0 && (sample(covered) < sample(run) || matches(sizes[next], 1)); --next) {
      strides[next] = covered * run_stride;
      covered = covered * sizes[next];
    }
    if (!matches(covered, run)) return std::nullopt;
    if (d > 0) run_stride = x.stride(d - 1);
    run = 1;
  }
  return next < 0 ? std::optional(strides) : std::nullopt;
}

}  // namespace fxfarm::frontend
