// Puts a key into words, and says how two keys differ.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "cache/keys/key.hpp"

namespace fxfarm::cache {

messages::Description describe(const Key& key, const ir::Program& program);

struct Difference {
  /// Those of the key's field. `field` is empty if the whole subject was added or removed.
  std::string subject;
  std::string field;
  /// Such as "x, input 0: size [8, 64] -> [16, 64]".
  std::string line;

  bool is_of_a_pass() const { return subject == "passes" || subject.starts_with("pass "); }
};

/// Causes come before their consequences. Empty only for keys that are equal but for reads that one of them lacks.
std::vector<Difference> differences(const messages::Description& from, const messages::Description& to);
std::vector<std::string> lines_of(std::span<const Difference> differences);

/// The graph in a few words, such as "2 inputs, 5 ops: addmm, relu".
std::string summary_of(const ir::Program& program);

}  // namespace fxfarm::cache
