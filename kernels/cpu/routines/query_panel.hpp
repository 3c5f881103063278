// One panel of queries against the keys of its head: the steps that attention and its backward share.
#pragma once

#include "kernels/cpu/routines/attention.hpp"
#include "kernels/cpu/routines/multiply.hpp"
#include "kernels/products/tiling.hpp"

namespace fxfarm::kernels::products {

/// Whole tiles on every target, and few enough that their scores stay in the first-level cache.
inline constexpr int block_keys = 144;

/// Some consecutive keys.
struct KeyBlock {
  Value first;
  Value count;
  /// Whether totals over keys have been started.
  Value follows;
};

/// The queries of all heads in a group count as one sequence, so that few queries still fill the lanes.
/// A "sheet" is a panel with a row for each feature or key, and a lane for each of these queries.
class QueryPanel {
 public:
  /// `head` counts the heads of keys through all batches. `sheets` has room for `sheets_needed`.
  QueryPanel(Builder& b, const AttentionJob& job, const Value& head, const Value& first, const Value& sheets);

  static constexpr int sheets_needed = 3;
  /// The floats of any sheet.
  static Value sheet_floats(const Builder& b, const AttentionJob& job);
  /// The first element of `head` in keys, values or their gradients.
  static Value head_of(const AttentionJob& job, const Heads& tensor, const Value& head);

  const Value& count() const { return count_; }
  /// A sheet with a row for each key of the current block.
  const Value& scores() const { return scores_; }

  /// Emits `body` for each block of keys that some query sees, once `scores` holds their products with the queries.
  void each_block(const std::function<void(const KeyBlock&)>& body);
  /// The same for the job of a flex attention. `scores` then holds finished scores, and every block `follows`.
  void each_modified_block(const FlexAttentionForward& flex, const std::function<void(const KeyBlock&)>& body);
  /// Emits `body` for each vector of lanes, with a function that gives a key's scaled and masked score.
  using Score = std::function<Value(const Value& key)>;
  void each_lane_vector(const KeyBlock& keys, const std::function<void(const Value& lane, const Score&)>& body);
  Value at(const Value& sheet, const Value& row, const Value& lane) const;

  /// product[key] = the sum over features of tensor[key, feature] * sheet[feature]
  void contract_features(const Heads& tensor, const KeyBlock& keys, const Value& sheet, const Value& product,
                         const Region& next);
  /// total[feature] += the sum over keys of tensor[key, feature] * sheet[key]; one that `follows` none starts it.
  void contract_keys(const Heads& tensor, const KeyBlock& keys, const Value& sheet, const Value& total,
                     const Region& next);
  Region region_of(const Heads& tensor, const Value& first_key) const;

  /// The place from which `offsets()` then gives each query's elements in `tensor`.
  Value locate(const Heads& tensor);
  const Value& offsets() const { return offsets_; }
  void read_sheet(const Heads& tensor, const Value& sheet);
  /// Uses `scores` as spare memory.
  void write_sheet(const Value& sheet, const Heads& tensor);

 private:
  Value keys_in_mask();
  Axis queries_axis(const Value& head_stride, const Value& position_stride) const;
  /// Invokes `closure` on a `ScoreTile` for each head that has queries in the panel.
  void invoke_by_head(const Value& closure, const KeyBlock& keys, const Value& kinds);
  Value key_offsets(const Heads& tensor, const KeyBlock& keys);

  Builder& b_;
  const AttentionJob& job_;
  Tiling tiling_;
  Value head_;
  Value first_;
  Value count_;
  /// The keys that some query sees.
  Value visible_;
  Value queries_;
  Value scores_;
  Value mask_;
  Value offsets_;
  Value positions_;
  Value key_offsets_;
  Value feature_offsets_;
};

}  // namespace fxfarm::kernels::products
