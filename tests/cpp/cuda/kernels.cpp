// The driver's modules and launches, which the emulator of PTX carries out.
#include <algorithm>
#include <regex>
#include <string>
#include <vector>

#include "cuda/activity.hpp"
#include "cuda/limits.hpp"
#include "cuda/memory.hpp"
#include "cuda/streams.hpp"
#include "ptx/emulator.hpp"

using namespace fxfarm::testing::cuda;
namespace ptx = fxfarm::testing::ptx;

namespace {

struct Module {
  Module(Context& owner, std::string_view text) : context(&owner), code(text) {}

  Context* context;
  ptx::Module code;
  std::map<std::string, Handle> functions;
};

struct Function {
  std::weak_ptr<Module> module;
  std::string entry;
};

/// A buffer that the caller has given through two `CUjit_option`s. The size's slot gets the length written.
struct JitLog {
  char* buffer = nullptr;
  void** size = nullptr;

  void write(std::string_view text) const {
    if (buffer == nullptr || size == nullptr) return;
    const auto capacity = static_cast<unsigned>(reinterpret_cast<std::uintptr_t>(*size));
    if (capacity == 0) return;
    const std::size_t length = text.copy(buffer, capacity - 1);
    buffer[length] = '\0';
    *size = reinterpret_cast<void*>(length);
  }
};

JitLog find_log(int buffer_option, unsigned count, const int* options, void** values) {
  JitLog log;
  for (unsigned i = 0; i < count; ++i) {
    if (options[i] == buffer_option) log.buffer = static_cast<char*>(values[i]);
    if (options[i] == buffer_option + 1) log.size = &values[i];
  }
  return log;
}

constexpr int info_log_option = 3, error_log_option = 5;

struct Rejection {
  Status status;
  std::string reason;
};

void check_header(const char* text) {
  std::cmatch match;
  if (!std::regex_search(text, match, std::regex(R"(\.version\s+(\d{1,3})\.(\d))"))) {
    throw Rejection{Status::invalid_ptx, "Missing .version directive at start of file"};
  }
  if (std::stoi(match[1]) * 10 + std::stoi(match[2]) > newest_ptx_version) {
    throw Rejection{Status::unsupported_ptx_version, "Unsupported " + match.str()};
  }
  if (!std::regex_search(text, match, std::regex(R"(\.target\s+sm_(\d{1,4}))"))) {
    throw Rejection{Status::invalid_ptx, "Missing .target directive"};
  }
  if (std::stoi(match[1]) > capability_major * 10 + capability_minor) {
    throw Rejection{Status::invalid_ptx, "SM version specified by .target is higher than default SM version assumed"};
  }
}

std::shared_ptr<Module> compile(Context& context, const char* text, const JitLog& errors) {
  try {
    check_header(text);
    auto module = std::make_shared<Module>(context, text);
    errors.write("");
    return module;
  } catch (const Rejection& rejection) {
    errors.write(rejection.reason);
    throw Refusal{rejection.status};
  } catch (const std::exception& fault) {
    errors.write(fault.what());
    throw Refusal{Status::invalid_ptx};
  }
}

bool fits(ptx::Dim3 size, const std::array<int, 3>& limit) {
  const std::array<std::int64_t, 3> sizes = {size.x, size.y, size.z};
  return std::ranges::equal(sizes, limit, [](std::int64_t given, int most) { return given >= 1 && given <= most; });
}

/// It owns its parameters' bytes, since a graph runs it long after the call.
struct Kernel {
  Context* context;
  Function function;
  ptx::Dim3 grid, block;
  std::vector<std::vector<std::byte>> parameters;

  void operator()() const {
    if (context->fault != Status::success) return;
    try {
      run();
    } catch (const ptx::AssertionFailed& failure) {
      context->fail(Status::assertion, function.entry + ": " + failure.what());
    } catch (const std::exception& fault) {
      context->fail(Status::illegal_address, function.entry + ": " + fault.what());
    }
  }

  void run() const {
    static bool backwards = true;
    backwards = !backwards;
    const auto module = function.module.lock();
    if (!module) throw ptx::Fault("a graph has launched it after its module was unloaded");
    std::vector<const void*> pointers;
    for (const auto& bytes : parameters) pointers.push_back(bytes.data());
    KernelAccess access(context->device);
    module->code.run(function.entry, {.grid = grid,
                                      .block = block,
                                      .parameters = pointers,
                                      .allocation_at = [&](std::uintptr_t address) { return access.open(address); },
                                      .backwards = backwards});
  }
};

std::vector<std::vector<std::byte>> copy_parameters(const std::vector<std::size_t>& sizes, void** parameters) {
  std::vector<std::vector<std::byte>> copies;
  for (const std::size_t size : sizes) {
    require(parameters != nullptr && parameters[copies.size()] != nullptr, Status::invalid_value);
    const auto* bytes = static_cast<const std::byte*>(parameters[copies.size()]);
    copies.emplace_back(bytes, bytes + size);
  }
  return copies;
}

}  // namespace

extern "C" {

Status cuModuleLoadDataEx(Handle* module, const char* image, unsigned count, const int* options, void** values) {
  return driver_call([&] {
    Context& context = driver_context();
    context.require_usable();
    require(module != nullptr && image != nullptr, Status::invalid_value);
    require(count == 0 || (options != nullptr && values != nullptr), Status::invalid_value);
    find_log(info_log_option, count, options, values).write("");
    *module = handles<Module>().add(compile(context, image, find_log(error_log_option, count, options, values)));
    ++activity().counts.module_loads;
  });
}

Status cuModuleLoadData(Handle* module, const char* image) {
  return cuModuleLoadDataEx(module, image, 0, nullptr, nullptr);
}

Status cuModuleGetFunction(Handle* function, Handle module, const char* name) {
  return driver_call([&] {
    driver_context();
    const auto& loaded = handles<Module>().at(module);
    require(name != nullptr, Status::invalid_value);
    require(loaded->code.has_entry(name), Status::not_found);
    Handle& known = loaded->functions[name];
    if (known == 0) known = handles<Function>().add(std::make_shared<Function>(Function{loaded, name}));
    give(function, known);
  });
}

Status cuModuleUnload(Handle module) {
  return driver_call([&] {
    driver_context();
    for (const auto& [name, function] : handles<Module>().at(module)->functions) handles<Function>().remove(function);
    handles<Module>().remove(module);
  });
}

Status cuLaunchKernel(Handle function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                      unsigned block_y, unsigned block_z, unsigned shared_bytes, Handle stream, void** parameters,
                      void** extra) {
  return driver_call([&] {
    Context& context = driver_context();
    const Function& called = *handles<Function>().at(function);
    const auto module = called.module.lock();
    Stream& queue = stream_of(stream, context);
    require(module->context == &context && queue.context == &context, Status::invalid_handle);
    const ptx::Dim3 grid{grid_x, grid_y, grid_z}, block{block_x, block_y, block_z};
    require(fits(grid, max_grid) && fits(block, max_block), Status::invalid_value);
    require(block.x * block.y * block.z <= max_block_threads, Status::invalid_value);
    require(shared_bytes <= max_block_shared_bytes, Status::invalid_value);
    require(extra == nullptr, parameters != nullptr ? Status::invalid_value : Status::not_supported);

    enqueue(queue, Kernel{&context, called, grid, block,
                          copy_parameters(module->code.parameter_sizes(called.entry), parameters)});
    activity().launches.push_back({.entry = activity().entries.emplace_back(called.entry).c_str(),
                                   .stream = stream,
                                   .device = context.device,
                                   .grid = grid,
                                   .block = block,
                                   .captured = queue.point.capturing()});
  });
}
}
