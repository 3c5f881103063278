// The checks of structure: ids, order, symbols and the convention.
#include "ir/verify.hpp"

#include <fmt/core.h>

#include "ir/error.hpp"
#include "ir/verify_op.hpp"

namespace fxfarm::ir {
namespace {

[[noreturn]] void fail(const std::string& message) { throw Error(ErrorKind::invalid, message); }

void check_symbols(const Program& program, const Expr& expr) {
  if (expr.is_constant()) return;
  each_leaf(expr, [&](const Expr& leaf) {
    if (leaf.fn() <= Fn::real) return;
    if (leaf.fn() > Fn::fsymbol || leaf.value() < 0 || leaf.value() >= std::ssize(program.symbols)) {
      fail(fmt::format("the symbol {} is not declared", to_string(leaf)));
    }
  });
}

class GraphVerifier {
 public:
  GraphVerifier(const Program& program, const Graph& graph)
      : program_(program), graph_(graph), defined_(graph.types.size()) {}

  void run() {
    for (const ValueId input : graph_.inputs) define(input);
    for (std::size_t n = 0; n < graph_.nodes.size(); ++n) {
      const Node& node = graph_.nodes[n];
      try {
        check_node(node);
      } catch (const Error& error) {
        const std::string& source = node.origin.source;
        throw Error(error.kind(), fmt::format("node {} ({}{}{}): {}", n, node.op, source.empty() ? "" : ", from ",
                                              source, error.what()));
      }
    }
    for (const Arg& output : graph_.outputs) check_arg(output);
  }

 private:
  void check_node(const Node& node) {
    if (node.op.empty()) fail("it names no op");
    for (const Arg& arg : node.args) check_arg(arg);
    for (const Keyword& keyword : node.keywords) check_arg(keyword.value);
    for (const ValueId result : node.results) define(result);
    for (const Graph& region : node.regions) GraphVerifier(program_, region).run();
    for (const std::int32_t position : node.mutates) {
      if (position < 0 || position >= std::ssize(node.args))
        fail(fmt::format("it has no argument {} to mutate", position));
    }
    if (program_.level != Level::dynamo) verify_op(graph_, node);
  }

  void check_arg(const Arg& arg) const {
    each_atom(arg, [&](const Arg& atom) {
      if (const auto* expr = atom.get<Expr>()) check_symbols(program_, *expr);
      const auto* ref = atom.get<Ref>();
      if (ref && (!has_type(ref->id) || !defined_[ref->id]))
        fail(fmt::format("%{} is used before it is defined", ref->id));
    });
  }

  bool has_type(ValueId id) const { return id >= 0 && id < std::ssize(graph_.types); }

  void define(ValueId id) {
    if (!has_type(id)) fail(fmt::format("%{} has no type", id));
    if (defined_[id]) fail(fmt::format("%{} is defined twice", id));
    defined_[id] = true;
    const Type& type = graph_.type(id);
    if (type.sizes.size() != type.strides.size()) {
      fail(fmt::format("%{} has {} sizes but {} strides", id, type.sizes.size(), type.strides.size()));
    }
    for (const Expr& size : type.sizes) check_extent(id, "size", size);
    for (const Expr& stride : type.strides) check_extent(id, "stride", stride);
    check_symbols(program_, type.offset);
    check_symbols(program_, type.value);
  }

  void check_extent(ValueId id, std::string_view what, const Expr& extent) const {
    check_symbols(program_, extent);
    if (extent.is_constant() ? extent.value() < 0 : extent.is_real()) {
      fail(fmt::format("%{} has the {} {}", id, what, to_string(extent)));
    }
  }

  const Program& program_;
  const Graph& graph_;
  std::vector<bool> defined_;
};

void check_convention(const Program& program) {
  const Convention& convention = program.convention;
  if (convention.hidden_bases < 0) fail("the convention has a negative number of hidden bases");
  const auto results = static_cast<std::int64_t>(convention.forward_results());
  const auto tangents = std::ssize(convention.tangents);
  const auto outputs = std::ssize(program.graph.outputs);
  const bool joint = program.level == Level::joint;
  const auto arguments = std::ssize(program.graph.inputs) - (joint ? tangents : 0);
  const auto check_index = [](std::int64_t index, std::int64_t count, std::string_view what) {
    if (index < 0 || index >= count)
      fail(fmt::format("the convention names {} {}, but there are {}", what, index, count));
  };
  for (const Mutation& mutation : convention.mutations) check_index(mutation.input, arguments, "input");
  for (const std::int32_t result : convention.tangents) check_index(result, results, "result");
  for (const StorageOffset& offset : convention.storage_offsets) check_index(offset.input, arguments, "input");
  if (!convention.gradient_parts.empty() && std::ssize(convention.gradient_parts) != arguments) {
    fail("the convention must name the part of each argument's gradient, or of none");
  }
  if (program.backward.has_value() != (!joint && convention.needs_autograd)) {
    fail("a program has a backward graph exactly if it is partitioned and needs autograd");
  }
  if (!convention.needs_autograd) {
    if (tangents > 0) fail("the convention has tangents but needs no autograd");
    if (results > outputs) fail(fmt::format("the convention describes {} results, but there are {}", results, outputs));
  } else if (joint) {
    if (arguments < 0 || outputs != results + arguments)
      fail("a joint graph gives its results, then a gradient an argument");
  } else if (outputs < results || std::ssize(program.backward->inputs) != outputs - results + tangents ||
             std::ssize(program.backward->outputs) != arguments) {
    fail("a backward graph takes the saved values and the tangents, and gives a gradient an argument");
  }
}

}  // namespace

void verify(const Program& program) {
  for (const Expr& guard : program.guards) check_symbols(program, guard);
  GraphVerifier(program, program.graph).run();
  if (program.backward) GraphVerifier(program, *program.backward).run();
  if (program.level != Level::dynamo) check_convention(program);
}

}  // namespace fxfarm::ir
