#include "host/limits.hpp"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <sstream>
#include <tuple>

namespace fxfarm::host {
namespace {

namespace fs = std::filesystem;

/// Version 1 writes "no limit" as a number near 2^63.
constexpr std::int64_t beyond_any_memory = std::int64_t{1} << 60;

/// Nothing for a missing file, and for "max" or -1, which stand for no limit.
std::optional<std::int64_t> number_in(const fs::path& file) {
  std::int64_t number = 0;
  if (std::ifstream(file) >> number && number >= 0 && number < beyond_any_memory) return number;
  return std::nullopt;
}

/// From lines of a name and a number, in bytes where the line says "kB".
std::map<std::string, std::int64_t> figures_in(const fs::path& file) {
  std::map<std::string, std::int64_t> figures;
  std::ifstream text(file);
  for (std::string line; std::getline(text, line);) {
    std::string name;
    std::int64_t number = 0;
    if (std::istringstream(line) >> name >> number) figures[name] = line.ends_with(" kB") ? number << 10 : number;
  }
  return figures;
}

bool lists(const std::string& commas, const std::string& item) {
  return (',' + commas + ',').find(',' + item + ',') != std::string::npos;
}

/// mountinfo writes a space as \040, and a backslash as \134.
std::string unescaped(std::string text) {
  for (std::size_t at = text.find('\\'); at != std::string::npos && at + 3 < text.size();
       at = text.find('\\', at + 1)) {
    text.replace(at, 4, 1, static_cast<char>(std::strtol(text.substr(at + 1, 3).c_str(), nullptr, 8)));
  }
  return text;
}

/// The directories of the process's cgroup and of its visible ancestors. Version 2 has the empty controller.
void add_groups(const fs::path& proc, const std::string& controller, std::vector<fs::path>& groups) {
  std::optional<fs::path> own;
  std::ifstream memberships(proc / "self/cgroup");
  for (std::string number, controllers, path; std::getline(memberships, number, ':') &&
                                              std::getline(memberships, controllers, ':') &&
                                              std::getline(memberships, path);) {
    if (lists(controllers, controller)) own = path;
  }
  std::ifstream mounts(proc / "self/mountinfo");
  for (std::string line; own && std::getline(mounts, line);) {
    const std::size_t separator = line.find(controller.empty() ? " - cgroup2 " : " - cgroup ");
    if (separator == std::string::npos) continue;
    if (!controller.empty() && !lists(line.substr(line.rfind(' ') + 1), controller)) continue;
    std::string skipped;
    std::string root;
    std::string mount_point;
    std::istringstream(line) >> skipped >> skipped >> skipped >> root >> mount_point;
    // A container may have only its own part of the tree mounted.
    const fs::path below = own->lexically_relative(unescaped(root));
    if (below.empty() || *below.begin() == "..") continue;
    groups.emplace_back(unescaped(mount_point));
    for (const fs::path& part : below) {
      if (part != ".") groups.push_back(groups.back() / part);
    }
  }
}

std::optional<std::int64_t> cores_of(const fs::path& group) {
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    quota = number_in(group / "cpu.cfs_quota_us").value_or(0);
    period = number_in(group / "cpu.cfs_period_us").value_or(0);
  }
  return quota > 0 && period > 0 ? std::optional((quota + period - 1) / period) : std::nullopt;
}

}  // namespace

HostLimits::HostLimits(fs::path proc) : proc_(std::move(proc)) {
  add_groups(proc_, "", cpu_groups_);
  memory_groups_ = cpu_groups_;
  add_groups(proc_, "cpu", cpu_groups_);
  add_groups(proc_, "memory", memory_groups_);
}

std::int64_t HostLimits::cores() const {
  cpu_set_t allowed;
  std::int64_t cores =
      sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN);
  for (const fs::path& group : cpu_groups_) cores = std::min(cores, cores_of(group).value_or(cores));
  return cores;
}

std::vector<MemoryLimit> HostLimits::shared_memory_limits() const {
  std::vector<MemoryLimit> limits;
  if (auto machine = figures_in(proc_ / "meminfo"); machine.contains("MemAvailable:")) {
    limits.push_back({"its machine", machine["MemTotal:"], machine["MemAvailable:"] + machine["SwapFree:"]});
  }
  for (const fs::path& group : memory_groups_) {
    // Past memory.high the kernel all but stops a process.
    for (const auto& [limit, usage, prefix] :
         {std::tuple("memory.max", "memory.current", ""), std::tuple("memory.high", "memory.current", ""),
          std::tuple("memory.limit_in_bytes", "memory.usage_in_bytes", "total_")}) {
      const std::optional<std::int64_t> bytes = number_in(group / limit);
      if (!bytes) continue;
      auto stat = figures_in(group / "memory.stat");
      const std::int64_t files =
          stat[prefix + std::string("active_file")] + stat[prefix + std::string("inactive_file")];
      // The kernel updates its sums in batches, so they may lag behind the process's own.
      const std::int64_t used = std::max(number_in(group / usage).value_or(0) - files, private_bytes());
      limits.push_back({"its cgroup", *bytes, *bytes - used});
    }
  }
  return limits;
}

std::vector<MemoryLimit> HostLimits::memory_limits() const {
  std::vector<MemoryLimit> limits = shared_memory_limits();
  for (const auto& [resource, source, used] :
       {std::tuple(RLIMIT_AS, "`ulimit -v`", "VmSize:"), std::tuple(RLIMIT_DATA, "`ulimit -d`", "VmData:")}) {
    rlimit limit{};
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur >= beyond_any_memory) continue;
    const auto bytes = static_cast<std::int64_t>(limit.rlim_cur);
    limits.push_back({source, bytes, bytes - figures_in(proc_ / "self/status")[used]});
  }
  return limits;
}

std::int64_t HostLimits::memory_bytes() const {
  std::int64_t least = beyond_any_memory;
  for (const MemoryLimit& limit : shared_memory_limits()) least = std::min(least, limit.bytes);
  return least;
}

std::int64_t HostLimits::private_bytes() const { return figures_in(proc_ / "self/status")["RssAnon:"]; }

}  // namespace fxfarm::host
