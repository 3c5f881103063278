// Ops that make a tensor without reading one.
#include <algorithm>
#include <cmath>

#include "frontend/ops.hpp"
#include "frontend/rules.hpp"
#include "ir/ops.hpp"

namespace fxfarm::frontend {
namespace {

/// Emits aten.NAME(sizes, fill…, options…).
Tensor made(std::string_view op, ArgList args, DType dtype) {
  Type type = Type::contiguous(dtype, args.front().shape());
  return emit(op, with_options(std::move(args), dtype), std::move(type));
}

/// Emits aten.NAME(x, fill…, options…, format).
Tensor made_like(std::string_view op, ArgList args, MaybeDType wanted, Format format) {
  const NoGrad no_grad;
  const Tensor x = Tensor::of(args.front());
  const DType dtype = wanted.value_or(x.dtype());
  args = with_options(std::move(args), dtype);
  args.push_back(format_arg(format));
  return emit(op, std::move(args), like(x, dtype, format));
}

Tensor zeros(const Shape& sizes, MaybeDType dtype) {
  return made("aten.zeros.default", {sizes}, dtype.value_or(default_dtype()));
}

Tensor ones(const Shape& sizes, MaybeDType dtype) {
  return made("aten.ones.default", {sizes}, dtype.value_or(default_dtype()));
}

Expr step_count(const Scalar& start, const Scalar& end, const Scalar& step) {
  if (common_dtype({start, end, step}) == DType::int64) {
    const Expr stride = step.arg().expr();
    return ir::floordiv(end.arg().expr() - start.arg().expr() + stride - (less(0, stride) ? 1 : -1), stride);
  }

  if (Expr last; read(end, last) && start.is(0) && step.is(1)) return last;
  const double count = std::ceil((end.real() - start.real()) / step.real());
  decline_if(!(count >= 0 && count < static_cast<double>(INT64_MAX)), "the length is out of range");
  return static_cast<std::int64_t>(count);
}

/// A range of integers may be given by floats, if they are whole.
Scalar bound_for(MaybeDType dtype, const Scalar& bound) {
  if (!dtype || ir::is_floating(*dtype) || !bound.arg().expr().is_real()) return bound;
  const double value = bound.real();
  decline_if(value != std::trunc(value) || std::abs(value) > INT32_MAX, "a bound does not suit the dtype");
  return static_cast<std::int64_t>(value);
}

Tensor ranged(std::string_view op, ArgList args, const Scalar& start, const Scalar& end, const Scalar& step,
              MaybeDType wanted) {
  const DType dtype = wanted.value_or(common_dtype({start, end, step}));
  return emit(op, with_options(std::move(args), dtype), Type::contiguous(dtype, {step_count(start, end, step)}));
}

Tensor arange_from(Scalar start, Scalar end, Scalar step, MaybeDType dtype) {
  for (Scalar* bound : {&start, &end, &step}) *bound = bound_for(dtype, *bound);
  return ranged("aten.arange.start_step", {start, end, step}, start, end, step, dtype);
}

Tensor linspace(const Scalar& start, const Scalar& end, const Expr& steps, MaybeDType wanted) {
  const DType dtype = wanted.value_or(default_dtype());
  return emit("aten.linspace.default", with_options({start, end, steps}, dtype), Type::contiguous(dtype, {steps}));
}

Tensor eye(const Expr& rows, const std::optional<Expr>& columns, MaybeDType dtype) {
  const Tensor row = unsqueeze(arange(rows, {}), 1);
  return to(eq(row, arange(columns.value_or(rows), {})), dtype.value_or(default_dtype()));
}

/// Appends the numbers in nested lists, of which those at depth `depth` must have the size `sizes[depth]`.
void collect(const Arg& data, const Shape& sizes, std::size_t depth, ArgList& numbers) {
  const ArgList* items = items_of(data);
  if (depth == sizes.size()) {
    decline_if(!data.is_number(), "the data are not all numbers");
    numbers.push_back(data);
    return;
  }
  decline_if(!items || sizes[depth] != std::ssize(*items), "the data are ragged");
  for (const Arg& item : *items) collect(item, sizes, depth + 1, numbers);
}

/// A constant that holds the numbers exactly.
template <class Element>
Tensor constant(const ArgList& numbers, DType dtype, const Shape& sizes) {
  std::string bytes;
  for (const Arg& number : numbers) {
    const auto* integer = number.get<std::int64_t>();
    const auto element = integer ? static_cast<Element>(*integer) : static_cast<Element>(number.real());
    bytes.append(reinterpret_cast<const char*>(&element), sizeof element);
  }
  return emit(ir::constant_op, {ir::Bytes{std::move(bytes)}}, Type::contiguous(dtype, sizes));
}

/// `torch.tensor` of a tensor.
Tensor copied(Tensor x, MaybeDType dtype) {
  const NoGrad no_grad;
  return clone(to(x, dtype.value_or(x.dtype())));
}

}  // namespace

ArgList with_options(ArgList args, DType dtype) {
  args.insert(args.end(), {dtype, Arg(), ir::Tagged{"device", {"cpu"}}, false});
  return args;
}

Tensor empty(Shape sizes, DType dtype) {
  ArgList args = with_options({sizes}, dtype);
  args.emplace_back();
  return emit("aten.empty.memory_format", std::move(args), Type::contiguous(dtype, std::move(sizes)));
}

Tensor full(const Shape& sizes, const Operand& value, DType dtype) {
  return made("aten.full.default", {sizes, value}, dtype);
}

Tensor zeros_like(Tensor x) { return made_like("aten.zeros_like.default", {x}, {}, Format::preserve_format); }

Tensor scalar_tensor(const Operand& value, DType dtype) {
  decline_if(!value.arg().is_number(), "an operand is no number");
  return emit("aten.scalar_tensor.default", with_options({value}, dtype), Type::contiguous(dtype, {}));
}

Tensor literal(const Arg& data, MaybeDType wanted) {
  Shape sizes;
  for (const ArgList* items = items_of(data); items; items = items->empty() ? nullptr : items_of(items->front())) {
    sizes.emplace_back(std::ssize(*items));
  }
  ArgList numbers;
  collect(data, sizes, 0, numbers);
  const DType own = numbers.empty() ? default_dtype() : common_dtype(numbers);
  const DType dtype = wanted.value_or(own);
  if (numbers.empty()) return empty(sizes, dtype);
  if (std::ranges::any_of(numbers, [](const Arg& number) { return number.get<Expr>() != nullptr; })) {
    Tensors elements;
    for (const Arg& number : numbers) elements.push_back(full({1}, Operand(number), dtype));
    return clone(view(cat(elements, 0), sizes));
  }
  const Tensor exact = ir::is_floating(own) ? constant<double>(numbers, DType::float64, sizes)
                                            : constant<std::int64_t>(numbers, DType::int64, sizes);
  return dtype == exact.dtype() ? clone(exact) : to(exact, dtype);
}

Tensor arange(Scalar end, MaybeDType dtype) {
  end = bound_for(dtype, end);
  return ranged("aten.arange.default", {end}, 0, end, 1, dtype);
}

void add_factory_rules(Rules& rules) {
  using Number = const Scalar&;
  using Sizes = const Shape&;
  rules.add("torch.zeros", "*size, dtype=None", zeros);
  rules.add("torch.ones", "*size, dtype=None", ones);
  rules.add("torch.empty", "*size, dtype=None",
            [](Sizes sizes, MaybeDType dtype) { return empty(sizes, dtype.value_or(default_dtype())); });
  rules.add("torch.full", "size, fill_value, *, dtype=None", [](Sizes sizes, Number value, MaybeDType dtype) {
    return full(sizes, value, dtype.value_or(common_dtype({value})));
  });
  rules.add("torch.scalar_tensor", "s, *, dtype=None",
            [](Number value, MaybeDType dtype) { return scalar_tensor(value, dtype.value_or(default_dtype())); });
  rules.add("torch.arange", "end, *, dtype=None", arange);
  rules.add("torch.arange", "start, end, step=1, *, dtype=None", arange_from);
  rules.add("torch.linspace", "start, end, steps, *, dtype=None", linspace);
  rules.add("torch.eye", "n, m=None, *, dtype=None", eye);
  rules.add("torch.hann_window", "window_length, periodic=True, *, dtype=None",
            [](const Expr& length, bool periodic, MaybeDType wanted) {
              const DType dtype = wanted.value_or(default_dtype());
              return emit("aten.hann_window.periodic", with_options({length, periodic}, dtype),
                          Type::contiguous(dtype, {length}));
            });
  rules.add("torch.tensor", "data, dtype=None", copied);
  rules.add("torch.tensor torch.as_tensor torch._refs.tensor", "data, dtype=None", literal);

  const char* from_self = "input, *size, dtype=None";
  rules.add("method.new_zeros", from_self,
            [](Tensor x, Sizes sizes, MaybeDType dtype) { return zeros(sizes, dtype.value_or(x.dtype())); });
  rules.add("method.new_ones", from_self,
            [](Tensor x, Sizes sizes, MaybeDType dtype) { return ones(sizes, dtype.value_or(x.dtype())); });
  rules.add("method.new_empty", from_self,
            [](Tensor x, Sizes sizes, MaybeDType dtype) { return empty(sizes, dtype.value_or(x.dtype())); });
  rules.add("method.new_full", "input, size, fill_value, *, dtype=None",
            [](Tensor x, Sizes sizes, Number value, MaybeDType dtype) {
              return full(sizes, value, dtype.value_or(x.dtype()));
            });
  rules.add("method.new_tensor", "input, data, *, dtype=None",
            [](Tensor x, const Arg& data, MaybeDType dtype) { return literal(data, dtype.value_or(x.dtype())); });

  const char* like_self = "input, *, dtype=None, memory_format=None";
  rules.add("torch.zeros_like", like_self, [](Tensor x, MaybeDType dtype, Format format) {
    return made_like("aten.zeros_like.default", {x}, dtype, format);
  });
  rules.add("torch.ones_like", like_self, [](Tensor x, MaybeDType dtype, Format format) {
    return made_like("aten.ones_like.default", {x}, dtype, format);
  });
  rules.add("torch.empty_like", like_self, [](Tensor x, MaybeDType dtype, Format format) {
    return made_like("aten.empty_like.default", {x}, dtype, format);
  });
  rules.add("torch.full_like", "input, fill_value, *, dtype=None, memory_format=None",
            [](Tensor x, Number value, MaybeDType dtype, Format format) {
              return made_like("aten.full_like.default", {x, value}, dtype, format);
            });
}

}  // namespace fxfarm::frontend
