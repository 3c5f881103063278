// Packing panels from the weights of `_weight_int4pack_mm_for_cpu`.
#pragma once

#include "kernels/cpu/routines/elements.hpp"

namespace fxfarm::kernels::products {

/// A factor with `ir::Nibbles`, or with a `group` of zero none.
struct NibbleMatrix {
  Value bytes;
  Value group = 0;
  Elements table;
  Value probe;

  void fields(Record& record) {
    record.bytes(bytes, probe);
    record.integers(group);
    record.records(table);
  }
};

/// Fills panels with a block of the matrix, whose lanes are a multiple of 16.
struct UnpackNibbles {
  static constexpr const char* symbol = "fxfarm_unpack_nibbles";
  static void define(Builder& b, const Value& words);

  NibbleMatrix matrix;
  Value all_lanes;
  Value all_depth;
  Value first_lane;
  Value lanes;
  Value first_depth;
  Value depth;
  Value panels;
  Value panel_pitch;

  void fields(Record& record) {
    record.records(matrix);
    record.integers(all_lanes, all_depth, first_lane, lanes, first_depth, depth, panel_pitch);
    record.floats(panels);
  }
};

}  // namespace fxfarm::kernels::products
