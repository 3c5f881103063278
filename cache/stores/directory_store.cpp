// A file a record. A file's modification time is its last use, and for a lease the time at which it ends.
#include <algorithm>
#include <atomic>
#include <charconv>
#include <functional>

#include "cache/stores/files.hpp"
#include "cache/stores/store.hpp"
#include "host/atomic_file.hpp"
#include "host/private_files.hpp"
#include "ir/error.hpp"

namespace fxfarm::cache {
namespace {

namespace fs = std::filesystem;
using Clock = fs::file_time_type::clock;

/// Measuring the store means visiting every file, so it is done once for each such part of the limit that is written.
/// Eviction leaves that much room, and the store stays within its limit in between.
constexpr std::uint64_t parts_of_limit = 8;
/// A temporary file of this age belongs to a writer that died.
constexpr auto abandoned_after = std::chrono::hours(1);
/// A lease that ends later than this was dated by a wrong clock, and would block its key for as long.
constexpr auto longest_lease = std::chrono::minutes(1);

void write_file(const fs::path& path, std::string_view bytes) {
  host::write_file(path, bytes, host::IfPresent::replace, host::private_file);
}

bool is_live_lease(fs::file_time_type end) { return end > Clock::now() && end < Clock::now() + longest_lease; }

struct File {
  fs::file_time_type used;
  fs::path path;
  std::uint64_t bytes = 0;

  bool is_temporary() const { return path.filename().native().starts_with('.'); }
};

/// Files that vanish meanwhile are left out.
std::vector<File> files_below(const fs::path& directory) {
  std::vector<File> files;
  std::error_code missing;
  for (const fs::directory_entry& item : fs::directory_iterator(directory, missing)) {
    std::error_code gone;
    if (item.is_directory(gone) && !item.is_symlink(gone)) {
      std::ranges::move(files_below(item.path()), std::back_inserter(files));
    } else if (File file{item.last_write_time(gone), item.path(), item.file_size(gone)}; !gone) {
      files.push_back(std::move(file));
    }
  }
  return files;
}

void checked(const std::function<void()>& work) {
  try {
    work();
  } catch (const std::system_error& error) {
    throw ir::Error(ir::ErrorKind::unavailable, error.code().message());
  }
}

class DirectoryStore final : public Store {
 public:
  DirectoryStore(fs::path root, std::uint64_t max_bytes)
      : root_(std::move(root)), max_bytes_(max_bytes), written_since_trim_(max_bytes) {}

  std::string location() const override { return root_.string(); }

  std::vector<std::optional<std::string>> get(const std::vector<std::string>& names, Use use) override {
    std::vector<std::optional<std::string>> found;
    checked([&] {
      for (const std::string& name : names) found.push_back(read_file(root_ / name));
    });
    if (use == Use::real) touch(names);
    return found;
  }

  void touch(const std::vector<std::string>& names) override {
    std::error_code read_only_or_missing;
    for (const std::string& name : names) fs::last_write_time(root_ / name, Clock::now(), read_only_or_missing);
  }

  void put(const std::vector<Record>& records) override {
    checked([&] {
      for (const Record& record : records) {
        write_file(prepared(record.name), record.bytes);
        written_since_trim_ += record.bytes.size();
        touch({record.name});  // The kernel's own stamp is too coarse to order it after a use just before.
      }
    });
  }

  void remove(const std::vector<std::string>& names) override {
    checked([&] {
      for (const std::string& name : names) fs::remove(root_ / name);
    });
  }

  std::vector<Listed> list(const std::string& prefix) override {
    std::vector<Listed> listed;
    checked([&] {
      for (const File& file : files_below(root_ / prefix)) {
        if (!file.is_temporary()) listed.push_back({file.path.lexically_relative(root_).string(), file.bytes});
      }
    });
    return listed;
  }

  void add(const std::string& name, std::int64_t amount) override {
    locked(name, [&](const fs::path& path) {
      const std::string text = read_file(path).value_or("");
      std::int64_t value = 0;
      std::from_chars(text.data(), text.data() + text.size(), value);
      write_file(path, std::to_string(value + amount));
    });
  }

  void trim() override {
    const std::uint64_t part = max_bytes_ / parts_of_limit;
    if (written_since_trim_ < part) return;
    written_since_trim_ = 0;
    checked([&] { evict_down_to(max_bytes_ - part); });
  }

  bool acquire(const std::string& name, const std::string& holder, std::chrono::milliseconds life) override {
    bool acquired = false;
    locked(name, [&](const fs::path& path) {
      if (is_leased(name)) return;
      write_file(path, holder);
      fs::last_write_time(path, Clock::now() + life);
      acquired = true;
    });
    return acquired;
  }

  void renew(const std::string& name, const std::string& holder, std::chrono::milliseconds life) override {
    locked(name, [&](const fs::path& path) {
      if (read_file(path) != holder) {
        if (life.count() == 0 || is_leased(name)) return;
        write_file(path, holder);
      }
      if (life.count() == 0) {
        fs::remove(path);
      } else {
        fs::last_write_time(path, Clock::now() + life);
      }
    });
  }

  bool is_leased(const std::string& name) override {
    std::error_code missing;
    const fs::file_time_type end = fs::last_write_time(root_ / name, missing);
    return !missing && is_live_lease(end);
  }

 private:
  void locked(const std::string& name, const std::function<void(const fs::path&)>& work) const {
    checked([&] {
      const fs::path path = prepared(name);
      const FileLock lock(root_ / "lock");
      work(path);
    });
  }

  /// Makes the record's directory, but not what is above the root: deleting that is how a user stops the farm.
  fs::path prepared(const std::string& name) const {
    fs::path path = root_;
    for (const fs::path& part : fs::path(name)) {
      host::make_private_directory(path);
      path /= part;
    }
    return path;
  }

  void evict_down_to(std::uint64_t target) const {
    std::vector<File> files = files_below(root_);
    std::ranges::sort(files, {}, &File::used);
    std::uint64_t total = 0;
    for (const File& file : files) total += file.bytes;
    for (const File& file : files) {
      // The lock file is empty, so it stays.
      const bool evict = file.is_temporary() ? file.used + abandoned_after < Clock::now()
                                             : total > target && file.bytes > 0 && !is_live_lease(file.used);
      if (evict && fs::remove(file.path)) total -= file.bytes;
    }
  }

  fs::path root_;
  std::uint64_t max_bytes_;
  std::atomic<std::uint64_t> written_since_trim_;
};

}  // namespace

std::unique_ptr<Store> open_directory_store(const fs::path& root, std::uint64_t max_bytes) {
  return std::make_unique<DirectoryStore>(root, max_bytes);
}

}  // namespace fxfarm::cache
