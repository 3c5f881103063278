// Scaled dot-product attention, and the multi-head attention of torch.nn.
#include <limits>

#include "frontend/devices.hpp"
#include "frontend/ops.hpp"
#include "frontend/ops/gpu_attention.hpp"
#include "frontend/rules.hpp"

namespace fxfarm::frontend {
namespace {

/// A mask to add to scores, from one that is true where attention is allowed, or where it is not.
Tensor additive(Tensor mask, DType dtype, bool allows, double penalty = std::numeric_limits<double>::infinity()) {
  if (!mask || mask.dtype() != DType::bool_) return mask;
  const Tensor blocked = scalar_tensor(-penalty, dtype);
  return allows ? where(mask, 0.0, blocked) : where(mask, blocked, 0.0);
}

bool flash_takes_mask(const Attention& attention) {
  const Tensor mask = attention.mask;
  return !mask || (!mask.requires_grad() && (mask.rank() == 2 || mask.rank() == 4));
}

/// Eager's choice between its two ways on the CPU.
bool uses_flash(const Attention& attention, bool grouped) {
  const Tensor query = attention.query;
  for (const Tensor x : {query, attention.key, attention.value}) {
    if (x.rank() != 4 || x.stride(-1) != 1 || is_empty(x)) return false;
    if (!equal(x.size(0), query.size(0)) || !equal(x.size(3), query.size(3))) return false;
    if (!grouped && !equal(x.size(1), query.size(1))) return false;
  }
  return tracing().state.flash_attention && attention.dropout == 0 && flash_takes_mask(attention) &&
         equal(attention.key.size(1), attention.value.size(1));
}

Tensor flash_attention(const Attention& attention) {
  const Tensor q = attention.query;
  const Tensor k = attention.key;
  const Tensor v = attention.value;
  const Arg scale = attention.scale ? Arg(*attention.scale) : Arg();
  const Tensors results =
      emit_all("aten._scaled_dot_product_flash_attention_for_cpu.default",
               {q, k, v, 0.0, attention.causal, attention.mask, scale},
               {like(q, q.dtype()), heads_inside(ir::math_type(q.dtype()), {q.size(0), q.size(1), q.size(2)})});
  derive_all({results[0]}, {q, k, v}, [=](const Tensors& gradients, const Wanted&) {
    return emit_all(
        "aten._scaled_dot_product_flash_attention_for_cpu_backward.default",
        {gradients[0], q, k, v, results[0], results[1], 0.0, attention.causal, attention.mask, scale},
        {heads_inside(q.dtype(), q.sizes()), heads_inside(k.dtype(), k.sizes()), heads_inside(v.dtype(), v.sizes())});
  });
  return results[0];
}

Expr square_root(const Expr& number) { return Expr::apply(ir::Fn::sqrt, {number}); }

Expr default_scale(Tensor query) { return Expr::apply(ir::Fn::truediv, {Expr::real(1), square_root(query.size(-1))}); }

Tensor plain_attention(Attention attention, bool grouped) {
  const DType dtype = ir::math_type(attention.query.dtype());
  const auto widened = [&](Tensor x) {
    x = to(x, dtype);
    if (!grouped || equal(x.size(-3), attention.query.size(-3))) return x;
    return repeat_interleave(x, ir::floordiv(attention.query.size(-3), x.size(-3)), -3);
  };
  // Eager scales both factors, for fear of overflow.
  decline_if(attention.scale.value_or(0) < 0, "the scale is negative");
  const Expr root = square_root(attention.scale ? Expr::real(*attention.scale) : default_scale(attention.query));
  const Tensor query = widened(attention.query) * root;
  if (attention.causal) {
    attention.mask = additive(tril(full({query.size(-2), attention.key.size(-2)}, 1, DType::bool_)), dtype, true);
  }
  Tensor scores = matmul(query, transpose(widened(attention.key), -2, -1) * root);
  if (attention.mask) scores = scores + attention.mask;
  const Tensor weights = dropout(safe_softmax(scores, -1), attention.dropout, true);
  return to(matmul(weights, widened(attention.value)), attention.query.dtype());
}

Tensor scaled_dot_product_attention(Tensor query, Tensor key, Tensor value, Tensor mask, double p, bool causal,
                                    std::optional<double> scale, bool grouped,
                                    const std::optional<std::string>& gpu_kernel = {}) {
  decline_if(causal && mask, "it has a mask and is causal");
  Attention attention{
      autocast_low(query), autocast_low(key), autocast_low(value), autocast_low(mask), p, causal, scale};
  const Override no_autocast(tracing().autocast.enabled, false);
  decline_if(is_empty(query) || is_empty(key) || is_empty(value), "an operand is empty");
  if (gpu_kernel == "CUDNN_ATTENTION with a finite mask") {
    attention.mask = additive(attention.mask, attention.query.dtype(), true, ir::info(DType::float16).largest);
    return gpu_attention(attention, "CUDNN_ATTENTION");
  }
  attention.mask = additive(attention.mask, attention.query.dtype(), true);
  if (on_gpu())
    return gpu_kernel == "MATH" ? plain_attention(attention, grouped)
                                : gpu_attention(attention, gpu_kernel.value_or(""));
  return uses_flash(attention, grouped) ? flash_attention(attention) : plain_attention(attention, grouped);
}

/// The query, key and value, each through its third of the weight. One product serves those that are the same tensor.
Tensors project(const Tensors& inputs, Tensor weight, Tensor bias) {
  const Expr width = inputs[0].size(-1);
  const Ints runs = inputs[1] != inputs[2] ? Ints{1, 1, 1} : inputs[0] != inputs[1] ? Ints{1, 2} : Ints{3};
  Shape lengths;
  for (const std::int64_t run : runs) lengths.push_back(width * run);
  const auto parts = [&](Tensor x) { return x && runs.size() > 1 ? split(x, lengths, 0) : Tensors(runs.size(), x); };
  const Tensors weights = parts(weight);
  const Tensors biases = parts(bias);
  Tensors projected;
  for (std::size_t i = 0; i < runs.size(); ++i) {
    for (const Tensor part : chunk(linear(inputs[projected.size()], weights[i], biases[i]), runs[i], -1))
      projected.push_back(part);
  }
  return projected;
}

/// The two masks as one that broadcasts against batch, head, query, key.
Tensor merged_mask(Tensor mask, Tensor padding, Tensor query, const Expr& heads) {
  mask = additive(mask, query.dtype(), false);
  padding = additive(padding, query.dtype(), false);
  if (mask && mask.rank() == 3) mask = reshape(mask, {query.size(1), heads, mask.size(1), mask.size(2)});
  if (padding) padding = reshape(padding, {padding.size(0), 1, 1, padding.size(1)});
  return mask && padding ? mask + padding : mask ? mask : padding;
}

Tensors multi_head_attention(Tensor query, Tensor key, Tensor value, const Expr& width, const Expr& heads,
                             Tensor in_weight, Tensor in_bias, Unset /*bias_k*/, Unset /*bias_v*/,
                             Off /*add_zero_attn*/, double p, Tensor out_weight, Tensor out_bias, bool training,
                             Tensor padding, bool need_weights, Tensor mask, bool separate, Tensor q_weight,
                             Tensor k_weight, Tensor v_weight, Unset /*static_k*/, Unset /*static_v*/,
                             bool average_weights, bool causal) {
  Tensors qkv{query, key, value};
  const bool batched = query.rank() == 3;
  if (!batched) {
    for (Tensor& x : qkv) x = unsqueeze(x, 1);
    query = qkv[0];
    if (padding) padding = unsqueeze(padding, 0);
  }
  if (separate) {
    const Tensors weights{q_weight, k_weight, v_weight};
    const Tensors biases = in_bias ? chunk(in_bias, 3, 0) : Tensors(3);
    for (std::size_t i = 0; i < qkv.size(); ++i) qkv[i] = linear(qkv[i], weights[i], biases.at(i));
  } else {
    qkv = project(qkv, in_weight, in_bias);
  }
  const Expr batch = query.size(1);
  for (Tensor& x : qkv) x = permute(reshape(x, {x.size(0), batch, heads, ir::floordiv(width, heads)}), {1, 2, 0, 3});
  causal = causal && !padding && !need_weights;
  mask = causal ? Tensor() : merged_mask(mask, padding, query, heads);
  p = training ? p : 0;

  Tensor mixed;
  Tensor weights;
  if (need_weights) {
    const Tensor scaled_query = qkv[0] * default_scale(qkv[0]);
    const Tensor scores = matmul(scaled_query, transpose(qkv[1], -2, -1));
    weights = dropout(softmax(mask ? scores + autocast_low(mask) : scores, -1), p, true);
    mixed = matmul(weights, qkv[2]);
    if (average_weights) weights = mean(weights, {1});
  } else {
    mixed = scaled_dot_product_attention(qkv[0], qkv[1], qkv[2], mask, p, causal, {}, false);
  }
  const Tensor rows = reshape(permute(mixed, {2, 0, 1, 3}), {query.size(0) * batch, width});
  const Tensor y = view(linear(rows, out_weight, out_bias), {query.size(0), batch, out_weight.size(0)});
  if (batched) return {y, weights};
  return {squeeze(y, 1), weights ? squeeze(weights, 0) : weights};
}

/// What `nn.MultiheadAttention` calls for inference. Its masks work in a way of their own, so it stays one op.
Tensors fused_attention(Tensor query, Tensor key, Tensor value, std::int64_t width, std::int64_t heads,
                        Tensor in_weight, Tensor in_bias, Tensor out_weight, Tensor out_bias, Tensor mask,
                        bool need_weights, bool average_weights, const Scalar& mask_type) {
  decline_if(tracing().autocast.enabled, "it is under autocast");
  const Expr batch = query.size(0);
  const Expr length = query.size(1);
  const Shape weights = !need_weights     ? Shape{0}
                        : average_weights ? Shape{batch, length, length}
                                          : Shape{batch, heads, length, length};
  return emit_all(
      "aten._native_multi_head_attention.default",
      {query, key, value, width, heads, in_weight, in_bias, out_weight, out_bias, mask, need_weights, average_weights,
       mask_type},
      {Type::contiguous(query.dtype(), {batch, length, out_weight.size(0)}), Type::contiguous(query.dtype(), weights)});
}

/// The same for `nn.TransformerEncoderLayer`, which gives all of the op's arguments in order.
Tensor fused_encoder_layer(Tensor x, const Arg& others) {
  constexpr std::size_t argument_count = 20;
  ArgList args = items_of(others) ? *items_of(others) : ArgList();
  args.insert(args.begin(), x);
  decline_if(tracing().autocast.enabled, "it is under autocast");
  decline_if(args.size() != argument_count, "an argument is left out");
  return emit("aten._transformer_encoder_layer_fwd.default", std::move(args), like(x, x.dtype()));
}

}  // namespace

void add_attention_rules(Rules& rules) {
  rules.add("F.scaled_dot_product_attention",
            "query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, scale=None, enable_gqa=False, "
            "*, gpu_kernel=None",
            scaled_dot_product_attention);
  rules.add("F.multi_head_attention_forward",
            "query, key, value, embed_dim_to_check, num_heads, in_proj_weight, in_proj_bias, bias_k, bias_v, "
            "add_zero_attn, dropout_p, out_proj_weight, out_proj_bias, training=True, key_padding_mask=None, "
            "need_weights=True, attn_mask=None, use_separate_proj_weight=False, q_proj_weight=None, "
            "k_proj_weight=None, v_proj_weight=None, static_k=None, static_v=None, average_attn_weights=True, "
            "is_causal=False",
            multi_head_attention);
  rules.add("torch._native_multi_head_attention",
            "query, key, value, embed_dim, num_head, qkv_weight, qkv_bias, proj_weight, proj_bias, mask=None, "
            "need_weights=True, average_attn_weights=True, mask_type=None",
            fused_attention);
  rules.add("torch._transformer_encoder_layer_fwd", "src, *others", fused_encoder_layer);
}

}  // namespace fxfarm::frontend
