#include "kernels/cpu/routines/attention.hpp"

#include <utility>

#include "kernels/codegen/math.hpp"
#include "kernels/cpu/routines/packing.hpp"
#include "kernels/cpu/routines/query_panel.hpp"
#include "kernels/cpu/routines/threads.hpp"

namespace fxfarm::kernels::products {
namespace {

/// The forward's two products, and about as much again for softmax and packing.
constexpr int cost_of_a_score = 4;

Value threads_of(const Builder& b, const AttentionJob& job) {
  const Value vectors = job.batches * job.key_heads * ceil_div(job.group * job.queries, b.lanes(sum_dtype));
  return threads_for(vectors * job.keys * job.features * cost_of_a_score, job.threads);
}

/// Softmax in one sweep over the blocks of keys: what was summed is scaled down when a greater score turns up.
class Forward {
 public:
  Forward(Builder& b, const AttentionJob& job, QueryPanel& panel, const Value& totals)
      : b_(b),
        job_(job),
        panel_(panel),
        lanes_(b.lanes(sum_dtype)),
        totals_(totals),
        peaks_(b.stack(sum_dtype, std::int64_t{panel_vectors} * lanes_)),
        weights_(b.stack(sum_dtype, std::int64_t{panel_vectors} * lanes_)) {}

  void emit() {
    start();
    panel_.each_block([&](const KeyBlock& keys) {
      panel_.each_lane_vector(keys,
                              [&](const Value& lane, const QueryPanel::Score& score) { weigh(keys, lane, score); });
      add_values(keys);
    });
    finish(0);
  }

  void emit(const FlexAttentionForward& flex) {
    start();
    // Any block may be skipped, so none starts the totals.
    b_.loop(0, QueryPanel::sheet_floats(b_, job_), lanes_,
            [&](const Value& i) { b_.store(totals_ + i, b_.constant(0, sum_dtype, lanes_)); });
    panel_.each_modified_block(flex, [&](const KeyBlock& keys) {
      b_.loop(0, panel_.count(), lanes_, [&](const Value& lane) {
        weigh(keys, lane, [&](const Value& key) { return b_.load(panel_.at(panel_.scores(), key, lane), lanes_); });
      });
      add_values(keys);
    });
    finish(minus_infinity);
  }

 private:
  void start() {
    for (int v = 0; v < panel_vectors; ++v) {
      b_.store(peaks_ + v * lanes_, b_.constant(minus_infinity, sum_dtype, lanes_));
      b_.store(weights_ + v * lanes_, b_.constant(0, sum_dtype, lanes_));
    }
  }

  void add_values(const KeyBlock& keys) {
    panel_.contract_keys(job_.value, keys, panel_.scores(), totals_,
                         panel_.region_of(job_.key, keys.first + keys.count));
  }

  /// `blind_log_sum` is for a query that sees no key.
  void finish(double blind_log_sum) {
    b_.loop(0, panel_.count(), lanes_, [&](const Value& lane) { normalise(lane, blind_log_sum); });
    panel_.write_sheet(totals_, job_.result);
    const Value log_sums = panel_.locate(job_.log_sum);
    b_.loop(0, panel_.count(), 1, [&](const Value& query) {
      b_.store(log_sums + b_.load(panel_.offsets() + query), b_.load(peaks_ + query));
    });
  }

  void weigh(const KeyBlock& keys, const Value& lane, const QueryPanel::Score& score) {
    const Value old_peak = b_.load(peaks_ + lane, lanes_);
    const Value peak = b_.loop(0, keys.count, 1, {old_peak}, [&](const Value& key, const Values& greatest) {
      const Value current = score(key);
      b_.store(panel_.at(panel_.scores(), key, lane), current);
      return Values{max(current, greatest[0])};
    })[0];
    const Value base = finite_peak(peak);
    const Value zero = b_.constant(0, sum_dtype, lanes_);
    const Value weight = b_.loop(0, keys.count, 1, {zero}, [&](const Value& key, const Values& sum) {
      const Value place = panel_.at(panel_.scores(), key, lane);
      const Value current = codegen::math::exp(b_.load(place, lanes_) - base);
      b_.store(place, current);
      return Values{sum[0] + current};
    })[0];
    const Value shrink = codegen::math::exp(old_peak - base);
    b_.store(peaks_ + lane, peak);
    b_.store(weights_ + lane, fma(b_.load(weights_ + lane, lanes_), shrink, weight));
    b_.when(keys.follows, [&] { scale_totals(lane, shrink); });
  }

  /// Leaves the logarithm of each sum in `peaks_`.
  void normalise(const Value& lane, double blind_log_sum) {
    const Value sum = b_.load(weights_ + lane, lanes_);
    const Value weight = select(eq(sum, 0), 1, sum);
    scale_totals(lane, 1 / weight);
    const Value log_sum = b_.load(peaks_ + lane, lanes_) + codegen::math::log(weight);
    b_.store(peaks_ + lane, select(eq(sum, 0), blind_log_sum, log_sum));
  }

  void scale_totals(const Value& lane, const Value& factor) {
    b_.loop(0, job_.features, 1, [&](const Value& feature) {
      const Value place = panel_.at(totals_, feature, lane);
      b_.store(place, b_.load(place, lanes_) * factor);
    });
  }

  Builder& b_;
  const AttentionJob& job_;
  QueryPanel& panel_;
  int lanes_;
  /// The sheet of the result.
  Value totals_;
  Value peaks_;
  Value weights_;
};

/// The gradients of one head of keys. The probabilities are computed again, from the logarithms of their sums.
class Backward {
 public:
  Backward(Builder& b, const AttentionJob& job)
      : b_(b),
        job_(job),
        tiling_(tiling_for(b.target())),
        pitch_(round_up(job.features, tiling_.lanes)),
        key_floats_(round_up(job.keys, tiling_.tile_lines) * pitch_),
        log_sums_(b.stack(sum_dtype, tiling_.panel_width())),
        means_(b.stack(sum_dtype, tiling_.panel_width())),
        score_rows_(b.stack(DType::int64, block_keys)),
        score_lanes_(b.stack(DType::int64, tiling_.panel_width())) {
    const Value sheet = QueryPanel::sheet_floats(b, job);
    const std::array sheets{&gradient_sheet_, &slopes_, &query_totals_, &query_rows_, &gradient_rows_};
    panel_sheets_ = b.scratch(0, sum_dtype, sheet * (QueryPanel::sheets_needed + sheets.size()) + 2 * key_floats_);
    Value unused = panel_sheets_ + sheet * QueryPanel::sheets_needed;
    for (Value* place : sheets) *place = std::exchange(unused, unused + sheet);
    key_totals_ = unused;
    value_totals_ = unused + key_floats_;
    list_offsets(b, Axis::flat(block_keys, tiling_.panel_width()), 0, block_keys, score_rows_);
    list_offsets(b, Axis::flat(tiling_.panel_width(), 1), 0, tiling_.panel_width(), score_lanes_);
  }

  void emit(const Value& head) {
    b_.loop(0, 2 * key_floats_, tiling_.lanes,
            [&](const Value& i) { b_.store(key_totals_ + i, b_.constant(0, sum_dtype, tiling_.lanes)); });
    b_.loop(0, job_.group * job_.queries, tiling_.panel_width(), [&](const Value& first) {
      QueryPanel panel(b_, job_, head, first, panel_sheets_);
      prepare(panel);
      panel.each_block([&](const KeyBlock& keys) { add_block(panel, keys); });
      panel.write_sheet(query_totals_, job_.query_gradient);
    });
    write_totals(key_totals_, job_.key_gradient, head);
    write_totals(value_totals_, job_.value_gradient, head);
  }

 private:
  void prepare(QueryPanel& panel) {
    const int width = tiling_.panel_width();
    for (const auto& [tensor, rows] : {std::pair(job_.query, query_rows_), {job_.result_gradient, gradient_rows_}}) {
      run(b_, CopyPanels{
                  {panel.locate(tensor), panel.offsets(), panel.count(), job_.features, rows, width, width * width}});
    }
    const Value log_sums = panel.locate(job_.log_sum);
    b_.loop(0, width, 1, [&](const Value& query) {
      b_.store(log_sums_ + query, b_.load(log_sums + b_.load(panel.offsets() + min(query, panel.count() - 1))));
    });
    panel.read_sheet(job_.result_gradient, gradient_sheet_);
    panel.read_sheet(job_.result, slopes_);
    b_.loop(0, panel.count(), tiling_.lanes, [&](const Value& lane) {
      const Value zero = b_.constant(0, sum_dtype, tiling_.lanes);
      const Values mean = b_.loop(0, job_.features, 1, {zero}, [&](const Value& feature, const Values& sum) {
        return Values{fma(b_.load(panel.at(gradient_sheet_, feature, lane), tiling_.lanes),
                          b_.load(panel.at(slopes_, feature, lane), tiling_.lanes), sum[0])};
      });
      b_.store(means_ + lane, mean[0]);
    });
  }

  void add_block(QueryPanel& panel, const KeyBlock& keys) {
    const Value scale = convert(reinterpret(job_.scale, DType::float64), sum_dtype);
    panel.contract_features(job_.value, keys, gradient_sheet_, slopes_,
                            panel.region_of(job_.key, keys.first + block_keys));
    panel.each_lane_vector(keys, [&](const Value& lane, const QueryPanel::Score& score) {
      const Value log_sum = b_.load(log_sums_ + lane, tiling_.lanes);
      const Value mean = b_.load(means_ + lane, tiling_.lanes);
      b_.loop(0, keys.count, 1, [&](const Value& key) {
        const Value probability = codegen::math::exp(score(key) - log_sum);
        const Value slope = panel.at(slopes_, key, lane);
        b_.store(panel.at(panel.scores(), key, lane), probability);
        b_.store(slope, probability * (b_.load(slope, tiling_.lanes) - mean) * scale);
      });
    });
    panel.contract_keys(job_.key, keys, slopes_, query_totals_, {});
    contract_queries(panel, keys, slopes_, query_rows_, key_totals_);
    contract_queries(panel, keys, panel.scores(), gradient_rows_, value_totals_);
  }

  /// totals[key, feature] += the sum over queries of sheet[key, query] * rows[query, feature]
  void contract_queries(const QueryPanel& panel, const KeyBlock& keys, const Value& sheet, const Value& rows,
                        const Value& totals) {
    const int width = tiling_.panel_width();
    run(b_, Multiply{sheet, score_rows_, keys.count, score_lanes_, panel.count(), rows, width * width, job_.features,
                     totals + keys.first * pitch_, pitch_, true});
  }

  void write_totals(const Value& totals, const Heads& tensor, const Value& head) {
    const Value start = QueryPanel::head_of(job_, tensor, head);
    b_.loop(0, job_.keys, 1, [&](const Value& key) {
      copy_floats(b_, totals + key * pitch_, start + key * tensor.position, job_.features);
    });
  }

  Builder& b_;
  const AttentionJob& job_;
  Tiling tiling_;
  /// Of a key's totals.
  Value pitch_;
  Value key_floats_;
  Value log_sums_;
  /// For each query, the mean gradient of its probabilities.
  Value means_;
  Value score_rows_;
  Value score_lanes_;
  Value panel_sheets_;
  Value gradient_sheet_;
  /// The sheet of the scores' gradients.
  Value slopes_;
  Value query_totals_;
  /// Panels whose lanes run along the features.
  Value query_rows_;
  Value gradient_rows_;
  Value key_totals_;
  Value value_totals_;
};

/// `words` start with an `AttentionJob`.
void each_panel(Builder& b, const Value& words, const std::function<void(Forward)>& emit) {
  const int width = tiling_for(b.target()).panel_width();
  const auto sizes = from_words<AttentionJob>(b, words);
  const Value panels = ceil_div(sizes.group * sizes.queries, width);
  const Value tasks = sizes.batches * sizes.key_heads * panels;
  share_items(b, tasks, threads_of(b, sizes), [&](const EachItem& each_item) {
    const auto job = from_words<AttentionJob>(b, words);
    const Value sheet = QueryPanel::sheet_floats(b, job);
    const Value totals = b.scratch(0, sum_dtype, sheet * (1 + QueryPanel::sheets_needed));
    each_item([&](const Value& task) {
      // Late queries see more keys than early ones, so they take turns: threads that share a head get equal work.
      const Value turn = task % panels;
      const Value index = select(eq(turn & 1, 0), turn / 2, panels - 1 - turn / 2);
      QueryPanel panel(b, job, task / panels, index * width, totals + sheet);
      emit(Forward(b, job, panel, totals));
    });
  });
}

}  // namespace

Value keys_let_through(Builder& b, const Value& mask_row, const Value& keys) {
  const auto drop = [&](const Value& from, int lanes) {
    const auto ends_hidden = [&](const Values& count) {
      return b.branch(
          count[0] >= lanes,
          [&] { return Values{~any(ne(b.load(mask_row + (count[0] - lanes), lanes), minus_infinity))}; },
          [&] { return Values{b.constant(false, DType::bool_)}; })[0];
    };
    return b.repeat({from}, ends_hidden, [&](const Values& count) { return Values{count[0] - lanes}; })[0];
  };
  return drop(drop(keys, b.lanes(sum_dtype)), 1);
}

void AttentionForward::define(Builder& b, const Value& words) {
  each_panel(b, words, [](Forward forward) { forward.emit(); });
}

void FlexAttentionForward::define(Builder& b, const Value& words) {
  each_panel(b, words, [&](Forward forward) { forward.emit(from_words<FlexAttentionForward>(b, words)); });
}

void AttentionBackward::define(Builder& b, const Value& words) {
  const auto sizes = from_words<AttentionJob>(b, words);
  const Value heads = sizes.batches * sizes.key_heads;
  share_items(b, heads, threads_of(b, sizes), [&](const EachItem& each_item) {
    const auto job = from_words<AttentionJob>(b, words);
    Backward backward(b, job);
    each_item([&](const Value& head) { backward.emit(head); });
  });
}

}  // namespace fxfarm::kernels::products
