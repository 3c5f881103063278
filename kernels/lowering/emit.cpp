#include "kernels/lowering/emit.hpp"

#include <algorithm>
#include <map>

#include "kernels/lowering/scalars.hpp"
#include "kernels/lowering/simplify.hpp"

namespace fxfarm::kernels {
namespace {

bool touches_memory(const Op& op) { return op.is(InstrKind::load) || op.is(InstrKind::store); }

/// Strings the definitions together. A load of an earlier definition becomes its result, and the stores come last.
FlatNest join_definitions(const ir::Graph& graph, Cluster cluster, std::span<const ir::ValueId> outputs) {
  FlatNest flat{.axes = std::move(cluster.axes)};
  std::map<ir::ValueId, int> computed;
  std::vector<Op> stores;
  for (Definition& definition : cluster.definitions) {
    std::vector<int> renamed;
    for (Op& op : definition.ops) {
      const auto known = op.is(InstrKind::load) ? computed.find(op.instr.buffer) : computed.end();
      renamed.push_back(known == computed.end() ? static_cast<int>(flat.ops.size()) : known->second);
      if (known == computed.end()) rename_operands(flat.ops.emplace_back(std::move(op)), renamed);
    }
    const int result = computed[definition.value] = renamed[definition.result];
    if (std::ranges::count(outputs, definition.value) == 0) continue;
    stores.push_back({{.kind = InstrKind::store,
                       .dtype = graph.type(definition.value).dtype,
                       .operands = {result},
                       .buffer = definition.value},
                      std::move(definition.address)});
  }
  std::ranges::move(stores, std::back_inserter(flat.ops));
  return flat;
}

class Emitter {
 public:
  Emitter(const ir::Graph& graph, const std::vector<FlatNest>& flats, const Sizes& sizes)
      : graph_(graph), flats_(flats), sizes_(sizes) {}

  BoundKernel run() {
    for (const FlatNest& flat : flats_) {
      ir::Nest nest;
      for (const ir::Loop& axis : flat.axes) nest.loops.push_back({local(axis.extent), axis.reduction});
      for (const Op& op : flat.ops) nest.body.push_back(instruction(op));
      bound_.kernel.nests.push_back(std::move(nest));
    }
    bound_.kernel.scalars = static_cast<std::int32_t>(bound_.scalars.size());
    return std::move(bound_);
  }

 private:
  ir::Instr instruction(const Op& op) {
    ir::Instr instr = op.instr;
    Expr index = op.index.expr();
    if (touches_memory(op)) {
      instr.buffer = buffer_for(op);
      index = index - bound_.operands[instr.buffer].offset;
    }
    instr.index = op.test == Test::none ? local(index) : Expr::apply(Fn::le, {0, local(index)});
    return instr;
  }

  /// The part of a tensor that the kernel reads, where that is a constant. Leaving out the rest lets equal work on
  /// different slices share a kernel.
  std::optional<ir::Range> part_read(ir::ValueId value) const {
    const auto span = graph_.type(value).span().constant();
    ir::Range part{.lower = INT64_MAX, .upper = 0};
    for (const FlatNest& flat : flats_) {
      for (const Op& op : flat.ops) {
        if (!touches_memory(op) || op.instr.buffer != value) continue;
        const auto bounds = bounds_of(op.index, flat.axes, sizes_);
        if (!span || op.instr.mask || !bounds || !bounds->lower.is_constant() || !bounds->upper.is_constant())
          return {};
        part = {std::min(part.lower, bounds->lower.value()), std::max(part.upper, bounds->upper.value())};
      }
    }
    return part.lower >= 0 && part.lower <= part.upper && part.upper < *span ? std::optional(part) : std::nullopt;
  }

  std::int32_t buffer_for(const Op& op) {
    const ir::ValueId value = op.instr.buffer;
    const auto at = std::ranges::find(bound_.operands, value, &Operand::value) - bound_.operands.begin();
    if (at == std::ssize(bound_.operands)) {
      const bool written = op.is(InstrKind::store);
      const auto part = written ? std::nullopt : part_read(value);
      const Expr elements = part ? part->upper - part->lower + 1 : local(graph_.type(value).span());
      bound_.operands.push_back({value, part ? part->lower : 0});
      bound_.kernel.buffers.push_back({op.instr.dtype, written, elements, graph_.type(value).on_host});
    }
    return static_cast<std::int32_t>(at);
  }

  Expr local(const Expr& expr) { return in_scalars(expr, bound_.scalars); }

  const ir::Graph& graph_;
  const std::vector<FlatNest>& flats_;
  const Sizes& sizes_;
  BoundKernel bound_;
};

}  // namespace

BoundKernel emit_kernel(const ir::Graph& graph, Cluster cluster, std::span<const ir::ValueId> outputs,
                        const Sizes& sizes) {
  FlatNest whole = join_definitions(graph, std::move(cluster), outputs);
  simplify(whole, sizes);
  std::vector<FlatNest> flats = cut_at_seams(std::move(whole), sizes);
  for (FlatNest& flat : flats) arrange_loops(flat, sizes);
  return Emitter(graph, flats, sizes).run();
}

}  // namespace fxfarm::kernels
