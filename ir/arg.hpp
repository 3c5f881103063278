// An argument of a node: a value of the graph, or plain data.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "ir/dtype.hpp"
#include "ir/expr.hpp"

namespace fxfarm::ir {

/// An index into `Graph::types` or `Plan::types`.
using ValueId = std::int32_t;

struct Ref {
  ValueId id = 0;
  bool operator==(const Ref&) const = default;
};

struct Bytes {
  std::string data;
  bool operator==(const Bytes&) const = default;
};

struct Arg;
using ArgList = std::vector<Arg>;

/// Other plain data, by tag. At ATen level: device("cpu"), layout("strided"), memory_format("channels_last") and
/// complex(re, im). At Dynamo's level also tuple(…), slice(start, stop, step), ellipsis(), dict(key, value, …),
/// region(index into the node's regions) and object(handle, portable description) for a Python object of the client.
struct Tagged {
  std::string tag;
  ArgList items;
  bool operator==(const Tagged&) const;
};

struct Arg {
  /// An `Expr` here is never a constant: those are held as integers, doubles or booleans.
  std::variant<std::monostate, bool, std::int64_t, double, std::string, Bytes, Ref, Expr, DType, ArgList, Tagged> data;

  // NOLINTBEGIN(google-explicit-constructor)
  Arg() = default;
  Arg(bool value) : data(value) {}
  Arg(int value) : data(std::int64_t{value}) {}
  Arg(std::int64_t value) : data(value) {}
  Arg(double value) : data(value) {}
  Arg(const char* value) : data(std::string(value)) {}
  Arg(std::string value) : data(std::move(value)) {}
  Arg(Bytes value) : data(std::move(value)) {}
  Arg(Ref value) : data(value) {}
  Arg(const Expr& value);
  Arg(DType value) : data(value) {}
  Arg(ArgList value) : data(std::move(value)) {}
  Arg(const Shape& value) : data(ArgList(value.begin(), value.end())) {}
  Arg(Tagged value) : data(std::move(value)) {}
  // NOLINTEND(google-explicit-constructor)
  Arg(const Arg&);
  Arg(Arg&&) noexcept;
  Arg& operator=(const Arg&);
  Arg& operator=(Arg&&) noexcept;
  ~Arg();

  template <class T>
  const T* get() const {
    return std::get_if<T>(&data);
  }
  bool is_none() const { return data.index() == 0; }
  bool is_value() const { return get<Ref>() != nullptr; }
  /// A bool, an integer, a double or an expression.
  bool is_number() const;
  /// A number that is no expression.
  bool is_constant() const { return is_number() && get<Expr>() == nullptr; }

  // Each of these throws an `invalid` error if the argument is something else.
  ValueId value() const;
  bool boolean() const;
  std::int64_t integer() const;
  /// A bool, an integer or a double.
  double real() const;
  /// Any number.
  Expr expr() const;
  const std::string& text() const;
  DType dtype() const;
  const ArgList& list() const;
  std::vector<std::int64_t> integers() const;
  Shape shape() const;

  /// Doubles compare by their bits, and 1, 1.0 and true all differ.
  bool operator==(const Arg& other) const;
};

/// Calls `visit` on each argument that is no list or tagged group, at any depth. `A` is `Arg` or `const Arg`.
template <class A, class Visit>
void each_atom(A& arg, Visit&& visit) {
  if (auto* list = std::get_if<ArgList>(&arg.data)) {
    for (auto& item : *list) each_atom(item, visit);
  } else if (auto* tagged = std::get_if<Tagged>(&arg.data)) {
    for (auto& item : tagged->items) each_atom(item, visit);
  } else {
    visit(arg);
  }
}

std::string to_string(const Arg& arg);
std::size_t hash_of(const Arg& arg);

}  // namespace fxfarm::ir
