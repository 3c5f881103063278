#include "passes/products/selector.hpp"

#include <algorithm>
#include <utility>

#include "ir/ops.hpp"
#include "kernels/products/epilogue.hpp"
#include "kernels/products/product_op.hpp"
#include "kernels/products/tiling.hpp"

namespace fxfarm::passes {

using namespace kernels;
using namespace kernels::products;

namespace {

/// On a Skylake, ATen's matrix library wins at 1024 x 1024 x 1024, is level at 197 x 1000 x 385, and loses at 128 rows.
constexpr int shortest_side_for_intels_library = 512;

/// Beside half types, attention keeps these in float32.
bool may_be_wider(const ir::Node& node, ir::ValueId value) {
  const auto is = [&](std::string_view operand) {
    return node.takes(operand) && node.arg(operand) == ir::Arg(ir::Ref{value});
  };
  return is("attn_mask") || is("logsumexp") ||
         (node.takes("query") && !node.takes("grad") && value == node.results.at(1));
}

}  // namespace

const char* obstacle_to_product(const ir::Graph& graph, const ir::Node& node, const Sizes& sizes) {
  if (node.origin.is_exact()) return "a hint asks for ATen's own bits";
  std::optional<ir::DType> common;
  for (const auto& values : {ir::operands_of(node), node.results}) {
    for (const ir::ValueId value : values) {
      const ir::Type& type = graph.type(value);
      if (type.kind == ir::TypeKind::none) continue;
      if (!type.is_tensor() || type.is_foreign()) return "an operand is no plain tensor";
      if (sizes.data_dependent(type)) return "a size depends on data";
      // The rules for bytes check their own dtypes.
      if (node.takes("bytes") || (type.dtype == sum_dtype && may_be_wider(node, value))) continue;
      if (!is_summed_as_float(type.dtype)) return "it is not in float32 or a half type";
      if (std::exchange(common, type.dtype).value_or(type.dtype) != type.dtype) return "its dtypes differ";
    }
  }
  return nullptr;
}

bool is_plain_float32(const ir::Graph& graph, const ir::Node& node, const Sizes& sizes) {
  return obstacle_to_product(graph, node, sizes) == nullptr && graph.type(node.results.at(0)).dtype == sum_dtype;
}

Selector::Selector(ir::Graph& graph, const PassContext& context)
    : Rewriter(graph),
      samples_(context.program.samples()),
      emitter_{*this, nullptr, samples_, context.program.symbols},
      sizes_(context.program.symbols),
      target_(context.target),
      state_(context.state),
      constants_(constants_of(graph, context)),
      is_read_(graph.types.size()) {
  for (const ir::ValueId output : ir::values_in(graph.outputs)) is_read_[output] = true;
  for (const ir::Node& node : graph.nodes) {
    for (const ir::ValueId operand : ir::operands_of(node)) is_read_[operand] = true;
  }
}

bool Selector::decline(const char* reason) {
  reason_ = reason;
  return false;
}

std::optional<ir::Product> Selector::choose(Contraction contraction, const ir::Type& result, const ir::Arg& second,
                                            std::optional<ir::DType> first) {
  const ir::DType stored = type(second.value()).dtype;
  const bool sums_integers = ir::is_integer(result.dtype);
  if (sums_integers || first == ir::DType::int16) contraction.multiplicand = ir::Multiplicand::integer_pairs;
  // Packed panels are float32, and no widened copy of a weight is kept.
  const bool may_prepack = constants_.contains(second.value()) && stored == sum_dtype;
  auto [product, reason] =
      choose_product(contraction, result, sizes_, target_, may_prepack ? std::optional(1) : std::nullopt);
  if (!product) decline(reason);
  // ATen would need a widened copy of a weight that is narrower than the result.
  const Instructions instructions =
      stored == result.dtype || sums_integers ? instructions_for(stored) : Instructions::none;
  if (!product || instructions == Instructions::none || sizes_.at_most(size_of(product->left.outer), most_dot_rows))
    return std::move(product);

  // Widening would now lose to ATen.
  product.reset();
  if (instructions == Instructions::avx512 && first.value_or(stored) == stored && stored != ir::DType::uint8) {
    contraction.multiplicand = sums_integers ? ir::Multiplicand::int8_quads : ir::Multiplicand::bfloat16_pairs;
    product = choose_product(contraction, result, sizes_, target_, std::nullopt).product;
  }
  if (!product) decline(has_library);
  return std::move(product);
}

bool Selector::loses_to_library(const ir::Arg& a, const ir::Arg& b) const {
  const auto is_large = [&](const ir::Arg& factor) {
    const ir::Type& matrix = type(factor);
    const auto is_long = [&](const ir::Expr& size) { return sizes_.at_most(shortest_side_for_intels_library, size); };
    return matrix.dtype == sum_dtype && matrix.rank() >= 2 &&
           std::ranges::all_of(std::span(matrix.sizes).last(2), is_long);
  };
  // The library packs a frozen weight on each call.
  return state_.settings.contains(ir::float32_instructions) && is_large(a) && is_large(b) &&
         !constants_.contains(b.value());
}

Instructions Selector::instructions_for(ir::DType dtype) const {
  if (!is_byte(dtype) && dtype != ir::DType::bfloat16) return Instructions::none;
  const auto setting = state_.settings.find(is_byte(dtype) ? ir::byte_instructions : ir::bfloat16_instructions);
  if (setting == state_.settings.end()) return Instructions::none;
  return setting->second == "amx" ? Instructions::amx : Instructions::avx512;
}

void Selector::define_product(const std::string& name, ir::Product product, std::array<ir::ValueId, 2> operands,
                              ir::ValueId result) {
  if (product.form == ir::ProductForm::packed_columns) {
    ir::ValueId& right = operands.at(product.rights[0].buffer);
    right = prepack(right, product.rights[0]);
  }
  // Such as the windows of a convolution, which would be widened many times over.
  const ir::Factor& lines = lines_of(product);
  if (product.multiplicand == ir::Multiplicand::floats && !is_consecutive(lines.depth) &&
      !is_consecutive(lines.outer)) {
    operands.at(lines.buffer) = widened(ir::Ref{operands.at(lines.buffer)}).arg().value();
  }
  round_once(result,
             [&](ir::ValueId sums) { define(std::string(product_op), product_args(operands, name, product), {sums}); });
}

void Selector::round_once(ir::ValueId result, const std::function<void(ir::ValueId)>& define_wide) {
  const ir::Type narrow = type(result);
  if (!ir::is_half(narrow.dtype)) return define_wide(result);
  const ir::ValueId wide = declare(with_dtype(narrow, sum_dtype));
  define_wide(wide);
  define("aten._to_copy.default", {ir::Ref{wide}, narrow.dtype, {}, {}, {}, false, {}}, {result});
}

Tensor Selector::converted(const ir::Arg& value, ir::DType dtype, const std::function<Tensor()>& convert) {
  const std::pair key(value.value(), dtype);
  if (!converted_.contains(key)) converted_[key] = convert().arg().value();
  return {emitter_, converted_[key]};
}

Tensor Selector::widened(const ir::Arg& value) {
  const ir::Type narrow = type(value);
  if (narrow.dtype == sum_dtype) return tensor(value);
  return converted(value, sum_dtype, [&] {
    const bool is_dense = ir::is_dense(narrow);
    const Tensor whole = is_dense ? tensor(value) : as_strided(tensor(value), {narrow.span()}, {1});
    const Tensor wide = passes::emit(emitter_, "aten._to_copy.default", {whole.arg(), sum_dtype, {}, {}, {}, false, {}},
                                     {.dtype = sum_dtype, .sizes = whole.sizes(), .strides = whole.type().strides});
    return is_dense ? wide : as_strided(wide, narrow.sizes, narrow.strides);
  });
}

ir::ValueId Selector::nibble_probe() {
  if (nibble_probe_) return *nibble_probe_;
  using ir::Nibbles;
  std::vector<std::int32_t> elements;
  for (int line = 0; line < Nibbles::probe_lines; ++line) {
    for (int k = 0; k < Nibbles::probe_depth; ++k) elements.push_back(Nibbles::probe_element(line, k));
  }
  const ir::Bytes bytes{{reinterpret_cast<const char*>(elements.data()), std::span(elements).size_bytes()}};
  const ir::Ref plain = add(std::string(ir::constant_op), {bytes},
                            ir::Type::contiguous(ir::DType::int32, {Nibbles::probe_lines, Nibbles::probe_depth}));
  return nibble_probe_.emplace(
      emit("aten._convert_weight_to_int4pack_for_cpu.default", {plain, 1},
           ir::Type::contiguous(ir::DType::uint8, {Nibbles::probe_lines, Nibbles::probe_depth / 2})));
}

ir::ValueId Selector::prepack(ir::ValueId right, ir::Factor& factor) {
  const auto dense = [](ir::Shape sizes) { return ir::Type::contiguous(sum_dtype, std::move(sizes)); };
  const int width = tiling_for(target_).panel_width();
  const ir::Expr batches = size_of(factor.batch);
  const ir::Expr columns = size_of(factor.outer);
  const ir::Expr depth = size_of(factor.depth);
  const ir::Expr panels = ir::ceil_div(columns, width);
  const ir::Arg contiguous = ir::Tagged{"memory_format", {"contiguous_format"}};

  ir::Shape sizes;
  ir::Shape strides;
  for (const ir::ProductAxis* axis : {&factor.batch, &factor.outer, &factor.depth}) {
    for (const ir::StridedRange& range : *axis) {
      sizes.push_back(range.extent);
      strides.push_back(range.stride);
    }
  }
  ir::Ref matrix = {as_strided(tensor(ir::Ref{right}), sizes, strides).arg().value()};
  if (!ir::is_contiguous(type(matrix))) matrix = add("aten.clone.default", {matrix, contiguous}, dense(sizes));
  matrix = {as_strided(tensor(matrix), {batches, columns, depth}, {columns * depth, depth, 1}).arg().value()};
  if (panels * width != columns) {
    matrix = add("aten.constant_pad_nd.default", {matrix, ir::Shape{0, 0, 0, panels * width - columns}, 0},
                 dense({batches, panels * width, depth}));
  }
  const ir::Shape packed{batches * panels, depth, width};
  const ir::Ref unpacked = {as_strided(tensor(matrix), packed, {depth * width, 1, depth}).arg().value()};
  factor.batch = {{batches, panels * depth * width}};
  factor.outer = {{columns, 1}};
  factor.depth = {{depth, width}};
  return add("aten.clone.default", {unpacked, contiguous}, dense(packed)).id;
}

}  // namespace fxfarm::passes
