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
  if (const auto& quantisation = factor.quantisation) {
    items.insert(items.end(), {quantisation->dtype, quantisation->group, ir::Ref{quantisation->scales}});
    if (quantisation->zeros) items.emplace_back(ir::Ref{*quantisation->zeros});
  }
  return items;
}

ir::Factor decode_factor(const ir::Arg& arg, const ir::ArgList& operands) {
  const ir::ArgList& items = arg.list();
  ir::Factor factor{operands.at(items.at(0).integer()).value(), items.at(1).expr(), decode_axis(items.at(2)),
                    decode_axis(items.at(3)), decode_axis(items.at(4))};
  if (items.size() > 5) factor.quantisation = {items[5].dtype(), items.at(6).expr(), items.at(7).value()};
  if (items.size() > 8) factor.quantisation->zeros = items[8].value();
  return factor;
}

}  // namespace

ir::ArgList product_args(const std::array<ir::ValueId, 2>& operands, const std::string& name,
                         const ir::Product& product) {
  return {ir::Ref{operands[0]}, ir::Ref{operands[1]},        name, std::string(ir::name_of(product.form)),
          encode(product.left), encode(product.rights.at(0))};
}

ir::Product product_of(const ir::ArgList& args) {
  const auto form = ir::enum_named<ir::ProductForm>(args.at(3).text());
  if (!form) throw ir::Error(ir::ErrorKind::invalid, "a product has the unknown form " + args[3].text());
  return {*form, decode_factor(args.at(4), args), {decode_factor(args.at(5), args)}};
}

}  // namespace fxfarm::kernels::products
