// Matrix times vector, for each of a few vectors. Its speed is that of the memory that holds the matrix.
#include "kernels/codegen/lanes.hpp"
#include "kernels/cpu/routines/arithmetic.hpp"
#include "kernels/cpu/routines/product.hpp"
#include "kernels/cpu/routines/threads.hpp"
#include "kernels/cpu/routines/vectors.hpp"
#include "kernels/products/tiling.hpp"

namespace fxfarm::kernels::products {
namespace {

/// Lines that are read at once lie far apart, so that each is a stream of its own to the memory. Eight streams got
/// 29 GB/s from two Zen 3 cores, where neighbouring lines got 20 however they were prefetched.
constexpr int plain_streams = 8;
/// The registers also hold a scale and a zero for each.
constexpr int quantised_streams = 4;
/// Groups of so many bytes get a loop of their own, with no loop inside.
constexpr int usual_group = 32;
/// Shorter streams are slower, and longer ones leave less to take for a thread that is early.
constexpr int bytes_an_item = plain_streams * (16 << 10);
constexpr int most_units_an_item = 8;
constexpr int bytes_ahead = 512;

int most_lines(const Builder& b) { return most_units_an_item * tiling_for(b.target()).line_unit(); }

/// Some consecutive lines of a part, times one vector.
class Share {
 public:
  Share(Builder& b, const Part& part, const Value& first, const Value& count)
      : b_(b),
        part_(part),
        first_(first),
        count_(count),
        depth_(part.lines.depth.run()),
        lanes_(b.lanes(sum_dtype)),
        offsets_(b.stack(DType::int64, most_lines(b))) {
    list_offsets(b, part.lines.outer, first, count, offsets_);
  }

  void multiply(const Elements& matrix, const Value& vector, const Value& integers, const Value& sums) {
    const auto plain = [&](std::span<const DType> dtypes, DType dtype) {
      matrix.visit(dtypes, [&](const Value& pointer) {
        each_few(pointer, std::min(plain_streams, lanes_), reinterpret(sums, dtype),
                 [&](const Lines& lines, const Values& zeros) {
                   return sweep(lines.starts, vector, depth_, ir::cache_line, zeros,
                                [](int, const Value& place, const Value& mask) { return load_wide(place, mask); });
                 });
      });
    };
    const auto quantised = [&](const Value& pointer, DType rounded) {
      each_few(pointer, quantised_streams, sums,
               [&](const Lines& lines, const Values& zeros) { return sweep_groups(lines, vector, zeros, rounded); });
    };
    b_.when(
        part_.groups.exist(), [&] { Decoder::visit(matrix, part_.groups, quantised); },
        [&] {
          b_.when(integers, [&] { plain(pair_dtypes, DType::int32); }, [&] { plain(single_dtypes, sum_dtype); });
        });
  }

 private:
  struct Lines {
    Values numbers;
    Values starts;
  };
  using Load = std::function<Value(int line, const Value& place, const Value& mask)>;

  void each_few(const Value& matrix, int streams, const Value& sums,
                const std::function<Values(const Lines&, const Values&)>& dots) {
    const Value length = ceil_div(count_, streams);
    b_.loop(0, length, 1, [&](const Value& turn) {
      Values places;
      Lines lines;
      for (int stream = 0; stream < streams; ++stream) {
        places.push_back(min(stream * length + turn, count_ - 1));
        lines.numbers.push_back(first_ + places.back());
        lines.starts.push_back(matrix + b_.load(offsets_ + places.back()));
      }
      const Value totals = codegen::totals_of(dots(lines, Values(streams, b_.constant(0, sums.dtype(), lanes_))));
      for (int stream = 0; stream < streams; ++stream) b_.store(sums + places[stream], extract(totals, stream));
    });
  }

  /// The processor follows only so many streams, and the tables would triple them.
  void fetch_tables(const Value& line) {
    const Groups& groups = part_.groups;
    const auto fetch = [&](const Value& table, const Value& bytes_a_line) {
      b_.loop(line * bytes_a_line, (line + 1) * bytes_a_line, ir::cache_line,
              [&](const Value& at) { b_.prefetch(table + (at + ir::cache_line), codegen::Cache::once); });
    };
    fetch(groups.scales.start, groups.per_line * groups.scales.size);
    b_.when(ne(b_.address(groups.zeros), 0), [&] { fetch(groups.zeros, groups.per_line); });
  }

  Values sweep_groups(const Lines& lines, const Value& vector, const Values& zeros, DType rounded) {
    const Groups& groups = part_.groups;
    const DType stored = lines.starts[0].dtype();
    for (const Value& number : lines.numbers) fetch_tables(number + 1);
    const auto with_size = [&](const Value& size) {
      return b_.loop(0, groups.per_line, 1, zeros, [&](const Value& group, Values sums) {
        Values indices, starts;
        for (const Value& number : lines.numbers) indices.push_back(number * groups.per_line + group);
        for (const Value& start : lines.starts) starts.push_back(start + group * size);
        const std::vector<Decoder> decoders = Decoder::of(groups, indices, stored, rounded);
        const auto add_to = [&](const Values& before) {
          return sweep(
              starts, vector + group * size, size, usual_group, before,
              [&](int line, const Value& place, const Value& mask) { return decoders[line].load(place, mask); });
        };
        if (!is_pair(stored)) return add_to(sums);
        const Values integers = add_to(Values(sums.size(), b_.constant(0, DType::int32, lanes_)));
        for (std::size_t k = 0; k < sums.size(); ++k)
          sums[k] = fma(convert(integers[k], sum_dtype), decoders[k].scale, sums[k]);
        return sums;
      });
    };
    const Value usual = b_.constant(usual_group / ir::byte_size(stored));
    return b_.branch(eq(groups.size, usual), [&] { return with_size(usual); }, [&] { return with_size(groups.size); });
  }

  /// Adds the products of `count` steps of depth to `sums`. Each turn takes `turn_bytes` of every line.
  Values sweep(const Values& starts, const Value& vector, const Value& count, int turn_bytes, const Values& sums,
               const Load& load) {
    const Arithmetic arithmetic{sums[0].dtype() == sum_dtype ? ir::Multiplicand::floats
                                                             : ir::Multiplicand::integer_pairs};
    const auto step = [&](const Value& k, const Value& mask, Values before) {
      const Value factor = load_wide(vector + k, mask);
      for (int line = 0; line < std::ssize(before); ++line) {
        before[line] = arithmetic.multiply_add(load(line, starts[line] + k, mask), factor, before[line]);
      }
      return before;
    };
    const int size = ir::byte_size(starts[0].dtype());
    const int turn = std::max(turn_bytes / size, lanes_);
    const Value rest = count & (turn - 1);
    const Value whole = count - rest;
    const Values turned = b_.loop(0, whole, turn, sums, [&](const Value& k, Values carried) {
      for (const Value& start : starts) b_.prefetch(start + k + bytes_ahead / size, codegen::Cache::once);
      for (int lane = 0; lane < turn; lane += lanes_) carried = step(k + lane, {}, carried);
      return carried;
    });
    return b_.unless_rare(rest > 0, turned, [&] { return fold_vectors(b_, whole, rest, turned, step); });
  }

  Builder& b_;
  const Part& part_;
  Value first_;
  Value count_;
  Value depth_;
  int lanes_;
  Value offsets_;
};

}  // namespace

void DotProducts::define(Builder& b, const Value& words) {
  const Tiling tiling = tiling_for(b.target());
  const auto sizes = from_words<ProductJob>(b, words);
  const Value units = sizes.units(b);
  const Value batches = sizes.shared.batch.size();
  const Value unit_elements = sizes.shared.depth.run() * tiling.line_unit();
  const Value loads = batches * units * ceil_div(unit_elements, tiling.lanes);
  const Value threads = threads_for(loads * (sizes.shared.outer.size() + cost_of_a_load), sizes.threads);
  const Value longest_item =
      clamp(bytes_an_item / (unit_elements * sizes.part(b, 0).lines.elements.size), 1, most_units_an_item);
  const Value items = min(round_up(ceil_div(units, longest_item), ceil_div(threads, batches)), units);
  share_items(b, batches * items, threads, [&](const EachItem& each_item) {
    const auto job = from_words<ProductJob>(b, words);
    const Value sums = b.stack(sum_dtype, most_lines(b) + tiling.lanes);
    Vectors vectors(b, job.shared);
    each_item([&](const Value& item) {
      const Value batch = item / items, number = item % items;
      vectors.turn_to(batch);
      const auto multiply = [&](const Part& part, const Value& first, const Value& last, const Value&) {
        Share share(b, part, first, last - first);
        const Elements matrix = part.lines.elements + part.lines.batch.offset_at(batch);
        b.loop(0, job.shared.outer.size(), 1, [&](const Value& row) {
          share.multiply(matrix, vectors.at(row), job.takes(ir::Multiplicand::integer_pairs), sums);
          b.invoke(part.epilogue, to_words(b, Block{batch, row, 1, first, last - first, sums, 0}));
        });
      };
      job.each_share(b, number * units / items, (number + 1) * units / items, multiply);
    });
  });
}

}  // namespace fxfarm::kernels::products
