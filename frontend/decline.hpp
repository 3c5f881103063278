// How a rule gives up.
#pragma once

#include <stdexcept>
#include <string>

#include "ir/error.hpp"
#include "ir/graph.hpp"

namespace fxfarm::frontend {

[[noreturn]] inline void decline(const std::string& reason) { throw ir::Error(ir::ErrorKind::unsupported, reason); }

inline void decline_if(bool condition, const char* reason) {
  if (condition) decline(reason);
}

/// Runs `work`. If that declines, or trips over arguments that PyTorch would have refused, the reason names the call.
template <class Work>
void naming(const char* prefix, const ir::Node& call, Work&& work) {
  const auto place = [&] { return prefix + call.op + (call.origin.source.empty() ? "" : " at " + call.origin.source); };
  try {
    work();
  } catch (const ir::Error& error) {
    decline(place() + ": " + error.what());
  } catch (const std::out_of_range&) {
    decline(place() + ": an argument has too few items");
  }
}

}  // namespace fxfarm::frontend
