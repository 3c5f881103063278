// The attention routines. Lanes run along queries, so softmax needs no sums across lanes, its result is a panel as it
// stands, and keys and values are read where they lie.
#pragma once

#include <limits>

#include "kernels/cpu/routines/elements.hpp"
#include "kernels/cpu/routines/indexing.hpp"

namespace fxfarm::kernels::products {

inline constexpr double minus_infinity = -std::numeric_limits<double>::infinity();

/// A query that sees no key has no greatest score. Eager gives it zeros, as this does.
inline Value finite_peak(const Value& peak) { return select(eq(peak, minus_infinity), 0, peak); }

/// A tensor and its strides. Its last dimension has a stride of 1.
struct Heads {
  Value elements;
  Value batch = 0;
  Value head = 0;
  Value position = 0;

  void fields(Record& record) {
    record.floats(elements);
    record.integers(batch, head, position);
  }

  /// `number` counts the heads of keys through all batches.
  Value offset_of(const Value& number, const Value& key_heads) const {
    return number / key_heads * batch + number % key_heads * head;
  }
};

/// The number of keys up to the last one that a row of a mask lets through. Those behind it are never read, so the
/// empty part of a cache costs nothing.
Value keys_let_through(Builder& b, const Value& mask_row, const Value& keys);

/// No size is zero.
struct AttentionJob {
  Value batches;
  Value key_heads;
  /// The heads that share each head of keys and values.
  Value group;
  Value queries;
  Value keys;
  Value features;
  /// The bits of a double.
  Value scale;
  Value threads;
  Value causal;
  Value masked;
  Heads query, key, value, mask, result, log_sum;
  Heads result_gradient, query_gradient, key_gradient, value_gradient;

  void fields(Record& record) {
    record.integers(batches, key_heads, group, queries, keys, features, scale, threads);
    record.flags(causal, masked);
    record.records(query, key, value, mask, result, log_sum);
    record.records(result_gradient, query_gradient, key_gradient, value_gradient);
  }
};

struct AttentionForward : AttentionJob {
  static constexpr const char* symbol = "fxfarm_attention_forward";
  static void define(Builder& b, const Value& words);
};

/// The forward pass for so few queries that they would not fill the lanes, as in decoding. Vectors run along the
/// features, so keys and values are widened as they are read. It gives no `log_sum`.
struct FewQueries {
  static constexpr const char* symbol = "fxfarm_few_queries";
  static void define(Builder& b, const Value& words);

  /// It gives only the strides of keys and values.
  AttentionJob job;
  Elements keys;
  Elements values;

  void fields(Record& record) { record.records(job, keys, values); }
};

/// Some consecutive queries of one head, and some keys of one block.
struct ScoreTile {
  Value batch;
  Value head;
  Value first_query;
  Value queries;
  Value first_key;
  Value keys;
  /// A row for each key, a panel's width apart, and a lane for each query.
  Value scores;
  /// For each query, the `ir::BlockKind` of the block.
  Value kinds;

  void fields(Record& record) {
    record.integers(batch, head, first_query, queries, first_key, keys);
    record.floats(scores);
    record.tables(kinds);
  }
};

/// Leaves scaling and masking to closures that take a `ScoreTile`, and skips the blocks that no query of a panel sees.
struct FlexAttentionForward {
  static constexpr const char* symbol = "fxfarm_flex_attention";
  static void define(Builder& b, const Value& words);

  AttentionJob job;
  Value key_block;
  /// Fills `kinds`.
  Value classify;
  /// Turns the products in `scores` into scores.
  Value modify;

  void fields(Record& record) {
    record.records(job);
    record.integers(key_block, classify, modify);
  }
};

struct AttentionBackward : AttentionJob {
  static constexpr const char* symbol = "fxfarm_attention_backward";
  static void define(Builder& b, const Value& words);
};

}  // namespace fxfarm::kernels::products
