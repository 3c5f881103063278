#include "harness/reference.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "ir/loops/kernel_abi.hpp"

namespace fxfarm::testing {
namespace {

using ir::DType;
using ir::Fn;
using ir::Instr;
using ir::InstrKind;
using ir::Number;
using ir::Prim;
using ir::Reducer;
using Integer = std::int64_t;
__extension__ using Wide = __int128;

/// PyTorch's div_floor_floating.
template <class T>
T floor_quotient(T a, T b) {
  if (b == 0) return a / b;
  const T remainder = std::fmod(a, b);
  const T quotient = (a - remainder) / b - (remainder != 0 && (b < 0) != (remainder < 0) ? 1 : 0);
  if (quotient == 0) return std::copysign(T{0}, a / b);
  return std::floor(quotient) + (quotient - std::floor(quotient) > T{0.5} ? 1 : 0);
}

template <class T>
T on_reals(Prim prim, T a, T b) {
  switch (prim) {
    case Prim::abs: return std::abs(a);
    case Prim::floor: return std::floor(a);
    case Prim::ceil: return std::ceil(a);
    case Prim::trunc: return std::trunc(a);
    case Prim::round: return std::nearbyint(a);
    case Prim::sqrt: return std::sqrt(a);
    case Prim::rsqrt: return 1 / std::sqrt(a);
    case Prim::exp: return std::exp(a);
    case Prim::expm1: return std::expm1(a);
    case Prim::log: return std::log(a);
    case Prim::log1p: return std::log1p(a);
    case Prim::tanh: return std::tanh(a);
    case Prim::sigmoid: return 1 / (1 + std::exp(-a));
    case Prim::erf: return std::erf(a);
    case Prim::sin: return std::sin(a);
    case Prim::cos: return std::cos(a);
    case Prim::div: return a / b;
    case Prim::floor_div: return floor_quotient(a, b);
    case Prim::trunc_div: return std::trunc(a / b);
    case Prim::fmod: return std::fmod(a, b);
    case Prim::remainder: {
      const T remainder = std::fmod(a, b);
      return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
    }
    default: throw std::logic_error("not defined on reals");
  }
}

Wide on_integers(Prim prim, Wide a, Wide b, DType dtype) {
  const bool shifts_out = b < 0 || b >= 8 * ir::byte_size(dtype);
  switch (prim) {
    case Prim::abs: return a < 0 ? -a : a;
    case Prim::not_: return dtype == DType::bool_ ? 1 - a : ~a;
    case Prim::and_: return a & b;
    case Prim::or_: return a | b;
    case Prim::xor_: return a ^ b;
    case Prim::shift_left: return shifts_out ? 0 : a << b;
    case Prim::shift_right: return a >> (shifts_out ? 64 : b);
    case Prim::trunc_div: return a / b;
    case Prim::fmod: return a % b;
    case Prim::remainder: return (a % b + b) % b;
    case Prim::floor_div: return (a - (a % b + b) % b) / b;
    default: return a;
  }
}

template <class T>
T on_numbers(Prim prim, T a, T b, DType dtype) {
  switch (prim) {
    case Prim::neg: return -a;
    case Prim::sign: return (a > 0) - (a < 0);
    case Prim::add: return a + b;
    case Prim::sub: return a - b;
    case Prim::mul: return a * b;
    case Prim::minimum: return std::isnan(static_cast<double>(b)) ? b : std::min(a, b);
    case Prim::maximum: return std::isnan(static_cast<double>(b)) ? b : std::max(a, b);
    case Prim::eq: return a == b;
    case Prim::ne: return a != b;
    case Prim::lt: return a < b;
    case Prim::le: return a <= b;
    case Prim::gt: return a > b;
    case Prim::ge: return a >= b;
    default: break;
  }
  if constexpr (std::is_floating_point_v<T>) {
    return on_reals(prim, a, b);
  } else {
    return on_integers(prim, a, b, dtype);
  }
}

Number calculate(Prim prim, Number a, Number b, DType dtype) {
  if (dtype == DType::float64) return on_numbers(prim, as_real(a), as_real(b), dtype);
  if (ir::is_floating(dtype)) return on_numbers<float>(prim, as_real(a), as_real(b), dtype);
  return static_cast<Integer>(on_numbers<Wide>(prim, std::get<Integer>(a), std::get<Integer>(b), dtype));
}

struct Element {
  Number value;
  Integer position;
};

Number extreme_of(Reducer reducer, const std::vector<Element>& elements, DType dtype) {
  const bool lowest = reducer == Reducer::min || reducer == Reducer::argmin;
  if (elements.empty() && ir::is_floating(dtype) && reducer <= Reducer::max) return lowest ? HUGE_VAL : -HUGE_VAL;
  if (elements.empty()) throw std::logic_error("the extreme of no elements");
  const Element best = std::ranges::min(elements, [&](const Element& a, const Element& b) {
    const bool a_is_nan = std::isnan(as_real(a.value));
    if (a_is_nan != std::isnan(as_real(b.value))) return a_is_nan;
    if (a_is_nan || a.value == b.value) return a.position < b.position;
    return lowest ? a.value < b.value : a.value > b.value;
  });
  return reducer <= Reducer::max ? best.value : best.position;
}

Number reduction_of(Reducer reducer, const std::vector<Element>& elements, DType dtype) {
  if (reducer > Reducer::prod) return extreme_of(reducer, elements, dtype);
  const bool sums = reducer == Reducer::sum;
  long double real = sums ? 0 : 1;
  Number integer = Integer{sums ? 0 : 1};
  for (const Element& element : elements) {
    if (ir::is_floating(dtype)) {
      real = sums ? real + as_real(element.value) : real * as_real(element.value);
    } else {
      integer = converted(calculate(sums ? Prim::add : Prim::mul, integer, element.value, dtype), dtype);
    }
  }
  return ir::is_floating(dtype) ? Number(static_cast<double>(real)) : integer;
}

class Interpreter {
 public:
  Interpreter(const ir::Nest& nest, std::vector<Array>& buffers, const std::vector<Integer>& scalars)
      : nest_(nest), buffers_(buffers), scalars_(scalars), loops_(nest.loops.size()), values_(nest.body.size()) {
    for (const Instr& instr : nest.body) {
      bool inner = std::ranges::any_of(instr.operands, [&](int k) { return inner_[k]; });
      if (instr.mask) inner = inner || inner_[*instr.mask];
      ir::each_leaf(instr.index, [&](const ir::Expr& leaf) {
        if (leaf.fn() == Fn::loop) inner = inner || nest.loops[leaf.value()].reduction;
        if (leaf.fn() == Fn::loaded) inner = inner || inner_[leaf.value()];
      });
      inner_.push_back(inner && instr.kind != InstrKind::reduce);
    }
  }

  int run() {
    each_point(false, 0, [&] { run_row(); });
    return failures_;
  }

 private:
  void each_point(bool reduction, std::size_t loop, const std::function<void()>& visit) {
    if (loop == loops_.size()) return visit();
    if (nest_.loops[loop].reduction != reduction) return each_point(reduction, loop + 1, visit);
    const Integer extent = integer(nest_.loops[loop].extent);
    for (loops_[loop] = 0; loops_[loop] < extent; ++loops_[loop]) each_point(reduction, loop + 1, visit);
  }

  /// Every reduce, and then the end of the body, runs all the inner instructions before it again.
  void run_row() {
    const auto run_inner = [&](std::size_t end, const std::function<void()>& visit) {
      each_point(true, 0, [&] {
        for (std::size_t k = 0; k < end; ++k) {
          if (inner_[k]) values_[k] = value_of(nest_.body[k]);
        }
        visit();
      });
    };
    for (std::size_t k = 0; k < nest_.body.size(); ++k) {
      const Instr& instr = nest_.body[k];
      if (instr.kind == InstrKind::reduce) {
        std::vector<Element> elements;
        run_inner(k, [&] {
          if (is_active(instr)) elements.push_back({values_[instr.operands[0]], integer(instr.index)});
        });
        values_[k] = converted(reduction_of(instr.reducer, elements, operand_dtype(instr)), instr.dtype);
      } else if (!inner_[k]) {
        values_[k] = value_of(instr);
      }
    }
    run_inner(nest_.body.size(), [] {});
  }

  DType operand_dtype(const Instr& instr) const { return nest_.body[instr.operands[0]].dtype; }
  bool is_active(const Instr& instr) const { return !instr.mask || as_real(values_[*instr.mask]) != 0; }

  Number number(const ir::Expr& expr) const {
    if (expr.fn() == Fn::loop) return loops_[expr.value()];
    if (expr.fn() == Fn::loaded) return values_[expr.value()];
    if (expr.is_leaf()) return ir::evaluate(expr, scalars_);
    if ((expr.fn() == Fn::add || expr.fn() == Fn::mul) && !expr.is_real()) {
      Integer result = expr.fn() == Fn::add ? 0 : 1;
      for (const ir::Expr& part : expr.operands()) {
        result = expr.fn() == Fn::add ? result + integer(part) : result * integer(part);
      }
      return result;
    }
    const auto place = [&](const ir::Expr& leaf) {
      return leaf.fn() == Fn::loop || leaf.fn() == Fn::loaded ? ir::Expr(integer(leaf)) : leaf;
    };
    return ir::evaluate(ir::substitute(expr, place), scalars_);
  }

  Integer integer(const ir::Expr& expr) const { return std::get<Integer>(number(expr)); }

  Number fail(const Instr& instr, ir::KernelFailure failure) {
    if (is_active(instr)) failures_ |= failure;
    return Integer{0};
  }

  Number compute(const Instr& instr) {
    const Number a = values_[instr.operands.front()];
    const Number b = values_[instr.operands.back()];
    if (instr.prim == Prim::cast) return a;
    if (instr.prim == Prim::select) return as_real(a) != 0 ? values_[instr.operands[1]] : b;
    const bool divides = instr.prim >= Prim::floor_div && instr.prim <= Prim::fmod;
    if (divides && b == Number(Integer{0})) return fail(instr, ir::division_by_zero);
    return calculate(instr.prim, a, b, operand_dtype(instr));
  }

  Number value_of(const Instr& instr) {
    const Number zero = converted(Integer{0}, instr.dtype);
    switch (instr.kind) {
      case InstrKind::value: return converted(number(instr.index), instr.dtype);
      case InstrKind::load: {
        const Array& buffer = buffers_[instr.buffer];
        return is_active(instr) && buffer.size() > 0 ? buffer.get(integer(instr.index)) : zero;
      }
      case InstrKind::store:
        if (is_active(instr)) buffers_[instr.buffer].set(integer(instr.index), values_[instr.operands[0]]);
        return zero;
      case InstrKind::check: {
        const Integer index = std::get<Integer>(values_[instr.operands[0]]);
        return index >= 0 && index < integer(instr.index) ? index : fail(instr, ir::index_out_of_range);
      }
      default: return converted(compute(instr), instr.dtype);
    }
  }

  const ir::Nest& nest_;
  std::vector<Array>& buffers_;
  const std::vector<Integer>& scalars_;
  std::vector<Integer> loops_;
  std::vector<Number> values_;
  /// Whether each instruction varies with a reduction loop.
  std::vector<bool> inner_;
  int failures_ = 0;
};

}  // namespace

int interpret(const ir::Kernel& kernel, std::vector<Array>& buffers, const std::vector<std::int64_t>& scalars) {
  int failures = 0;
  for (const ir::Nest& nest : kernel.nests) failures |= Interpreter(nest, buffers, scalars).run();
  return failures;
}

}  // namespace fxfarm::testing
