// Rows of a table, by their numbers.
#include "frontend/ops.hpp"
#include "frontend/rules.hpp"

namespace fxfarm::frontend {
namespace {

using Padding = std::optional<std::int64_t>;

/// ATen's number for the row that gets no gradient, or -1.
Expr padding_row(Tensor weight, Padding padding) {
  decline_if(weight.rank() != 2, "the weight is no matrix");
  return !padding ? -1 : *padding < 0 ? weight.size(0) + *padding : *padding;
}

Tensor table_gradient(Tensor g, Tensor index, Tensor weight, const Expr& padding, bool by_frequency) {
  return emit("aten.embedding_dense_backward.default", {g, index, weight.size(0), padding, by_frequency},
              Type::contiguous(weight.dtype(), weight.sizes()));
}

Tensor embedding(Tensor index, Tensor weight, Padding padding, Unset /*max_norm*/, Ignored /*norm_type*/,
                 bool by_frequency) {
  const Expr row = padding_row(weight, padding);
  Shape sizes = index.sizes();
  sizes.push_back(weight.size(1));
  return emit("aten.embedding.default", {weight, index, row, by_frequency, false},
              Type::contiguous(weight.dtype(), sizes))
      .derive(weight, [=](Tensor g) { return table_gradient(g, index, weight, row, by_frequency); });
}

/// The rows from each of `starts` to the next make a bag, or else each row of a matrix of numbers does.
Tensor embedding_bag(Tensor index, Tensor weight, Tensor starts, Unset /*max_norm*/, Ignored /*norm_type*/,
                     Off /*scale_grad_by_freq*/, const std::string& mode, Off /*sparse*/, Tensor factors,
                     Off /*include_last_offset*/, Padding padding) {
  decline_if(is_empty(index) || (starts && starts.dtype() != index.dtype()), "there are no numbers, or two dtypes");
  if (index.rank() == 2) {
    starts = arange(index.size(0), index.dtype()) * index.size(1);
    index = flatten(index);
    if (factors) factors = flatten(factors);
  }
  index = contiguous(index);
  starts = contiguous(starts);
  const Expr row = padding_row(weight, padding);
  const int number = mode == "sum" ? 0 : mode == "mean" ? 1 : 2;
  // The shapes of the op's other results depend on the path that ATen takes, so the gradient does without them.
  const Tensor y = emit_all("aten._embedding_bag_forward_only.default",
                            {weight, index, starts, false, number, false, factors, false, row},
                            {Type::contiguous(weight.dtype(), {starts.size(0), weight.size(1)}), Type::none(),
                             Type::none(), Type::none()})[0];
  return y.derive(weight, [=](Tensor g) {
    decline_if(mode == "max", "there is no rule for the mode max");
    const Tensor places = arange(index.size(0), starts.dtype());
    const Tensor bag =
        emit("aten.bucketize.Tensor", {places, starts, false, true}, Type::contiguous(DType::int64, places.sizes())) -
        1;
    if (mode == "mean") {
      const Tensor counts = to(ne(index, row), DType::int64);
      g = g / unsqueeze(clamp_min(scatter_add(full(starts.sizes(), 0, DType::int64), 0, bag, counts), 1), 1);
    }
    const Tensor rows = index_select(g, 0, bag);
    return table_gradient(factors ? rows * unsqueeze(factors, 1) : rows, index, weight, row, false);
  });
}

Tensor one_hot(Tensor index, const Expr& classes) {
  decline_if(less(classes, 0), "the number of classes depends on the values");
  Shape sizes = index.sizes();
  sizes.push_back(classes);
  const Tensor zeros = full(sizes, 0, index.dtype());
  return scatter(zeros, -1, unsqueeze(index, -1), 1);
}

}  // namespace

void add_embedding_rules(Rules& rules) {
  rules.add("torch.nn.functional.embedding",
            "input, weight, padding_idx=None, max_norm=None, norm_type=2.0, scale_grad_by_freq=False, sparse=False",
            embedding);
  rules.add("torch.embedding", "weight, indices, padding_idx=-1, scale_grad_by_freq=False, sparse=False",
            [](Tensor weight, Tensor index, std::int64_t padding, bool by_frequency) {
              return embedding(index, weight, padding < 0 ? Padding() : padding, {}, {}, by_frequency);
            });
  rules.add("F.one_hot", "tensor, num_classes=-1", one_hot);
  rules.add("torch.nn.functional.embedding_bag",
            "input, weight, offsets=None, max_norm=None, norm_type=2, scale_grad_by_freq=False, mode='mean', "
            "sparse=False, per_sample_weights=None, include_last_offset=False, padding_idx=None",
            embedding_bag);
}

}  // namespace fxfarm::frontend
