// Values of generated code, and the operations that are single instructions on most targets.
#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "ir/dtype.hpp"

struct LLVMOpaqueValue;

namespace fxfarm::kernels::codegen {

class Builder;
using ir::DType;

/// A scalar, a vector, or a pointer to elements of `dtype`. The unsigned dtypes serve for work on bits.
/// A half type is held as its bits: it can be moved, selected and converted, and nothing else.
struct Type {
  DType dtype = DType::int64;
  int lanes = 1;
  bool pointer = false;
  bool operator==(const Type&) const = default;
};

/// A handle, valid wherever the code that made it has surely run. A C++ number converts to a literal, which takes the
/// dtype of the value that it meets, or else int64 or float64. A scalar that meets a vector is broadcast.
class Value {
 public:
  Value() = default;
  // NOLINTBEGIN(google-explicit-constructor)
  template <std::integral T>
  Value(T literal) : literal_(static_cast<std::int64_t>(literal)) {}
  Value(double literal) : type_{DType::float64}, literal_(literal) {}
  // NOLINTEND(google-explicit-constructor)
  Value(Builder& builder, LLVMOpaqueValue* handle, Type type) : builder_(&builder), handle_(handle), type_(type) {}

  bool is_none() const { return handle_ == nullptr && literal_.index() == 0; }
  bool is_literal() const { return literal_.index() != 0; }
  Type type() const { return type_; }
  DType dtype() const { return type_.dtype; }
  int lanes() const { return type_.lanes; }
  /// The value of a scalar integer or bool that is known now.
  std::optional<std::int64_t> constant() const;
  /// Throws for a literal.
  Builder& builder() const;
  LLVMOpaqueValue* handle() const { return handle_; }

 private:
  friend class Builder;
  Builder* builder_ = nullptr;
  LLVMOpaqueValue* handle_ = nullptr;
  Type type_;
  std::variant<std::monostate, std::int64_t, double> literal_;
};

using Values = std::vector<Value>;

// Integers wrap, `/` and `%` truncate and must not meet zero, and `>>` follows the dtype's sign. A pointer plus an
// integer moves by elements; plus a vector, it is a vector of pointers. Floating operations are never fused or
// reordered.
Value operator+(const Value& a, const Value& b);
Value operator-(const Value& a, const Value& b);
Value operator*(const Value& a, const Value& b);
Value operator/(const Value& a, const Value& b);
Value operator%(const Value& a, const Value& b);
Value operator&(const Value& a, const Value& b);
Value operator|(const Value& a, const Value& b);
Value operator^(const Value& a, const Value& b);
Value operator<<(const Value& a, const Value& b);
Value operator>>(const Value& a, const Value& b);
Value operator-(const Value& a);
/// Flips every bit; on bool it is "not".
Value operator~(const Value& a);

// As in C++, only `ne` is true of a NaN.
Value eq(const Value& a, const Value& b);
Value ne(const Value& a, const Value& b);
Value operator<(const Value& a, const Value& b);
Value operator<=(const Value& a, const Value& b);
Value operator>(const Value& a, const Value& b);
Value operator>=(const Value& a, const Value& b);
Value is_nan(const Value& a);

Value select(const Value& condition, const Value& then, const Value& otherwise);
/// `a < b ? a : b` and `a > b ? a : b`: where either is NaN, the result is `b`.
Value min(const Value& a, const Value& b);
Value max(const Value& a, const Value& b);
/// `a * b + c`, rounded once on targets that can (see `Builder::has_fma`), else twice.
Value fma(const Value& a, const Value& b, const Value& c);
Value abs(const Value& a);
Value sqrt(const Value& a);
Value floor(const Value& a);
Value ceil(const Value& a);
Value trunc(const Value& a);
/// Ties go to even.
Value round(const Value& a);
Value copysign(const Value& magnitude, const Value& sign);

/// C's conversion. A float that the integer type cannot hold gives an arbitrary integer. For half types use `cast`.
Value convert(const Value& a, DType dtype);
/// The same bits, with as many lanes as they fill. For a pointer, the same address with another element type.
Value reinterpret(const Value& a, DType dtype);

/// A vector that has `lanes` lanes already is returned as it is.
Value broadcast(const Value& a, int lanes);
Value extract(const Value& vector, const Value& lane);
Value insert(const Value& vector, const Value& lane, const Value& scalar);
/// Lane k of the result is lane `picks[k]` of `a` followed by `b`.
Value permute(const Value& a, const Value& b, std::span<const int> picks);
/// Lanes [first, first + count).
Value slice(const Value& vector, int first, int count);
/// Whether any lane of a bool is true.
Value any(const Value& mask);

}  // namespace fxfarm::kernels::codegen
