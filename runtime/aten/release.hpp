// Tells PyTorch 2.11 from the later releases that fxfarm supports.
#pragma once

#include <torch/headeronly/version.h>

#define FXFARM_TORCH_2_11 (TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR == 11)
