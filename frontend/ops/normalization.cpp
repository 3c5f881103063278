// Normalisation layers.
#include <limits>

#include "frontend/aliasing.hpp"
#include "frontend/devices.hpp"
#include "frontend/ops.hpp"
#include "frontend/rules.hpp"

namespace fxfarm::frontend {
namespace {

/// On the CPU a half input may have float32 parameters, and its statistics then are float32 too.
DType statistics_dtype(Tensor x, std::initializer_list<Tensor> parameters) {
  for (const Tensor parameter : parameters) {
    if (parameter) return parameter.dtype();
  }
  return x.dtype();
}

/// That of a layer norm or a batch norm, which on a GPU is never a half type.
DType precise_statistics_dtype(Tensor x, std::initializer_list<Tensor> parameters) {
  return on_gpu() ? ir::math_type(x.dtype()) : statistics_dtype(x, parameters);
}

/// The types of the gradients of an input, a weight and a bias.
std::vector<Type> gradient_types(const Wanted& wanted, const Type& input, Tensor weight, Tensor bias) {
  const auto dense = [](Tensor parameter) { return Type::contiguous(parameter.dtype(), parameter.sizes()); };
  return {wanted[0] ? input : Type::none(), wanted[1] ? dense(weight) : Type::none(),
          wanted[2] ? dense(bias) : Type::none()};
}

Ints last_dims(Tensor x, const Shape& sizes) {
  decline_if(sizes.empty() || std::ssize(sizes) > x.rank(), "the normalised shape does not suit the input");
  Ints dims;
  for (std::int64_t d = x.rank() - std::ssize(sizes); d < x.rank(); ++d) dims.push_back(d);
  return dims;
}

/// Gives the result, the mean and the reciprocal of the deviation, as do the other functions that are named so.
Tensors native_layer_norm(Tensor x, const Shape& sizes, Tensor weight, Tensor bias, const Scalar& eps) {
  const Type type = Type::contiguous(x.dtype(), x.sizes());
  const Type statistic = reduced_type(x, last_dims(x, sizes), true, precise_statistics_dtype(x, {weight, bias}));
  const Tensors results =
      emit_all("aten.native_layer_norm.default", {x, sizes, weight, bias, eps.real()}, {type, statistic, statistic});
  derive_all({results[0]}, {x, weight, bias}, [=](const Tensors& gradients, const Wanted& wanted) {
    return emit_all("aten.native_layer_norm_backward.default",
                    {gradients[0], x, sizes, results[1], results[2], weight, bias, mask_of(wanted)},
                    gradient_types(wanted, type, weight, bias));
  });
  return results;
}

Tensor rms_norm(Tensor x, const Shape& sizes, Tensor weight, std::optional<double> eps) {
  const Tensor wide = to(x, ir::math_type(x.dtype()));
  const double smallest =
      x.dtype() == DType::float64 ? std::numeric_limits<double>::epsilon() : std::numeric_limits<float>::epsilon();
  const Tensor y = wide * rsqrt(mean(pow(wide, 2), last_dims(x, sizes), true) + eps.value_or(smallest));
  return to(contiguous(weight ? y * weight : y, suggested_format(x)), x.dtype());
}

Tensors native_group_norm(Tensor x, std::int64_t groups, Tensor weight, Tensor bias, double eps) {
  decline_if(x.rank() < 2, "the input has no channels");
  const Format format = suggested_format(x);
  x = contiguous(x, format);
  const Expr area = ir::product({x.sizes().begin() + 2, x.sizes().end()});
  // Eager keeps channels last, but before 2.15 Dynamo checks the views that follow against a contiguous result.
  const Type* recorded = tracing().recorded;
  const bool keeps_format = recorded != nullptr && !ir::is_contiguous(*recorded);
  const Type type = in_format(x.dtype(), x.sizes(), keeps_format ? format : Format::contiguous_format);
  const Type statistic = Type::contiguous(statistics_dtype(x, {weight, bias}), {x.size(0), groups});
  const Tensors results =
      emit_all("aten.native_group_norm.default", {x, weight, bias, x.size(0), x.size(1), area, groups, eps},
               {type, statistic, statistic});
  derive_all({results[0]}, {x, weight, bias}, [=](const Tensors& gradients, const Wanted& wanted) {
    return emit_all("aten.native_group_norm_backward.default",
                    {contiguous(gradients[0], format), x, results[1], results[2], weight, x.size(0), x.size(1), area,
                     groups, mask_of(wanted)},
                    gradient_types(wanted, type, weight, bias));
  });
  derive_all({results[1], results[2]}, {x, weight, bias},
             [](const Tensors&, const Wanted&) -> Tensors { decline("there is no rule for its statistics"); });
  return results;
}

/// In training the new running statistics follow, if there are any.
Tensors native_batch_norm(Tensor x, Tensor weight, Tensor bias, Tensor running_mean, Tensor running_var, bool training,
                          double momentum, double eps) {
  decline_if(x.rank() < 2 || is_empty(x), "the input has no channels or is empty");
  decline_if(!running_mean != !running_var, "only one running statistic is given");
  const Type type = like(x, x.dtype());
  const Type statistic =
      Type::contiguous(precise_statistics_dtype(x, {weight, bias, running_mean}), {training ? x.size(1) : 0});
  Tensors results;
  if (!training) {
    results = emit_all("aten._native_batch_norm_legit_no_training.default",
                       {x, weight, bias, running_mean, running_var, momentum, eps}, {type, statistic, statistic});
  } else if (!running_mean) {
    results = emit_all("aten._native_batch_norm_legit.no_stats", {x, weight, bias, true, momentum, eps},
                       {type, statistic, statistic});
  } else {
    const Type running = Type::contiguous(on_gpu() ? running_mean.dtype() : statistic.dtype, statistic.sizes);
    results = emit_all("aten._native_batch_norm_legit_functional.default",
                       {x, weight, bias, running_mean, running_var, true, momentum, eps},
                       {type, statistic, statistic, running, running});
  }
  derive_all({results[0]}, {x, weight, bias}, [=](const Tensors& gradients, const Wanted& wanted) {
    // In training the running statistics play no part, and they have been overwritten since.
    return emit_all("aten.native_batch_norm_backward.default",
                    {gradients[0], x, weight, training ? Tensor() : running_mean, training ? Tensor() : running_var,
                     results[1], results[2], training, eps, mask_of(wanted)},
                    gradient_types(wanted, type, weight, bias));
  });
  return results;
}

Tensor batch_norm(Tensor x, Tensor running_mean, Tensor running_var, Tensor weight, Tensor bias, bool training,
                  double momentum, double eps) {
  const Tensors results = native_batch_norm(x, weight, bias, running_mean, running_var, training, momentum, eps);
  if (training && running_mean) {
    overwrite(running_mean, results[3], /*bump_version=*/false);
    overwrite(running_var, results[4], /*bump_version=*/false);
  }
  return results[0];
}

Tensor instance_norm(Tensor x, Tensor running_mean, Tensor running_var, Tensor weight, Tensor bias, bool own_statistics,
                     double momentum, double eps) {
  decline_if(x.rank() < 2 || (own_statistics && (running_mean || running_var)), "it updates running statistics");
  if (!own_statistics) return batch_norm(contiguous(x), running_mean, running_var, weight, bias, false, momentum, eps);
  const auto for_each_image = [&](Tensor parameter) {
    return parameter ? flatten(expand(parameter, {x.size(0), x.size(1)})) : parameter;
  };
  const Tensor weights = for_each_image(weight);
  const Tensor biases = for_each_image(bias);
  const Tensor images = unsqueeze(flatten(contiguous(x), 0, 1), 0);
  return view(batch_norm(images, {}, {}, weights, biases, true, momentum, eps), x.sizes());
}

Tensor weight_norm(Tensor direction, Tensor length, std::int64_t dim) {
  Ints others;
  for (int d = 0; d < direction.rank(); ++d) {
    if (dim == -1 || d != direction.dim(dim)) others.push_back(d);
  }
  decline_if(others.empty(), "the weight has one dimension");
  const Tensor wide = to(direction, ir::math_type(direction.dtype()));
  return to(wide * (to(length, wide.dtype()) / vector_norm(wide, 2, others, dim != -1)),
            common_dtype({direction, length}));
}

}  // namespace

void add_normalization_rules(Rules& rules) {
  rules.add("torch.layer_norm F.layer_norm",
            "input, normalized_shape, weight=None, bias=None, eps=1e-5, cudnn_enable=True",
            [](Tensor x, const Shape& sizes, Tensor weight, Tensor bias, const Scalar& eps, Ignored) {
              return native_layer_norm(x, sizes, weight, bias, eps)[0];
            });
  rules.add("torch.native_layer_norm", "input, normalized_shape, weight, bias, eps", native_layer_norm);
  rules.add("torch.rms_norm F.rms_norm", "input, normalized_shape, weight=None, eps=None", rms_norm);
  rules.add("torch.group_norm F.group_norm", "input, num_groups, weight=None, bias=None, eps=1e-5, cudnn_enabled=True",
            [](Tensor x, std::int64_t groups, Tensor weight, Tensor bias, double eps, Ignored) {
              return native_group_norm(x, groups, weight, bias, eps)[0];
            });
  rules.add("torch.native_group_norm", "input, weight, bias, N, C, HxW, group, eps",
            [](Tensor x, Tensor weight, Tensor bias, const Expr& batch, const Expr& channels, const Expr& area,
               std::int64_t groups, double eps) {
              decline_if(
                  !equal(Shape{batch, channels, batch * channels * area}, Shape{x.size(0), x.size(1), x.numel()}),
                  "the sizes are not the input's");
              return native_group_norm(x, groups, weight, bias, eps);
            });
  rules.add("torch.nn.functional.batch_norm",
            "input, running_mean, running_var, weight=None, bias=None, training=False, momentum=0.1, eps=1e-5",
            batch_norm);
  rules.add("torch.batch_norm",
            "input, weight, bias, running_mean, running_var, training, momentum, eps, cudnn_enabled",
            [](Tensor x, Tensor weight, Tensor bias, Tensor mean, Tensor variance, bool training, double momentum,
               double eps, Ignored) { return batch_norm(x, mean, variance, weight, bias, training, momentum, eps); });
  rules.add("aten._native_batch_norm_legit_functional",
            "input, weight, bias, running_mean, running_var, training, momentum, eps",
            [](Tensor x, Tensor weight, Tensor bias, Tensor mean, Tensor variance, bool training, double momentum,
               double eps) {
              decline_if(!training, "it is not for training");
              return native_batch_norm(x, weight, bias, mean, variance, true, momentum, eps);
            });
  rules.add("aten._native_batch_norm_legit_no_training",
            "input, weight, bias, running_mean, running_var, momentum, eps",
            [](Tensor x, Tensor weight, Tensor bias, Tensor mean, Tensor variance, double momentum, double eps) {
              return native_batch_norm(x, weight, bias, mean, variance, false, momentum, eps);
            });
  rules.add("aten._native_batch_norm_legit.no_stats", "input, weight, bias, training, momentum, eps",
            [](Tensor x, Tensor weight, Tensor bias, bool training, double momentum, double eps) {
              decline_if(!training, "it is not for training");
              return native_batch_norm(x, weight, bias, {}, {}, true, momentum, eps);
            });
  rules.add("torch.instance_norm",
            "input, weight, bias, running_mean, running_var, use_input_stats, momentum, eps, cudnn_enabled",
            [](Tensor x, Tensor weight, Tensor bias, Tensor mean, Tensor variance, bool own_statistics, double momentum,
               double eps,
               Ignored) { return instance_norm(x, mean, variance, weight, bias, own_statistics, momentum, eps); });
  rules.add("torch.nn.functional.instance_norm",
            "input, running_mean=None, running_var=None, weight=None, bias=None, use_input_stats=True, momentum=0.1, "
            "eps=1e-5",
            instance_norm);
  rules.add("torch._weight_norm", "v, g, dim=0", weight_norm);
}

}  // namespace fxfarm::frontend
