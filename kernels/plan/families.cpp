#include "kernels/plan/families.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
#include <unordered_map>

#include "kernels/codegen/grain.hpp"
#include "kernels/plan/catalogue.hpp"

namespace fxfarm::kernels {
namespace {

using namespace codegen;

using NumberEdit = std::function<Expr(const Expr& number)>;

/// Larger strides are gathered, as unknown ones are.
bool is_near(std::int64_t stride) { return stride >= -longest_shuffled_stride && stride <= longest_shuffled_stride; }

/// Edits the offset and the long strides of an index or a comparison. Divisors stay, since unknown ones are slow.
Expr edit_index(const Expr& index, const NumberEdit& edit) {
  if (index.is_real()) return index;
  if (index.fn() == Fn::le) {
    Expr lower = edit_index(index.operands()[0], edit);
    return Expr::apply(Fn::le, {std::move(lower), edit_index(index.operands()[1], edit)});
  }
  std::vector<Expr> terms = ir::terms_of(index);
  for (Expr& term : terms) {
    const auto [number, rest] = ir::factored(term);
    if (rest == 1 || !is_near(number)) term = edit(number) * rest;
  }
  return terms.empty() ? index : Expr::apply(Fn::add, std::move(terms));
}

/// Whether vectors could lie along the loop.
bool is_walked_closely(const ir::Nest& nest, int loop) {
  const auto is_close = [&](const Expr& term) {
    const auto [stride, rest] = ir::factored(term);
    return is_near(stride) && rest == Expr::loop(loop);
  };
  return std::ranges::any_of(nest.body, [&](const ir::Instr& instr) {
    return is_access(instr) && std::ranges::any_of(ir::terms_of(instr.index), is_close);
  });
}

/// Short loops decide how a nest of several is vectorised, and are fast only if their length is known.
bool must_know_extent(const ir::Nest& nest, int loop) {
  const std::int64_t extent = nest.loops[loop].extent.constant().value_or(INT64_MAX);
  if (extent <= 1) return true;
  return extent < widest_lanes && nest.loops.size() > 1 &&
         (nest.loops[loop].reduction || is_walked_closely(nest, loop));
}

/// Edits, in a fixed order, each number that could be a scalar argument at little cost.
ir::Kernel edit_numbers(ir::Kernel kernel, const NumberEdit& edit) {
  for (ir::Nest& nest : kernel.nests) {
    for (int loop = 0; loop < std::ssize(nest.loops); ++loop) {
      if (!must_know_extent(nest, loop)) nest.loops[loop].extent = edit_index(nest.loops[loop].extent, edit);
    }
    for (ir::Instr& instr : nest.body) {
      if (instr.kind != ir::InstrKind::value || instr.index.fn() > Fn::real) {
        instr.index = edit_index(instr.index, edit);
      } else if (ir::is_floating(instr.dtype)) {
        instr.index = edit(instr.index);
      }
    }
  }
  for (ir::KernelBuffer& buffer : kernel.buffers) buffer.elements = edit_index(buffer.elements, edit);
  return kernel;
}

Expr scalar_for(const Expr& number, std::int64_t place) {
  return Expr::leaf(number.is_real() ? Fn::fsymbol : Fn::symbol, place);
}

std::int64_t known_extent(const ir::Loop& loop) { return loop.extent.constant().value_or(1); }

double points_of(const ir::Nest& nest, bool reduction) {
  double points = 1;
  for (const ir::Loop& loop : nest.loops) {
    if (loop.reduction == reduction) points *= static_cast<double>(known_extent(loop));
  }
  return points;
}

/// What a schedule depends on beside the form: which loop is longest, whether rows are few and long, and which loops
/// leave a part of a vector over.
std::vector<std::int64_t> proportions_of(const ir::Kernel& kernel) {
  std::vector<std::int64_t> proportions;
  for (const ir::Nest& nest : kernel.nests) {
    if (nest.loops.size() < 2) continue;
    proportions.push_back(std::ranges::max_element(nest.loops, {}, known_extent) - nest.loops.begin());
    proportions.push_back(points_of(nest, false) < usual_chunks &&
                          points_of(nest, true) >= 2 * least_elements_in_chunk);
    for (int loop = 0; loop < std::ssize(nest.loops); ++loop) {
      proportions.push_back(known_extent(nest.loops[loop]) % widest_lanes != 0 && is_walked_closely(nest, loop));
    }
  }
  return proportions;
}

/// On a GPU also how many threads share a row, and how many blocks the rows fill. A batch's members are all small, and
/// gain most from being one launch.
std::vector<std::int64_t> grid_proportions_of(const ir::Kernel& kernel) {
  std::vector<std::int64_t> proportions = proportions_of(kernel);
  for (const ir::Nest& nest : kernel.nests) {
    if (kernel.batched || std::ranges::none_of(nest.loops, &ir::Loop::reduction)) continue;
    for (const bool reduction : {false, true}) {
      proportions.push_back(std::bit_width(static_cast<std::uint64_t>(points_of(nest, reduction))) / 2);
    }
  }
  // One length that is no multiple of a vector's would cost the other members their vectors, or a test on each call.
  for (const ir::Nest& nest : kernel.nests) {
    for (int loop = 0; loop < std::ssize(nest.loops); ++loop) {
      if (nest.loops[loop].reduction) proportions.push_back(known_extent(nest.loops[loop]) % widest_grid_lanes != 0);
    }
  }
  return proportions;
}

double points_of(const ir::Kernel& kernel) {
  double total = 0;
  for (const ir::Nest& nest : kernel.nests) total += points_of(nest, false) * points_of(nest, true);
  return total;
}

struct Member {
  ir::Kernel* kernel;
  /// In the order of `edit_numbers`.
  std::vector<Expr> numbers;
  std::vector<Expr>* scalars;
};

/// The first member is the one that the shared kernel is tuned for.
class Generaliser {
 public:
  explicit Generaliser(std::span<const Member> family) : family_(family), scalars_(family[0].kernel->scalars) {}

  ir::Kernel run() {
    std::size_t place = 0;
    ir::Kernel kernel = edit_numbers(*family_[0].kernel, [&](const Expr&) { return general(place++); });
    kernel.scalars = scalars_;
    kernel.known_scalars = std::move(known_);
    return kernel;
  }

 private:
  /// Numbers that are equal in each member get one scalar, so a stride is still seen to equal an extent.
  Expr general(std::size_t place) {
    std::vector<Expr> numbers;
    for (const Member& member : family_) numbers.push_back(member.numbers[place]);
    if (std::ranges::count(numbers, numbers[0]) == std::ssize(numbers)) return numbers[0];
    const auto [entry, is_new] = generals_.try_emplace(numbers);
    if (is_new) entry->second = numbers[0].is_real() ? add_scalar(numbers) : add_integer(numbers);
    return entry->second;
  }

  /// A common factor stays in the kernel, and tells it that no part of a vector is left over.
  Expr add_integer(std::vector<Expr> numbers) {
    std::int64_t factor = most_lanes_in_turn;
    for (const Expr& number : numbers) factor = std::gcd(factor, number.value() % most_lanes_in_turn);
    for (Expr& number : numbers) number = number.value() / factor;
    const auto [lowest, highest] = std::ranges::minmax(numbers, {}, &Expr::value);
    known_.push_back({scalars_, {lowest.value(), highest.value()}, numbers[0].value()});
    return factor * add_scalar(numbers);
  }

  Expr add_scalar(const std::vector<Expr>& numbers) {
    for (std::size_t k = 0; k < numbers.size(); ++k) family_[k].scalars->push_back(numbers[k]);
    return scalar_for(numbers[0], scalars_++);
  }

  std::span<const Member> family_;
  std::int32_t scalars_;
  std::vector<ir::KnownScalar> known_;
  std::map<std::vector<Expr>, Expr> generals_;
};

}  // namespace

std::vector<std::vector<Expr>> share_across_sizes(std::span<ir::Kernel> kernels, ir::Target target) {
  const auto proportions_in = ir::info(target).runs_grids() ? grid_proportions_of : proportions_of;
  std::vector<std::vector<Expr>> scalars(kernels.size());
  std::unordered_map<ir::Kernel, std::map<std::vector<std::int64_t>, std::vector<Member>>, KernelHash> forms;
  for (std::size_t k = 0; k < kernels.size(); ++k) {
    if (kernels[k].product || kernels[k].attention) continue;
    Member member{.kernel = &kernels[k], .scalars = &scalars[k]};
    ir::Kernel form = edit_numbers(kernels[k], [&](const Expr& number) {
      member.numbers.push_back(number);
      return scalar_for(number, kernels[k].scalars + std::ssize(member.numbers));
    });
    forms[std::move(form)][proportions_in(kernels[k])].push_back(std::move(member));
  }
  for (auto& [form, families] : forms) {
    for (auto& [proportions, family] : families) {
      if (family.size() < 2) continue;
      const auto points = [](const Member& member) { return points_of(*member.kernel); };
      std::iter_swap(family.begin(), std::ranges::max_element(family, {}, points));
      const ir::Kernel shared = Generaliser(family).run();
      for (const Member& member : family) *member.kernel = shared;
    }
  }
  return scalars;
}

}  // namespace fxfarm::kernels
