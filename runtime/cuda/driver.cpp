#include "runtime/cuda/driver.hpp"

#include <dlfcn.h>

#include <array>

#include "ir/error.hpp"
#include "ir/loops/grids.hpp"

namespace fxfarm::runtime::cuda {
namespace {

struct Context;
struct Module;

// From the driver's cuda.h.
using Result = int;
constexpr int major_capability_attribute = 75;
constexpr int minor_capability_attribute = 76;
constexpr int error_log_option = 5;
constexpr int error_log_size_option = 6;

void* find(const char* name) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw ir::Error(ir::ErrorKind::unavailable, "cannot open NVIDIA's driver, libcuda.so.1");
  void* function = dlsym(library, name);
  if (function == nullptr) throw ir::Error(ir::ErrorKind::unavailable, std::string("NVIDIA's driver lacks ") + name);
  return function;
}

/// A function of the driver, whose call throws unless it succeeds.
template <class... Parameters>
class Call {
 public:
  explicit Call(const char* name) : name_(name), function_(reinterpret_cast<Result (*)(Parameters...)>(find(name))) {}

  void operator()(Parameters... arguments) const {
    const Result result = function_(arguments...);
    if (result == 0) return;
    const char* text = nullptr;
    reinterpret_cast<Result (*)(Result, const char**)>(find("cuGetErrorString"))(result, &text);
    // In PyTorch's words, which programs look for.
    throw std::runtime_error("CUDA error: " + (text != nullptr ? text : std::to_string(result)) + " (in " + name_ +
                             ")");
  }

 private:
  const char* name_;
  Result (*function_)(Parameters...);
};

struct Driver {
  Driver() { Call<unsigned>("cuInit")(0); }

  Call<int*, int> get_device{"cuDeviceGet"};
  Call<int*, int, int> get_attribute{"cuDeviceGetAttribute"};
  Call<Context**, int> retain_primary_context{"cuDevicePrimaryCtxRetain"};
  Call<Context**> get_context{"cuCtxGetCurrent"};
  Call<Context*> set_context{"cuCtxSetCurrent"};
  Call<Stream*, int*> get_capture_status{"cuStreamIsCapturing"};
  Call<Module**, const void*, unsigned, int*, void**> load_module{"cuModuleLoadDataEx"};
  Call<Function**, Module*, const char*> get_function{"cuModuleGetFunction"};
  Call<Function*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Stream*, void**, void**> launch{
      "cuLaunchKernel"};
};

const Driver& driver() {
  static const Driver opened;
  return opened;
}

int handle_of(int device) {
  int handle = 0;
  driver().get_device(&handle, device);
  return handle;
}

}  // namespace

int capability_of(int device) {
  int major = 0;
  int minor = 0;
  driver().get_attribute(&major, major_capability_attribute, handle_of(device));
  driver().get_attribute(&minor, minor_capability_attribute, handle_of(device));
  return 10 * major + minor;
}

void ensure_context(int device) {
  Context* context = nullptr;
  driver().get_context(&context);
  if (context != nullptr) return;
  driver().retain_primary_context(&context, handle_of(device));
  driver().set_context(context);
}

bool is_capturing(Stream* stream) {
  int status = 0;
  driver().get_capture_status(stream, &status);
  return status != 0;
}

Function* load_function(const std::string& ptx, const std::string& entry) {
  std::array<char, 4096> log{};
  std::array options{error_log_option, error_log_size_option};
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver takes a number in place of a pointer
  std::array<void*, options.size()> values{log.data(), reinterpret_cast<void*>(log.size() - 1)};
  Module* module = nullptr;
  try {
    driver().load_module(&module, ptx.c_str(), options.size(), options.data(), values.data());
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(std::string(error.what()) + ", for fxfarm's " + entry + "\n" + log.data());
  }
  Function* function = nullptr;
  driver().get_function(&function, module, entry.c_str());
  return function;
}

void launch(Function* function, std::uint32_t blocks, std::uint32_t calls, std::span<std::int64_t> words,
            Stream* stream) {
  void* parameter = words.data();
  driver().launch(function, blocks, calls, 1, ir::threads_in_block, 1, 1, /*shared bytes=*/0, stream, &parameter,
                  nullptr);
}

}  // namespace fxfarm::runtime::cuda
