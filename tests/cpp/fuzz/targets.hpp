// The readers of outside bytes. Each may throw an `ir::Error`; any other exception, a crash or a hang is a fault.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace fxfarm::fuzz {

struct Target {
  std::string_view name;
  void (*read)(std::string_view bytes);
  /// Valid inputs to start from.
  std::vector<std::string> seeds;
};

/// "message", "text" and "entry".
const std::vector<Target>& targets();

}  // namespace fxfarm::fuzz
