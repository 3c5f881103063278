#include "ptx/emulator.hpp"

#include <fmt/core.h>

#include <cfenv>

#include "ptx/program.hpp"

namespace fxfarm::testing::ptx {
namespace {

/// The limits of sm_80 and sm_90.
constexpr Dim3 kLargestGrid{0x7fff'ffff, 65535, 65535}, kLargestBlock{1024, 1024, 64};
constexpr std::uint64_t kMostThreads = 1024;

std::uint64_t volume(Dim3 size) { return std::uint64_t{size.x} * size.y * size.z; }
bool fits(Dim3 size, Dim3 limit) { return size.x <= limit.x && size.y <= limit.y && size.z <= limit.z; }
std::string spelled(Dim3 size) { return fmt::format("({}, {}, {})", size.x, size.y, size.z); }

void check_launch(std::string_view name, const Function& entry, const Launch& launch) {
  const auto require = [&](bool holds, std::string_view problem) {
    if (holds) return;
    throw Fault(fmt::format("the launch of `{}` with the grid {} and the block {} {}", name, spelled(launch.grid),
                            spelled(launch.block), problem));
  };
  require(fits(launch.grid, kLargestGrid) && fits(launch.block, kLargestBlock) && volume(launch.block) <= kMostThreads,
          "is too large");
  require(volume(launch.grid) != 0 && volume(launch.block) != 0, "is empty");
  // `.maxntid` bounds only the product of its extents.
  if (const auto& largest = entry.largest_block)
    require(volume(launch.block) <= volume(*largest), "breaks its .maxntid");
  if (const auto& required = entry.required_block)
    require(fits(launch.block, *required) && fits(*required, launch.block), "breaks its .reqntid");
  require(launch.parameters.size() == entry.parameters.size(), "has the wrong number of parameters");
}

/// The caller may flush subnormals or round another way, and a GPU would not know.
class DefaultFloatEnvironment {
 public:
  DefaultFloatEnvironment() {
    std::fegetenv(&callers_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatEnvironment() { std::fesetenv(&callers_); }
  DefaultFloatEnvironment(const DefaultFloatEnvironment&) = delete;
  DefaultFloatEnvironment& operator=(const DefaultFloatEnvironment&) = delete;

 private:
  std::fenv_t callers_{};
};

}  // namespace

struct Module::Parsed {
  Program program;
  std::map<std::string_view, Kernel> kernels;

  const Kernel& kernel_named(std::string_view name) const {
    const auto found = kernels.find(name);
    if (found == kernels.end()) throw Fault(fmt::format("the module has no entry `{}`", name));
    return found->second;
  }
};

Module::Module(std::string_view text) : parsed_(std::make_unique<Parsed>()) {
  parsed_->program = parse(text);
  for (const auto& [name, function] : parsed_->program.functions)
    if (function.is_entry && function.is_defined) parsed_->kernels.emplace(name, link(parsed_->program, function));
}

Module::~Module() = default;

bool Module::has_entry(std::string_view name) const { return parsed_->kernels.contains(name); }

std::vector<std::size_t> Module::parameter_sizes(std::string_view entry) const {
  std::vector<std::size_t> sizes;
  for (const int parameter : parsed_->kernel_named(entry).entry->parameters)
    sizes.push_back(parsed_->program.variables[parameter].size);
  return sizes;
}

Traffic Module::run(std::string_view entry, const Launch& launch) const {
  const Kernel& kernel = parsed_->kernel_named(entry);
  check_launch(entry, *kernel.entry, launch);
  const DefaultFloatEnvironment environment;
  return run_grid(parsed_->program, kernel, launch);
}

}  // namespace fxfarm::testing::ptx
