// What a plug-in includes.
#pragma once

#include <vector>

#include "passes/headers_digest.hpp"
#include "passes/registry.hpp"
#include "passes/rewriter.hpp"

// NOLINTBEGIN(bugprone-macro-parentheses)
/// Begins the one function of a plug-in, which appends its passes to the vector `list`.
#define FXFARM_PLUGIN(list)                                                               \
  extern "C" __attribute__((visibility("default"))) const char* fxfarm_plugin_headers() { \
    return FXFARM_HEADERS_DIGEST;                                                         \
  }                                                                                       \
  extern "C" __attribute__((visibility("default"))) void fxfarm_plugin(std::vector<fxfarm::passes::Pass>& list)
// NOLINTEND(bugprone-macro-parentheses)
