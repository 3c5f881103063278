#include "frontend/foreach.hpp"

#include <algorithm>

#include "frontend/aliasing.hpp"
#include "frontend/rules.hpp"
#include "frontend/tracing.hpp"

namespace fxfarm::frontend {
namespace {

struct ListOp {
  /// Without `_foreach_`, and without the underscore of an op in place.
  std::string_view name;
  /// Empty for a function of `torch`.
  std::string_view overload;
  bool in_place = false;
};

std::optional<ListOp> parse(std::string_view op) {
  for (const std::string_view prefix : {"torch._foreach_", "aten._foreach_"}) {
    if (!op.starts_with(prefix)) continue;
    op.remove_prefix(prefix.size());
    const std::string_view name = op.substr(0, op.find('.'));
    const bool in_place = name.ends_with('_');
    return ListOp{name.substr(0, name.size() - (in_place ? 1 : 0)), op.substr(name.size()), in_place};
  }
  return std::nullopt;
}

/// The op that eager calls for each tensor.
std::string plain_op(const ListOp& op) {
  std::string_view name = op.name;
  if (name == "maximum") name = "clamp_min";
  if (name == "minimum") name = "clamp_max";
  if (name == "norm") name = "linalg_vector_norm";
  return "aten." + std::string(name) + (op.in_place ? "_" : "");
}

/// Elsewhere eager reads a tensor that is in no list as a number, or as a list of numbers.
bool takes_lone_tensor(const ListOp& op, const std::vector<ir::Keyword>& keywords) {
  if (op.name == "mul" || op.name == "div") return true;
  return op.name == "add" &&
         (op.overload == ".Tensor" || std::ranges::count(keywords, "alpha", &ir::Keyword::name) > 0);
}

/// The plain ops take their factor only by name.
void name_factor(ArgList& args, std::vector<ir::Keyword>& keywords) {
  constexpr std::size_t list_count = 3;
  if (args.size() == list_count + 1) {
    keywords.push_back({"value", std::move(args.back())});
    args.pop_back();
  }
  for (ir::Keyword& keyword : keywords) {
    if (keyword.name == "scalars") keyword.name = "value";
  }
}

/// What the plain op gets of an argument at this position. It sees the writes at earlier ones.
Arg item_at(const Arg& arg, std::size_t position, std::size_t count) {
  const ArgList* items = items_of(arg);
  decline_if(items != nullptr && items->size() != count, "the lists differ in length");
  const Arg& item = items ? (*items)[position] : arg;
  if (!item.is_value()) return item;
  const Tensor x = current(Tensor::of(item));
  decline_if(items == nullptr && x.rank() > 0, "a tensor that is in no list has dimensions");
  // Eager has one step of the backward pass for all the results, and formulas of its own.
  decline_if(tracing().grad_enabled && x.requires_grad(), "an operand needs a gradient");
  return x;
}

Tensors call_for_each(const ListOp& op, ArgList args, std::vector<ir::Keyword> keywords) {
  if (op.name == "addcmul" || op.name == "addcdiv") name_factor(args, keywords);
  const bool has_lone_tensor =
      std::ranges::any_of(args, &Arg::is_value) || std::ranges::any_of(keywords, &Arg::is_value, &ir::Keyword::value);
  decline_if(has_lone_tensor && !takes_lone_tensor(op, keywords), "a tensor stands for numbers");
  const auto first_list = std::ranges::find_if(args, [](const Arg& arg) { return items_of(arg) != nullptr; });
  decline_if(first_list == args.end() || items_of(*first_list)->empty(), "it has no tensors");
  decline_if(std::ranges::count(keywords, "out", &ir::Keyword::name) > 0, "it has `out`");

  const std::string plain = plain_op(op);
  const std::size_t count = items_of(*first_list)->size();
  Tensors results;
  for (std::size_t i = 0; i < count; ++i) {
    ArgList own_args;
    std::vector<ir::Keyword> own_keywords;
    for (const Arg& arg : args) own_args.push_back(item_at(arg, i, count));
    for (const auto& [name, value] : keywords) own_keywords.push_back({name, item_at(value, i, count)});
    results.push_back(rules().call(plain, own_args, own_keywords).at(0));
  }
  return results;
}

}  // namespace

std::optional<Tensors> call_foreach(std::string_view op, const ArgList& args,
                                    const std::vector<ir::Keyword>& keywords) {
  const std::optional<ListOp> listed = parse(op);
  if (!listed) return std::nullopt;
  Tensors results = call_for_each(*listed, args, keywords);
  // In place, only the functions of `torch` return their first list.
  if (listed->in_place && op.starts_with("aten.")) results.clear();
  return results;
}

}  // namespace fxfarm::frontend
