// The stages of a compile, and the passes in them.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "ir/reflect.hpp"

namespace fxfarm::ir {

/// In the order in which they run. `fusion` ends with the plan, and `codegen` with the linked library.
FXFARM_ENUM(Stage, pre_grad, frontend, joint, partition, post_grad, fusion, codegen);

struct PassIdentity {
  Stage stage = Stage::post_grad;
  std::string name;
  std::optional<std::string> uuid;
  FXFARM_FIELDS(PassIdentity, stage, name, uuid);
};

struct PassRun {
  Stage stage = Stage::post_grad;
  std::string name;
  double seconds = 0;
  bool changed = false;
  /// For each op whose count the pass changed, by how much.
  std::map<std::string, std::int32_t> op_changes;
  /// How many nodes it has left as they were, for each "op: reason".
  std::map<std::string, std::int32_t> declined;
  FXFARM_FIELDS(PassRun, stage, name, seconds, changed, op_changes, declined);
};

}  // namespace fxfarm::ir
