#include "kernels/lowering/scatters.hpp"

#include <algorithm>

#include "ir/ops.hpp"
#include "kernels/lowering/rules.hpp"

namespace fxfarm::kernels {
namespace {

Expr address_without(Type type, int dim) {
  type.strides[dim] = 0;
  return address_in(type, type.rank());
}

class Reader {
 public:
  Reader(const ir::Step& call, const std::vector<Type>& types, const Sizes& sizes)
      : args_(call.args),
        types_(types),
        sizes_(sizes),
        scatter_{.target = call.view ? args_[0].value() : call.results[0]},
        self_(types[scatter_.target]) {}

  /// (self, dim, index, src or value)
  std::optional<Scatter> by_element(bool adds) {
    const Type& index = type_of(args_[2]);
    const Arg& values = args_[3];
    if (self_.rank() == 0 || index.rank() != self_.rank() || index.dtype != DType::int64) return std::nullopt;
    if (values.is_value() && type_of(values).rank() != self_.rank()) return std::nullopt;
    const int dim = ir::wrap_dim(args_[1].integer(), self_.rank());
    for (int d = 0; d < self_.rank(); ++d) {
      if (d != dim && !sizes_.at_most(index.sizes[d], self_.sizes[d])) return std::nullopt;
      if (values.is_value() && !sizes_.at_most(index.sizes[d], type_of(values).sizes[d])) return std::nullopt;
    }
    scatter_.domain = index.sizes;
    scatter_.target_address = address_without(self_, dim);
    scatter_.lookups = {{args_[2].value(), address_in(index, index.rank()), dim}};
    return finish(values, adds);
  }

  /// (self, dim, index, source)
  std::optional<Scatter> by_slice(bool adds) {
    const Type& index = type_of(args_[2]);
    if (self_.rank() == 0 || index.rank() != 1 || (!adds && index.dtype != DType::int64)) return std::nullopt;
    const int dim = ir::wrap_dim(args_[1].integer(), self_.rank());
    scatter_.domain = self_.sizes;
    scatter_.domain[dim] = index.sizes[0];
    if (type_of(args_[3]).sizes != scatter_.domain) return std::nullopt;
    scatter_.target_address = address_without(self_, dim);
    scatter_.lookups = {{args_[2].value(), address_in(index, dim + 1), dim}};
    return finish(args_[3], adds);
  }

  /// (self, indices, values), where the indices are of adjacent dimensions.
  std::optional<Scatter> by_subscript(bool adds) {
    const ir::ArgList& indices = args_[1].list();
    const auto begin = std::ranges::find_if(indices, &Arg::is_value);
    const auto end = std::find_if_not(begin, indices.end(), std::mem_fn(&Arg::is_value));
    if (begin == end || std::any_of(end, indices.end(), std::mem_fn(&Arg::is_value)) ||
        std::ssize(indices) > self_.rank())
      return std::nullopt;
    ir::Shape spanned;
    for (const Arg& index : std::span(begin, end)) {
      const ir::Shape& own = type_of(index).sizes;
      if (own.size() > spanned.size()) spanned.insert(spanned.begin(), own.size() - spanned.size(), 1);
      std::transform(own.rbegin(), own.rend(), spanned.rbegin(), spanned.rbegin(),
                     [](const Expr& size, const Expr& known) { return known == 1 ? size : known; });
    }

    const auto first = static_cast<int>(begin - indices.begin());
    Type walked = self_;
    const auto replace_indexed = [&](ir::Shape& shape, const ir::Shape& by) {
      shape.insert(shape.erase(shape.begin() + first, shape.begin() + (end - indices.begin())), by.begin(), by.end());
    };
    replace_indexed(walked.sizes, spanned);
    replace_indexed(walked.strides, ir::Shape(spanned.size()));
    scatter_.domain = walked.sizes;
    scatter_.target_address = address_in(walked, walked.rank());
    scatter_.wraps = true;
    for (int dim = first; const Arg& index : std::span(begin, end)) {
      if (!fits(type_of(index), spanned)) return std::nullopt;
      scatter_.lookups.push_back(
          {index.value(), address_in(type_of(index), first + static_cast<int>(spanned.size())), dim++});
    }
    if (args_[2].is_value() && !fits(type_of(args_[2]), scatter_.domain)) return std::nullopt;
    return finish(args_[2], adds);
  }

 private:
  const Type& type_of(const Arg& arg) const { return types_[arg.value()]; }

  bool fits(const Type& type, const ir::Shape& shape) const {
    return type.rank() <= std::ssize(shape) && broadcasts_to(type, shape, sizes_);
  }

  std::optional<Scatter> finish(const Arg& values, bool adds) {
    const auto is_usable = [&](const Scatter::Lookup& lookup) {
      const DType dtype = types_[lookup.indices].dtype;
      return (dtype == DType::int64 || dtype == DType::int32) && sizes_.at_most(1, self_.sizes[lookup.dim]);
    };
    const bool has_atomic_add = ir::byte_size(self_.dtype) >= 4 || ir::is_half(self_.dtype);
    if (!std::ranges::all_of(scatter_.lookups, is_usable) || (adds && !has_atomic_add)) return std::nullopt;
    if (values.is_value() ? type_of(values).dtype != self_.dtype : !converts(values, self_.dtype)) return std::nullopt;
    scatter_.values = values;
    scatter_.adds = adds;
    if (values.is_value())
      scatter_.values_address = address_in(type_of(values), static_cast<int>(scatter_.domain.size()));
    return scatter_;
  }

  const ir::ArgList& args_;
  const std::vector<Type>& types_;
  const Sizes& sizes_;
  Scatter scatter_;
  const Type& self_;
};

}  // namespace

Expr address_in(const Type& type, int end) {
  Expr address = 0;
  for (int dim = 0; dim < type.rank(); ++dim) {
    if (type.sizes[dim] != 1) address = address + type.strides[dim] * Expr::loop(end - type.rank() + dim);
  }
  return address;
}

std::optional<Scatter> as_scatter(const ir::Step& call, const std::vector<Type>& types, const Sizes& sizes) {
  const auto is_plain = [&](ValueId id) {
    const Type& type = types[id];
    return type.is_tensor() && !type.is_foreign() && ir::has_kernels(type.dtype) && !type.is_empty();
  };
  if (call.kind != ir::StepKind::call || !call.op.starts_with("aten.") || call.results.size() != 1 ||
      call.args.empty() || !call.args[0].is_value() || !is_plain(call.results[0]) ||
      !std::ranges::all_of(ir::values_in(call.args), is_plain)) {
    return std::nullopt;
  }
  std::string op = call.op;
  if (const std::size_t mark = op.rfind("_."); call.view && mark != std::string::npos) op.erase(mark, 1);
  Reader reader(call, types, sizes);
  if (op == "aten.scatter.src" || op == "aten.scatter.value") return reader.by_element(false);
  if (op == "aten.scatter_add.default") return reader.by_element(true);
  if (op == "aten.index_copy.default") return reader.by_slice(false);
  if (op == "aten.index_add.default" && call.args[4] == Arg(1)) return reader.by_slice(true);
  if (op != "aten.index_put.default") return std::nullopt;
  // Eager may sum a half type in float32 here, where its other scatters round after each term.
  const bool adds = call.args[3].boolean();
  return adds && ir::is_half(types[call.results[0]].dtype) ? std::nullopt : reader.by_subscript(adds);
}

}  // namespace fxfarm::kernels
