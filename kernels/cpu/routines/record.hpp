// Arguments of routines: a struct of values, passed as an array of 64-bit words.
#pragma once

#include "kernels/codegen/builder.hpp"
#include "kernels/products/tiling.hpp"

namespace fxfarm::kernels::products {

using codegen::Builder;
using codegen::Value;
using codegen::Values;
using ir::DType;

/// A struct names its members to one of these in `fields(Record&)`, which serves to read them and to write them.
class Record {
 public:
  /// Reads from `source`, or without one collects the values for `store`.
  explicit Record(Builder& b, const Value& source = {}) : b_(b), source_(source) {}

  void integers(std::same_as<Value> auto&... values) { (integer(values), ...); }
  void flags(std::same_as<Value> auto&... values) { (flag(values), ...); }
  /// Pointers to `sum_dtype`.
  void floats(std::same_as<Value> auto&... values) { (pointer(values, sum_dtype), ...); }
  /// Pointers to uint8.
  void bytes(std::same_as<Value> auto&... values) { (pointer(values, DType::uint8), ...); }
  /// Pointers to int64.
  void tables(std::same_as<Value> auto&... values) { (pointer(values, DType::int64), ...); }
  void records(auto&... members) { (members.fields(*this), ...); }

  Value store() const { return b_.words(words_); }

 private:
  void integer(Value& value);
  void flag(Value& value);
  void pointer(Value& value, DType dtype);

  Builder& b_;
  Value source_;
  Values words_;
};

template <class T>
Value to_words(Builder& b, T arguments) {
  Record record(b);
  arguments.fields(record);
  return record.store();
}

template <class T>
T from_words(Builder& b, const Value& words) {
  T arguments;
  Record record(b, words);
  arguments.fields(record);
  return arguments;
}

/// Calls a routine: a struct of arguments with a `symbol`, and a `define(builder, words)` that emits its body.
template <class Routine>
void run(Builder& b, const Routine& arguments) {
  b.call_routine(Routine::symbol, b.words({b.address(to_words(b, arguments))}));
}

/// In a routine, what its caller gave to `run`.
inline Value words_of_caller(Builder& b) { return b.buffer(0, DType::int64); }

}  // namespace fxfarm::kernels::products
