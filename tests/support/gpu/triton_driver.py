"""Triton's own driver needs NVIDIA's library as a file. Inductor asks it for the target of any graph."""

from unittest import mock

import torch


def install():
    """Gives the made-up driver, which can launch nothing."""
    import triton
    from triton.backends.compiler import GPUTarget

    major, minor = torch.cuda.get_device_capability()
    target = GPUTarget("cuda", 10 * major + minor, 32)
    driver = mock.Mock(get_current_target=lambda: target, get_current_device=torch.cuda.current_device)
    triton.runtime.driver.set_active(driver)
    return driver
