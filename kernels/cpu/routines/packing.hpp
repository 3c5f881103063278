// The routines that pack a matrix into panels.
#pragma once

#include "kernels/cpu/routines/elements.hpp"

namespace fxfarm::kernels::products {

/// Element [k, lane] goes to `destination + lane / panel_width * panel_pitch + k * row_pitch + lane % panel_width`,
/// so a `panel_pitch` of `panel_width` gives a plain matrix. Lanes are widened, and written in whole vectors.
struct Packing {
  Elements source;
  Value offsets;
  Value depth;
  Value lanes;
  Value destination;
  Value row_pitch;
  Value panel_pitch;

  void fields(Record& record) {
    record.records(source);
    record.floats(destination);
    record.tables(offsets);
    record.integers(depth, lanes, row_pitch, panel_pitch);
  }
};

/// Element [k, lane] is source[offsets[k] + lane].
struct CopyPanels : Packing {
  static constexpr const char* symbol = "fxfarm_copy_panels";
  static void define(Builder& b, const Value& words);
};

/// Element [k, lane] is source[offsets[lane] + k]. The rows written are `depth` rounded up to a vector.
struct TransposePanels : Packing {
  static constexpr const char* symbol = "fxfarm_transpose_panels";
  static void define(Builder& b, const Value& words);
};

}  // namespace fxfarm::kernels::products
