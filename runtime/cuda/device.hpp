// An NVIDIA GPU as a device. Memory and streams are PyTorch's, through interfaces that need no CUDA to build.
#pragma once

#include "runtime/device.hpp"

namespace fxfarm::runtime::cuda {

const Device& device(int index);

}  // namespace fxfarm::runtime::cuda
