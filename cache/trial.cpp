#include "cache/trial.hpp"

namespace fxfarm::cache {
namespace {

/// A cluster spreads names over its masters, so one name would try only one of them.
constexpr int tried_names = 16;

}  // namespace

void try_store(const Records& records, bool writes) {
  std::vector<std::string> names;
  for (int i = 0; i < tried_names; ++i) names.push_back(records.name(Kind::lease, "trial-" + std::to_string(i)));
  Store& store = records.store();
  store.get(names, Use::inspection);
  if (!writes) return;
  store.put({{names.front(), "trial"}});
  store.remove({names.front()});
}

}  // namespace fxfarm::cache
