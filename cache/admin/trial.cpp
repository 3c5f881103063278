#include "cache/admin/trial.hpp"

namespace fxfarm::cache {
namespace {

/// Ends a lease that a coordinator took just before it died.
constexpr std::chrono::seconds lease_life{5};

}  // namespace

// Trials may overlap, and all use the same names. So what a call finds there tells nothing, and only a failure counts.
void try_store(const Records& records) {
  Store& store = records.store();
  const std::vector<std::string> names = store.name_on_each_server(records.name(Kind::lease, "trial-record-"));
  store.get(names, Use::inspection);
  std::vector<Store::Record> written;
  for (const std::string& name : names) written.push_back({name, "trial"});
  store.put(written);
  store.remove(names);
  for (const std::string& name : store.name_on_each_server(records.name(Kind::lease, "trial-lease-"))) {
    store.acquire(name, "trial", lease_life);
    store.renew(name, "trial", {});
  }
}

}  // namespace fxfarm::cache
