// Loss functions. Autocast runs them in float32.
#include "frontend/ops.hpp"
#include "frontend/rules.hpp"

namespace fxfarm::frontend {
namespace {

/// Numbered as ATen takes them.
FXFARM_ENUM(Reduction, none, mean, sum);

using Name = const std::string&;

Reduction reduction_named(Name name) {
  const std::optional<Reduction> reduction = ir::enum_named<Reduction>(name);
  if (!reduction) decline("there is no rule for the reduction " + name);
  return *reduction;
}

std::string name_of_reduction(std::int64_t number) {
  decline_if(number < 0 || number > static_cast<int>(Reduction::sum), "there is no such reduction");
  return std::string(ir::name_of(static_cast<Reduction>(number)));
}

Tensor reduced(Tensor losses, Name reduction) {
  if (reduction_named(reduction) == Reduction::none) return losses;
  return reduction_named(reduction) == Reduction::mean ? mean(losses) : sum(losses);
}

/// Emits aten.NAME(x, target, reduction, parameter…), a loss that is symmetric in its two operands.
Tensor distance(Name name, Tensor x, Tensor target, Name reduction, const ArgList& parameters = {}) {
  const Tensors both = broadcast_tensors({autocast_float(x), autocast_float(target)});
  const DType dtype = common_dtype(list_of(both));
  x = to(both[0], dtype);
  target = to(both[1], dtype);
  const auto completed = [=](ArgList args) {
    args.emplace_back(static_cast<int>(reduction_named(reduction)));
    args.insert(args.end(), parameters.begin(), parameters.end());
    return args;
  };
  const auto gradient = [=](Tensor g, Tensor of, Tensor other) {
    return emit("aten." + name + "_backward.default", completed({g, of, other}),
                Type::contiguous(x.dtype(), x.sizes()));
  };
  Type type =
      reduction == "none" ? pointwise_type(x.dtype(), {&x.type(), &target.type()}) : Type::contiguous(x.dtype(), {});
  return emit("aten." + name + ".default", completed({x, target}), std::move(type))
      .derive(x, [=](Tensor g) { return gradient(g, x, target); })
      .derive(target, [=](Tensor g) { return gradient(g, target, x); });
}

Tensor l1_loss(Tensor x, Tensor target, Unset, Unset, Name reduction) {
  x = autocast_float(x);
  return reduced(abs(x - autocast_float(target)), reduction);
}

Tensor smooth_l1_loss(Tensor x, Tensor target, Unset, Unset, Name reduction, double beta) {
  return beta == 0 ? l1_loss(x, target, {}, {}, reduction) : distance("smooth_l1_loss", x, target, reduction, {beta});
}

Tensor nll_loss(Tensor x, Tensor target, Tensor weight, Unset, const Expr& ignored, Unset, Name reduction) {
  x = autocast_float(x);
  weight = autocast_float(weight);
  decline_if(x.rank() == 0 || target.rank() + 1 != x.rank(), "the target does not suit the input");
  if (x.rank() > 2) {
    const Tensor rows = reshape(transpose(flatten(x, 2), 1, 2), {target.numel(), x.size(1)});
    const Tensor losses = nll_loss(rows, flatten(target), weight, {}, ignored, {}, reduction);
    return reduction == "none" ? view(losses, target.sizes()) : losses;
  }
  const int mode = static_cast<int>(reduction_named(reduction));
  const Tensors results = emit_all(
      "aten.nll_loss_forward.default", {x, target, weight, mode, ignored},
      {Type::contiguous(x.dtype(), reduction == "none" ? target.sizes() : Shape{}), Type::contiguous(x.dtype(), {})});
  return results[0].derive(x, [=](Tensor g) {
    return emit("aten.nll_loss_backward.default", {g, x, target, weight, mode, ignored, results[1]},
                Type::contiguous(x.dtype(), x.sizes()));
  });
}

int class_dim(Tensor x) { return x.rank() == 1 ? 0 : 1; }

Expr share_of_each_class(double amount, Tensor x) {
  return Expr::apply(ir::Fn::truediv, {Expr::real(amount), x.size(class_dim(x))});
}

Tensor weighted_by_class(Tensor x, Tensor weight) {
  if (!weight) return x;
  Shape sizes(x.rank(), 1);
  sizes.at(class_dim(x)) = weight.numel();
  return x * reshape(weight, sizes);
}

Tensor soft_cross_entropy(Tensor logs, Tensor target, Tensor weight, Name reduction, double smoothing) {
  if (smoothing > 0) target = target * (1 - smoothing) + share_of_each_class(smoothing, logs);
  return reduced(-sum(weighted_by_class(logs * target, weight), {class_dim(logs)}), reduction);
}

/// The loss against a target that is spread evenly over all classes, times their number.
Tensor uniform_loss(Tensor logs, Tensor target, Tensor weight, const Expr& ignored, Name reduction) {
  const Tensor counts = ne(target, ignored);
  const Tensor losses = where(counts, -sum(weighted_by_class(logs, weight), {class_dim(logs)}), 0);
  if (reduction != "mean") return reduced(losses, reduction);
  const Tensor total = sum(losses);
  if (!weight) return total / sum(counts);
  const Tensor weights = gather(weight, 0, flatten(where(counts, target, 0)));
  return total / sum(where(flatten(counts), weights, 0));
}

Tensor cross_entropy(Tensor x, Tensor target, Tensor weight, Unset, const Expr& ignored, Unset, Name reduction,
                     double smoothing) {
  weight = autocast_float(weight);
  const Tensor logs = log_softmax(autocast_float(x), class_dim(x));
  if (equal(target.sizes(), x.sizes()))
    return soft_cross_entropy(logs, autocast_float(target), weight, reduction, smoothing);
  const Tensor loss = nll_loss(logs, target, weight, {}, ignored, {}, reduction);
  if (smoothing == 0) return loss;
  const Tensor uniform = uniform_loss(logs, target, weight, ignored, reduction) * share_of_each_class(smoothing, x);
  return loss * (1 - smoothing) + uniform;
}

Type loss_type(Tensor like_this, Name reduction) {
  return reduction == "none" ? like(like_this, like_this.dtype()) : Type::contiguous(like_this.dtype(), {});
}

Tensor binary_cross_entropy(Tensor x, Tensor target, Tensor weight, Unset, Unset, Name reduction) {
  x = autocast_float(x);
  target = autocast_float(target);
  weight = autocast_float(weight);
  const int mode = static_cast<int>(reduction_named(reduction));
  return emit("aten.binary_cross_entropy.default", {x, target, weight, mode}, loss_type(x, reduction))
      .derive(x, [=](Tensor g) {
        return emit("aten.binary_cross_entropy_backward.default", {g, x, target, weight, mode}, like(x, x.dtype()));
      });
}

Tensor binary_cross_entropy_with_logits(Tensor x, Tensor target, Tensor weight, Unset, Unset, Name reduction,
                                        Tensor positive_weight) {
  x = autocast_float(x);
  target = autocast_float(target);
  weight = autocast_float(weight);
  positive_weight = autocast_float(positive_weight);
  const ArgList args{x, target, weight, positive_weight, static_cast<int>(reduction_named(reduction))};
  return emit("aten.binary_cross_entropy_with_logits.default", args, loss_type(target, reduction))
      .derive(x, [=](Tensor g) {
        const Tensor positive = positive_weight ? positive_weight * target : target;
        const Tensor probability = sigmoid(x);
        Tensor gradient = ((positive_weight ? (positive + 1 - target) * probability : probability) - positive) * g;
        if (weight) gradient = gradient * weight;
        return reduction == "mean" ? gradient / x.numel() : gradient;
      });
}

Tensor kl_div(Tensor x, Tensor target, Unset, Unset, Name reduction, bool log_target) {
  x = autocast_float(x);
  target = autocast_float(target);
  const Tensor own = log_target ? exp(target) : xlogy(target, target);
  const Tensor losses = log_target ? own * (target - x) : own - target * x;
  if (reduction != "batchmean") return reduced(losses, reduction);
  return x.rank() == 0 ? sum(losses) : sum(losses) / x.size(0);
}

Tensor margin_ranking_loss(Tensor a, Tensor b, Tensor target, double margin, Unset, Unset, Name reduction) {
  a = autocast_float(a);
  const Tensor lead = a - autocast_float(b);
  return reduced(clamp_min(-autocast_float(target) * lead + margin, 0), reduction);
}

Tensor hinge_embedding_loss(Tensor x, Tensor target, double margin, Unset, Unset, Name reduction) {
  x = autocast_float(x);
  const Tensor shortfall = clamp_min(margin - x, 0);
  const Tensor apart = where(ne(target, 1), shortfall, 0);
  return reduced(apart + where(ne(target, -1), x, 0), reduction);
}

Tensor cosine_embedding_loss(Tensor a, Tensor b, Tensor target, double margin, Unset, Unset, Name reduction) {
  constexpr double eps = 1e-12F;  // eager's, which it holds as a float
  a = autocast_float(a);
  b = autocast_float(b);
  const Tensor first = sum(a * a, {-1}) + eps;
  const Tensor lengths = sqrt(first * (sum(b * b, {-1}) + eps));
  const Tensor cosine = sum(a * b, {-1}) / lengths;
  const Tensor excess = clamp_min(cosine - margin, 0);
  const Tensor apart = where(eq(target, -1), excess, 0);
  const Tensor gap = 1 - cosine;
  return reduced(where(eq(target, 1), gap, 0) + apart, reduction);
}

Tensor triplet_margin_loss(Tensor anchor, Tensor positive, Tensor negative, double margin, double order, double eps,
                           bool swap, Unset, Unset, Name reduction) {
  for (Tensor* x : {&anchor, &positive, &negative}) *x = autocast_float(*x);
  const auto between = [&](Tensor a, Tensor b) { return vector_norm(a - b + eps, order, {-1}, false); };
  const Tensor near = margin + between(anchor, positive);
  Tensor far = between(anchor, negative);
  if (swap) far = clamp(far, {}, between(positive, negative));
  return reduced(clamp_min(near - far, 0), reduction);
}

Tensor soft_margin_loss(Tensor x, Tensor target, Unset, Unset, Name reduction) {
  x = autocast_float(x);
  target = autocast_float(target);
  const int mode = static_cast<int>(reduction_named(reduction));
  return emit("aten.soft_margin_loss.default", {x, target, mode}, loss_type(x, reduction)).derive(x, [=](Tensor g) {
    return emit("aten.soft_margin_loss_backward.default", {g, x, target, mode}, like(x, x.dtype()));
  });
}

/// Python composes it, so autocast leaves it alone.
Tensor multilabel_soft_margin_loss(Tensor x, Tensor target, Tensor weight, Unset, Unset, Name reduction) {
  const Tensor present = target * log_sigmoid(x);
  const Tensor absence = 1 - target;
  const Tensor losses = -(present + absence * log_sigmoid(-x));
  return reduced(sum(weight ? losses * weight : losses, {x.rank() - 1}) / x.size(-1), reduction);
}

Tensor multi_margin_loss(Tensor x, Tensor target, const Scalar& order, const Scalar& margin, Tensor weight, Unset,
                         Unset, Name reduction) {
  decline_if(x.rank() != 2, "there is no batch");
  x = autocast_float(x);
  const ArgList args{x, target, order, margin, autocast_float(weight), static_cast<int>(reduction_named(reduction))};
  const Type type = Type::contiguous(x.dtype(), reduction == "none" ? target.sizes() : Shape{});
  return emit("aten.multi_margin_loss.default", args, type).derive(x, [=](Tensor g) {
    ArgList backward_args = args;
    backward_args.insert(backward_args.begin(), g);
    return emit("aten.multi_margin_loss_backward.default", backward_args, Type::contiguous(x.dtype(), x.sizes()));
  });
}

Tensor poisson_nll_loss(Tensor x, Tensor target, bool log_input, Off /*full*/, Unset, double eps, Unset,
                        Name reduction) {
  x = autocast_float(x);
  const Tensor rate = log_input ? exp(x) : x;
  const Tensor log_rate = log_input ? x : log(x + eps);
  return reduced(rate - autocast_float(target) * log_rate, reduction);
}

/// ATen's schemas lack the deprecated parameters, and number the reductions.
void add_aten_loss_rules(Rules& rules) {
  using Number = std::int64_t;
  const std::string classifying = "input, target, weight=None, reduction=1, ignore_index=-100";
  rules.add("aten.cross_entropy_loss", classifying + ", label_smoothing=0.0",
            [](Tensor x, Tensor target, Tensor weight, Number reduction, const Expr& ignored, double smoothing) {
              return cross_entropy(x, target, weight, {}, ignored, {}, name_of_reduction(reduction), smoothing);
            });
  rules.add("aten.nll_loss aten.nll_loss_nd", classifying,
            [](Tensor x, Tensor target, Tensor weight, Number reduction, const Expr& ignored) {
              return nll_loss(x, target, weight, {}, ignored, {}, name_of_reduction(reduction));
            });
  rules.add("aten.mse_loss", "input, target, reduction=1", [](Tensor x, Tensor target, Number reduction) {
    return distance("mse_loss", x, target, name_of_reduction(reduction));
  });
  rules.add("aten.l1_loss", "input, target, reduction=1", [](Tensor x, Tensor target, Number reduction) {
    return l1_loss(x, target, {}, {}, name_of_reduction(reduction));
  });
  rules.add("aten.smooth_l1_loss", "input, target, reduction=1, beta=1.0",
            [](Tensor x, Tensor target, Number reduction, double beta) {
              return smooth_l1_loss(x, target, {}, {}, name_of_reduction(reduction), beta);
            });
  rules.add("aten.huber_loss", "input, target, reduction=1, delta=1.0",
            [](Tensor x, Tensor target, Number reduction, double delta) {
              return distance("huber_loss", x, target, name_of_reduction(reduction), {delta});
            });
  rules.add("aten.binary_cross_entropy", "input, target, weight=None, reduction=1",
            [](Tensor x, Tensor target, Tensor weight, Number reduction) {
              return binary_cross_entropy(x, target, weight, {}, {}, name_of_reduction(reduction));
            });
  rules.add("aten.binary_cross_entropy_with_logits", "input, target, weight=None, pos_weight=None, reduction=1",
            [](Tensor x, Tensor target, Tensor weight, Tensor positive_weight, Number reduction) {
              return binary_cross_entropy_with_logits(x, target, weight, {}, {}, name_of_reduction(reduction),
                                                      positive_weight);
            });
}

}  // namespace

void add_loss_rules(Rules& rules) {
  add_aten_loss_rules(rules);
  // The two Unset parameters of most losses are these deprecated ones.
  const std::string reducing = "size_average=None, reduce=None, reduction='mean'";
  const std::string classifying =
      "input, target, weight=None, size_average=None, ignore_index=-100, reduce=None, reduction='mean'";
  const auto add = [&](Name name, Name parameters, auto function) {
    rules.add("torch.nn.functional." + name, parameters, function);
  };
  add("cross_entropy", classifying + ", label_smoothing=0.0", cross_entropy);
  add("nll_loss", classifying, nll_loss);
  add("mse_loss", "input, target, " + reducing + ", weight=None",
      [](Tensor x, Tensor target, Unset, Unset, Name reduction) { return distance("mse_loss", x, target, reduction); });
  add("l1_loss", "input, target, " + reducing + ", weight=None", l1_loss);
  add("smooth_l1_loss", "input, target, " + reducing + ", beta=1.0", smooth_l1_loss);
  add("huber_loss", "input, target, reduction='mean', delta=1.0, weight=None",
      [](Tensor x, Tensor target, Name reduction, double delta) {
        return distance("huber_loss", x, target, reduction, {delta});
      });
  add("binary_cross_entropy", "input, target, weight=None, " + reducing, binary_cross_entropy);
  add("binary_cross_entropy_with_logits", "input, target, weight=None, " + reducing + ", pos_weight=None",
      binary_cross_entropy_with_logits);
  add("kl_div", "input, target, " + reducing + ", log_target=False", kl_div);
  add("margin_ranking_loss", "input1, input2, target, margin=0, " + reducing, margin_ranking_loss);
  add("hinge_embedding_loss", "input, target, margin=1.0, " + reducing, hinge_embedding_loss);
  add("cosine_embedding_loss", "input1, input2, target, margin=0, " + reducing, cosine_embedding_loss);
  add("triplet_margin_loss", "anchor, positive, negative, margin=1.0, p=2, eps=1e-6, swap=False, " + reducing,
      triplet_margin_loss);
  add("soft_margin_loss", "input, target, " + reducing, soft_margin_loss);
  add("multilabel_soft_margin_loss", "input, target, weight=None, " + reducing, multilabel_soft_margin_loss);
  add("multi_margin_loss", "input, target, p=1, margin=1.0, weight=None, " + reducing, multi_margin_loss);
  add("poisson_nll_loss",
      "input, target, log_input=True, full=False, size_average=None, eps=1e-8, reduce=None, reduction='mean'",
      poisson_nll_loss);
}

}  // namespace fxfarm::frontend
