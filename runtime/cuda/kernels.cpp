#include "runtime/cuda/kernels.hpp"

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>

#include "ir/error.hpp"

namespace fxfarm::runtime::cuda {
namespace {

constexpr std::int64_t most_blocks_in_grid = INT32_MAX;

[[noreturn]] void refuse(const std::string& why) { throw ir::Error(ir::ErrorKind::invalid, why); }

std::size_t words_of(const ir::KernelEntry& kernel) { return kernel.buffers.size() + kernel.scalars + 1; }

void check_forms(const ir::KernelEntry& kernel) {
  const auto is_valid = [&](const ir::KernelForm& form) {
    const bool is_simple = form.blocks.size() == 1 && form.scratch_bytes == 0;
    return form.alignments.size() == kernel.buffers.size() &&
           std::ranges::all_of(form.alignments, [](std::int32_t bytes) { return bytes > 0; }) &&
           (form.calls == 1 || (form.calls > 1 && is_simple)) && form.calls * words_of(kernel) <= ir::most_launch_words;
  };
  if (kernel.forms.empty() || !std::ranges::all_of(kernel.forms, is_valid)) {
    refuse("the kernel " + kernel.name + " has no valid way to be launched");
  }
}

/// Graphs have many kernels in common, and the driver takes milliseconds for each.
Function* shared_function(int device, const std::string& ptx, const std::string& entry) {
  static auto& mutex = *new std::mutex;
  static auto& functions = *new std::map<std::tuple<int, std::string, std::size_t>, Function*>;
  const std::scoped_lock lock(mutex);
  Function*& function = functions[{device, entry, std::hash<std::string>()(ptx)}];
  if (function == nullptr) function = load_function(ptx, entry);
  return function;
}

std::int64_t value_of(const ir::Expr& expr, const Launch& launch) {
  return expr.is_constant() ? expr.value() : ir::evaluate_integer(expr, launch.scalars);
}

std::size_t choose_form(const ir::KernelEntry& kernel, const Launch& launch) {
  const auto is_aligned = [](const void* buffer, std::int32_t bytes) {
    return reinterpret_cast<std::uintptr_t>(buffer) % bytes == 0;
  };
  const auto form = std::ranges::find_if(kernel.forms, [&](const ir::KernelForm& each) {
    return std::ranges::equal(launch.buffers, each.alignments, is_aligned) && value_of(each.condition, launch) != 0;
  });
  if (form == kernel.forms.end()) refuse("no form of the kernel " + kernel.name + " suits its arguments");
  return form - kernel.forms.begin();
}

void append_arguments(const ir::KernelEntry& kernel, const Launch& launch, const void* scratch,
                      std::vector<std::int64_t>& words) {
  for (std::size_t k = 0; k < launch.buffers.size(); ++k) {
    std::int64_t& word = words.emplace_back(reinterpret_cast<std::intptr_t>(launch.buffers[k]));
    if (kernel.buffers[k].on_host) std::memcpy(&word, launch.buffers[k], byte_size(kernel.buffers[k].dtype));
  }
  words.insert(words.end(), launch.scalars.begin(), launch.scalars.end());
  words.push_back(reinterpret_cast<std::intptr_t>(scratch));
}

}  // namespace

Kernels::Kernels(const ir::Artifact& artifact, const Device& device)
    : device_(device), kernels_(artifact.kernels), library_(artifact.library.data) {
  const std::string_view library = library_;
  std::size_t start = library.find(ir::entry_mark);
  header_ = library.substr(0, start);
  std::map<std::string_view, std::string_view> texts;
  while (start != std::string_view::npos) {
    const std::size_t end = library.find(ir::entry_mark, start + 1);
    const std::string_view text = library.substr(start, end - start);
    const std::string_view named = text.substr(ir::entry_mark.size());
    texts[named.substr(0, named.find('\n'))] = text;
    start = end;
  }

  for (const ir::KernelEntry& kernel : kernels_) {
    check_forms(kernel);
    std::vector<std::size_t>& firsts = firsts_.emplace_back();
    for (const ir::KernelForm& form : kernel.forms) {
      firsts.push_back(entries_.size());
      for (std::size_t grid = 0; grid < form.blocks.size(); ++grid) {
        Entry& entry = entries_.emplace_back();
        entry.name = ir::entry_name(kernel.symbol, firsts.size() - 1, grid);
        if (!texts.contains(entry.name)) refuse("the library lacks the kernel " + entry.name);
        entry.text = texts[entry.name];
      }
    }
  }
}

Function* Kernels::function(std::int32_t kernel, std::size_t form, std::size_t grid) const {
  const Entry& entry = entries_[firsts_[kernel][form] + grid];
  if (entry.function == nullptr)
    entry.function = shared_function(device_.index(), std::string(header_).append(entry.text), entry.name);
  return entry.function;
}

Failure StreamQueue::launch(const Launch& launch) {
  const ir::KernelEntry& kernel = kernels_.kernel(launch.kernel);
  const std::size_t form = choose_form(kernel, launch);
  kernel.forms[form].calls > 1 ? add_to_batch(launch, form) : launch_alone(launch, form);
  if (launch.joins_next) return {};
  for (Calls& calls : waiting_) flush(calls);
  waiting_.clear();
  return {};
}

void StreamQueue::launch_alone(const Launch& launch, std::size_t form) {
  const ir::KernelEntry& kernel = kernels_.kernel(launch.kernel);
  const ir::KernelForm& chosen = kernel.forms[form];
  // The allocator gives freed memory only to later work on the same stream.
  const Buffer scratch = kernels_.device().allocate(value_of(chosen.scratch_bytes, launch));
  words_.clear();
  append_arguments(kernel, launch, scratch.get(), words_);
  for (std::size_t grid = 0; grid < chosen.blocks.size(); ++grid) {
    const std::int64_t blocks = std::min(value_of(chosen.blocks[grid], launch), most_blocks_in_grid);
    if (blocks > 0) cuda::launch(kernels_.function(launch.kernel, form, grid), blocks, 1, words_, stream_);
  }
}

void StreamQueue::add_to_batch(const Launch& launch, std::size_t form) {
  const ir::KernelEntry& kernel = kernels_.kernel(launch.kernel);
  const std::int64_t blocks = std::min(value_of(kernel.forms[form].blocks[0], launch), most_blocks_in_grid);
  if (blocks <= 0) return;
  auto calls = std::ranges::find_if(
      waiting_, [&](const Calls& each) { return each.kernel == launch.kernel && each.form == form; });
  if (calls == waiting_.end()) calls = waiting_.insert(calls, {launch.kernel, form});
  append_arguments(kernel, launch, nullptr, calls->words);
  calls->all_blocks += blocks;
  calls->most_blocks = std::max(calls->most_blocks, blocks);
  if (++calls->count == kernel.forms[form].calls) flush(*calls);
}

void StreamQueue::flush(Calls& calls) const {
  if (calls.count == 0) return;
  const ir::KernelEntry& kernel = kernels_.kernel(calls.kernel);
  calls.words.resize(kernel.forms[calls.form].calls * words_of(kernel));
  // Each call gets the same blocks. So that few of them idle, those of an unusually large call take several turns.
  constexpr std::int64_t most_times_mean = 4;
  const std::int64_t blocks = std::min(calls.most_blocks, most_times_mean * calls.all_blocks / calls.count);
  cuda::launch(kernels_.function(calls.kernel, calls.form, 0), blocks, calls.count, calls.words, stream_);
  calls = {calls.kernel, calls.form};
}

}  // namespace fxfarm::runtime::cuda
