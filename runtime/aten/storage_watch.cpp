#include "runtime/aten/storage_watch.hpp"

#include <c10/core/impl/COW.h>
#include <c10/util/ParallelGuard.h>
#include <pthread.h>

#include <atomic>
#include <mutex>
#include <unordered_map>

#include "runtime/aten/release.hpp"
#include "runtime/aten/tensors.hpp"

namespace fxfarm::runtime {
namespace {

namespace cow = c10::impl::cow;

struct Registry {
  std::mutex mutex;
  std::unordered_map<const c10::StorageImpl*, StorageWatch::Requests*> watched;
};

/// It is never destroyed, since storages may be written to while the process ends.
Registry& registry() {
  static Registry* const instance = [] {
    const auto unlock = [] { registry().mutex.unlock(); };
    pthread_atfork([] { registry().mutex.lock(); }, unlock, unlock);
    return new Registry;
  }();
  return *instance;
}

}  // namespace

/// All watches on a storage share it.
struct StorageWatch::Requests : std::enable_shared_from_this<Requests> {
  explicit Requests(const c10::Storage& watched) : storage(watched.getWeakStorageImpl()) {}
  ~Requests() {
    const std::scoped_lock lock(registry().mutex);
    const auto entry = registry().watched.find(storage._unsafe_get_target());
    if (entry != registry().watched.end() && entry->second == this) registry().watched.erase(entry);
  }

  /// It also keeps any other storage from getting this one's address.
  c10::weak_intrusive_ptr<c10::StorageImpl> storage;
  std::atomic<std::uint64_t> count = 0;
  bool is_hooked = false;
};

namespace {

#if FXFARM_TORCH_2_11

// This release has no hook on a storage, so none can be watched.
constexpr bool has_hooks = false;
bool has_hook(const c10::StorageImpl& /*storage*/) { return false; }
void hook(c10::StorageImpl& /*storage*/) {}

#else

constexpr bool has_hooks = true;
bool has_hook(const c10::StorageImpl& storage) { return storage.has_materializer(); }

/// c10 calls it at the first request for a mutable address, and then forgets it.
void note_request(c10::StorageImpl* storage) {
  const std::scoped_lock lock(registry().mutex);
  if (const auto entry = registry().watched.find(storage); entry != registry().watched.end()) {
    ++entry->second->count;
    entry->second->is_hooked = false;
  }
  // c10 forbids this in a parallel loop, where threads would race. Here they take turns.
  const c10::ParallelGuard allowed(false);
  if (cow::is_cow_data_ptr(storage->data_ptr())) cow::materialize_cow(storage);
}

/// A storage has room for one hook, and `_lazy_clone` fails if it finds one that is not for copy-on-write. So the
/// storage becomes copy-on-write, with no other owner, and the hook ends that again, which copies nothing.
void hook(c10::StorageImpl& storage) {
  if (!cow::is_cow_data_ptr(storage.data_ptr())) cow::lazy_clone_storage(storage);
  storage.clear_materializer();
  storage.set_materializer(note_request);
}

#endif

}  // namespace

bool can_watch(const at::Tensor& tensor) {
  if (!has_hooks || !tensor.is_cpu() || !is_plain_memory(tensor)) return false;
  const c10::StorageImpl& storage = *tensor.storage().unsafeGetStorageImpl();
  const bool is_simple = cow::has_simple_data_ptr(storage) && !has_hook(storage);
  if (!is_simple && !cow::is_cow_data_ptr(storage.data_ptr())) return false;
  // `numpy()` fixes the size of the storage, and its array holds a tensor of its own.
  const std::size_t python_objects = storage.pyobj_slot()->load_pyobj() != nullptr ? 1 : 0;
  return storage.resizable() || tensor.storage().use_count() == 1 + python_objects;
}

StorageWatch::StorageWatch(const at::Tensor& tensor) {
  const std::scoped_lock lock(registry().mutex);
  Requests*& known = registry().watched[tensor.storage().unsafeGetStorageImpl()];
  if (known != nullptr) requests_ = known->weak_from_this().lock();
  if (!requests_) requests_ = std::make_shared<Requests>(tensor.storage());
  known = requests_.get();
}

bool StorageWatch::is_on(const at::Tensor& tensor) const {
  return requests_->storage._unsafe_get_target() == tensor.storage().unsafeGetStorageImpl();
}

bool StorageWatch::has_expired() const { return requests_->storage.expired(); }

bool StorageWatch::is_quiet(const at::Tensor& tensor) const {
  // A thread that has just called the hook clears it, and may thereby undo a restart.
  return seen_ == requests_->count && has_hook(*tensor.storage().unsafeGetStorageImpl());
}

void StorageWatch::restart(const at::Tensor& tensor) {
  seen_.reset();
  const std::scoped_lock lock(registry().mutex);
  if (!can_watch(tensor)) return;
  c10::StorageImpl& storage = *tensor.storage().unsafeGetStorageImpl();
  if (!requests_->is_hooked || !has_hook(storage)) {
    ++requests_->count;
    hook(storage);
    requests_->is_hooked = true;
  }
  seen_ = requests_->count;
}

}  // namespace fxfarm::runtime
