"""The device that the suites run on: the CPU, or under `python -m support.gpu` a stand-in GPU."""

import torch
from support import gpu
from torch.utils import _pytree as pytree

DEVICE = "cuda" if gpu.is_active() else "cpu"
#: For `own_embedded_farm`. Without PyTorch's cache of memory, the emulator knows each tensor's own bounds.
VARIABLES = {"FXFARM_COMPILER": "native", "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"} if gpu.is_active() else {}


def on_device(tree):
    return pytree.tree_map_only((torch.Tensor, torch.nn.Module), lambda each: each.to(DEVICE), tree)


def forget_fault():
    """A failed kernel would also fail all later cases."""
    if gpu.is_active():
        gpu.take_fault()
