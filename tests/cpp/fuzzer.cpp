// libFuzzer's entry points:  fuzzer --target=message CORPUS_DIRECTORY -max_total_time=600
#include <fmt/format.h>

#include <filesystem>
#include <fstream>
#include <span>

#include "fuzz/targets.hpp"
#include "ir/error.hpp"

namespace {

const fxfarm::fuzz::Target* chosen = nullptr;

void write_seeds(const std::filesystem::path& corpus) {
  std::filesystem::create_directories(corpus);
  int number = 0;
  for (const std::string& seed : chosen->seeds) std::ofstream(corpus / fmt::format("seed-{}", ++number)) << seed;
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  const std::span words(*argv, static_cast<std::size_t>(*argc));
  for (const auto& target : fxfarm::fuzz::targets()) {
    if (words.size() > 2 && words[1] == fmt::format("--target={}", target.name)) chosen = &target;
  }
  if (chosen == nullptr) {
    fmt::print(stderr, "usage: fuzzer --target=message|text|entry CORPUS_OR_INPUT [libFuzzer's flags]\n");
    std::exit(2);
  }
  if (!std::filesystem::is_regular_file(words[2])) write_seeds(words[2]);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  try {
    chosen->read({data, size});
  } catch (const fxfarm::ir::Error&) {
    return 0;  // a refusal, as it should be
  }
  return 0;
}
