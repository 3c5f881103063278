// Puts a key into words, and says how two keys differ.
#pragma once

#include <string>
#include <vector>

#include "cache/key.hpp"

namespace fxfarm::cache {

messages::Description describe(const Key& key, const ir::Program& program);

/// Lines such as "input 0: size [8, 64] -> [16, 64]", causes before their consequences. Empty only for equal keys.
std::vector<std::string> differences(const messages::Description& from, const messages::Description& to);

/// The graph in a few words, such as "2 inputs, 5 ops: addmm, relu".
std::string summary_of(const ir::Program& program);

}  // namespace fxfarm::cache
