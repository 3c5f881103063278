#include "frontend/rules.hpp"

#include <algorithm>
#include <charconv>
#include <span>
#include <stdexcept>

#include "frontend/aliasing.hpp"
#include "frontend/ops.hpp"
#include "ir/ops.hpp"

namespace fxfarm::frontend {
namespace {

std::vector<std::string> words_of(std::string_view text) {
  std::vector<std::string> words;
  for (std::size_t at = 0; (at = text.find_first_not_of(", ", at)) != std::string_view::npos;) {
    const std::size_t end = text.find_first_of(", ", at);
    words.emplace_back(text.substr(at, end - at));
    at = end;
  }
  return words;
}

std::vector<std::string> full_names(const std::string& name) {
  if (name.starts_with("F.")) return {"torch.nn.functional" + name.substr(1), "torch._C._nn" + name.substr(1)};
  if (name.starts_with("operator.")) {
    const std::string stem = name.substr(name.find('.') + 1);
    return {name, "method.__" + stem + (stem.ends_with('_') ? "_" : "__")};
  }
  if (name.find('.') == std::string::npos) return {"torch." + name, "method." + name};
  return {name};
}

Arg parse_default(const std::string& text) {
  if (text == "None") return {};
  if (text == "True" || text == "False") return text == "True";
  if (text.front() == '\'') return text.substr(1, text.size() - 2);
  const char* end = text.data() + text.size();
  if (std::int64_t integer = 0; std::from_chars(text.data(), end, integer).ptr == end) return integer;
  if (double real = 0; std::from_chars(text.data(), end, real).ptr == end) return real;
  throw std::logic_error("a rule has the malformed default " + text);
}

/// PyTorch takes NumPy's names too.
std::string_view usual_name(std::string_view keyword) {
  if (keyword == "axis") return "dim";
  if (keyword == "keepdims") return "keepdim";
  return keyword;
}

/// Whether a keyword that many functions share asks for nothing special.
bool is_neutral(const ir::Keyword& keyword) {
  const auto& [name, value] = keyword;
  if (name == "non_blocking" || name == "_stacklevel") return true;
  if (Device device; name == "device") return read(value, device);
  if (name == "layout") return value.is_none() || value == Arg(ir::Tagged{"layout", {"strided"}});
  Off off;
  return (name == "requires_grad" || name == "pin_memory" || name == "generator" || name == "out") && read(value, off);
}

std::string describe(const Arg& arg) {
  if (arg.is_value()) return "tensor";
  const ArgList* items = items_of(arg);
  if (!items) return ir::to_string(arg);
  std::string text;
  for (const Arg& item : *items) text += (text.empty() ? "" : ", ") + describe(item);
  return "[" + text + "]";
}

std::string describe(const ArgList& args, const std::vector<ir::Keyword>& keywords) {
  std::string text;
  for (const Arg& arg : args) text += (text.empty() ? "" : ", ") + describe(arg);
  for (const auto& [name, value] : keywords) text += (text.empty() ? "" : ", ") + name + "=" + describe(value);
  return "(" + text + ")";
}

int category(DType dtype) { return ir::is_floating(dtype) ? 2 : ir::is_integer(dtype) ? 1 : 0; }

Tensor write_result(Tensor self, Tensor result) {
  if (result == self || !self) return result;  // as in `number += tensor`
  decline_if(category(result.dtype()) > category(self.dtype()), "the result cannot be cast to the tensor's dtype");
  return overwrite(self, result);
}

bool has_only_pointwise_nodes(std::size_t first) {
  return std::ranges::all_of(std::span(tracing().nodes).subspan(first),
                             [](const ir::Node& node) { return ir::kind_of(node) == ir::OpKind::pointwise; });
}

/// `out=` neither follows autocast nor casts here, and random ops fill it in the order of its memory.
Tensor write_out(Tensor out, const Tensors& results, std::size_t first_node) {
  decline_if(results.size() != 1 || tracing().autocast.enabled, "it has several results, or is under autocast");
  decline_if(results[0].dtype() != out.dtype(), "`out` has another dtype");
  decline_if(!is_contiguous(out) && !has_only_pointwise_nodes(first_node), "`out` is not contiguous");
  return overwrite(out, clone(results[0]));
}

Tensor take_shape(Tensor self, Tensor view) {
  const Tensor object = self->object;
  decline_if(!object->view && object->id < std::ssize(tracing().state.inputs), "it changes the shape of an input");
  decline_if(self.requires_grad() && !tracing().grad_enabled, "it changes a shape under no_grad");
  object->successor = view;
  return view;
}

}  // namespace

std::vector<Rules::Parameter> Rules::parse(std::string_view parameters) {
  std::vector<Parameter> parsed;
  bool keyword_only = false;
  for (const std::string& word : words_of(parameters)) {
    const bool starred = word.front() == '*';
    const std::size_t equals = word.find('=');
    if (word != "*") {
      parsed.push_back(
          {.name = starred ? word.substr(1) : word.substr(0, equals),
           .fallback = equals == std::string::npos ? std::optional<Arg>() : parse_default(word.substr(equals + 1)),
           .keyword_only = keyword_only,
           .gathers = starred});
    }
    keyword_only |= starred;
  }
  return parsed;
}

Rules& Rules::add_rule(std::string_view names, Rule rule) {
  if (rule.arity > rule.parameters.size()) throw std::logic_error(std::string(names) + " lacks parameter names");
  const bool has_form_in_place = std::ranges::count(rule.parameters, "inplace", &Parameter::name) > 0;
  rules_.push_back(std::move(rule));
  if (has_form_in_place) {
    for (const std::string& name : words_of(names)) in_place(name + "_");
  }
  return name_last_rule(names, Target::result);
}

Rules& Rules::in_place(std::string_view names) { return name_last_rule(names, Target::contents); }

Rules& Rules::reshaping(std::string_view names) { return name_last_rule(names, Target::shape); }

Rules& Rules::name_last_rule(std::string_view names, Target target) {
  for (const std::string& word : words_of(names)) {
    for (const std::string& name : full_names(word)) overloads_[name].push_back({&rules_.back(), target});
  }
  return *this;
}

const std::vector<Rules::Overload>* Rules::overloads_of(const std::string& op) const {
  if (const auto found = overloads_.find(op); found != overloads_.end()) return &found->second;
  constexpr std::string_view aten = "aten.";
  if (!op.starts_with(aten)) return nullptr;
  // PyTorch makes its functions and methods from ATen's schemas, and picks the overload by the arguments, as we do.
  const std::string name = op.substr(aten.size(), op.find('.', aten.size()) - aten.size());
  for (const char* prefix :
       {"aten.", "torch.", "method.", "torch._C._nn.", "torch._C._linalg.", "torch._C._special."}) {
    if (const auto found = overloads_.find(prefix + name); found != overloads_.end()) return &found->second;
  }
  return nullptr;
}

bool Rules::reshapes_in_place(const std::string& op) const {
  const std::vector<Overload>* overloads = overloads_of(op);
  return overloads != nullptr && overloads->front().target == Target::shape;
}

std::optional<ArgList> Rules::bind(const Rule& rule, const ArgList& args, const std::vector<ir::Keyword>& keywords) {
  const std::vector<Parameter>& parameters = rule.parameters;
  std::vector<std::optional<Arg>> given(parameters.size());
  for (std::size_t i = 0; i < args.size(); ++i) {
    if (i == parameters.size() || parameters[i].keyword_only) return std::nullopt;
    if (parameters[i].gathers && !(i + 1 == args.size() && items_of(args[i]))) {
      given[i] = ArgList(args.begin() + static_cast<std::ptrdiff_t>(i), args.end());
      break;
    }
    given[i] = args[i];
  }
  for (const ir::Keyword& keyword : keywords) {
    const std::size_t i =
        std::ranges::find(parameters, usual_name(keyword.name), &Parameter::name) - parameters.begin();
    if (i == parameters.size() && is_neutral(keyword)) continue;
    if (i == parameters.size() || given[i]) return std::nullopt;
    given[i] = keyword.value;
  }
  ArgList bound;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    if (!given[i] && !parameters[i].fallback) return std::nullopt;
    bound.push_back(given[i] ? std::move(*given[i]) : Arg(*parameters[i].fallback));
  }
  return bound;
}

std::optional<Tensors> Rules::apply(Overload overload, const ArgList& bound) {
  const Rule& rule = *overload.rule;
  for (std::size_t i = rule.arity; i < bound.size(); ++i) {
    const Parameter& parameter = rule.parameters[i];
    if (parameter.name == "inplace" && bound[i] == Arg(true)) {
      overload.target = Target::contents;
    } else if (bound[i] != parameter.fallback) {
      return std::nullopt;
    }
  }
  std::optional<Tensors> results = rule.invoke(rule.function, bound);
  if (!results || overload.target == Target::result) return results;
  const Tensor self = Tensor::of(bound.front());
  if (overload.target != Target::contents) return Tensors{take_shape(self, results->front())};
  const Tensor written = write_result(self, results->front());
  const auto is_alias = [&](const Arg& arg) { return Tensor::of(arg) && root_of(Tensor::of(arg)) == root_of(self); };
  if (self && results->front() != self && std::any_of(bound.begin() + 1, bound.end(), is_alias)) {
    root_of(self)->writes.back().aliased = true;
  }
  return Tensors{written};
}

Tensors Rules::call(const std::string& op, const ArgList& args, const std::vector<ir::Keyword>& keywords) const {
  const auto is_out = [](const ir::Keyword& keyword) { return keyword.name == "out" && keyword.value.is_value(); };
  if (const auto out = std::ranges::find_if(keywords, is_out); out != keywords.end()) {
    std::vector<ir::Keyword> others = keywords;
    std::erase_if(others, is_out);
    const std::size_t first_node = tracing().nodes.size();
    return {write_out(Tensor::of(out->value), call(op, args, others), first_node)};
  }
  const std::vector<Overload>* overloads = overloads_of(op);
  decline_if(overloads == nullptr, "there is no rule for it");
  for (const Overload overload : *overloads) {
    const std::optional<ArgList> bound = bind(*overload.rule, args, keywords);
    if (std::optional<Tensors> results = bound ? apply(overload, *bound) : std::nullopt) return std::move(*results);
  }
  decline("no rule takes the arguments " + describe(args, keywords));
}

const Rules& rules() {
  static const Rules all = [] {
    Rules table;
    for (const auto add : {add_activation_rules,  add_arithmetic_rules, add_attention_rules, add_conversion_rules,
                           add_convolution_rules, add_einsum_rules,     add_embedding_rules, add_factory_rules,
                           add_indexing_rules,    add_joining_rules,    add_logic_rules,     add_loss_rules,
                           add_math_rules,        add_matrix_rules,     add_mode_rules,      add_normalization_rules,
                           add_pooling_rules,     add_product_rules,    add_random_rules,    add_recurrent_rules,
                           add_reduction_rules,   add_scatter_rules,    add_slicing_rules,   add_statistics_rules,
                           add_view_rules}) {
      add(table);
    }
    return table;
  }();
  return all;
}

}  // namespace fxfarm::frontend
