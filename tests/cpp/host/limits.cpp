// Each case lays out /proc and the cgroups as one kind of host has them.
#include "host/limits.hpp"

#include <catch2/catch.hpp>
#include <fstream>

#include "host/hash.hpp"

using namespace fxfarm::host;
namespace fs = std::filesystem;

namespace {

constexpr std::int64_t mib = 1 << 20;

struct Host {
  Host() { write("proc/meminfo", "MemTotal:  8388608 kB\nMemAvailable:  1048576 kB\nSwapFree:  1024 kB\n"); }
  ~Host() { fs::remove_all(root); }

  void write(const fs::path& file, const std::string& text) const {
    fs::create_directories((root / file).parent_path());
    std::ofstream(root / file, std::ios::app) << text;
  }
  void mount(const std::string& part, const std::string& place, const std::string& type) const {
    write("proc/self/mountinfo",
          "30 24 0:26 " + part + ' ' + (root / place).string() + " rw shared:4 - " + type + '\n');
  }
  HostLimits limits() const { return HostLimits(root / "proc"); }

  const fs::path root = fs::temp_directory_path() / random_token();
  const std::int64_t all_cores = limits().cores();
};

}  // namespace

TEST_CASE_METHOD(Host, "version 2: the tightest ancestor counts, and cached files count as free") {
  write("proc/self/cgroup", "0::/pods/mine:1\n");
  mount("/", "my\\040cgroups", "cgroup2 cgroup2 rw,nsdelegate");
  write("my cgroups/pods/mine:1/cpu.max", "max 100000\n");
  write("my cgroups/pods/mine:1/memory.max", "max\n");
  CHECK(limits().cores() == all_cores);
  CHECK(limits().memory_bytes() == 8192 * mib);
  CHECK(limits().memory_limits()[0].free == 1025 * mib);

  write("my cgroups/pods/cpu.max", "20000 100000\n");
  write("my cgroups/pods/memory.max", std::to_string(900 * mib));
  write("my cgroups/pods/memory.current", std::to_string(890 * mib));
  write("my cgroups/pods/memory.stat", "anon 7\ninactive_file 104857600\nactive_file 10485760\n");
  CHECK(limits().cores() == 1);
  CHECK(limits().memory_bytes() == 900 * mib);
  CHECK(limits().memory_limits()[1].free == 120 * mib);
  write("my cgroups/pods/mine:1/memory.high", std::to_string(800 * mib));
  CHECK(limits().memory_bytes() == 800 * mib);
}

TEST_CASE_METHOD(Host, "version 1: a container has only its own part mounted") {
  write("proc/self/cgroup", "5:cpuset:/other\n4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n0::/\n");
  mount("/", "cpuset", "cgroup cgroup rw,cpuset");
  mount("/docker/abc", "cpu", "cgroup cgroup rw,cpu,cpuacct");
  mount("/docker/abc", "memory", "cgroup cgroup rw,memory");
  mount("/docker/another", "theirs", "cgroup cgroup rw,memory");
  write("theirs/memory.limit_in_bytes", "4096");
  write("cpu/cpu.cfs_period_us", "100000\n");
  SECTION("without limits") {
    write("cpu/cpu.cfs_quota_us", "-1\n");
    write("memory/memory.limit_in_bytes", "9223372036854771712\n");
    CHECK(limits().cores() == all_cores);
    CHECK(limits().memory_bytes() == 8192 * mib);
  }
  SECTION("with limits") {
    write("cpu/cpu.cfs_quota_us", "100000\n");
    write("memory/memory.limit_in_bytes", std::to_string(512 * mib));
    write("memory/memory.usage_in_bytes", std::to_string(500 * mib));
    write("memory/memory.stat", "inactive_file 1\ntotal_inactive_file 104857600\n");
    CHECK(limits().cores() == 1);
    CHECK(limits().memory_bytes() == 512 * mib);
    CHECK(limits().memory_limits()[1].free == 112 * mib);
  }
}
