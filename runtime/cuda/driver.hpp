// NVIDIA's driver. It is opened when first needed, so the same build serves machines without a GPU.
#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace fxfarm::runtime::cuda {

struct Function;
struct Stream;

// Each of these throws an `unavailable` error if there is no driver, and says what it has answered if that is an error.

/// As in 90 for 9.0.
int capability_of(int device);
/// Gives this thread the context that PyTorch uses on `device`, if it has none yet. PyTorch must have made that device
/// current, which it does only lazily.
void ensure_context(int device);
bool is_capturing(Stream* stream);

/// Compiles `ptx` for the current device. The function is never unloaded, since a CUDA graph may refer to it.
Function* load_function(const std::string& ptx, const std::string& entry);

/// `words` are the entry's one parameter, which is copied.
void launch(Function* function, std::uint32_t blocks, std::uint32_t calls, std::span<std::int64_t> words,
            Stream* stream);

}  // namespace fxfarm::runtime::cuda
