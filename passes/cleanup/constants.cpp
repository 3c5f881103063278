#include <algorithm>
#include <cstring>
#include <unordered_map>

#include "ir/ops.hpp"
#include "passes/built_in.hpp"
#include "passes/rewriter.hpp"

namespace fxfarm::passes {
namespace {

using ir::Arg;
using ir::DType;
using ir::Prim;

/// Larger results are cheaper to compute in a kernel than to store in every artifact.
constexpr std::int64_t max_elements = 256;

/// A tensor's elements in contiguous order, or one that stands for all. Each is a bool, an integer or a double.
using Elements = ir::ArgList;

/// Calls `visit` with a zero of the C++ type of `dtype`. Other dtypes are not folded.
template <class Visit>
auto with_type(DType dtype, Visit&& visit) -> decltype(visit(0.0)) {
  switch (dtype) {
    case DType::float32: return visit(0.0F);
    case DType::float64: return visit(0.0);
    case DType::int64: return visit(std::int64_t{0});
    case DType::bool_: return visit(false);
    default: return std::nullopt;
  }
}

/// Declines a float that is out of an integer's range, which machines convert differently.
template <class T>
std::optional<T> convert(const Arg& number) {
  if (const auto* integer = number.get<std::int64_t>()) return static_cast<T>(*integer);
  const double real = number.real();
  if (std::is_same_v<T, std::int64_t> && !(real > -0x1p63 && real < 0x1p63)) return std::nullopt;
  return static_cast<T>(real);
}

/// Only what IEEE 754 or two's complement fixes to the bit.
template <class T>
std::optional<Arg> compute(Prim prim, T a, T b) {
  constexpr bool is_bool = std::is_same_v<T, bool>;
  using Wrapping = std::conditional_t<std::is_floating_point_v<T>, T, std::uint64_t>;
  const auto x = static_cast<Wrapping>(a);
  const auto y = static_cast<Wrapping>(b);
  const auto only_if = [](bool defined, auto value) {
    return defined ? std::optional<Arg>(static_cast<T>(value)) : std::nullopt;
  };
  switch (prim) {
    case Prim::cast: return a;
    case Prim::add: return only_if(!is_bool, x + y);
    case Prim::sub: return only_if(!is_bool, x - y);
    case Prim::mul: return only_if(!is_bool, x * y);
    case Prim::neg: return only_if(!is_bool, -x);
    case Prim::div: return std::is_floating_point_v<T> ? only_if(true, x / y) : std::nullopt;
    case Prim::not_: return only_if(is_bool, x == 0);
    case Prim::and_: return only_if(is_bool, x != 0 && y != 0);
    case Prim::or_: return only_if(is_bool, x != 0 || y != 0);
    case Prim::eq: return a == b;
    case Prim::ne: return a != b;
    case Prim::lt: return a < b;
    case Prim::le: return a <= b;
    case Prim::gt: return a > b;
    case Prim::ge: return a >= b;
    default: return std::nullopt;
  }
}

std::optional<Elements> combine(Prim prim, DType dtype, const Elements& a, const Elements& b) {
  return with_type(dtype, [&]<class T>(T) -> std::optional<Elements> {
    Elements results;
    for (std::size_t i = 0; i < std::max(a.size(), b.size()); ++i) {
      const std::optional<T> x = convert<T>(a[i % a.size()]);
      const std::optional<T> y = convert<T>(b[i % b.size()]);
      std::optional<Arg> result = x && y ? compute(prim, *x, *y) : std::nullopt;
      if (!result) return std::nullopt;
      results.push_back(std::move(*result));
    }
    return results;
  });
}

std::optional<Elements> unpack(const ir::Bytes& bytes, DType dtype) {
  return with_type(dtype, [&]<class T>(T) -> std::optional<Elements> {
    const std::size_t count = bytes.data.size() / sizeof(T);
    if (count == 0 || count > max_elements) return std::nullopt;
    Elements elements;
    for (std::size_t i = 0; i < count; ++i) {
      std::conditional_t<std::is_same_v<T, bool>, char, T> element{};
      std::memcpy(&element, &bytes.data[i * sizeof(T)], sizeof(T));
      elements.emplace_back(static_cast<T>(element));
    }
    return elements;
  });
}

std::optional<ir::Bytes> pack(const Elements& elements, DType dtype) {
  return with_type(dtype, [&]<class T>(T) -> std::optional<ir::Bytes> {
    ir::Bytes bytes;
    for (const Arg& element : elements) {
      const T value = convert<T>(element).value_or(T{});
      bytes.data.append(reinterpret_cast<const char*>(&value), sizeof(T));
    }
    return bytes;
  });
}

class Folder {
 public:
  std::optional<Replacement> visit(Rewriter& rewriter, const ir::Node& node) {
    if (node.results.size() != 1 || node.origin.is_exact()) return std::nullopt;
    const ir::Type type = rewriter.type(node.results[0]);
    std::optional<Elements> elements = type.is_foreign() ? std::nullopt : evaluate(rewriter, node, type);
    if (!elements) return std::nullopt;
    const bool copies_constant =
        elements->size() > 1 && ir::kind_of(node) == ir::OpKind::pointwise && ir::find_op(node.op)->prim == Prim::cast;
    std::optional<Replacement> replacement;
    if (ir::kind_of(node) == ir::OpKind::pointwise && !copies_constant) replacement = {emit(rewriter, *elements, type)};
    known_[replacement ? replacement->front() : node.results[0]] = std::move(*elements);
    return replacement;
  }

 private:
  static ir::ValueId emit(Rewriter& rewriter, const Elements& elements, const ir::Type& type) {
    if (elements.size() == 1) {
      return rewriter.emit("aten.full.default", {type.sizes, elements[0], type.dtype, {}, {}, {}}, type);
    }
    // A constant is read-only, so the program gets a copy. Where that is needless, simplify_algebra removes it.
    const ir::ValueId constant = rewriter.emit(std::string(ir::constant_op), {*pack(elements, type.dtype)},
                                               ir::Type::contiguous(type.dtype, type.sizes));
    return rewriter.emit("aten.clone.default", {ir::Ref{constant}, {}}, type);
  }

  /// An operand's elements, if they are known and need no broadcasting but of a single one.
  std::optional<Elements> operand(const Rewriter& rewriter, const Arg& arg, const ir::Type& result) const {
    if (arg.is_constant()) return Elements{arg};
    const auto found = arg.is_value() ? known_.find(arg.value()) : known_.end();
    if (found == known_.end()) return std::nullopt;
    if (found->second.size() > 1 && rewriter.type(arg.value()).sizes != result.sizes) return std::nullopt;
    return found->second;
  }

  std::optional<Elements> evaluate(const Rewriter& rewriter, const ir::Node& node, const ir::Type& type) const {
    if (node.op == ir::constant_op) return unpack(*node.args[0].get<ir::Bytes>(), type.dtype);
    const ir::OpKind kind = ir::kind_of(node);
    if (kind == ir::OpKind::pointwise) return evaluate_pointwise(rewriter, node, type);
    std::optional<Elements> uniform;
    if (kind == ir::OpKind::view) uniform = operand(rewriter, node.args[0], type);
    if (kind == ir::OpKind::fill) uniform = operand(rewriter, ir::fill_value(node), type);
    // as_strided may reach elements of the storage that its operand does not have.
    if (!uniform || uniform->size() != 1 || node.op == "aten.as_strided.default") return std::nullopt;
    return combine(Prim::cast, type.dtype, *uniform, *uniform);
  }

  std::optional<Elements> evaluate_pointwise(const Rewriter& rewriter, const ir::Node& node,
                                             const ir::Type& type) const {
    const Prim prim = *ir::find_op(node.op)->prim;
    const bool binary = prim >= Prim::add;
    const bool scaled_or_rounded = binary && node.args.size() > 2 && node.args[2] != Arg(1);
    if (scaled_or_rounded || node.op == "aten.copy.default") return std::nullopt;
    const std::optional<Elements> a = operand(rewriter, node.args[0], type);
    const std::optional<Elements> b = a && binary ? operand(rewriter, node.args[1], type) : a;
    if (!b) return std::nullopt;
    const bool compares = ir::is_comparison(prim);
    // An integer tensor meets a Python float in the default dtype, which is not known here: float16 declines that.
    const DType dtype = compares ? ir::result_type(rewriter.graph(), node.args, DType::float16) : type.dtype;
    return combine(prim, dtype, *a, *b);
  }

  std::unordered_map<ir::ValueId, Elements> known_;
};

}  // namespace

bool fold_constants(ir::Graph& graph, const PassContext& /*context*/) {
  Folder folder;
  return rewrite(graph, [&](Rewriter& rewriter, const ir::Node& node) { return folder.visit(rewriter, node); });
}

}  // namespace fxfarm::passes
