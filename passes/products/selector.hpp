// Puts products into a graph, and keeps the reason where it does not.
#pragma once

#include <map>
#include <string>

#include "kernels/products/contraction.hpp"
#include "kernels/products/tiling.hpp"
#include "passes/constants.hpp"
#include "passes/tensor.hpp"

namespace fxfarm::passes {

/// Null if all tensors of `node` are plain, have one dtype that products take and sizes that are known on entry, and no
/// hint asks for ATen's bits.
const char* obstacle_to_product(const ir::Graph& graph, const ir::Node& node, const kernels::Sizes& sizes);

/// The same, in float32. Only there may weights be transformed, which a half type would round once more.
bool is_plain_float32(const ir::Graph& graph, const ir::Node& node, const kernels::Sizes& sizes);

inline constexpr const char* has_library = "ATen has instructions for its dtype on this processor";

/// What the client's processor has for products of a dtype.
enum class Instructions : std::uint8_t { none, avx512, amx };

class Selector : public Rewriter {
 public:
  Selector(ir::Graph& graph, const PassContext& context);

  /// Whether a node or an output of the graph as it was reads the value.
  bool is_read(ir::ValueId value) const { return is_read_.at(value); }
  const kernels::Sizes& sizes() const { return sizes_; }
  ir::Target target() const { return target_; }
  Constants& constants() { return constants_; }
  Tensor tensor(const ir::Arg& value) const { return {emitter_, value}; }

  /// A product that has been chosen and is yet to be added, or a decline. `second` is its second operand, and
  /// `first` the dtype of its first, where that may differ.
  std::optional<ir::Product> choose(kernels::products::Contraction contraction, const ir::Type& result,
                                    const ir::Arg& second, std::optional<ir::DType> first = {});
  /// Its operands may be narrower than the sums, and so may `result`.
  void define_product(const std::string& name, ir::Product product, std::array<ir::ValueId, 2> operands,
                      ir::ValueId result);
  /// Has `define_wide` define a value in the dtype of sums, and rounds that to `result`.
  void round_once(ir::ValueId result, const std::function<void(ir::ValueId wide)>& define_wide);
  /// What `convert` gives, which runs once for a value and a dtype. Products of one input then still share it.
  Tensor converted(const ir::Arg& value, ir::DType dtype, const std::function<Tensor()>& convert);
  /// A tensor with the same strides, in the dtype of sums.
  Tensor widened(const ir::Arg& value);
  Instructions instructions_for(ir::DType dtype) const;
  /// Whether ATen is known to be quicker at `a @ b` in float32 on the client's processor.
  bool loses_to_library(const ir::Arg& a, const ir::Arg& b) const;

  /// What ATen makes of the probe of `ir::Nibbles`. It is added once.
  ir::ValueId nibble_probe();

  /// Says why work is left to ATen, and returns false.
  bool decline(const char* reason);
  /// The reason since the last call, or null.
  const char* take_reason() { return std::exchange(reason_, nullptr); }

 private:
  /// Copies `right` into panels, and makes `factor` speak of those.
  ir::ValueId prepack(ir::ValueId right, ir::Factor& factor);

  std::vector<std::int64_t> samples_;
  Emitter emitter_;
  kernels::Sizes sizes_;
  ir::Target target_;
  const ir::CallState& state_;
  Constants constants_;
  std::vector<bool> is_read_;
  std::map<std::pair<ir::ValueId, ir::DType>, ir::ValueId> converted_;
  std::optional<ir::ValueId> nibble_probe_;
  const char* reason_ = nullptr;
};

inline ir::Type with_dtype(ir::Type type, ir::DType dtype) {
  type.dtype = dtype;
  return type;
}

/// Each returns false, and adds nothing that is used, if it leaves the whole node to ATen.
bool replace_plain_product(Selector& rewriter, const ir::Node& node);
bool replace_product_with_addend(Selector& rewriter, const ir::Node& node);
bool replace_integer_product(Selector& rewriter, const ir::Node& node);
bool replace_product_with_scales(Selector& rewriter, const ir::Node& node);
bool replace_product_of_nibbles(Selector& rewriter, const ir::Node& node);
bool replace_convolution(Selector& rewriter, const ir::Node& node);
bool replace_convolution_backward(Selector& rewriter, const ir::Node& node);

}  // namespace fxfarm::passes
