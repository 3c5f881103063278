#include "kernels/cpu/routines/query_panel.hpp"

#include "ir/flex_attention.hpp"
#include "kernels/cpu/routines/packing.hpp"

namespace fxfarm::kernels::products {

QueryPanel::QueryPanel(Builder& b, const AttentionJob& job, const Value& head, const Value& first, const Value& sheets)
    : b_(b),
      job_(job),
      tiling_(tiling_for(b.target())),
      head_(head),
      first_(first),
      count_(min(job.group * job.queries - first, tiling_.panel_width())),
      queries_(sheets),
      scores_(queries_ + sheet_floats(b, job)),
      mask_(scores_ + sheet_floats(b, job)),
      offsets_(b.stack(DType::int64, tiling_.panel_width())),
      positions_(b.stack(DType::int64, tiling_.panel_width())),
      key_offsets_(b.stack(DType::int64, block_keys)),
      feature_offsets_(b.stack(DType::int64, most_attention_features)) {
  const Value causal_keys = select(job.causal, min(first % job.queries + count_, job.queries), job.keys);
  const Value unmasked_keys =
      b.branch(job.masked, [&] { return Values{keys_in_mask()}; }, [&] { return Values{job.keys}; })[0];
  // In whole tiles, since the backward adds a tile's sums to those of each of its keys.
  visible_ = min(round_up(min(causal_keys, unmasked_keys), tiling_.tile_lines), job.keys);
  list_offsets(b, queries_axis(0, 1), first, tiling_.panel_width(), positions_);
  list_offsets(b, Axis::flat(job.features, 1), 0, job.features, feature_offsets_);
  read_sheet(job.query, queries_);
}

Value QueryPanel::keys_in_mask() {
  const Value mask = locate(job_.mask);
  // At least one, whose block starts the totals.
  return b_.loop(0, count_, 1, {1}, [&](const Value& query, const Values& most) {
    return Values{max(most[0], keys_let_through(b_, mask + b_.load(offsets_ + query), job_.keys))};
  })[0];
}

Value QueryPanel::sheet_floats(const Builder& b, const AttentionJob& job) {
  const Tiling tiling = tiling_for(b.target());
  return max(round_up(job.features, std::lcm(tiling.line_unit(), tiling.panel_width())), block_keys) *
         tiling.panel_width();
}

Value QueryPanel::head_of(const AttentionJob& job, const Heads& tensor, const Value& head) {
  return tensor.elements + tensor.offset_of(head, job.key_heads);
}

void QueryPanel::each_block(const std::function<void(const KeyBlock&)>& body) {
  const int width = tiling_.panel_width();
  b_.loop(0, visible_, block_keys, [&](const Value& first) {
    const KeyBlock keys{first, min(visible_ - first, block_keys), first > 0};
    contract_features(job_.key, keys, queries_, scores_, region_of(job_.value, first));
    b_.when(job_.masked, [&] {
      run(b_, TransposePanels{{locate(job_.mask) + first, offsets_, keys.count, count_, mask_, width, 0}});
    });
    body(keys);
  });
}

void QueryPanel::each_modified_block(const FlexAttentionForward& flex,
                                     const std::function<void(const KeyBlock&)>& body) {
  const Value kinds = b_.stack(DType::int64, tiling_.panel_width());
  const Value yes = b_.constant(true, DType::bool_);
  b_.loop(0, job_.keys, flex.key_block, [&](const Value& begin) {
    const Value length = min(job_.keys - begin, flex.key_block);
    invoke_by_head(flex.classify, {begin, length}, kinds);
    const Values is_seen = b_.loop(0, count_, 1, {~yes}, [&](const Value& lane, const Values& so_far) {
      return Values{so_far[0] | ne(b_.load(kinds + lane), int{ir::empty_block})};
    });
    const Value end = select(is_seen[0], begin + length, begin);
    b_.loop(begin, end, block_keys, [&](const Value& first) {
      const KeyBlock keys{first, min(end - first, block_keys), yes};
      contract_features(job_.key, keys, queries_, scores_, region_of(job_.value, first));
      invoke_by_head(flex.modify, keys, kinds);
      body(keys);
    });
  });
}

void QueryPanel::invoke_by_head(const Value& closure, const KeyBlock& keys, const Value& kinds) {
  const Value end = first_ + count_;
  b_.loop(first_ / job_.queries, ceil_div(end, job_.queries), 1, [&](const Value& member) {
    const Value start = member * job_.queries;
    const Value first = max(start, first_);
    const Value lane = first - first_;
    b_.invoke(closure, to_words(b_, ScoreTile{head_ / job_.key_heads, head_ % job_.key_heads * job_.group + member,
                                              first - start, min(start + job_.queries, end) - first, keys.first,
                                              keys.count, scores_ + lane, kinds + lane}));
  });
}

void QueryPanel::each_lane_vector(const KeyBlock& keys, const std::function<void(const Value&, const Score&)>& body) {
  const Value scale = convert(reinterpret(job_.scale, DType::float64), sum_dtype);
  b_.loop(0, count_, tiling_.lanes, [&](const Value& lane) {
    const Value distance = convert(b_.load(positions_ + lane, tiling_.lanes) - keys.first, DType::int32);
    const Value last_seen = max(distance, select(job_.causal, b_.constant(-1, DType::int32), block_keys));
    body(lane, [&](const Value& key) {
      const Value scaled = b_.load(at(scores_, key, lane), tiling_.lanes) * scale;
      const Value score = select(convert(key, DType::int32) > last_seen, minus_infinity, scaled);
      return b_.branch(
          job_.masked, [&] { return Values{score + b_.load(at(mask_, key, lane), tiling_.lanes)}; },
          [&] { return Values{score}; })[0];
    });
  });
}

Value QueryPanel::at(const Value& sheet, const Value& row, const Value& lane) const {
  return sheet + (row * tiling_.panel_width() + lane);
}

void QueryPanel::contract_features(const Heads& tensor, const KeyBlock& keys, const Value& sheet, const Value& product,
                                   const Region& next) {
  run(b_, Multiply{head_of(job_, tensor, head_), key_offsets(tensor, keys), keys.count, feature_offsets_, job_.features,
                   sheet, 0, count_, product, tiling_.panel_width(), false, next});
}

void QueryPanel::contract_keys(const Heads& tensor, const KeyBlock& keys, const Value& sheet, const Value& total,
                               const Region& next) {
  run(b_, Multiply{head_of(job_, tensor, head_), feature_offsets_, job_.features, key_offsets(tensor, keys), keys.count,
                   sheet, 0, count_, total, tiling_.panel_width(), keys.follows, next});
}

Region QueryPanel::region_of(const Heads& tensor, const Value& first_key) const {
  return Region::of(head_of(job_, tensor, head_) + first_key * tensor.position,
                    clamp(visible_ - first_key, 0, block_keys), job_.features, tensor.position);
}

Value QueryPanel::locate(const Heads& tensor) {
  list_offsets(b_, queries_axis(tensor.head, tensor.position), first_, count_, offsets_);
  return head_of(job_, {tensor.elements, tensor.batch, tensor.head * job_.group}, head_);
}

void QueryPanel::read_sheet(const Heads& tensor, const Value& sheet) {
  run(b_, TransposePanels{{locate(tensor), offsets_, job_.features, count_, sheet, tiling_.panel_width(), 0}});
}

void QueryPanel::write_sheet(const Value& sheet, const Heads& tensor) {
  const int width = tiling_.panel_width();
  const Value pitch = round_up(job_.features, tiling_.lanes);
  const Value rows = b_.stack(DType::int64, most_attention_features);
  list_offsets(b_, Axis::flat(job_.features, width), 0, job_.features, rows);
  run(b_, TransposePanels{{sheet, rows, count_, job_.features, scores_, pitch, width}});
  const Value start = locate(tensor);
  b_.loop(0, count_, 1, [&](const Value& query) {
    copy_floats(b_, scores_ + query * pitch, start + b_.load(offsets_ + query), job_.features);
  });
}

Axis QueryPanel::queries_axis(const Value& head_stride, const Value& position_stride) const {
  return {{1, job_.group, job_.queries}, {0, head_stride, position_stride}};
}

Value QueryPanel::key_offsets(const Heads& tensor, const KeyBlock& keys) {
  list_offsets(b_, Axis::flat(job_.keys, tensor.position), keys.first, keys.count, key_offsets_);
  return key_offsets_;
}

}  // namespace fxfarm::kernels::products
