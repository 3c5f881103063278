// A short run of each fuzz target that needs no libFuzzer, and is the same every time.
#include <catch2/catch.hpp>
#include <random>

#include "fuzz/targets.hpp"
#include "ir/error.hpp"

namespace {

constexpr int inputs_a_seed = 5000;

std::string mutated(std::string bytes, std::mt19937& random) {
  const auto below = [&](std::size_t bound) { return random() % bound; };
  for (std::size_t edits = 1 + below(3); edits > 0 && !bytes.empty(); --edits) {
    const std::size_t at = below(bytes.size());
    switch (below(4)) {
      case 0: bytes[at] = static_cast<char>(random()); break;
      case 1: bytes[at] = static_cast<char>(bytes[at] ^ (1 << below(3))); break;
      case 2: bytes.erase(at, below(8)); break;
      default: bytes.insert(at, bytes.substr(below(bytes.size()), below(16)));
    }
  }
  return bytes;
}

}  // namespace

TEST_CASE("mutated inputs are read, or refused with an error") {
  for (const fxfarm::fuzz::Target& target : fxfarm::fuzz::targets()) {
    CAPTURE(target.name);
    std::mt19937 random(1);
    std::size_t refused = 0;
    for (const std::string& seed : target.seeds) {
      REQUIRE_NOTHROW(target.read(seed));
      for (int i = 0; i < inputs_a_seed; ++i) {
        try {
          target.read(mutated(seed, random));
        } catch (const fxfarm::ir::Error&) {
          ++refused;
        }
      }
    }
    CHECK(refused > 0);
    CHECK(refused < target.seeds.size() * inputs_a_seed);
  }
}
