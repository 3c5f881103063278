"""Runs the whole operator suite, random programs and the census on the stand-in GPUs, and assembles their kernels."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import gpu

TESTS = Path(__file__).parent


def run(arguments, **variables):
    began = time.monotonic()
    done = subprocess.run(
        [sys.executable, *arguments], cwd=TESTS, env=os.environ | variables, capture_output=True, text=True
    )
    # The last lines are the counts.
    lines = (done.stdout + done.stderr).splitlines() if done.returncode else done.stdout.splitlines()[-3:]
    print(f"{' '.join(arguments)}: {time.monotonic() - began:.0f} s", *lines, sep="\n  ", flush=True)
    return done.returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    jobs = parser.parse_args().jobs
    if reason := gpu.unavailable_reason():
        print(f"skipped: {reason}")
        return False
    with tempfile.TemporaryDirectory() as requests, ThreadPoolExecutor(jobs) as pool:
        sweep = ["sweep.py", "--requests", requests]
        scripts = [[*sweep, "operators", "--samples", "1", "--shard", str(k), str(jobs)] for k in range(jobs)]
        scripts += [["census.py"], [*sweep, "programs", "--count", "200"]]
        passed = [*pool.map(lambda script: run(["-m", "support.gpu", *script], FXFARM_REQUEST_DIR=requests), scripts)]
        passed += pool.map(run, (["assemble.py", requests, "--targets", target] for target in ("sm_80", "sm_90")))
    return not all(passed)


if __name__ == "__main__":
    sys.exit(main())
