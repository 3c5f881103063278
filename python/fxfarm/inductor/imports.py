"""Inductor's generated module imports the whole compiler for two names. That is most of what a hit would wait for."""

import re

import torch

_ALIGN = "from torch._inductor.codegen.memory_planning import _align as align\n"
_EXTERN_KERNELS = "from torch._inductor.select_algorithm import extern_kernels\n"
#: PyTorch has these without Inductor.
_BUILT_IN = {"aten", "_c10d_functional"}


def imports_compiler(source: str) -> bool:
    return _EXTERN_KERNELS in source


def without_compiler(source: str) -> str:
    """The same module with lighter imports, if it needs nothing that importing the compiler defines."""
    from torch._inductor.select_algorithm import extern_kernels

    namespaces = set(re.findall(r"\btorch\.ops\.(\w+)\.[\w.]+\(", source))
    kernels = set(re.findall(r"\bextern_kernels\.(\w+)", source))
    if re.search(r"\b(align\(|inductor_ops\.|_quantized\.)", source) or namespaces - _BUILT_IN:
        return source
    if any(getattr(extern_kernels, name, ...) is not getattr(torch, name, None) for name in kernels):
        return source
    return source.replace(_ALIGN, "\n", 1).replace(_EXTERN_KERNELS, "extern_kernels = torch\n", 1)
