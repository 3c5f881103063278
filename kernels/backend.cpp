#include "kernels/backend.hpp"

#include "kernels/cpu/backend.hpp"

namespace fxfarm::kernels {

const Backend& backend_of(ir::Target target) {
  // By `ir::Device`.
  static constexpr std::array backends{Backend{cpu::compile, cpu::link, cpu::disassemble}};
  return backends.at(static_cast<std::size_t>(ir::info(target).device));
}

}  // namespace fxfarm::kernels
