#include "kernels/products/routines.hpp"

#include <algorithm>
#include <map>
#include <mutex>

#include "kernels/products/routines/attention.hpp"
#include "kernels/products/routines/multiply.hpp"
#include "kernels/products/routines/packing.hpp"
#include "kernels/products/routines/product.hpp"

namespace fxfarm::kernels::products {
namespace {

struct Routine {
  const char* symbol;
  void (*define)(Builder&, const Value& words);
};

template <class... T>
constexpr std::array<Routine, sizeof...(T)> routines_of{Routine{T::symbol, T::define}...};

/// Each comes before those that it calls.
constexpr auto routines = routines_of<AttentionForward, AttentionBackward, BlockedProduct, DotProducts, Multiply,
                                      MultiplyPairs, CopyPanels, TransposePanels>;

ir::Bytes object_of(const Routine& routine, ir::Target target) {
  static std::mutex mutex;
  static std::map<std::pair<const Routine*, ir::Target>, ir::Bytes> compiled;
  const std::scoped_lock lock(mutex);
  ir::Bytes& object = compiled[{&routine, target}];
  if (object.data.empty()) {
    Builder b(target, routine.symbol);
    routine.define(b, words_of_caller(b));
    object = b.object();
  }
  return object;
}

}  // namespace

std::vector<ir::Bytes> routines_for(std::span<const ir::Bytes> objects, ir::Target target) {
  std::vector<ir::Bytes> called;
  for (const Routine& routine : routines) {
    // An object's string table names all that it calls.
    const auto calls = [&](const ir::Bytes& object) { return object.data.find(routine.symbol) != std::string::npos; };
    if (std::ranges::any_of(objects, calls) || std::ranges::any_of(called, calls)) {
      called.push_back(object_of(routine, target));
    }
  }
  return called;
}

}  // namespace fxfarm::kernels::products
