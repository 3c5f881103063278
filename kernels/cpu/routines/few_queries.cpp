// Attention for a few queries. Its speed is that of the memory that holds the keys and values.
#include "kernels/codegen/lanes.hpp"
#include "kernels/codegen/math.hpp"
#include "kernels/cpu/routines/attention.hpp"
#include "kernels/cpu/routines/threads.hpp"

namespace fxfarm::kernels::products {
namespace {

/// They stay in the first-level cache while the queries that share them take turns.
constexpr int keys_a_block = 32;
constexpr int keys_at_once = 4;
constexpr int vectors_at_once = 4;
/// In multiply-adds of a vector, for each vector of features: both products, and fetching what they read.
constexpr int cost_of_a_key = 16;

/// Some rows of one head of keys. A row is one query of one of the heads in its group.
class Rows {
 public:
  Rows(Builder& b, const FewQueries& call, const Value& head, const Value& first, const Value& count)
      : b_(b),
        job_(call.job),
        lanes_(b.lanes(sum_dtype)),
        head_(head),
        first_(first),
        count_(count),
        keys_(call.keys + job_.key.offset_of(head, job_.key_heads)),
        values_(call.values + job_.value.offset_of(head, job_.key_heads)),
        score_pitch_(round_up(job_.keys, keys_a_block)),
        total_pitch_(round_up(job_.features, vectors_at_once * lanes_)),
        scores_(b.scratch(0, sum_dtype, count * (score_pitch_ + total_pitch_))),
        totals_(scores_ + count * score_pitch_),
        seen_(b.scratch(1, DType::int64, count)) {}

  void emit() {
    const Value most_seen = b_.loop(0, count_, 1, {0}, [&](const Value& row, const Values& most) {
      const Value seen = keys_seen_by(row);
      b_.store(seen_ + row, seen);
      return Values{max(most[0], seen)};
    })[0];
    keys_.visit(float_dtypes, [&](const Value& keys) {
      each_block(most_seen,
                 [&](const Value& row, const Value& first, const Value& end) { score(keys, row, first, end); });
    });
    b_.loop(0, count_, 1, [&](const Value& row) { softmax(row); });
    values_.visit(float_dtypes, [&](const Value& values) {
      each_block(most_seen,
                 [&](const Value& row, const Value& first, const Value& end) { add_values(values, row, first, end); });
    });
    b_.loop(0, count_, 1, [&](const Value& row) {
      copy_floats(b_, totals_ + row * total_pitch_, locate(job_.result, row), job_.features);
    });
  }

 private:
  Value locate(const Heads& tensor, const Value& row) const {
    const Value head = head_ % job_.key_heads * job_.group + (first_ + row) / job_.queries;
    return tensor.elements +
           (head_ / job_.key_heads * tensor.batch + head * tensor.head + position(row) * tensor.position);
  }

  Value position(const Value& row) const { return (first_ + row) % job_.queries; }

  Value keys_seen_by(const Value& row) {
    const Value causal_keys = select(job_.causal, min(position(row) + 1, job_.keys), job_.keys);
    return b_.branch(
        job_.masked, [&] { return Values{keys_let_through(b_, locate(job_.mask, row), causal_keys)}; },
        [&] { return Values{causal_keys}; })[0];
  }

  void each_block(const Value& keys, const std::function<void(const Value& row, const Value&, const Value&)>& body) {
    b_.loop(0, keys, keys_a_block, [&](const Value& first) {
      b_.loop(0, count_, 1,
              [&](const Value& row) { body(row, first, min(first + keys_a_block, b_.load(seen_ + row))); });
    });
  }

  /// It fetches the next keys, and the values of these.
  void score(const Value& keys, const Value& row, const Value& first, const Value& end) {
    const Value query = locate(job_.query, row);
    const Values zeros(keys_at_once, b_.constant(0, sum_dtype, lanes_));
    b_.when(eq(row, 0), [&] {
      fetch(values_, job_.value.position, first, end);
      fetch(keys_, job_.key.position, end, min(end + keys_a_block, b_.load(seen_)));
    });
    b_.loop(first, end, keys_at_once, [&](const Value& key) {
      Values lines;
      for (int k = 0; k < keys_at_once; ++k) lines.push_back(keys + min(key + k, end - 1) * job_.key.position);
      const Values sums =
          fold_vectors(b_, 0, job_.features, zeros, [&](const Value& at, const Value& mask, Values sum) {
            const Value factor = load_wide(query + at, mask);
            for (int k = 0; k < keys_at_once; ++k) sum[k] = fma(load_wide(lines[k] + at, mask), factor, sum[k]);
            return sum;
          });
      b_.store(scores_ + (row * score_pitch_ + key), codegen::totals_of(sums));
    });
  }

  void fetch(const Elements& tensor, const Value& stride, const Value& first, const Value& end) {
    b_.loop(first, end, 1, [&](const Value& key) {
      const Value start = (tensor + key * stride).start;
      b_.loop(0, job_.features * tensor.size, ir::cache_line,
              [&](const Value& at) { b_.prefetch(start + at, codegen::Cache::second_level); });
    });
  }

  /// Turns the row's products into probabilities. One that sees no key gets zeros, as in eager.
  void softmax(const Value& row) {
    const Value scores = scores_ + row * score_pitch_;
    const Value seen = b_.load(seen_ + row);
    const Value mask = locate(job_.mask, row);
    const Value scale = convert(reinterpret(job_.scale, DType::float64), sum_dtype);
    const auto sweep = [&](double start, const codegen::Combine& combine,
                           const std::function<Value(const Value& score, const Value& key)>& change) {
      const Values folded = b_.loop(0, seen, lanes_, {b_.constant(start, sum_dtype, lanes_)},
                                    [&](const Value& key, const Values& before) {
                                      const Value changed = change(b_.load(scores + key, lanes_), key);
                                      b_.store(scores + key, changed);
                                      return Values{combine(changed, before[0])};
                                    });
      return extract(codegen::fold_each(Values(lanes_, folded[0]), combine), 0);
    };
    const auto greater = [](const Value& x, const Value& y) { return max(x, y); };
    const Value peak = sweep(minus_infinity, greater, [&](const Value& product, const Value& key) {
      const Value exist = b_.first_lanes(min(seen - key, lanes_), lanes_);
      const Value scaled = product * scale;
      const Values masked = b_.branch(
          job_.masked, [&] { return Values{scaled + load_wide(mask + key, exist)}; }, [&] { return Values{scaled}; });
      return select(exist, masked[0], minus_infinity);
    });
    const Value base = finite_peak(peak);
    const Value sum =
        sweep(0, std::plus(), [&](const Value& score, const Value&) { return codegen::math::exp(score - base); });
    const Value share = 1 / select(eq(sum, 0), 1, sum);
    b_.loop(0, seen, lanes_, [&](const Value& key) { b_.store(scores + key, b_.load(scores + key, lanes_) * share); });
    b_.loop(0, total_pitch_, lanes_,
            [&](const Value& at) { b_.store(totals_ + (row * total_pitch_ + at), b_.constant(0, sum_dtype, lanes_)); });
  }

  void add_values(const Value& values, const Value& row, const Value& first, const Value& end) {
    const auto add = [&](const Value& feature, int vectors, const Value& mask) {
      const Values zeros(vectors, b_.constant(0, sum_dtype, lanes_));
      const Values sums = b_.loop(first, end, 1, zeros, [&](const Value& key, Values sum) {
        const Value probability = b_.load(scores_ + (row * score_pitch_ + key));
        const Value line = values + (key * job_.value.position + feature);
        for (int v = 0; v < vectors; ++v) sum[v] = fma(load_wide(line + v * lanes_, mask), probability, sum[v]);
        return sum;
      });
      for (int v = 0; v < vectors; ++v) {
        const Value total = totals_ + (row * total_pitch_ + feature + v * lanes_);
        b_.store(total, b_.load(total, lanes_) + sums[v]);
      }
    };
    const int width = vectors_at_once * lanes_;
    const Value whole = job_.features & -width;
    b_.loop(0, whole, width, [&](const Value& feature) { add(feature, vectors_at_once, {}); });
    each_vector(b_, job_.features - whole, [&](const Value& at, const Value& mask) { add(whole + at, 1, mask); });
  }

  Builder& b_;
  const AttentionJob& job_;
  int lanes_;
  Value head_;
  Value first_;
  Value count_;
  Elements keys_;
  Elements values_;
  Value score_pitch_;
  Value total_pitch_;
  Value scores_;
  Value totals_;
  /// For each row, the number of keys that it reads.
  Value seen_;
};

}  // namespace

void FewQueries::define(Builder& b, const Value& words) {
  const auto sizes = from_words<AttentionJob>(b, words);
  const Value rows = sizes.group * sizes.queries;
  const Value heads = sizes.batches * sizes.key_heads;
  const Value work = heads * rows * sizes.keys * ceil_div(sizes.features, b.lanes(sum_dtype)) * cost_of_a_key;
  const Value threads = threads_for(work, sizes.threads);
  // The rows of a head share its keys, so they are parted only where whole heads do not come out even.
  const Value cuts = min(cuts_for(b, heads, threads), rows);
  share_items(b, heads * cuts, threads, [&](const EachItem& each_item) {
    const auto call = from_words<FewQueries>(b, words);
    each_item([&](const Value& item) {
      const Value first = item % cuts * rows / cuts;
      Rows(b, call, item / cuts, first, (item % cuts + 1) * rows / cuts - first).emit();
    });
  });
}

}  // namespace fxfarm::kernels::products
