#include "frontend/ops/gpu_attention.hpp"

#include <algorithm>

#include "frontend/layout.hpp"
#include "frontend/ops.hpp"

namespace fxfarm::frontend {
namespace {

/// These kernels read rows of so many elements at once.
constexpr std::int64_t row_alignment = 8;

/// A result that only the op's own gradient reads. Its dtype, shape and device change between releases, and the runtime
/// hands on whatever it gets.
Type private_result() { return Type::contiguous(DType::uint8, {1}); }

/// The result, the logarithms of the sums, and then `rest`.
Tensors attend(std::string_view op, ArgList args, const Attention& attention, const std::vector<Type>& rest) {
  const Type& recorded = *tracing().recorded;
  const Tensor q = attention.query;
  std::vector<Type> types{{.dtype = q.dtype(), .sizes = recorded.sizes, .strides = recorded.strides}, private_result()};
  types.insert(types.end(), rest.begin(), rest.end());
  return emit_all(op, std::move(args), std::move(types), attention.dropout > 0 ? ir::Effect::random : ir::Effect::pure);
}

/// The starts of the sequences of queries and of keys, the longest of each, the generator's state, and a debug mask.
std::vector<Type> sequences_and_state() {
  return {private_result(), private_result(), Type::none(), Type::none(),
          private_result(), private_result(), Type::none()};
}

Arg scale_of(const Attention& attention) { return attention.scale ? Arg(*attention.scale) : Arg(); }

bool needs_gradient(const Attention& a) {
  return tracing().grad_enabled && (a.query.requires_grad() || a.key.requires_grad() || a.value.requires_grad());
}

std::vector<Type> laid_out_like(const Attention& a) {
  return {like(a.query, a.query.dtype()), like(a.key, a.key.dtype()), like(a.value, a.value.dtype())};
}

Tensor flash(const Attention& a) {
  decline_if(!equal(ir::mod(a.query.size(-1), row_alignment), 0), "eager pads its features");
  const Tensors r =
      attend("aten._scaled_dot_product_flash_attention.default",
             {a.query, a.key, a.value, a.dropout, a.causal, false, scale_of(a)}, a, sequences_and_state());
  derive_all({r[0]}, {a.query, a.key, a.value}, [=](const Tensors& gradients, const Wanted&) {
    return emit_all("aten._scaled_dot_product_flash_attention_backward.default",
                    {gradients[0], a.query, a.key, a.value, r[0], r[1], r[2], r[3], a.query.size(2), a.key.size(2),
                     a.dropout, a.causal, r[6], r[7], scale_of(a)},
                    laid_out_like(a));
  });
  return r[0];
}

Tensor cudnn(const Attention& a) {
  const Tensors r =
      attend("aten._scaled_dot_product_cudnn_attention.default",
             {a.query, a.key, a.value, a.mask, needs_gradient(a), a.dropout, a.causal, false, scale_of(a)}, a,
             sequences_and_state());
  derive_all({r[0]}, {a.query, a.key, a.value}, [=](const Tensors& gradients, const Wanted&) {
    return emit_all("aten._scaled_dot_product_cudnn_attention_backward.default",
                    {gradients[0], a.query, a.key, a.value, r[0], r[1], r[6], r[7], a.mask, r[2], r[3], a.query.size(2),
                     a.key.size(2), a.dropout, a.causal, scale_of(a)},
                    laid_out_like(a));
  });
  return r[0];
}

/// With each row aligned, and a stride for each dimension of the scores.
Tensor mask_for_efficient(const Attention& a) {
  Tensor mask = a.mask;
  if (!mask) return mask;
  const Shape& strides = mask.type().strides;
  const auto is_aligned = [](const Expr& stride) { return stride == 0 || ir::exact_quotient(stride, row_alignment); };
  if (mask.stride(-1) != 1 || !std::all_of(strides.begin(), strides.end() - 1, is_aligned)) {
    const Expr keys = mask.size(-1);
    Shape sizes = mask.sizes();
    sizes.back() = ir::floordiv(keys, row_alignment) * row_alignment + row_alignment;
    const Tensor padded = emit("aten.constant_pad_nd.default", {mask, Shape{0, sizes.back() - keys}, 0},
                               Type::contiguous(mask.dtype(), sizes));
    Type rows = padded.type();
    rows.sizes.back() = keys;
    mask = emit("aten.slice.Tensor", {padded, -1, 0, keys, 1}, rows);
  }
  return expand(mask, {a.query.size(0), a.query.size(1), a.query.size(2), a.key.size(2)});
}

Tensor efficient(const Attention& a) {
  decline_if(!equal(a.query.size(1), a.key.size(1)), "its heads are grouped");
  const Tensor mask = mask_for_efficient(a);
  const Tensors r = attend("aten._scaled_dot_product_efficient_attention.default",
                           {a.query, a.key, a.value, mask, needs_gradient(a), a.dropout, a.causal, scale_of(a)}, a,
                           {private_result(), private_result()});
  derive_all({r[0]}, {a.query, a.key, a.value}, [=](const Tensors& gradients, const Wanted&) {
    const auto gradient_of = [](Tensor x) { return heads_inside(x.dtype(), x.sizes()); };
    Tensors all = emit_all("aten._scaled_dot_product_efficient_attention_backward.default",
                           {gradients[0], a.query, a.key, a.value, mask, r[0], r[1], r[2], r[3], a.dropout,
                            ArgList{true, true, true, false}, a.causal, scale_of(a)},
                           {gradient_of(a.query), gradient_of(a.key), gradient_of(a.value), Type::none()});
    all.pop_back();
    return all;
  });
  return r[0];
}

}  // namespace

Type heads_inside(DType dtype, const Shape& sizes) {
  std::vector<int> order{0, 2, 1, 3};
  order.resize(sizes.size());
  return {.dtype = dtype, .sizes = sizes, .strides = ir::dense_strides(sizes, order)};
}

Tensor gpu_attention(const Attention& attention, const std::string& kernel) {
  decline_if(attention.mask.requires_grad(), "the mask needs a gradient");
  decline_if(attention.query.rank() != 4, "eager adds or removes a dimension");
  if (kernel == "FLASH_ATTENTION") return flash(attention);
  if (kernel == "CUDNN_ATTENTION") return cudnn(attention);
  if (kernel == "EFFICIENT_ATTENTION") return efficient(attention);
  decline("the GPU's kernel of attention is not known");
}

}  // namespace fxfarm::frontend
