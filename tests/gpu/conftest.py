"""The tests in on_device/ need a process of their own, on the stand-in GPUs. test_on_device.py starts it."""

from support import gpu

collect_ignore = [] if gpu.is_active() else ["on_device"]
