"""Runs every operator, random programs and the census on the stand-in GPUs, and assembles their kernels."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from assemble import TARGETS, all_assemble
from support import gpu, ptxas
from support.farm import own_embedded_farm

TESTS = Path(__file__).parent
#: With PyTorch 2.14, this many entries do not run in eager on the stand-in GPUs, or with `backend="eager"`.
EXCLUDED_OPERATORS = 29
#: The tensors are tiny, and all cores have work. Dynamo and ptxas are faster with a heap of huge pages.
VARIABLES = {"OMP_NUM_THREADS": "1", "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=67108864"}


def run(script, *common):
    began = time.monotonic()
    command = [sys.executable, "-m", "support.gpu", *script, *common]
    done = subprocess.run(command, cwd=TESTS, capture_output=True, text=True)
    # The last lines are the counts.
    lines = (done.stdout + done.stderr).splitlines() if done.returncode else done.stdout.splitlines()[-3:]
    outcome = "FAILED" if done.returncode else "passed"
    print("\n  ".join([f"{' '.join(script)}: {outcome} after {time.monotonic() - began:.0f} s", *lines]), flush=True)
    return done.returncode == 0


def scripts_for(args):
    """They run at once. The operators take longest, and their processes share one queue, so no core is left idle."""
    operators = ["sweep.py", "operators", "--samples", "1", "--jobs", str(args.jobs)]
    if args.slice:
        return [
            [*operators, "--thin", "--entries", "30"],
            ["sweep.py", "programs", "--count", "30", "--most-excluded", "0"],
            ["census.py", "t5", "regnet"],
        ]
    return [
        [*operators, "--most-excluded", str(EXCLUDED_OPERATORS), *([] if args.whole else ["--thin"])],
        ["sweep.py", "programs", "--count", "200", "--most-excluded", "0"],
        ["census.py"],
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    extent = parser.add_mutually_exclusive_group()
    extent.add_argument("--slice", action="store_true", help="a few entries of each suite")
    extent.add_argument("--whole", action="store_true", help="ten dtypes an operator, and two dynamic samples")
    args = parser.parse_args()
    if reason := gpu.unavailable_reason() or (not ptxas.find_ptxas() and ptxas.MISSING):
        return f"the proof cannot run: {reason}"
    scripts = scripts_for(args)
    # With one farm for all, the kernels for the stand-in's own target are built only once.
    with own_embedded_farm(**VARIABLES) as home, tempfile.TemporaryDirectory() as requests:
        with ThreadPoolExecutor(len(scripts)) as pool:
            passed = [*pool.map(lambda script: run(script, "--home", home, "--requests", requests), scripts)]
        began = time.monotonic()
        passed.append(all_assemble(Path(requests), TARGETS, args.jobs))
        print(f"ptxas: {'passed' if passed[-1] else 'FAILED'} after {time.monotonic() - began:.0f} s")
    return not all(passed)


if __name__ == "__main__":
    sys.exit(main())
