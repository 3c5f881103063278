// Captures a GPU's work as a CUDA graph. PyTorch does that, since it must know of the graph's memory and random
// numbers.
#pragma once

#include <functional>

namespace fxfarm::runtime {

/// Calls `work`, whose launches are captured and do not run. The result launches them on the current stream. Memory
/// that `work` allocates is the graph's own for as long as the result, or a tensor in that memory, lives. The result is
/// empty if there was too little memory.
using Recorder = std::function<std::function<void()>(const std::function<void()>& work)>;

}  // namespace fxfarm::runtime
