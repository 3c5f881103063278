// What rules compute with: handles to values of the joint graph.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "frontend/decline.hpp"
#include "ir/graph.hpp"

namespace fxfarm::frontend {

using ir::Arg;
using ir::ArgList;
using ir::DType;
using ir::Expr;
using ir::Shape;
using ir::Type;
using Ints = std::vector<std::int64_t>;

class Operand;
struct Value;

/// A tensor's contents at one moment, which never change; or None.
class Tensor {
 public:
  Tensor() = default;
  explicit Tensor(Value* value) : value_(value) {}
  /// The tensor that an argument refers to, or None if it is anything else.
  static Tensor of(const Arg& arg);

  explicit operator bool() const { return value_ != nullptr; }
  operator Arg() const;  // NOLINT(google-explicit-constructor)
  bool operator==(const Tensor&) const = default;
  /// Declines for None.
  Value* operator->() const;

  const Type& type() const;
  DType dtype() const { return type().dtype; }
  int rank() const { return type().rank(); }
  const Shape& sizes() const { return type().sizes; }
  /// `index` as a dimension of this tensor: a negative one counts from the end.
  int dim(std::int64_t index) const;
  /// A 0-d tensor counts as one element long.
  Expr size(std::int64_t index) const { return rank() == 0 ? Expr(1) : sizes()[dim(index)]; }
  Expr stride(std::int64_t index) const { return rank() == 0 ? Expr(1) : type().strides[dim(index)]; }
  Expr numel() const { return type().numel(); }
  /// False for None.
  bool requires_grad() const;

  /// States the gradient of an operand of the op that has just given this tensor, from the gradient of this tensor.
  /// What `rule` returns is summed and cast to fit the operand. An op with an operand that needs a rule and gets none
  /// is declined.
  Tensor derive(const Operand& operand, const std::function<Tensor(Tensor)>& rule) const;

 private:
  Value* value_ = nullptr;
};

using Tensors = std::vector<Tensor>;

/// A tensor, a Python number or None.
class Operand {
 public:
  Operand() = default;
  explicit Operand(Arg arg) : arg_(std::move(arg)) {}
  // NOLINTBEGIN(google-explicit-constructor)
  Operand(Tensor tensor) : arg_(tensor.operator Arg()) {}
  Operand(int number) : arg_(number) {}
  Operand(std::int64_t number) : arg_(number) {}
  Operand(double number) : arg_(number) {}
  Operand(const Expr& number) : arg_(number) {}
  operator Arg() const { return arg_; }
  // NOLINTEND(google-explicit-constructor)

  const Arg& arg() const { return arg_; }
  bool is_none() const { return arg_.is_none(); }
  bool is_tensor() const { return arg_.is_value(); }
  Tensor tensor() const { return Tensor::of(arg_); }
  /// Whether it is this constant.
  bool is(double number) const { return arg_.is_constant() && arg_.real() == number; }
  /// Declines unless it is a constant.
  double real() const { return arg_.real(); }

 private:
  Arg arg_;
};

/// A Python number.
class Scalar : public Operand {
 public:
  using Operand::Operand;
};

/// Where gradients gather. A tensor keeps its edge when it is written under no_grad.
using Edge = std::int32_t;
inline constexpr Edge no_edge = -1;

/// Counts the Dynamo-level calls.
using Moment = std::int32_t;

struct Write {
  Moment moment = 0;
  /// False if autograd cannot notice it, as through `.data`.
  bool bumps_version = true;
  /// Whether another operand of the op lay in the same memory.
  bool aliased = false;
};

/// How autograd ties a view to the tensor that it was taken from.
enum class Tie {
  tracked,
  untracked,    // taken under no_grad
  detached,     // by `detach`
  unversioned,  // by `.data`
};

struct View {
  /// The object that it was taken from, and the one that owns the memory.
  Tensor parent;
  Tensor root;
  /// The contents of the root when the view was last brought up to date.
  Tensor seen;
  /// After a write: what its own views are taken from again.
  Tensor retaken;
  Tie tie = Tie::tracked;
  /// Takes the same view of new contents of the parent.
  std::function<Tensor(Tensor parent)> replay;
  /// The parent's contents with the viewed part replaced. It is empty if the view cannot be written to.
  std::function<Tensor(Tensor parent, Tensor part)> put_back;
};

/// A Python tensor, here called an object, goes by its first value. Writes give it further ones.
struct Value {
  ir::ValueId id = 0;
  Type type;
  /// The index of the node that gives it, or -1.
  int producer = -1;
  Edge edge = no_edge;
  /// The object whose contents this value is or was.
  Tensor object;
  /// For the result of an op in place: the object that eager has it in.
  Tensor written_to;
  /// How many writes its memory had seen when it was new.
  std::size_t earlier_writes = 0;

  // The rest is kept on objects only.
  Tensor newest;
  std::unique_ptr<View> view;
  /// The view that took this object's place when an op such as `unsqueeze_` changed its shape.
  Tensor successor;
  /// To the memory that it owns.
  std::vector<Write> writes;
  /// Why the object must not be written to, or null.
  const char* read_only = nullptr;
};

ArgList list_of(const Ints& numbers);
ArgList list_of(const Tensors& tensors);

}  // namespace fxfarm::frontend
