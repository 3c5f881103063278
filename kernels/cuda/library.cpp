// Joins entries into a library, and finds them in one. ir/loops/grids.hpp has the layout.
#include <fmt/core.h>

#include "ir/error.hpp"
#include "kernels/cuda/backend.hpp"

namespace fxfarm::kernels::cuda {
namespace {

/// The first version of PTX that knows sm_90. Every driver of CUDA 12 and later takes it.
std::string header_for(ir::Target target) {
  return fmt::format(".version 7.8\n.target {}\n.address_size 64\n", ir::info(target).processor);
}

}  // namespace

ir::Bytes link(std::span<const ir::Bytes> objects, ir::Target target) {
  ir::Bytes library{header_for(target)};
  for (const ir::Bytes& object : objects) library.data += object.data;
  return library;
}

std::string disassemble(const ir::Bytes& library, const std::string& symbol, ir::Target target) {
  const std::string& text = library.data;
  const std::string mark = fmt::format("{}{}_", ir::entry_mark, symbol);
  const std::size_t begin = text.find(mark);
  if (begin == std::string::npos) throw ir::Error(ir::ErrorKind::invalid, "the library lacks the kernel " + symbol);
  const std::size_t end = text.find(ir::entry_mark, text.rfind(mark) + 1);
  return header_for(target) + text.substr(begin, end - begin);
}

}  // namespace fxfarm::kernels::cuda
