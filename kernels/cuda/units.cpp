// From the number of a unit to its place in a nest.
#include "kernels/codegen/index.hpp"
#include "kernels/cuda/emitters.hpp"

namespace fxfarm::kernels::cuda {

Counter::Counter(const Scope& scope, const Expr& bound)
    : scope_(scope),
      dtype_(codegen::narrowest_index_dtype({0, scope.flow().range(bound).upper}) == DType::int32 ? DType::uint32
                                                                                                  : DType::uint64) {}

Values coordinates_of(const Scope& scope, const Walk& walk, const Value& unit) {
  const Counter count(scope, walk.units());
  Values coordinates(walk.loops.size());
  Value rest = count(unit);
  for (std::size_t k = coordinates.size(); k-- > 0;) {
    // No thread gets here if an extent is zero, but a division by a constant zero would be folded to nonsense.
    const Value extent = count(walk.extents[k] == 0 ? 1 : walk.extents[k]);
    const Value quotient = k == 0 ? count(Expr(0)) : rest / extent;
    coordinates[k] = convert(k == 0 ? rest : rest - quotient * extent, DType::int64);
    rest = quotient;
  }
  return coordinates;
}

Scope enter(Scope scope, const Walk& walk, const Values& coordinates) {
  for (std::size_t k = 0; k < walk.loops.size(); ++k) {
    const bool is_vector = k + 1 == walk.loops.size() && walk.lanes > 1;
    scope = is_vector ? scope.across(walk.loops[k], coordinates[k] * walk.lanes, walk.lanes, {})
                      : scope.at(walk.loops[k], coordinates[k]);
  }
  return scope;
}

Instrs without_stores(const Dataflow& flow, const Instrs& instrs) {
  return codegen::filtered(instrs, [&](int k) { return flow[k].kind != ir::InstrKind::store; });
}

void store_if(const Scope& scope, const Instrs& wanted, const Value& condition) {
  const Instrs stores = codegen::filtered(wanted, [&](int k) { return scope.flow()[k].kind == ir::InstrKind::store; });
  const auto emit = [&] { Scope(scope).advance(stores); };
  if (stores.empty()) return;
  condition.is_none() ? emit() : scope.builder().when(condition, emit);
}

}  // namespace fxfarm::kernels::cuda
