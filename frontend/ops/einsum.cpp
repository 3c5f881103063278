// Einstein sums, contracted from left to right into batched products, as eager does it.
#include <algorithm>
#include <map>

#include "frontend/ops.hpp"
#include "frontend/rules.hpp"

namespace fxfarm::frontend {
namespace {

/// A letter, or for the dimensions under an ellipsis a negative number that counts from their end.
using Label = int;
using Labels = std::vector<Label>;

constexpr std::string_view ellipsis = "...";

Labels labels_of(std::string_view term, int hidden) {
  Labels labels;
  while (!term.empty()) {
    const bool dots = term.starts_with(ellipsis);
    for (Label label = -hidden; dots && label < 0; ++label) labels.push_back(label);
    if (!dots) labels.push_back(static_cast<unsigned char>(term.front()));
    term.remove_prefix(dots ? ellipsis.size() : 1);
  }
  return labels;
}

struct Equation {
  std::vector<Labels> operands;
  /// The result's labels, then those that are summed over.
  Labels order;
  int result_rank = 0;
};

Equation parse(std::string text, const Tensors& operands) {
  std::erase(text, ' ');
  const std::size_t arrow = text.find("->");
  const std::string left = text.substr(0, arrow) + ",";
  Equation equation;
  std::map<Label, int> uses;
  std::size_t at = 0;
  for (const Tensor operand : operands) {
    const std::size_t comma = left.find(',', at);
    decline_if(comma == std::string::npos, "there are more operands than terms");
    const std::string term = left.substr(at, comma - at);
    at = comma + 1;
    const Labels& labels =
        equation.operands.emplace_back(labels_of(term, operand.rank() - std::ssize(labels_of(term, 0))));
    decline_if(std::ssize(labels) != operand.rank(), "a term does not suit its operand");
    for (const Label label : labels) ++uses[label];
  }
  if (arrow != std::string::npos) {
    equation.order = labels_of(text.substr(arrow + 2), uses.empty() ? 0 : std::max(-uses.begin()->first, 0));
  } else {
    for (const auto& [label, count] : uses) {
      if (label < 0 || count == 1) equation.order.push_back(label);
    }
  }
  equation.result_rank = static_cast<int>(equation.order.size());
  for (const auto& [label, count] : uses) {
    if (std::ranges::count(equation.order, label) == 0) equation.order.push_back(label);
  }
  return equation;
}

/// A view of `x` with one dimension for each label of `order`.
Tensor aligned(Tensor x, Labels labels, const Labels& order) {
  for (const Label label : order) {
    while (std::ranges::count(labels, label) > 1) {
      const auto first = std::ranges::find(labels, label);
      const auto second = std::find(first + 1, labels.end(), label);
      x = diagonal(x, 0, first - labels.begin(), second - labels.begin());
      labels.erase(second);
      std::rotate(first, first + 1, labels.end());  // The diagonal comes last.
    }
  }
  Ints dims;
  for (const Label label : order) {
    dims.push_back(std::ranges::find(labels, label) - labels.begin());
    if (dims.back() < x.rank()) continue;
    x = unsqueeze(x, -1);
    labels.push_back(label);
  }
  return permute(x, dims);
}

Ints joined(std::initializer_list<Ints> groups) {
  Ints dims;
  for (const Ints& group : groups) dims.insert(dims.end(), group.begin(), group.end());
  return dims;
}

Expr extent(Tensor x, const Ints& dims) { return dims.empty() ? 1 : reduced_count(x, dims); }

/// The product of two aligned tensors, summed over `summed`, whose dimensions stay with size 1.
Tensor contract(Tensor left, Tensor right, const Ints& summed) {
  if (summed.empty()) return left * right;
  Ints batch;
  Ints rows;
  Ints columns;
  for (int d = 0; d < left.rank(); ++d) {
    if (std::ranges::count(summed, d) > 0) continue;
    (is_one(left.size(d)) ? columns : is_one(right.size(d)) ? rows : batch).push_back(d);
  }
  if (!rows.empty() && !columns.empty() && columns.back() < rows.back()) {
    std::swap(left, right);
    std::swap(rows, columns);
  }
  const Ints order = joined({batch, rows, summed, columns});
  Shape sizes;
  Ints inverse(order.size());
  for (const std::int64_t d : order) {
    inverse[d] = std::ssize(sizes);
    sizes.push_back(std::ranges::count(summed, d) > 0 ? 1 : is_one(left.size(d)) ? right.size(d) : left.size(d));
  }
  const Expr count = extent(left, batch);
  const Tensor a = reshape(permute(left, order), {count, extent(left, rows), extent(left, summed)});
  const Tensor b = reshape(permute(right, joined({batch, summed, columns, rows})),
                           {count, extent(left, summed), extent(right, columns)});
  return permute(view(bmm(a, b), sizes), inverse);
}

Tensor einsum(const std::string& text, Tensors operands) {
  const Equation equation = parse(text, operands);
  for (std::size_t i = 0; i < operands.size(); ++i)
    operands[i] = aligned(operands[i], equation.operands[i], equation.order);
  const int rank = static_cast<int>(equation.order.size());
  Tensor result = operands.at(0);
  for (auto next = operands.begin() + 1; next != operands.end(); ++next) {
    Ints both;
    Ints left_only;
    Ints right_only;
    for (int d = equation.result_rank; d < rank; ++d) {
      const auto has = [d](Tensor x) { return !is_one(x.size(d)); };
      if (std::any_of(next + 1, operands.end(), has) || (!has(result) && !has(*next))) continue;
      (!has(result) ? right_only : has(*next) ? both : left_only).push_back(d);
    }
    if (!left_only.empty()) result = sum(result, left_only, true);
    result = contract(result, right_only.empty() ? *next : sum(*next, right_only, true), both);
  }
  if (rank == equation.result_rank) return result;
  if (operands.size() > 1) return view(result, {result.sizes().begin(), result.sizes().begin() + equation.result_rank});
  Ints summed;
  for (int d = equation.result_rank; d < rank; ++d) summed.push_back(d);
  return sum(result, summed);
}

}  // namespace

void add_einsum_rules(Rules& rules) { rules.add("torch.einsum", "equation, *operands", einsum); }

}  // namespace fxfarm::frontend
