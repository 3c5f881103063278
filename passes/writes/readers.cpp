#include "passes/writes/readers.hpp"

#include <map>

#include "ir/ops.hpp"
#include "kernels/lowering/rules.hpp"
#include "kernels/lowering/windows.hpp"
#include "kernels/lowering/write_ops.hpp"
#include "passes/rewriter.hpp"
#include "passes/writes/uses.hpp"

namespace fxfarm::passes {

using namespace kernels;

namespace {

class Settler {
 public:
  Settler(ir::Graph& graph, const Sizes& sizes, const std::set<ValueId>& updated_inputs)
      : graph_(graph),
        sizes_(sizes),
        updated_inputs_(updated_inputs),
        uses_(graph, sizes),
        rewriter_(graph),
        is_overwritten_(graph.types.size()) {}

  void run() {
    for (int at = 0; at < std::ssize(graph_.nodes); ++at) {
      if (graph_.nodes[at].op == write_op) settle(at);
    }
    int at = 0;
    rewriter_.redefine([&](const Node& node) {
      copy_before(at++);
      rewriter_.append(with_new_operands(node));
      return true;
    });
  }

 private:
  /// What happens just before a write's window is taken.
  struct Copies {
    /// The write's first argument, if it gets a copy of that.
    std::optional<ValueId> whole;
    std::set<ValueId> parts;
  };

  void settle(int at) {
    const Node& write = graph_.nodes[at];
    const ValueId old = write.args[0].value();
    Copies& copies = copies_[write.args.size() > 1 ? uses_.producer(write.args[1].value()) : at];
    if (std::optional<std::set<ValueId>> parts = may_overwrite(old) ? parts_read_late(at) : std::nullopt) {
      copies.parts = std::move(*parts);
      is_overwritten_[uses_.root(old)] = true;
    } else {
      copies.whole = old;
    }
  }

  bool may_overwrite(ValueId value) const {
    const ValueId root = uses_.root(value);
    if (uses_.escapes(root)) return false;
    const int producer = uses_.producer(root);
    return producer < 0 ? updated_inputs_.contains(root) : graph_.nodes[producer].op != ir::constant_op;
  }

  /// Nothing if copies of them will not do. An op that makes the piece in place reads its other operands too late.
  std::optional<std::set<ValueId>> parts_read_late(int at) const {
    const Node& write = graph_.nodes[at];
    const ValueId old = write.args[0].value();
    const bool has_piece = write.args.size() > 1;
    const int first_late = has_piece && in_place_overload(graph_.nodes[at - 1].op) ? at - 1 : at;
    std::set<ValueId> parts;
    std::int64_t bytes = 0;
    const std::vector<Uses::Read>& reads = uses_.reads(old);
    for (auto read = reads.rbegin(); read != reads.rend() && read->node >= first_late; ++read) {
      if (read->node == at || (has_piece && read->value == write.args[1].value())) continue;
      const Node& reader = graph_.nodes[read->node];
      const ir::Type& type = graph_.type(read->value);
      if (minds_layout(reader) || reader.op == write_op) return {};
      if (uses_.owner(read->value) != uses_.root(old) || sizes_.data_dependent(type)) return {};
      if (parts.insert(read->value).second) bytes += sizes_.bytes(type);
      if (bytes >= sizes_.bytes(graph_.type(old))) return {};
    }
    return parts;
  }

  Ref copy_of(ValueId value) {
    const Ref source = readable(value);
    return rewriter_.add("aten.clone.default", {source, {}}, packed(graph_.type(value), sizes_));
  }

  void copy_before(int at) {
    const auto copies = copies_.find(at);
    if (copies == copies_.end()) return;
    for (const ValueId part : copies->second.parts) copied_parts_[part] = copy_of(part);
    const std::optional<ValueId> whole = copies->second.whole;
    own_copy_ = whole ? std::optional(copy_of(*whole)) : std::nullopt;
  }

  /// A symbolic offset would give each step a kernel of its own.
  Ref readable(ValueId value) {
    const ValueId root = uses_.root(value);
    const ir::Type& type = graph_.type(value);
    const bool needs_window = is_overwritten_[root] || (!type.offset.is_constant() && is_in_memory(root));
    if (!needs_window || value == root || uses_.owner(value) != root || sizes_.data_dependent(type)) return {value};
    return rewriter_.add(std::string(window_op), {Ref{root}}, type);
  }

  bool is_in_memory(ValueId root) const {
    return uses_.producer(root) < 0 || !can_lower(graph_, graph_.nodes[uses_.producer(root)], sizes_);
  }

  Node with_new_operands(Node node) {
    if (node.op == window_op || node.op == write_op) {
      if (own_copy_) node.args[0] = *own_copy_;
      if (node.op == window_op) window_ = node.results[0];
      return node;
    }
    if (ir::is_view(node)) return node;
    for (ir::Arg& arg : node.args) {
      ir::each_atom(arg, [&](ir::Arg& atom) {
        if (!atom.is_value() || atom.value() == window_) return;
        const auto copy = copied_parts_.find(atom.value());
        atom = copy != copied_parts_.end() ? copy->second : readable(atom.value());
      });
    }
    return node;
  }

  ir::Graph& graph_;
  const Sizes& sizes_;
  const std::set<ValueId>& updated_inputs_;
  Uses uses_;
  Rewriter rewriter_;
  /// By root.
  std::vector<bool> is_overwritten_;
  /// By node.
  std::map<int, Copies> copies_;
  std::map<ValueId, Ref> copied_parts_;
  /// Of the write that is being rewritten.
  std::optional<Ref> own_copy_;
  ValueId window_ = -1;
};

}  // namespace

void settle_readers(ir::Graph& graph, const Sizes& sizes, const std::set<ValueId>& updated_inputs) {
  Settler(graph, sizes, updated_inputs).run();
}

}  // namespace fxfarm::passes
