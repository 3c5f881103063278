"""The pages that the runtime keeps between calls."""

import resource
import time
from pathlib import Path

import pytest
import torch
from support import processes
from support.eager import compile_afresh
from support.farm import wait_for

ELEMENTS = 32 << 20
BYTES = 4 * ELEMENTS


def resident():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def call_large_and_small():
    compiled = torch.compile(lambda x: x.sin().cumsum(0).sum(), backend="fxfarm", dynamic=False)
    large, small = torch.ones(ELEMENTS), torch.ones(8)
    compiled(small)
    without = resident()
    expected = compiled(large)
    # Longer than the first period, after which unused pages would go.
    for _ in range(6):
        for _ in range(20):
            compiled(small)
            time.sleep(0.05)
        assert resident() > without + BYTES // 2
        compiled(large)
    wait_for(lambda: compiled(small) is not None and resident() < without + BYTES // 2)
    assert compiled(large) == expected


def test_pages_stay_while_large_calls_recur_and_go_once_only_small_ones_follow():
    processes.run(call_large_and_small)


def test_a_lack_of_memory_reads_as_eagers():
    def outgrow(x):
        return x.expand(1 << 22, 1 << 23) + 1

    for function in (outgrow, compile_afresh(outgrow)):
        with pytest.raises(
            RuntimeError, match=r"DefaultCPUAllocator: can't allocate memory: you tried to allocate \d+"
        ):
            function(torch.ones(1))
