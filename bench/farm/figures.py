"""What the benchmarks read from /proc, and how they sum up latencies."""

import os
from pathlib import Path


def milliseconds(latencies, fraction):
    return 1000 * sorted(latencies)[min(int(fraction * len(latencies)), len(latencies) - 1)]


def p50_p99(latencies):
    return f"p50 {milliseconds(latencies, 0.5):.1f} ms, p99 {milliseconds(latencies, 0.99):.1f} ms"


def _stat(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def cpu_seconds(*pids):
    return sum(int(ticks) for pid in pids for ticks in _stat(pid)[11:13]) / os.sysconf("SC_CLK_TCK")


def resident_mib(pid):
    return int(_stat(pid)[21]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def descriptors(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))
