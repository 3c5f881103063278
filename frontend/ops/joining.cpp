// Ops that copy elements to other places: joining, padding, repeating and rearranging.
#include <algorithm>

#include "frontend/ops.hpp"
#include "frontend/rules.hpp"

namespace fxfarm::frontend {
namespace {

/// For old programs' sake `cat` skips a tensor of shape (0,), whatever the others' rank.
bool is_placeholder(Tensor x) { return x.rank() == 1 && x.size(0) == 0; }

Type joined_type(const Tensors& parts, std::int64_t dim) {
  const auto found = std::ranges::find_if_not(parts, is_placeholder);
  const Tensor first = found == parts.end() ? parts.at(0) : *found;
  decline_if(first.rank() == 0, "the tensors have no dimension");
  Shape sizes = first.sizes();
  Expr& length = sizes[first.dim(dim)] = 0;
  DType dtype = first.dtype();
  Format format = suggested_format(first);
  for (const Tensor part : parts) {
    dtype = ir::promote(dtype, part.dtype());
    if (suggested_format(part) != format) format = Format::contiguous_format;
    if (!is_placeholder(part)) length = length + part.size(dim);
  }
  return in_format(dtype, std::move(sizes), format);
}

Tensors with_rank(Tensors parts, int rank) {
  for (Tensor& part : parts) {
    while (part.rank() < rank) part = unsqueeze(part, 0);
  }
  return parts;
}

Shape padded_sizes(Tensor x, const Shape& padding) {
  decline_if(padding.size() % 2 != 0 || std::ssize(padding) > 2L * x.rank(), "the padding does not suit the rank");
  Shape sizes = x.sizes();
  for (std::size_t i = 0; i < padding.size(); ++i)
    sizes[sizes.size() - 1 - i / 2] = sizes[sizes.size() - 1 - i / 2] + padding[i];
  return sizes;
}

Tensor edge_pad(const std::string& kind, Tensor x, const Shape& padding) {
  const int dims = static_cast<int>(padding.size() / 2);
  if (dims < 3 || kind == "replication") x = autocast_float(x);
  const std::string op = "aten." + kind + "_pad" + std::to_string(dims) + "d";
  const Format format = dims > 1 && x.rank() == dims + 2 ? suggested_format(x) : Format::contiguous_format;
  return emit(op + ".default", {x, padding}, in_format(x.dtype(), padded_sizes(x, padding), format))
      .derive(x, [=](Tensor g) {
        return emit(op + "_backward.default", {g, x, padding}, in_format(x.dtype(), x.sizes(), format));
      });
}

Tensor circular_pad(Tensor x, const Shape& padding) {
  for (std::size_t i = 0; i + 1 < padding.size(); i += 2) {
    const std::int64_t dim = -1 - static_cast<std::int64_t>(i / 2);
    decline_if(less(padding[i], 0) || less(padding[i + 1], 0), "the padding is negative");
    x = cat({slice(x, dim, x.size(dim) - padding[i], {}), x, slice(x, dim, 0, padding[i + 1])}, dim);
  }
  return contiguous(x);
}

Tensor pad(Tensor x, const Shape& padding, const std::string& mode, const Scalar& value) {
  decline_if(padding.empty(), "there is no padding");
  if (mode == "constant") return constant_pad(x, padding, value.is_none() ? 0.0 : value.real());
  if (mode == "circular") return circular_pad(x, padding);
  return edge_pad(mode == "reflect" ? "reflection" : "replication", x, padding);
}

Tensor repeat(Tensor x, const Shape& repeats) {
  decline_if(std::ssize(repeats) < x.rank(), "there are fewer repeats than dimensions");
  Shape sizes;
  Shape blocks;
  Ints copies;
  for (std::int64_t d = -std::ssize(repeats); const Expr& count : repeats) {
    const Expr size = d < -x.rank() ? 1 : x.size(d);
    sizes.push_back(count * size);
    copies.push_back(std::ssize(blocks));
    blocks.insert(blocks.end(), {count, size});
    ++d;
  }
  return emit("aten.repeat.default", {x, repeats}, Type::contiguous(x.dtype(), sizes)).derive(x, [=](Tensor g) {
    return reshape(sum(reshape(g, blocks), copies), x.sizes());
  });
}

Tensor tile(Tensor x, Shape repeats) {
  while (std::ssize(repeats) < x.rank()) repeats.insert(repeats.begin(), 1);
  return repeat(x, repeats);
}

Tensor roll(Tensor x, const Shape& shifts, const Ints& dims) {
  const Format format = dims.empty() ? Format::contiguous_format : suggested_format(x);
  return emit("aten.roll.default", {x, shifts, list_of(dims)}, in_format(x.dtype(), x.sizes(), format))
      .derive(x, [=](Tensor g) {
        Shape back;
        for (const Expr& shift : shifts) back.push_back(-shift);
        return roll(g, back, dims);
      });
}

Tensor triangle(std::string_view op, Tensor x, const Expr& diagonal) {
  return emit(op, {x, diagonal}, Type::contiguous(x.dtype(), x.sizes())).derive(x, [=](Tensor g) {
    return triangle(op, g, diagonal);
  });
}

/// Each order of `diff` takes nodes of its own.
constexpr std::int64_t most_differences = 64;

Tensor diff(Tensor x, std::int64_t order, std::int64_t dim, Tensor before, Tensor after) {
  decline_if(order < 1 || order > most_differences, "the order is out of range");
  Tensors parts{before, x, after};
  std::erase(parts, Tensor());
  if (parts.size() > 1) x = cat(parts, dim);
  for (; order > 0; --order) {
    const Tensor later = slice(x, dim, 1, {});
    const Tensor earlier = slice(x, dim, 0, -1);
    x = x.dtype() == DType::bool_ ? ne(later, earlier) : later - earlier;
  }
  return x;
}

/// Regroups the three image dimensions: views them as `parts`, puts those in `order`, and merges them into `merged`.
Tensor regroup_image(Tensor x, const Shape& parts, const Ints& order, const Shape& merged) {
  decline_if(x.rank() < 3, "the tensor is no image");
  Shape sizes(x.sizes().begin(), x.sizes().end() - 3);
  Shape split_sizes{ir::product(sizes)};
  split_sizes.insert(split_sizes.end(), parts.begin(), parts.end());
  sizes.insert(sizes.end(), merged.begin(), merged.end());
  const Tensor moved = clone(permute(reshape(x, split_sizes), order), Format::contiguous_format);
  return contiguous(view(moved, sizes), x.rank() == 4 ? suggested_format(x) : Format::contiguous_format);
}

Tensor pixel_shuffle(Tensor x, std::int64_t factor) {
  const Expr channels = ir::floordiv(x.size(-3), Expr(factor) * factor);
  return regroup_image(x, {channels, factor, factor, x.size(-2), x.size(-1)}, {0, 1, 4, 2, 5, 3},
                       {channels, x.size(-2) * factor, x.size(-1) * factor});
}

Tensor pixel_unshuffle(Tensor x, std::int64_t factor) {
  const Expr height = ir::floordiv(x.size(-2), factor);
  const Expr width = ir::floordiv(x.size(-1), factor);
  return regroup_image(x, {x.size(-3), height, factor, width, factor}, {0, 1, 3, 5, 2, 4},
                       {x.size(-3) * factor * factor, height, width});
}

Tensor channel_shuffle(Tensor x, std::int64_t groups) {
  decline_if(x.rank() < 3, "the tensor is no batch of images");
  Shape sizes = x.sizes();
  sizes[1] = ir::floordiv(sizes[1], groups);
  sizes.insert(sizes.begin() + 1, groups);
  const Tensor moved = clone(transpose(view(x, sizes), 1, 2), Format::contiguous_format);
  return contiguous(view(moved, x.sizes()), suggested_format(x));
}

Tensor rot90(Tensor x, std::int64_t turns, Ints dims) {
  if (dims.empty()) dims = {0, 1};
  turns = (turns % 4 + 4) % 4;
  if (turns == 0) return clone(x, Format::contiguous_format);
  return turns == 2 ? flip(x, dims) : transpose(flip(x, {dims.at(turns == 1)}), dims[0], dims.at(1));
}

}  // namespace

Tensor cat(const Tensors& parts, std::int64_t dim) {
  const Tensor y = emit("aten.cat.default", {list_of(parts), dim}, joined_type(parts, dim));
  derive_all({y}, parts, [=](const Tensors& gradients, const Wanted& wanted) {
    Tensors pieces(parts.size());
    Expr end = 0;
    for (std::size_t i = 0; i < parts.size(); ++i) {
      const Expr start = std::exchange(end, end + (is_placeholder(parts[i]) ? 0 : parts[i].size(dim)));
      if (wanted[i]) pieces[i] = is_placeholder(parts[i]) ? zeros_like(parts[i]) : slice(gradients[0], dim, start, end);
    }
    return pieces;
  });
  return y;
}

Tensor stack(Tensors parts, std::int64_t dim) {
  const Tensor first = parts.at(0);
  const std::int64_t at = dim < 0 ? dim + first.rank() + 1 : dim;
  for (Tensor& part : parts) part = unsqueeze(part, at);
  return cat(parts, at);
}

Tensor constant_pad(Tensor x, const Shape& padding, const Operand& value) {
  Type type = in_format(x.dtype(), padded_sizes(x, padding), suggested_format(x));
  if (std::ranges::all_of(padding, [](const Expr& amount) { return amount.constant().value_or(1) <= 0; })) {
    const Type cropped{.sizes = type.sizes, .strides = x.type().strides};
    type = pointwise_type(x.dtype(), {&cropped});
  }
  return emit("aten.constant_pad_nd.default", {x, padding, value}, std::move(type)).derive(x, [=](Tensor g) {
    Shape back;
    for (const Expr& amount : padding) back.push_back(-amount);
    return constant_pad(g, back);
  });
}

Tensor flip(Tensor x, const Ints& dims) {
  return emit("aten.flip.default", {x, list_of(dims)}, like(x, x.dtype())).derive(x, [=](Tensor g) {
    return flip(g, dims);
  });
}

Tensor repeat_interleave(Tensor x, const Expr& repeats, std::optional<std::int64_t> dim) {
  if (!dim) x = flatten(x);
  const int d = x.dim(dim.value_or(0));
  const Tensor lined = unsqueeze(x, d + 1);
  Shape sizes = lined.sizes();
  sizes[d + 1] = repeats;
  return flatten(clone(expand(lined, sizes), Format::contiguous_format), d, d + 1);
}

Tensor tril(Tensor x, const Expr& diagonal) { return triangle("aten.tril.default", x, diagonal); }

Tensor triu(Tensor x, const Expr& diagonal) { return triangle("aten.triu.default", x, diagonal); }

void add_joining_rules(Rules& rules) {
  rules.add("torch.cat torch.concat torch.concatenate", "tensors, dim=0", cat);
  rules.add("torch.stack", "tensors, dim=0", stack);
  rules.add("torch.atleast_1d", "input", [](Tensor x) { return with_rank({x}, 1); });
  rules.add("torch.atleast_2d", "input", [](Tensor x) { return with_rank({x}, 2); });
  rules.add("torch.vstack", "tensors", [](const Tensors& parts) { return cat(with_rank(parts, 2), 0); });
  rules.add("torch.hstack", "tensors",
            [](const Tensors& parts) { return cat(with_rank(parts, 1), parts.at(0).rank() > 1); });
  rules.add("F.pad", "input, pad, mode='constant', value=None", pad);
  rules.add("torch.constant_pad_nd", "input, pad, value=0",
            [](Tensor x, const Shape& padding, const Scalar& value) { return constant_pad(x, padding, value); });
  rules.add("method.repeat", "input, *repeats", repeat);
  rules.add("tile", "input, *dims", tile);
  rules.add("repeat_interleave", "input, repeats, dim=None, *, output_size=None",
            [](Tensor x, const Expr& repeats, std::optional<std::int64_t> dim, Ignored) {
              return repeat_interleave(x, repeats, dim);
            });
  rules.add("flip", "input, *dims", flip);
  rules.add("flipud", "input", [](Tensor x) { return flip(x, {0}); });
  rules.add("fliplr", "input", [](Tensor x) { return flip(x, {1}); });
  rules.add("rot90", "input, k=1, dims=None", rot90);
  rules.add("roll", "input, shifts, dims=None", roll);
  rules.add("tril", "input, diagonal=0", tril).in_place("tril_");
  rules.add("triu", "input, diagonal=0", triu).in_place("triu_");
  rules.add("diff", "input, n=1, dim=-1, prepend=None, append=None", diff);
  rules.add("torch.pixel_shuffle", "input, upscale_factor", pixel_shuffle);
  rules.add("torch.pixel_unshuffle", "input, downscale_factor", pixel_unshuffle);
  rules.add("torch.channel_shuffle", "input, groups", channel_shuffle);
}

}  // namespace fxfarm::frontend
