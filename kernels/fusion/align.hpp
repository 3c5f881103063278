// Finds one nest in which two clusters can run.
#pragma once

#include <optional>

#include "kernels/lowering/cluster.hpp"

namespace fxfarm::kernels {

struct Alignment {
  Axes axes;
  /// Where each axis of the first and of the second cluster goes.
  std::vector<Index> first;
  std::vector<Index> second;
  /// One cluster needs a finished reduction of the other at every point, so the reduction loops run again.
  bool sweeps_again = false;
};

/// Pairs the clusters' axes, splitting them where needed, so that each reads from the other only the element just
/// computed. Where neither reads the other, they must walk some tensor in step.
std::optional<Alignment> align(const Cluster& first, const Cluster& second);

Cluster merge(Cluster first, Cluster second, Alignment alignment);

}  // namespace fxfarm::kernels
