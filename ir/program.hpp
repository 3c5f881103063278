// What travels through the stages: a graph with its symbols, and after tracing its convention.
#pragma once

#include <optional>
#include <vector>

#include "ir/convention.hpp"
#include "ir/graph.hpp"

namespace fxfarm::ir {

struct Symbol {
  /// Its value in the call that caused the compile (a double's bits for f<k>). It guides estimates and selects among
  /// cached variants. It is in no key, so no result may depend on it without a guard.
  std::int64_t sample = 0;
  Range range;
  /// Known only once a node has run, as the size of `x[x > 0]` is.
  bool data_dependent = false;
  FXFARM_FIELDS(Symbol, sample, range, data_dependent);
};

FXFARM_ENUM(Level,
            dynamo,        // `graph` holds torch-level calls, and may mutate
            joint,         // `graph` holds pure ATen ops, forward and backward together
            partitioned);  // `graph` is the forward or inference graph, beside `backward`

struct Program {
  Level level = Level::joint;
  /// Numbered in order of first appearance in the Dynamo graph's inputs. Later stages only append.
  std::vector<Symbol> symbols;
  /// All that tracing assumed about the symbols. Each is true for their samples.
  std::vector<Expr> guards;
  Convention convention;
  Graph graph;
  std::optional<Graph> backward;
  FXFARM_FIELDS(Program, level, symbols, guards, convention, graph, backward);

  /// The symbols' sample values, as `evaluate` takes them.
  std::vector<std::int64_t> samples() const;
};

}  // namespace fxfarm::ir
