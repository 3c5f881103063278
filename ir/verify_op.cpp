#include "ir/verify_op.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "ir/error.hpp"
#include "ir/flex_attention.hpp"
#include "ir/ops.hpp"
#include "ir/parts.hpp"
#include "ir/scans.hpp"

namespace fxfarm::ir {
namespace {

[[noreturn]] void fail(const std::string& message) { throw Error(ErrorKind::invalid, message); }

bool differ(const Expr& a, const Expr& b) { return a != b && (a - b).is_constant(); }

bool holds_tensor(const Graph& graph, const Arg& arg) { return arg.is_value() && graph.type(arg).is_tensor(); }

bool holds_number(const Graph& graph, const Arg& arg) {
  if (const auto* tagged = arg.get<Tagged>()) return tagged->tag == "complex";
  return arg.is_number() || (arg.is_value() && graph.type(arg).kind == TypeKind::number);
}

bool fits(const Graph& graph, const Arg& arg, Parameter parameter) {
  const std::string_view type = parameter.type;
  if (parameter.is_optional && arg.is_none()) return true;
  if (parameter.is_list) {
    const Parameter item{.type = type, .is_optional = type == "Tensor"};
    const auto* items = arg.get<ArgList>();
    return items && std::ranges::all_of(*items, [&](const Arg& each) { return fits(graph, each, item); });
  }
  if (type == "Tensor") {
    return holds_tensor(graph, arg) ||
           (parameter.is_optional && arg.is_value() && graph.type(arg).kind == TypeKind::none);
  }
  if (type == "Value") return holds_tensor(graph, arg) || holds_number(graph, arg);
  if (type == "Scalar") return holds_number(graph, arg);
  if (type == "int") return arg.is_number() && !arg.expr().is_real();
  if (type == "bool") return arg.get<bool>() != nullptr;
  return type == "any" || arg.get<std::string>() != nullptr;
}

void check_operands(const Graph& graph, const Node& node, std::span<const Parameter> parameters) {
  if (node.args.size() != parameters.size()) {
    fail(fmt::format("it takes {} arguments, not {}", parameters.size(), node.args.size()));
  }
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const auto& [name, type, is_list, is_optional] = parameters[i];
    if (fits(graph, node.args[i], parameters[i])) continue;
    fail(fmt::format("argument {} ({}) must be of type {}{}, not {:.80}", i, name, type, is_list ? "[]" : "",
                     to_string(node.args[i])));
  }
}

const Type& only_result(const Graph& graph, const Node& node) {
  if (node.results.size() != 1 || !graph.type(node.results[0]).is_tensor()) fail("its result must be one tensor");
  return graph.type(node.results[0]);
}

void check_sizes(const Type& result, const Shape& expected) {
  if (!std::ranges::equal(result.sizes, expected, [](const Expr& a, const Expr& b) { return !differ(a, b); })) {
    fail(fmt::format("its result must have the sizes {}, not {}", to_string(Arg(expected)),
                     to_string(Arg(result.sizes))));
  }
}

void check_pointwise(const Graph& graph, const Node& node, Prim prim) {
  const Type& result = only_result(graph, node);
  Shape sizes;
  for (const ValueId operand : operands_of(node)) {
    const Type& type = graph.type(operand);
    // `copy` drops leading dimensions of size 1 from its source.
    if (type.rank() > result.rank() && prim == Prim::cast && operand != node.args[0].value()) continue;
    if (type.sizes.size() > sizes.size()) sizes.insert(sizes.begin(), type.sizes.size() - sizes.size(), 1);
    for (std::size_t d = 0; d < type.sizes.size(); ++d) {
      Expr& size = sizes[sizes.size() - type.sizes.size() + d];
      if (size == 1) size = type.sizes[d];
      if (type.sizes[d] != 1 && differ(type.sizes[d], size)) {
        fail(fmt::format("the sizes {} and {} do not broadcast", to_string(size), to_string(type.sizes[d])));
      }
    }
  }
  check_sizes(result, sizes);
}

void check_reduction(const Graph& graph, const Node& node) {
  const Type& input = graph.type(node.args[0]);
  const bool has_dims = node.takes("dim");
  const bool keep = has_dims && node.arg("keepdim").boolean();
  // For `any` and `all`, an empty list means no dimension rather than all.
  if (node.op.ends_with(".dims") && node.arg("dim") == Arg(ArgList())) return;
  const std::vector<int> dims = reduced_dims(has_dims ? node.arg("dim") : Arg(), input.rank());
  Shape sizes;
  for (int d = 0; d < input.rank(); ++d) {
    const bool reduced = std::ranges::binary_search(dims, d);
    if (!reduced || keep) sizes.push_back(reduced ? Expr(1) : input.sizes[d]);
  }
  check_sizes(only_result(graph, node), sizes);
}

void check_product(const Graph& graph, const Node& node, int rank) {
  const Type& a = graph.type(node.arg("mat1"));
  const Type& b = graph.type(node.arg("mat2"));
  if (a.rank() != rank || b.rank() != rank || a.dtype != b.dtype || differ(a.sizes.back(), b.sizes[rank - 2]) ||
      (rank == 3 && differ(a.sizes[0], b.sizes[0]))) {
    fail(fmt::format("{} and {} cannot be multiplied", to_string(a), to_string(b)));
  }
  Shape sizes = a.sizes;
  sizes.back() = b.sizes.back();
  check_sizes(only_result(graph, node), sizes);
}

void check_constant(const Graph& graph, const Node& node) {
  const Type& result = only_result(graph, node);
  const Bytes* bytes = node.args.size() == 1 ? node.args[0].get<Bytes>() : nullptr;
  if (!bytes) fail("its one argument must be bytes");
  if (!is_contiguous(result) || result.numel() * byte_size(result.dtype) != std::ssize(bytes->data)) {
    fail(fmt::format("{} bytes are not a contiguous {}", bytes->data.size(), to_string(result)));
  }
}

void check_regions(const Node& node, std::size_t count, std::size_t inputs) {
  if (node.regions.size() != count) fail(fmt::format("it needs {} regions, not {}", count, node.regions.size()));
  for (const Graph& region : node.regions) {
    if (region.inputs.size() != inputs) fail(fmt::format("each region must take {} inputs", inputs));
    const bool is_condition = node.op == while_op && &region == node.regions.data();
    const std::size_t outputs = is_condition ? 1 : node.results.size();
    if (region.outputs.size() != outputs) fail(fmt::format("a region must give {} outputs", outputs));
  }
}

void check_junction(const Graph& graph, const Node& node) {
  check_operands(graph, node,
                 std::to_array<Parameter>({{"terms", "Tensor", true}, {"sources", "int", true}, {"part", "int"}}));
  const Type& total = only_result(graph, node);
  const Junction junction(node);
  if (junction.terms.empty() || junction.terms.size() != junction.sources.size()) {
    fail("it needs a term, and a source for each");
  }
  if (junction.part < 0 || std::ranges::min(junction.sources) < Junction::caller) fail("a part's number is negative");
  for (const ValueId term : junction.terms) {
    if (graph.type(term).dtype != total.dtype || graph.type(term).rank() != total.rank()) {
      fail("a term has another dtype or rank than the sum");
    }
  }
}

const Graph& only_region(const Node& node) {
  if (node.regions.size() != 1) fail(fmt::format("it needs 1 region, not {}", node.regions.size()));
  return node.regions[0];
}

void check_scan(const Node& node) {
  const Graph& region = only_region(node);
  if (const char* fault =
          fault_of_scan(node.op, node.args, node.results.size(), region.inputs.size(), region.outputs.size()))
    fail(fault);
}

void check_flex_attention(const Graph& graph, const Node& node) {
  constexpr Parameter parameters[] = {
      {"query", "Tensor"}, {"key", "Tensor"}, {"value", "Tensor"}, {"key_block", "int"}, {"operands", "any", true}};
  check_operands(graph, node, parameters);
  const Graph& function = only_region(node);
  const FlexAttention attention(node);
  const Type &query = graph.type(attention.query), &key = graph.type(attention.key),
             &value = graph.type(attention.value);
  if (query.rank() != 4 || key.rank() != 4 || value.rank() != 4) fail("its tensors must have 4 dimensions");
  if (attention.key_block < 1) fail("a block needs a key");
  if (node.results.size() != 2) fail("it has 2 results");
  const Shape& sizes = query.sizes;
  check_sizes(key, {key.sizes[0] == 1 ? 1 : sizes[0], value.sizes[1], value.sizes[2], sizes[3]});
  check_sizes(graph.type(node.results[0]), {sizes[0], sizes[1], sizes[2], value.sizes[3]});
  check_sizes(graph.type(node.results[1]), {sizes[0], sizes[1], sizes[2]});
  if (function.inputs.size() != 1 + attention.operands.size() || function.outputs.size() != score_outputs) {
    fail("its region must take the products and the operands, and give a score, a mask and the kind of block");
  }
  const Shape scores{sizes[0], sizes[1], sizes[2], key.sizes[2]};
  check_sizes(function.type(function.inputs[0]), scores);
  for (const Arg& output : function.outputs) check_sizes(function.type(output), scores);
  if (function.type(function.outputs[score_output]).dtype != query.dtype ||
      function.type(function.outputs[allowed_output]).dtype != DType::bool_ ||
      !is_integer(function.type(function.outputs[kind_output]).dtype)) {
    fail("its region must give scores in the dtype of the queries, a mask of bools and integers");
  }
}

void check_own_op(const Graph& graph, const Node& node) {
  if (node.op == constant_op) {
    check_constant(graph, node);
  } else if (node.op == junction_op) {
    check_junction(graph, node);
  } else if (node.op == fused_op || node.op == part_op) {
    check_regions(node, 1, node.args.size());
  } else if (node.op == cond_op) {
    if (node.args.empty()) fail("it needs a predicate");
    check_regions(node, 2, node.args.size() - 1);
  } else if (is_scan(node.op)) {
    check_scan(node);
  } else if (node.op == flex_attention_op) {
    check_flex_attention(graph, node);
  } else if (node.op == while_op) {
    constexpr Parameter parameters[] = {{"carried", "any"}, {"operands", "any"}, {"stacks", "bool"}};
    check_operands(graph, node, std::span(parameters).first(node.args.size() == 3 ? 3 : 2));
    check_regions(node, 2, node.args[0].list().size() + node.args[1].list().size());
  }
}

}  // namespace

void verify_op(const Graph& graph, const Node& node) {
  if (!node.keywords.empty()) fail("at ATen level every argument is positional");
  const OpInfo* op = find_op(node.op);
  if (!op) return check_own_op(graph, node);
  check_operands(graph, node, parameters_of(node.op));
  if (op->kind == OpKind::pointwise) check_pointwise(graph, node, *op->prim);
  if (op->kind == OpKind::reduction) check_reduction(graph, node);
  if (op->kind == OpKind::fill || op->kind == OpKind::movement) only_result(graph, node);
  if (op->kind == OpKind::heavy && node.takes("mat1"))
    check_product(graph, node, node.op.find("bmm") != std::string::npos ? 3 : 2);
}

}  // namespace fxfarm::ir
