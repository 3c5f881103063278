// Loops along the first dimension of some tensors. In a plan each is a `loop` step that has the op's name.
#pragma once

#include <string_view>

#include "ir/arg.hpp"

namespace fxfarm::ir {

/// ([carried…], [sliced…], [further operands…]) with one region, which takes the carried values, a slice of each sliced
/// tensor and the further operands. It gives the next carried values and then any others. The results are the last
/// carried values, and then the others of all turns, stacked. Without carried values it is a map.
inline constexpr std::string_view scan_op = "fxfarm.scan";

/// ([sliced…], [further operands…]) with one region, which takes some slices of each sliced tensor, as many later ones
/// of each, and the further operands. It combines each earlier slice with its later one. Their number is a symbol of
/// the region's own. The results hold each slice combined with all before it.
inline constexpr std::string_view associative_scan_op = "fxfarm.associative_scan";

inline bool is_scan(std::string_view op) { return op == scan_op || op == associative_scan_op; }

/// What is wrong with the numbers of arguments, results, and inputs and outputs of the region; or null.
const char* fault_of_scan(std::string_view op, const ArgList& args, std::size_t results, std::size_t region_inputs,
                          std::size_t region_outputs);

}  // namespace fxfarm::ir
