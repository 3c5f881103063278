#include "cache/keys/key.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

#include "cache/keys/names.hpp"
#include "host/hash.hpp"
#include "messages/codec.hpp"

namespace fxfarm::cache {
namespace {

using messages::KeyField;

/// 128 bits of the key, which no two kernels share.
constexpr std::size_t symbol_digits = 32;
constexpr std::string_view read_subject = "reads of pass ";
constexpr std::string_view difference_subject = "unlike an earlier trace";

std::string text_of(bool value) { return value ? "on" : "off"; }
std::string text_of(std::int32_t value) { return std::to_string(value); }
std::string text_of(const std::string& value) { return value; }
std::string text_of(const ir::Expr& value) { return ir::to_string(value); }

template <ir::NamedEnum E>
std::string text_of(E value) {
  return std::string(ir::name_of(value));
}

template <class T>
std::string text_of(const std::optional<T>& value) {
  return value ? text_of(*value) : "none";
}

template <class T>
std::string text_of(const std::vector<T>& items) {
  std::string text = "[";
  for (const T& item : items) text += (&item == items.data() ? "" : ", ") + text_of(item);
  return text + "]";
}

/// The parts of a graph that get fields of their own.
struct GraphParts {
  messages::Writer ops;
  messages::Writer hints;
};

/// Drops what is in no key, and moves the hints out.
void take_apart(ir::Graph& graph, GraphParts& parts) {
  for (ir::Node& node : graph.nodes) {
    node.origin.source.clear();
    parts.ops.text(node.op);
    messages::write_value(parts.hints, std::exchange(node.origin.hints, {}));
    messages::write_value(parts.hints, std::exchange(node.origin.backward_hints, {}));
    for (ir::Graph& region : node.regions) take_apart(region, parts);
  }
}

class FieldList {
 public:
  std::vector<KeyField> take() { return std::move(fields_); }
  const std::vector<std::string>& input_subjects() const { return input_subjects_; }

  void add(KeyField field) { fields_.push_back(std::move(field)); }

  void add(std::string_view subject, std::string_view name, std::string value) {
    fields_.push_back({std::string(subject), std::string(name), std::move(value), false});
  }

  void add_opaque(std::string_view subject, std::string_view name, std::string value) {
    fields_.push_back({std::string(subject), std::string(name), std::move(value), true});
  }

  /// Walks the struct, so that a member added to it cannot be forgotten here.
  template <ir::Reflected T>
  void add_members(std::string_view subject, const T& value) {
    T::each_field([&](std::string_view name, auto member) { add_member(subject, name, value.*member); });
  }

  void add_inputs(const ir::Graph& graph) {
    // Tensors are counted apart: when a size becomes dynamic, Dynamo puts an input for it among them.
    int tensors = 0, numbers = 0;
    for (const ir::ValueId input : graph.inputs) {
      const ir::Type& type = graph.type(input);
      const std::string& subject = input_subjects_.emplace_back(
          type.is_tensor() ? fmt::format("input {}", tensors++) : fmt::format("input number {}", numbers++));
      if (!type.is_tensor()) {
        add(subject, "type", ir::to_string(type));
        continue;
      }
      add(subject, "dtype", text_of(type.dtype));
      add(subject, "size", text_of(type.sizes));
      add(subject, "stride", text_of(type.strides));
    }
  }

  /// What Dynamo already knows about the symbols: tracing relies on it without adding a guard.
  void add_symbols(const ir::Program& program) {
    for (std::size_t i = 0; i < program.symbols.size(); ++i) {
      const ir::Range& range = program.symbols[i].range;
      add(fmt::format("symbol s{}", i), "range",
          fmt::format("[{}, {}]", range.lower == INT64_MIN ? "-inf" : std::to_string(range.lower),
                      range.upper == INT64_MAX ? "inf" : std::to_string(range.upper)));
    }
    if (!program.guards.empty()) add("shapes", "guards", text_of(program.guards));
  }

  void add_program(ir::Program program) {
    const std::set<ir::Expr> guards(program.guards.begin(), program.guards.end());
    program.guards.assign(guards.begin(), guards.end());
    for (ir::Symbol& symbol : program.symbols) symbol.sample = 0;
    GraphParts parts;
    take_apart(program.graph, parts);
    if (program.backward) take_apart(*program.backward, parts);

    add_inputs(program.graph);
    add_symbols(program);
    add_opaque("graph", "ops", host::digest(parts.ops.take()));
    add_opaque("graph", "hints", host::digest(parts.hints.take()));
    add_opaque("graph", "content", host::digest(messages::encode(program)));
  }

  void add_options(messages::Options options) {
    if (options.compiler == messages::Builder::native) options.compiler = messages::Builder::auto_;
    // These name passes, and do not order them.
    for (std::vector<std::string>* names : {&options.disable_passes, &options.farm_passes}) {
      const std::set<std::string> distinct(names->begin(), names->end());
      names->assign(distinct.begin(), distinct.end());
    }
    for (const messages::OptionInfo& option : messages::option_table()) {
      // The timing is in the key as it was decided, so `default` shares entries with what it stands for.
      if (!option.affects_artifact || option.name == "pre_grad_pass_timing") continue;
      add("option " + option.name, "", messages::option_text(options, option.name));
    }
  }

  void add_passes(const std::vector<messages::ClientPass>& client_passes,
                  const std::vector<ir::PassIdentity>& farm_passes, ir::PreGradTiming timing) {
    std::vector<ir::PassIdentity> order;
    for (const messages::ClientPass& pass : client_passes) {
      // A pass without a UUID has run before the key is made, and counts through the graph that it left.
      if (!pass.identity.uuid) continue;
      add_pass(pass.identity, order);
      for (const auto& [name, value] : pass.fingerprint) add_opaque("pass " + pass.identity.name, name, value);
    }
    for (const ir::PassIdentity& pass : farm_passes) add_pass(pass, order);
    add_opaque("passes", "order", host::digest(messages::encode(order)));
    if (std::ranges::count(order, ir::Stage::pre_grad, &ir::PassIdentity::stage) > 0) {
      add("passes", "pre_grad timing", text_of(timing));
    }
  }

 private:
  std::string input_subject(std::size_t index) const {
    return index < input_subjects_.size() ? input_subjects_[index] : fmt::format("input at {}", index);
  }

  template <class T>
  void add_member(std::string_view subject, std::string_view name, const T& value) {
    add(subject, name, text_of(value));
  }

  void add_member(std::string_view subject, std::string_view, const std::map<std::string, std::string>& values) {
    for (const auto& [name, value] : values) add(subject, name, value);
  }

  /// A model has hundreds of inputs, so each has fields only for what sets it apart.
  void add_member(std::string_view, std::string_view, const std::vector<ir::InputState>& inputs) {
    static const ir::InputState usual;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      ir::InputState::each_field([&](std::string_view name, auto member) {
        const bool always = name == "requires_grad";
        if (always || inputs[i].*member != usual.*member) add(input_subject(i), name, text_of(inputs[i].*member));
      });
    }
  }

  void add_pass(const ir::PassIdentity& pass, std::vector<ir::PassIdentity>& order) {
    add("pass " + pass.name, "stage", text_of(pass.stage));
    add_opaque("pass " + pass.name, "uuid", pass.uuid.value_or(""));
    order.push_back({.stage = pass.stage, .name = pass.name});
  }

  std::vector<KeyField> fields_;
  std::vector<std::string> input_subjects_;
};

void write_field(messages::Writer& out, const KeyField& field) {
  out.text(field.subject);
  out.text(field.name);
  out.text(field.value);
}

std::string digest_of_fields(std::span<const KeyField> fields, const std::function<bool(const KeyField&)>& counts) {
  messages::Writer out;
  for (const KeyField& field : fields) {
    if (counts(field)) write_field(out, field);
  }
  return host::digest(out.take());
}

std::string digest_of(const Key& key) {
  return digest_of_fields(key.fields, [](const KeyField&) { return true; });
}

/// Adds the fields that the keys of all levels end in.
Key finish_key(std::int32_t level, FieldList list, const messages::CompileRequest& request, const Compiler& compiler,
               ir::PreGradTiming timing) {
  list.add_members("PyTorch state", request.state);
  list.add_options(request.options);
  list.add_passes(request.passes, compiler.passes, timing);
  for (const auto& [name, value] : request.inductor) list.add("Inductor", name, value);
  list.add("target", "", text_of(request.target));
  list.add("PyTorch", "build", request.torch_build);
  list.add_opaque("fxfarm", "client build", request.client_build);
  list.add_opaque("fxfarm", "compiler build", compiler.build);

  Key key{.level = level, .fields = list.take(), .names = names_in(request, list.input_subjects())};
  key.digest = digest_of(key);
  return key;
}

}  // namespace

Key make_key(std::int32_t level, const ir::Program& program, const messages::CompileRequest& request,
             const Compiler& compiler, ir::PreGradTiming timing) {
  FieldList list;
  list.add("cache", "level", text_of(level));
  list.add_program(program);
  return finish_key(level, std::move(list), request, compiler, timing);
}

Key frame_key(const messages::FrameRequest& request, const Compiler& compiler) {
  FieldList list;
  list.add("cache", "level", "0");
  for (const KeyField& field : request.fields) list.add(field);
  // A Python pass that runs early must see every graph, so its client does not ask here.
  return finish_key(0, std::move(list), request.compile, compiler, ir::PreGradTiming::late);
}

Key with_difference(Key key, const messages::FrameChecked& checked) {
  key.fields.push_back({std::string(difference_subject), checked.difference.value_or(""), checked.digest, true});
  key.digest = digest_of(key);
  return key;
}

Key with_reads(Key key, std::span<const messages::Read> reads) {
  for (const messages::Read& read : reads) {
    key.fields.push_back(
        {fmt::format("{}{} ({})", read_subject, read.pass, text_of(read.stage)), read.what, read.digest, true});
  }
  key.digest = digest_of(key);
  return key;
}

bool is_extension(const KeyField& field) {
  return field.subject.starts_with(read_subject) || field.subject == difference_subject;
}

std::string kernel_key(const ir::Kernel& kernel, ir::Target target, std::string_view build) {
  messages::Writer out;
  out.text(build);
  messages::write_value(out, target);
  messages::write_value(out, kernel);
  return host::digest(out.take());
}

std::string kernel_symbol(std::string_view kernel_key) {
  return fmt::format("kernel_{}", kernel_key.substr(0, symbol_digits));
}

std::vector<std::string> families_of(std::span<const KeyField> fields) {
  const auto family = [&](std::string_view subject, std::string_view name) {
    return digest_of_fields(fields, [&](const KeyField& field) {
      return field.subject == "cache" || (field.subject.starts_with(subject) && field.name == name);
    });
  };
  const bool is_of_a_frame = !fields.empty() && fields.front().value == "0";
  std::vector<std::string> families =
      is_of_a_frame ? std::vector{family("function", "code"), family("function", "name")}
                    : std::vector{family("graph", "content"), family("graph", "ops"), family("input ", "size")};
  if (std::ranges::any_of(fields, is_extension)) {
    families.insert(families.begin(), digest_of_fields(fields, std::not_fn(is_extension)));
  }
  return families;
}

}  // namespace fxfarm::cache
