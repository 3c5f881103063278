"""Single kernels beside eager and Inductor, and beside what the machine can do at best."""

import ctypes
import functools
from collections.abc import Callable, Iterator

import meters
import torch
import torch.nn.functional as F
from fxfarm.client.farms import PROGRAM

SECONDS_A_PEER = 0.4
#: Weights of this size in all come from memory, as a model's do.
WEIGHT_BYTES = 128 << 20
MOST_WEIGHTS = 24
#: Rows, columns and depth of `linear`.
PRODUCTS = [(128, 768, 768), (128, 3072, 768), (128, 768, 3072), (197, 1000, 385), (1024, 1024, 1024), (16, 1536, 576)]
ROWS, COLUMNS = 4000, 2000
#: Each reads its arguments once, and writes its result once.
MEMORY_BOUND: dict[str, Callable[..., torch.Tensor]] = {
    "add and relu": lambda x, y: (x + y).relu(),
    "gelu": lambda x: F.gelu(x),
    "softmax": lambda x: x.softmax(-1),
    "layer norm": lambda x, y: F.layer_norm(x + y, x.shape[-1:]),
    "row sums": lambda x: x.sum(1),
    "column sums": lambda x: x.sum(0),
    "transpose": lambda x: x.t().contiguous(),
}
Row = tuple[str, dict[str, float]]


def _seconds(function: Callable[..., object], *args: object, **others: Callable[[], object]) -> dict[str, float]:
    torch.compiler.reset()
    runners = {
        "eager": function,
        "inductor": torch.compile(function, dynamic=False),
        "fxfarm": torch.compile(function, backend="fxfarm", dynamic=False, options={"strict": True}),
    }
    for run in runners.values():
        torch.testing.assert_close(run(*args), function(*args), rtol=1e-3, atol=1e-2)
    steps = {name: functools.partial(run, *args) for name, run in runners.items()}
    return meters.median_seconds(steps | others, SECONDS_A_PEER)


def peak_step() -> Callable[[], float]:
    """It keeps all threads at multiply-adds, and returns the number of operations."""
    function = ctypes.CDLL(str(PROGRAM.resolve().with_name("bench_peak.so"))).multiply_and_add
    function.restype = ctypes.c_double
    return functools.partial(function, torch.get_num_threads())


def products() -> Iterator[Row]:
    """Shares of the peak. It is timed in turns with the products, and each row's label has it."""
    peak_operations = peak_step()

    def each_times_its_weight(xs: list[torch.Tensor], weights: list[torch.Tensor]) -> list[torch.Tensor]:
        return [F.linear(x, weight) for x, weight in zip(xs, weights, strict=True)]

    for rows, columns, depth in PRODUCTS:
        count = min(WEIGHT_BYTES // (4 * columns * depth), MOST_WEIGHTS)
        xs, weights = ([torch.randn(size, depth) for _ in range(count)] for size in (rows, columns))
        seconds = _seconds(each_times_its_weight, xs, weights, peak=peak_operations)
        peak = peak_operations() / seconds.pop("peak")
        shares = {name: 2 * rows * columns * depth * count / each / peak for name, each in seconds.items()}
        yield f"{rows} x {columns} x {depth}, of {peak / 1e9:.0f} GFLOP/s", shares


def memory_bound() -> Iterator[Row]:
    """Shares of the bandwidth of `copy_` between tensors that exist already."""
    source, destination = torch.randn(ROWS, COLUMNS), torch.zeros(ROWS, COLUMNS)
    for label, function in MEMORY_BOUND.items():
        args = [torch.randn(ROWS, COLUMNS) for _ in range(function.__code__.co_argcount)]
        moved = sum(tensor.nbytes for tensor in (*args, function(*args)))
        seconds = _seconds(function, *args, copy=lambda: destination.copy_(source))
        bandwidth = 2 * source.nbytes / seconds.pop("copy")
        yield label, {name: moved / each / bandwidth for name, each in seconds.items()}
