// Moves instructions from one nest into another.
#pragma once

#include <span>

#include "ir/loops/kernel.hpp"

namespace fxfarm::kernels {

/// Appends `instr` to `nest`, and gives its number there. Those before it have got the `numbers`. If there is a
/// `point`, it holds each loop of the old nest in terms of the new one's.
std::int32_t append_moved(ir::Nest& nest, ir::Instr instr, std::span<const std::int32_t> numbers,
                          const ir::Shape* point = nullptr);

}  // namespace fxfarm::kernels
