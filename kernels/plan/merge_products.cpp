#include "kernels/plan/passes.hpp"

#include <algorithm>

#include "kernels/plan/binding.hpp"
#include "kernels/plan/joiner.hpp"
#include "kernels/products/epilogue.hpp"

namespace fxfarm::kernels {
namespace {

using namespace products;

/// Each has an epilogue to compile.
constexpr std::size_t most_right_factors = 4;

class Merger : Joiner {
 public:
  explicit Merger(Draft& draft) : Joiner(draft), types_(draft.plan.types) {}

  void run() {
    for (const auto join : {&Merger::absorb_reader, &Merger::share_packing}) {
      for (auto second = steps().begin(); second != steps().end(); ++second) {
        offer_earlier(second,
                      [&](Place first) { return drafted(*first).kernel.product && (this->*join)(first, second); });
      }
    }
    finish();
  }

 private:
  bool absorb_reader(Place first, Place second) {
    const ir::Kernel& bound_reader = drafted(*second).kernel;
    if (bound_reader.product || bound_reader.attention || bound_reader.nests.size() != 1 || !needs(*second, *first))
      return false;
    if (!plain_result(drafted(*first).kernel.nests[0]) || !can_wait(first, second)) return false;
    const ValueId sums = first->results.at(0);
    const auto is_sums = [&](ValueId operand) { return root(operand) == sums; };
    const ValueId read = *std::ranges::find_if(second->operands, is_sums);
    const ir::Type& type = types_[read];
    if (std::ranges::count_if(second->operands, is_sums) != 1 || type.offset != 0 || type.dtype != types_[sums].dtype)
      return false;
    ir::Step renamed = *second;
    std::ranges::replace(renamed.operands, read, sums);
    ir::Kernel kernel = unbind_from_step(drafted(*first).kernel, *first);
    const bool keep = readers(sums) > 1;
    std::optional<ir::Nest> epilogue = absorb(kernel.nests[0], unbind_from_step(bound_reader, renamed).nests[0], keep);
    if (!epilogue) return false;
    kernel.nests[0] = std::move(*epilogue);
    replace(first, second, std::move(kernel), keep);
    return true;
  }

  bool same_memory(ir::Factor a, const ir::Factor& b) const {
    const ir::Type &first = types_[a.buffer], &second = types_[b.buffer];
    const bool same_start =
        root(a.buffer) == root(b.buffer) && first.offset == second.offset && first.dtype == second.dtype;
    a.buffer = b.buffer;
    return same_start && a == b;
  }

  bool share_packing(Place first, Place second) {
    const std::optional<ir::Product>&earlier = drafted(*first).kernel.product, &later = drafted(*second).kernel.product;
    if (!later || later->form != earlier->form || earlier->rights.size() >= most_right_factors) return false;
    if (sums_of(drafted(*first).kernel.nests[0]) != sums_of(drafted(*second).kernel.nests[0])) return false;
    if (later->multiplicand != earlier->multiplicand) return false;
    if (later->form != ir::ProductForm::rows && later->form != ir::ProductForm::depth) return false;
    if (!touches(*first, second->operands[later->left.buffer]) || needs(*second, *first) || !can_wait(first, second)) {
      return false;
    }
    ir::Kernel kernel = unbind_from_step(drafted(*first).kernel, *first);
    const ir::Kernel other = unbind_from_step(drafted(*second).kernel, *second);
    const ir::Factor& right = other.product->rights[0];
    if (!same_memory(kernel.product->left, other.product->left) || kernel.product->rights[0].depth != right.depth)
      return false;
    kernel.product->rights.push_back(right);
    kernel.nests.push_back(other.nests[0]);
    replace(first, second, std::move(kernel), true);
    return true;
  }

  const std::vector<ir::Type>& types_;
};

}  // namespace

void merge_products(Draft& draft) {
  const auto is_product = [](const DraftKernel& drafted) { return drafted.kernel.product.has_value(); };
  if (std::ranges::any_of(draft.kernels, is_product)) Merger(draft).run();
}

}  // namespace fxfarm::kernels
