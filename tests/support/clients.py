"""What client processes do in tests of the farm: see `support.processes`."""

import time
import warnings
from dataclasses import dataclass

from support import processes


@dataclass
class Outcome:
    compiled_by: str
    cache: str
    reason: str | None
    warnings: list
    #: By `time.monotonic`, which all processes share.
    began: float
    ended: float


def compile_and_check(size=8, **options):
    """Compiles a small function, and fails unless its result is eager's."""
    import fxfarm
    import torch

    def function(x):
        return (x * 2).relu().sum(1)

    x = torch.randn(4, size)
    torch.compiler.reset()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        began = time.monotonic()
        result = torch.compile(function, backend="fxfarm", dynamic=False, options=options)(x)
    torch.testing.assert_close(result, function(x))
    report = fxfarm.reports()[-1]
    texts = [str(warning.message) for warning in caught]
    return Outcome(report.compiled_by, report.cache, report.reason, texts, began, time.monotonic())


def start_client(*coordinators, **options):
    """A process that runs `compile_and_check` on these coordinators."""
    return processes.Process(compile_and_check, url=",".join(each.url for each in coordinators), **options)
