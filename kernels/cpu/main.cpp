// Run by the build: compiles the routines for every target, and writes the source file that holds their objects.
#include <fmt/format.h>
#include <fmt/os.h>

#include "kernels/cpu/built_routines.hpp"
#include "kernels/cpu/routines/attention.hpp"
#include "kernels/cpu/routines/multiply.hpp"
#include "kernels/cpu/routines/packing.hpp"
#include "kernels/cpu/routines/product.hpp"
#include "kernels/cpu/routines/widening.hpp"
#include "kernels/cpu/tiles.hpp"

namespace fxfarm::kernels::products {
namespace {

template <class Routine>
std::string entry_of(ir::Target target) {
  Builder b(target, Routine::symbol);
  Routine::define(b, words_of_caller(b));
  std::string escaped;
  for (const unsigned char byte : b.object().data) escaped += fmt::format("\\{:o}", byte);
  return fmt::format("    {{ir::Target::{}, \"{}\", \"{}\"sv}},\n", ir::name_of(target), Routine::symbol, escaped);
}

template <class... Routines>
std::string entries_of() {
  std::string entries;
  for (const ir::TargetInfo& row : ir::target_table) {
    if (row.device == ir::Device::cpu) ((entries += entry_of<Routines>(row.target)), ...);
  }
  return entries;
}

void write_source(const char* path) {
  // Each comes before those that it calls.
  const std::string entries =
      entries_of<AttentionForward, FlexAttentionForward, AttentionBackward, FewQueries, BlockedProduct, DotProducts,
                 WeightedRows, Multiply, MultiplyPairs, MultiplyIntegers, MultiplyHalves, MultiplyQuads, MultiplyGroups,
                 WidenLines, UnpackNibbles, CopyPanels, TransposePanels, codegen::TransposeSquare>();
  fmt::output_file(path).print(R"(#include "kernels/cpu/built_routines.hpp"
namespace fxfarm::kernels::products {{
std::span<const BuiltRoutine> built_routines() {{
  using namespace std::string_view_literals;
  static constexpr BuiltRoutine routines[]{{
{}  }};
  return routines;
}}
}}
)",
                               entries);
}

}  // namespace

// Never called here, but the linker may take its caller from the library for the sake of an inline function.
std::span<const BuiltRoutine> built_routines() { return {}; }

}  // namespace fxfarm::kernels::products

int main(int count, char** arguments) try {
  if (count != 2) throw std::invalid_argument("give the file to write");
  fxfarm::kernels::products::write_source(arguments[1]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "cannot build the routines: %s\n", error.what());
  return 1;
}
