#include "ir/ordering.hpp"

#include <algorithm>
#include <numeric>

namespace fxfarm::ir {
namespace {

bool must_precede(const PassPlace& a, const PassPlace& b) {
  if (a.stage != b.stage) return a.stage < b.stage;
  return std::ranges::count(a.before, b.name) > 0 || std::ranges::count(b.after, a.name) > 0;
}

}  // namespace

Ordering order_passes(std::span<const PassPlace> passes, Blocked blocked) {
  std::vector<std::size_t> waiting(passes.size()), order;
  std::iota(waiting.begin(), waiting.end(), 0);
  const auto blocker_of = [&](std::size_t pass) {
    return std::ranges::find_if(waiting, [&](std::size_t other) { return must_precede(passes[other], passes[pass]); });
  };
  const auto is_ready = [&](std::size_t pass) { return blocker_of(pass) == waiting.end(); };
  while (!waiting.empty()) {
    const auto ready = blocked == Blocked::lets_others_pass ? std::ranges::find_if(waiting, is_ready) : waiting.end();
    std::vector chain{ready == waiting.end() ? waiting.front() : *ready};
    while (!is_ready(chain.back())) {
      chain.push_back(*blocker_of(chain.back()));
      const auto repeated = std::find(chain.rbegin() + 1, chain.rend(), chain.back());
      if (repeated != chain.rend()) return {order, {chain.rbegin(), repeated + 1}};
    }
    order.push_back(chain.back());
    std::erase(waiting, chain.back());
  }
  return {order, {}};
}

}  // namespace fxfarm::ir
