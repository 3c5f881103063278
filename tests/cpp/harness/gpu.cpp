#include "harness/gpu.hpp"

#include <algorithm>
#include <cstring>
#include <deque>

#include "harness/memory.hpp"
#include "ir/loops/kernel_abi.hpp"
#include "kernels/cuda/backend.hpp"

namespace fxfarm::testing {
namespace {

const std::string symbol = "kernel";

class GlobalMemory {
 public:
  /// As a float the contents are NaN, which shows if they are read before they are written.
  char* allocate(std::size_t bytes, std::size_t offset) {
    char* data = pages_.emplace_back(bytes + offset, GuardedBytes::start).data() + offset;
    std::memset(data, 0xff, bytes);
    allocations_.push_back({reinterpret_cast<std::uintptr_t>(data), reinterpret_cast<std::uintptr_t>(data + bytes)});
    return data;
  }

  ptx::Allocation at(std::uintptr_t address) const {
    const auto holds = [&](const ptx::Allocation& each) { return address >= each.begin && address < each.end; };
    const auto found = std::ranges::find_if(allocations_, holds);
    return found == allocations_.end() ? ptx::Allocation() : *found;
  }

 private:
  std::deque<GuardedBytes> pages_;
  std::vector<ptx::Allocation> allocations_;
};

}  // namespace

GpuRunner::GpuRunner(const ir::Kernel& kernel, const std::function<void(std::string&)>& edit)
    : buffers_(kernel.buffers), forms_(kernels::cuda::forms(kernel)) {
  constexpr ir::Target target = ir::Target::sm_90;
  std::string text = kernels::cuda::link(std::array{kernels::cuda::compile(kernel, symbol, target)}, target).data;
  if (edit) edit(text);
  module_ = std::make_unique<ptx::Module>(text);
}

GpuRunner::Outcome GpuRunner::run(std::vector<Array>& buffers, const std::vector<std::int64_t>& scalars,
                                  Manner manner) const {
  GlobalMemory memory;
  std::vector<char*> places;
  std::vector<std::int64_t> words;
  for (const Array& buffer : buffers) {
    places.push_back(memory.allocate(buffer.bytes.size(), manner.misaligned ? ir::byte_size(buffer.dtype()) : 0));
    std::ranges::copy(buffer.bytes, places.back());
    words.push_back(reinterpret_cast<std::intptr_t>(places.back()));
    if (buffers_[words.size() - 1].on_host) std::memcpy(&words.back(), places.back(), buffer.bytes.size());
  }
  const auto form = std::ranges::find_if(forms_, [&](const ir::KernelForm& each) {
    return ir::evaluate_integer(each.condition, scalars) != 0 &&
           std::ranges::equal(words, each.alignments,
                              [](std::int64_t address, int bytes) { return address % bytes == 0; });
  });
  if (form == forms_.end()) throw std::runtime_error("no form suits the call");
  words.insert(words.end(), scalars.begin(), scalars.end());
  words.push_back(
      reinterpret_cast<std::intptr_t>(memory.allocate(ir::evaluate_integer(form->scratch_bytes, scalars), 0)));
  words.resize(words.size() * form->calls);

  Outcome outcome{.form = static_cast<std::size_t>(form - forms_.begin())};
  const std::array<const void*, 1> parameters{words.data()};
  try {
    for (std::size_t grid = 0; grid < form->blocks.size(); ++grid) {
      const auto blocks = static_cast<std::uint32_t>(ir::evaluate_integer(form->blocks[grid], scalars));
      if (blocks == 0) continue;
      const ptx::Traffic traffic =
          module_->run(ir::entry_name(symbol, outcome.form, grid),
                       {.grid = {manner.backwards ? (blocks + 2) / 3 : blocks},
                        .block = {ir::threads_in_block},
                        .parameters = parameters,
                        .allocation_at = [&](std::uintptr_t address) { return memory.at(address); },
                        .backwards = manner.backwards});
      outcome.traffic.requests += traffic.requests;
      outcome.traffic.bytes += traffic.bytes;
      outcome.traffic.sectors += traffic.sectors;
      ++outcome.grids;
    }
  } catch (const ptx::AssertionFailed&) {
    outcome.failures = ir::index_out_of_range;
  }
  for (std::size_t k = 0; k < buffers.size(); ++k) buffers[k].bytes.assign(places[k], buffers[k].bytes.size());
  return outcome;
}

}  // namespace fxfarm::testing
