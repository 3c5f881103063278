#include "cache/keys/differences.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>

#include "cache/keys/names.hpp"
#include "host/hash.hpp"
#include "ir/ops.hpp"
#include "messages/codec.hpp"

namespace fxfarm::cache {
namespace {

using messages::Description;
using messages::KeyField;
using messages::OpDescription;
using Lines = std::vector<std::string>;

/// Two of these fit in a line.
constexpr std::size_t longest_arguments = 80;
constexpr std::size_t digest_digits = 8;
constexpr std::size_t ops_in_summary = 4;

std::string short_digest(const ir::Node& node) {
  return host::digest(messages::encode(node.args) + messages::encode(node.keywords)).substr(0, digest_digits);
}

std::string arguments_of(const ir::Node& node) {
  if (node.op == ir::constant_op) return short_digest(node);
  Lines words;
  for (const ir::Arg& arg : node.args) words.push_back(ir::to_string(arg));
  for (const ir::Keyword& keyword : node.keywords) words.push_back(keyword.name + "=" + ir::to_string(keyword.value));
  const std::string text = fmt::format("({})", fmt::join(words, ", "));
  return text.size() <= longest_arguments ? text : short_digest(node);
}

std::string hints_of(const ir::Origin& origin) {
  Lines words;
  for (const auto& [key, value] : origin.hints) words.push_back(fmt::format("{}={}", key, value));
  for (const auto& [key, value] : origin.backward_hints) words.push_back(fmt::format("backward {}={}", key, value));
  return fmt::format("{{{}}}", fmt::join(words, ", "));
}

void describe_ops(const ir::Graph& graph, std::vector<OpDescription>& ops) {
  for (const ir::Node& node : graph.nodes) {
    ops.push_back({node.op, arguments_of(node), hints_of(node.origin), file_name_in(node.origin.source)});
    for (const ir::Graph& region : node.regions) describe_ops(region, ops);
  }
}

/// By subject and name. Two passes may have one name, so a place may have several values.
using Place = std::pair<std::string_view, std::string_view>;
struct FieldIndex {
  std::map<Place, std::string> values;
  std::set<std::string_view> subjects;
  const messages::Names& names;

  explicit FieldIndex(const Description& description) : names(description.names) {
    for (const KeyField& field : description.fields) {
      const auto [at, is_new] = values.try_emplace({field.subject, field.name}, field.value);
      if (!is_new) at->second += ", " + field.value;
      subjects.insert(field.subject);
    }
  }

  std::optional<std::string> value_at(const KeyField& field) const {
    const auto at = values.find({field.subject, field.name});
    return at == values.end() ? std::nullopt : std::optional(at->second);
  }
};

std::string shown(const std::optional<std::string>& value) {
  if (!value) return "default";
  return value->empty() ? "none" : *value;
}

/// Inputs, symbols, passes and Inductor come and go whole. Other subjects have fields only while they are not at their
/// default.
bool comes_and_goes(std::string_view subject) {
  return subject.starts_with("input ") || subject.starts_with("symbol ") || subject.starts_with("pass ") ||
         subject == "Inductor";
}

std::optional<Difference> difference_at(const KeyField& field, const FieldIndex& from, const FieldIndex& to) {
  const std::optional<std::string> before = from.value_at(field);
  const std::optional<std::string> after = to.value_at(field);
  if (before == after) return std::nullopt;
  // A lookup stops at the first read that differs, and so knows nothing of the later ones.
  if (is_extension(field) && !(before && after)) return std::nullopt;
  const std::string& subject = field.subject;
  const std::string title = named(subject, (to.subjects.contains(subject) ? to : from).names.inputs);
  if (comes_and_goes(subject) && !from.subjects.contains(subject)) return Difference{subject, "", title + ": added"};
  if (comes_and_goes(subject) && !to.subjects.contains(subject)) return Difference{subject, "", title + ": removed"};
  const std::string start = title + ": " + (field.name.empty() ? "" : field.name + " ");
  const std::string change = field.opaque ? "changed" : fmt::format("{} -> {}", shown(before), shown(after));
  return Difference{subject, field.name, start + change};
}

std::vector<Difference> field_differences(const Description& from, const Description& to) {
  const FieldIndex before(from);
  const FieldIndex after(to);
  std::vector<Difference> found;
  std::set<std::string> said;
  for (const Description* side : {&to, &from}) {
    for (const KeyField& field : side->fields) {
      std::optional<Difference> difference = difference_at(field, before, after);
      if (difference && said.insert(difference->line).second) found.push_back(std::move(*difference));
    }
  }
  return found;
}

bool is_same_op(const OpDescription& a, const OpDescription& b) {
  return a.op == b.op && a.arguments == b.arguments && a.hints == b.hints;
}

/// Only the first, since one op that is added or reshaped changes all that follow it.
std::optional<std::string> op_difference(const std::vector<OpDescription>& from, const std::vector<OpDescription>& to) {
  const auto [before, after] = std::ranges::mismatch(from, to, is_same_op);
  if (before == from.end() && after == to.end()) return std::nullopt;
  const std::string& source = (after == to.end() ? before : after)->source;
  const std::string place = fmt::format("{}{}op {}", source, source.empty() ? "" : ", ", before - from.begin());
  if (before == from.end()) return fmt::format("{}: {} added", place, after->op);
  if (after == to.end()) return fmt::format("{}: {} removed", place, before->op);
  if (before->op != after->op) return fmt::format("{}: {} -> {}", place, before->op, after->op);
  const std::string start = fmt::format("{} ({})", place, after->op);
  if (before->hints != after->hints) return fmt::format("{}: hints {} -> {}", start, before->hints, after->hints);
  if (after->op == ir::constant_op) return start + ": the constant's values changed";
  if (!before->arguments.starts_with('(') || !after->arguments.starts_with('(')) return start + ": arguments changed";
  return fmt::format("{}: arguments {} -> {}", start, before->arguments, after->arguments);
}

bool is_of_the_call(const Difference& difference) {
  const std::string& subject = difference.subject;
  return subject.starts_with("input ") || subject.starts_with("symbol ") || subject == "shapes" ||
         subject == "PyTorch state";
}

bool adds_or_removes_pass(const Difference& difference) {
  return difference.is_of_a_pass() && difference.field.empty();
}

/// "aten.add.Tensor" and "torch.nn.functional.relu" give "add" and "relu".
std::string_view short_name(std::string_view op) {
  if (op.starts_with("aten.")) op = op.substr(0, op.rfind('.'));
  return op.substr(op.rfind('.') + 1);
}

}  // namespace

Description describe(const Key& key, const ir::Program& program) {
  Description description{.fields = key.fields, .names = key.names};
  describe_ops(program.graph, description.ops);
  if (program.backward) describe_ops(*program.backward, description.ops);
  return description;
}

std::vector<Difference> differences(const Description& from, const Description& to) {
  std::vector<Difference> found = field_differences(from, to);
  const auto drop = [&](std::string_view subject, std::optional<std::string_view> field = std::nullopt) {
    std::erase_if(found, [&](const Difference& d) { return d.subject == subject && (!field || d.field == *field); });
  };
  // A digest that changed is worth a line only where nothing more exact accounts for it.
  if (std::optional<std::string> op = op_difference(from.ops, to.ops)) {
    drop("graph");
    found.push_back({"graph", "ops", std::move(*op)});
  }
  if (std::ranges::any_of(found, is_of_the_call)) drop("graph", "content");
  if (std::ranges::any_of(found, adds_or_removes_pass)) drop("passes");
  const auto [left, right] = std::ranges::mismatch(from.fields, to.fields);
  const bool only_reads =
      std::all_of(left, from.fields.end(), is_extension) && std::all_of(right, to.fields.end(), is_extension);
  if (found.empty() && !only_reads) found.push_back({"key", "order", "the key's fields are in another order"});
  return found;
}

std::vector<std::string> lines_of(std::span<const Difference> differences) {
  Lines lines;
  for (const Difference& difference : differences) lines.push_back(difference.line);
  return lines;
}

std::string summary_of(const ir::Program& program) {
  if (program.graph.outputs.empty() && program.graph.nodes.empty()) return "a graph that only its client has seen";
  std::vector<std::string_view> names;
  for (const ir::Node& node : program.graph.nodes) {
    const std::string_view name = short_name(node.op);
    if (std::ranges::count(names, name) > 0) continue;
    names.push_back(names.size() < ops_in_summary ? name : "...");
    if (names.size() > ops_in_summary) break;
  }
  return fmt::format("{} inputs, {} ops: {}", program.graph.inputs.size(), program.graph.nodes.size(),
                     fmt::join(names, ", "));
}

}  // namespace fxfarm::cache
