// What this process may use of its machine. Inside a container that is less than the machine has.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace fxfarm::host {

struct MemoryLimit {
  /// Who sets it, such as "its cgroup".
  std::string source;
  std::int64_t bytes = 0;
  /// With the files in memory that the kernel can drop.
  std::int64_t free = 0;
};

/// Finds the process's cgroups, of either version, and those above them. Each call reads their files anew.
class HostLimits {
 public:
  explicit HostLimits(std::filesystem::path proc = "/proc");

  /// A quota of CPU time counts as the cores that it amounts to, rounded up.
  std::int64_t cores() const;
  /// Of the machine, the cgroups and `ulimit`.
  std::vector<MemoryLimit> memory_limits() const;
  /// The least that the machine or a cgroup gives this process and its children together.
  std::int64_t memory_bytes() const;
  /// What only this process holds, and would free by ending.
  std::int64_t private_bytes() const;

 private:
  std::vector<MemoryLimit> shared_memory_limits() const;

  std::filesystem::path proc_;
  std::vector<std::filesystem::path> cpu_groups_;
  std::vector<std::filesystem::path> memory_groups_;
};

}  // namespace fxfarm::host
