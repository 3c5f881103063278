"""Changes to PyTorch's modules and objects that last for a block."""

import contextlib
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """The attribute must be the owner's own, and not an inherited one."""
    original = vars(owner)[name]  # `getattr` would unwrap a static method.
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextlib.contextmanager
def with_python_kernels(op: Any, kernels: dict[Any, Any]) -> Iterator[None]:
    """They are by dispatch key, and take the place of all that the op has. It must also forget which it has chosen."""
    with replaced(op, "py_kernels", kernels), replaced(op, "_dispatch_cache", {}):
        yield
