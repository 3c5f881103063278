#include "kernels/products/product_op.hpp"

#include "ir/error.hpp"

namespace fxfarm::kernels::products {
namespace {

ir::Arg encode(const ir::ProductAxis& axis) {
  ir::ArgList ranges;
  for (const auto& [extent, stride] : axis) ranges.emplace_back(ir::Shape{extent, stride});
  return ranges;
}

ir::ProductAxis decode_axis(const ir::Arg& arg) {
  ir::ProductAxis axis;
  for (const ir::Arg& range : arg.list()) axis.push_back({range.list().at(0).expr(), range.list().at(1).expr()});
  return axis;
}

ir::Arg encode(const ir::Factor& factor) {
  ir::ArgList items{factor.buffer, factor.offset, encode(factor.batch), encode(factor.outer), encode(factor.depth)};
  if (const auto& bytes = factor.quantisation) {
    const ir::Arg zeros = bytes->zeros ? ir::Arg(ir::Ref{*bytes->zeros}) : ir::Arg();
    items.emplace_back(ir::ArgList{"bytes", bytes->dtype, bytes->group, ir::Ref{bytes->scales}, zeros});
  } else if (const auto& nibbles = factor.nibbles) {
    items.emplace_back(ir::ArgList{"nibbles", nibbles->group, ir::Ref{nibbles->table}, ir::Ref{nibbles->probe}});
  }
  return items;
}

ir::Factor decode_factor(const ir::Arg& arg, const ir::ArgList& operands) {
  const ir::ArgList& items = arg.list();
  ir::Factor factor{operands.at(items.at(0).integer()).value(), items.at(1).expr(), decode_axis(items.at(2)),
                    decode_axis(items.at(3)), decode_axis(items.at(4))};
  if (items.size() == 5) return factor;
  const ir::ArgList& format = items[5].list();
  if (format.at(0).text() == "nibbles") {
    factor.nibbles = {format.at(1).expr(), format.at(2).value(), format.at(3).value()};
  } else {
    factor.quantisation = {format.at(1).dtype(), format.at(2).expr(), format.at(3).value(),
                           format.at(4).is_none() ? std::nullopt : std::optional(format[4].value())};
  }
  return factor;
}

template <class Enum>
Enum decode_word(const ir::Arg& arg) {
  if (const auto known = ir::enum_named<Enum>(arg.text())) return *known;
  throw ir::Error(ir::ErrorKind::invalid, "a product has the unknown argument " + arg.text());
}

}  // namespace

ir::ArgList product_args(const std::array<ir::ValueId, 2>& operands, const std::string& name,
                         const ir::Product& product) {
  return {ir::Ref{operands[0]},
          ir::Ref{operands[1]},
          name,
          std::string(ir::name_of(product.form)),
          encode(product.left),
          encode(product.rights.at(0)),
          std::string(ir::name_of(product.multiplicand))};
}

ir::Product product_of(const ir::ArgList& args) {
  return {decode_word<ir::ProductForm>(args.at(3)),
          decode_factor(args.at(4), args),
          {decode_factor(args.at(5), args)},
          decode_word<ir::Multiplicand>(args.at(6))};
}

}  // namespace fxfarm::kernels::products
