#include "cli/assembly.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <fstream>

#include "ir/plan/plan.hpp"
#include "kernels/backend.hpp"
#include "messages/codec.hpp"

namespace fxfarm::cli {
namespace {

/// The part of an artifact that all its versions share.
struct MachineCode {
  ir::Target target = ir::default_target;
  std::vector<ir::KernelEntry> kernels;
  ir::Bytes library;
  FXFARM_FIELDS(MachineCode, target, kernels, library);
};

}  // namespace

std::vector<Listing> listings_of(std::string_view artifact) {
  const auto code = messages::decode<MachineCode>(artifact);
  const kernels::Backend& backend = kernels::backend_of(code.target);
  std::vector<Listing> listings;
  for (const ir::KernelEntry& kernel : code.kernels) {
    listings.push_back(
        {kernel.name, kernel.symbol, backend.disassemble(code.library, kernel.symbol, code.target), backend.extension});
  }
  return listings;
}

void write_assembly(std::string_view artifact, const std::filesystem::path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error)
    throw ir::Error(ir::ErrorKind::usage,
                    fmt::format("cannot make the folder {}: {}", folder.string(), error.message()));
  for (const auto& [name, symbol, text, extension] : listings_of(artifact)) {
    std::string stem = name + "-" + symbol.substr(symbol.find('_') + 1);
    std::ranges::replace_if(stem, [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '-'; }, '_');
    const std::filesystem::path file = folder / (stem + extension);
    if (!(std::ofstream(file) << text << std::flush)) {
      throw ir::Error(ir::ErrorKind::usage,
                      fmt::format("cannot write {}: {}", file.string(), std::generic_category().message(errno)));
    }
  }
}

}  // namespace fxfarm::cli
