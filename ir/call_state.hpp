// What tracing depends on beside the graph. All of it is in the cache key.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ir/device.hpp"
#include "ir/dtype.hpp"
#include "ir/expr.hpp"

namespace fxfarm::ir {

struct InputState {
  bool requires_grad = false;
  bool is_leaf = true;
  /// A parameter or buffer, which the option `frozen` may treat as constant.
  bool is_parameter = false;
  /// The first input with the same storage, if that is an earlier one, and this one's distance from it in bytes.
  std::optional<std::int32_t> shares_storage_with;
  Expr byte_distance;
  /// Whatever else sets the tensor apart, in words: "conj", "neg", "inference", "storage offset 3", a subclass.
  std::vector<std::string> traits;
  FXFARM_FIELDS(InputState, requires_grad, is_leaf, is_parameter, shares_storage_with, byte_distance, traits);
};

/// Settings that say that the processor has instructions made for products of that dtype: "amx", which only ATen uses,
/// or else those of AVX-512. They shape the plan, whose code still runs on any processor of its target.
inline constexpr const char* byte_instructions = "mkldnn_byte_instructions";
inline constexpr const char* bfloat16_instructions = "mkldnn_bfloat16_instructions";
/// Likewise. It is "intel" where ATen's matrix library was made for the processor.
inline constexpr const char* float32_instructions = "mkldnn_float32_instructions";

struct CallState {
  /// One for each input of the Dynamo graph.
  std::vector<InputState> inputs;
  bool grad_enabled = false;
  DType default_dtype = DType::float32;
  /// On the CPU. That of a GPU is among the settings.
  bool autocast = false;
  DType autocast_dtype = DType::bfloat16;
  bool deterministic = false;
  bool flash_attention = true;
  /// Further PyTorch settings by name, each only while it differs from PyTorch's default.
  std::map<std::string, std::string> settings;
  /// The device on which the client runs the graph. Eager turns some calls into other ops there.
  Device device = Device::cpu;
  FXFARM_FIELDS(CallState, inputs, grad_enabled, default_dtype, autocast, autocast_dtype, deterministic,
                flash_attention, settings, device);
};

}  // namespace fxfarm::ir
