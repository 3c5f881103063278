"""CPU tensors over the memory of CUDA tensors."""

import torch
from support.gpu.library import mirror_offset

# Asking for a storage's size would give it a Python object, and so change the count of its owners.
ANY_STORAGE_BYTES = 1 << 40
CPU = torch.device("cpu")


class Mirrors:
    """Tensors that share a storage get mirrors that do, so ATen's checks for overlap still work. Owns no memory."""

    def __init__(self):
        self._storages = {}

    def of(self, tensor):
        if tensor.is_cpu:
            # A kernel takes these by value, and a graph must not see them change.
            return tensor.clone()
        if tensor._is_zerotensor():
            return torch.zeros(tensor.shape, dtype=tensor.dtype, device=CPU)
        if tensor.numel() == 0:
            return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=CPU)
        address = tensor.data_ptr() - tensor.storage_offset() * tensor.element_size() + mirror_offset()
        if address not in self._storages:
            self._storages[address] = torch._C._construct_storage_from_data_pointer(address, CPU, ANY_STORAGE_BYTES)
        mirror = torch.empty(0, dtype=tensor.dtype, device=CPU)
        mirror.set_(self._storages[address], tensor.storage_offset(), tensor.shape, tensor.stride())
        torch._C._set_conj(mirror, tensor.is_conj())
        torch._C._set_neg(mirror, tensor.is_neg())
        return mirror
