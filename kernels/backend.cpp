#include "kernels/backend.hpp"

#include "kernels/cpu/backend.hpp"
#include "kernels/cuda/backend.hpp"

namespace fxfarm::kernels {

const Backend& backend_of(ir::Target target) {
  // By `ir::Device`.
  static constexpr std::array backends{
      Backend{cpu::compile, [](const ir::Kernel&) { return std::vector<ir::KernelForm>(); }, cpu::link,
              cpu::disassemble, ".s"},
      Backend{cuda::compile, cuda::forms, cuda::link, cuda::disassemble, ".ptx"}};
  return backends.at(static_cast<std::size_t>(ir::info(target).device));
}

}  // namespace fxfarm::kernels
