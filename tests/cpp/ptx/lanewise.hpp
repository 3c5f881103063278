// Turns a function of one lane's values into a handler for a warp.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "ptx/instruction.hpp"

namespace fxfarm::testing::ptx {

template <class T>
T from_bits(std::uint64_t bits) {
  if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<double>(bits);
  } else if constexpr (std::is_same_v<T, bool>) {
    return (bits & 1) != 0;
  } else {
    return static_cast<T>(bits);
  }
}

/// Signed integers are extended. Single precision keeps no NaN's payload, whereas double precision does.
template <class T>
std::uint64_t to_bits(T value) {
  if constexpr (std::is_same_v<T, float>) {
    return std::isnan(value) ? 0x7fff'ffff : std::bit_cast<std::uint32_t>(value);
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<std::uint64_t>(value);
  } else {
    return static_cast<std::uint64_t>(value);
  }
}

/// The low bits that make up an integer of `type`, extended to 64.
inline std::uint64_t extended(std::uint64_t bits, Type type) {
  const int unused = 64 - type.bits();
  return type.is_signed() ? static_cast<std::int64_t>(bits << unused) >> unused : bits << unused >> unused;
}

template <class... Operands, class Operation>
void apply_to_lanes(const Instruction& instruction, const Warp& warp, Mask mask, Operation operation) {
  [&]<std::size_t... index>(std::index_sequence<index...>) {
    const std::uint64_t* const inputs[] = {warp[instruction.inputs[index]].data()...};
    Lanes& output = warp[instruction.outputs[0]];
    const auto compute = [&](int lane) {
      output[lane] = to_bits(operation(from_bits<Operands>(inputs[index][lane])...));
    };
    if (mask != kAllLanes) return for_lanes(mask, compute);
    for (int lane = 0; lane < kWarpSize; ++lane) compute(lane);
  }(std::index_sequence_for<Operands...>{});
}

template <class Lambda, class Result, class... Operands>
Handler handler_of(Result (Lambda::*)(Operands...) const) {
  return [](const Instruction& instruction, const Warp& warp, Mask mask) {
    apply_to_lanes<Operands...>(instruction, warp, mask, Lambda{});
  };
}

template <class Lambda, class Result, class... Operands>
Handler handler_of(Result (Lambda::*)(const Instruction&, Operands...) const) {
  return [](const Instruction& instruction, const Warp& warp, Mask mask) {
    apply_to_lanes<Operands...>(instruction, warp, mask,
                                [&](Operands... operands) { return Lambda{}(instruction, operands...); });
  };
}

/// The lambda's parameters give the types of the inputs. It may take the instruction before them.
template <class Lambda>
Handler lanewise(Lambda) {
  return handler_of(&Lambda::operator());
}

/// Calls `choose` with a zero of the C++ type for a 16-, 32- or 64-bit integer `type`.
template <class Choose>
Handler for_integer_type(Type type, Choose choose) {
  if (type.bits() == 16) return type.is_signed() ? choose(std::int16_t{}) : choose(std::uint16_t{});
  if (type.bits() == 32) return type.is_signed() ? choose(std::int32_t{}) : choose(std::uint32_t{});
  return type.is_signed() ? choose(std::int64_t{}) : choose(std::uint64_t{});
}

}  // namespace fxfarm::testing::ptx
