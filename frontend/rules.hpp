// The table of rules, and the binding of Python calls to them.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <unordered_map>

#include "frontend/layout.hpp"
#include "frontend/tensor.hpp"

namespace fxfarm::frontend {

/// The type of a parameter that does not change the result.
struct Ignored {};
/// The type of a parameter that the rule covers only when it is None.
struct Unset {};
/// The type of a switch that the rule covers only when it is False or None.
struct Off {};
/// The type of a parameter that names one of the graph's devices, or is None. Dynamo's record of the result tells
/// whether a rule may ignore it.
struct Device {};

// Each tells whether the argument suits the parameter's type. One integer stands for a list of it, None for [].
bool read(const Arg& arg, Tensor& to);
bool read(const Arg& arg, Tensors& to);
bool read(const Arg& arg, Operand& to);
bool read(const Arg& arg, Scalar& to);
bool read(const Arg& arg, bool& to);
bool read(const Arg& arg, std::int64_t& to);
bool read(const Arg& arg, double& to);
bool read(const Arg& arg, Expr& to);
bool read(const Arg& arg, Ints& to);
bool read(const Arg& arg, Shape& to);
bool read(const Arg& arg, std::string& to);
bool read(const Arg& arg, DType& to);
bool read(const Arg& arg, Format& to);
bool read(const Arg& arg, Arg& to);
bool read(const Arg& arg, Ignored& to);
bool read(const Arg& arg, Unset& to);
bool read(const Arg& arg, Off& to);
bool read(const Arg& arg, Device& to);
template <class T>
bool read(const Arg& arg, std::optional<T>& to) {
  return arg.is_none() || read(arg, to.emplace());
}

/// The items of a Python list or tuple, or null.
const ArgList* items_of(const Arg& arg);
/// The items of a tagged argument with this tag, or null.
const ArgList* items_tagged(const Arg& arg, std::string_view tag);

class Rules {
 public:
  /// Adds a rule for calls of `names`, which are separated by spaces. A bare name stands for the function in `torch`
  /// and the tensor method, "F.name" for `torch.nn.functional` and the C function behind it, and "operator.name" also
  /// for the special method. An ATen op without rules takes those of the C function of its name, so "F.name" suits
  /// only a function whose arguments are in the order of ATen's schema. A name's rules are tried in order.
  ///
  /// `parameters` reads as in Python: "input, dim=None, *, dtype=None" or "input, *sizes". They go to `function` in
  /// that order. Those past its last must have their default value, except `inplace`, which works as in PyTorch,
  /// and also gives each name a form in place.
  template <class Function>
  Rules& add(std::string_view names, std::string_view parameters, Function function) {
    return add_function(names, parameters, +function);
  }
  /// Names the calls that write the last rule's result to their first argument.
  Rules& in_place(std::string_view names);
  /// Names the calls that give their first argument the shape of the last rule's result, which is a view of it.
  Rules& reshaping(std::string_view names);

  bool reshapes_in_place(const std::string& op) const;
  /// Runs the rule for a call whose tensors are values of the joint graph, or declines.
  Tensors call(const std::string& op, const ArgList& args, const std::vector<ir::Keyword>& keywords) const;

 private:
  using Erased = void (*)();
  /// Gives nothing, and does nothing, if the arguments do not suit the function's parameters.
  using Invoke = std::optional<Tensors> (*)(Erased function, const ArgList& bound);

  struct Parameter {
    std::string name;
    std::optional<Arg> fallback;
    bool keyword_only = false;
    bool gathers = false;
  };
  struct Rule {
    std::vector<Parameter> parameters;
    std::size_t arity = 0;
    Erased function = nullptr;
    Invoke invoke = nullptr;
  };
  enum class Target { result, contents, shape };
  struct Overload {
    const Rule* rule = nullptr;
    Target target = Target::result;
  };

  template <class Result, class... Parameters>
  Rules& add_function(std::string_view names, std::string_view parameters, Result (*function)(Parameters...)) {
    const Invoke invoke = [](Erased erased, const ArgList& bound) -> std::optional<Tensors> {
      std::tuple<std::decay_t<Parameters>...> values;
      [[maybe_unused]] std::size_t next = 0;
      if (!std::apply([&](auto&... value) { return (read(bound[next++], value) && ...); }, values)) return std::nullopt;
      return Tensors{std::apply(reinterpret_cast<Result (*)(Parameters...)>(erased), values)};
    };
    return add_rule(names, {parse(parameters), sizeof...(Parameters), reinterpret_cast<Erased>(function), invoke});
  }
  Rules& add_rule(std::string_view names, Rule rule);
  Rules& name_last_rule(std::string_view names, Target target);
  /// Null for a call without rules.
  const std::vector<Overload>* overloads_of(const std::string& op) const;
  static std::vector<Parameter> parse(std::string_view parameters);
  static std::optional<ArgList> bind(const Rule& rule, const ArgList& args, const std::vector<ir::Keyword>& keywords);
  static std::optional<Tensors> apply(Overload overload, const ArgList& bound);

  std::deque<Rule> rules_;
  std::unordered_map<std::string, std::vector<Overload>> overloads_;
};

/// All rules: those that the files in ops/ add.
const Rules& rules();

}  // namespace fxfarm::frontend
