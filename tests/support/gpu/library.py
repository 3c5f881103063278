"""Calls into the preloaded library. The structures are those of tests/cpp/cuda/activity.hpp."""

import ctypes
from ctypes import byref, c_bool, c_char_p, c_int, c_int64, c_size_t, c_ssize_t, c_uint32, c_void_p
from functools import cache
from typing import NamedTuple

NAME = "libcuda.so.1"


class Launch(NamedTuple):
    """One `cuLaunchKernel`. If `captured`, it went into a graph, whose replays are not listed."""

    entry: str
    device: int
    stream: int
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    captured: bool


class Counts(NamedTuple):
    graph_launches: int
    copies_to_device: int
    copies_to_host: int
    synchronizations: int
    module_loads: int
    stream_waits: int


class _LaunchRecord(ctypes.Structure):
    _fields_ = (
        ("entry", c_char_p),
        ("stream", c_size_t),
        ("device", c_int),
        ("grid", c_uint32 * 3),
        ("block", c_uint32 * 3),
        ("captured", c_bool),
    )


def is_preloaded():
    return hasattr(ctypes.CDLL(None), "stand_in_counts")


@cache
def _library():
    if not is_preloaded():
        raise RuntimeError("this process has no stand-in GPU: start it with support.gpu.environment()")
    library = ctypes.CDLL(NAME)
    library.stand_in_mirror_offset.restype = c_ssize_t
    library.stand_in_take_fault.restype = c_char_p
    library.cudaGetErrorString.restype = c_char_p
    return library


def _check(status):
    if status:
        _library().cudaGetLastError()
        raise RuntimeError(f"CUDA error: {_library().cudaGetErrorString(status).decode()}")


def launches():
    """The PTX launches since `clear_activity`, in order."""
    found, record = [], _LaunchRecord()
    while _library().stand_in_launch(c_size_t(len(found)), byref(record)) == 0:
        sizes = tuple(record.grid), tuple(record.block)
        found.append(Launch(record.entry.decode(), record.device, record.stream, *sizes, record.captured))
    return found


def counts():
    """Of both devices, since `clear_activity`."""
    values = (c_int64 * len(Counts._fields))()
    _check(_library().stand_in_counts(values))
    return Counts(*values)


def clear_activity():
    _check(_library().stand_in_clear_activity())


def take_fault():
    """The text of the sticky error, reported or not, or None. Afterwards the devices work again."""
    return _library().stand_in_take_fault().decode(errors="replace") or None


@cache
def mirror_offset():
    """What to add to a device address so that the host can use it."""
    return _library().stand_in_mirror_offset()


def is_capturing(stream):
    status = c_int()
    _check(_library().cudaStreamIsCapturing(c_void_p(stream), byref(status)))
    return status.value != 0


# A graph may be replayed at any time, so these live as long as the process.
_callbacks = []


def enqueue(device, stream, work):
    """Puts a Python function on a stream. What it raises becomes the device's sticky error."""

    @ctypes.CFUNCTYPE(None, c_void_p)
    def callback(_):
        try:
            work()
        except Exception as error:
            _library().stand_in_fail(device, f"{type(error).__name__}: {error}".encode())

    _callbacks.append(callback)
    _check(_library().cudaLaunchHostFunc(c_void_p(stream), callback, None))
