"""Compiles a folder of saved requests for each GPU target, and has `ptxas` assemble every kernel."""

import argparse
import functools
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support.farm import own_embedded_farm
from support.ptxas import MISSING, assemble, find_ptxas, kernels_in

TARGETS = ["sm_80", "sm_90"]
#: The assembler's time grows faster than a module's size.
KERNELS_A_MODULE = 50


def emit(requests, target, folder):
    """Returns a line for each request that does not compile."""
    command = ["fxfarm", "compile", *sorted(requests.iterdir()), "--target", target, "--emit", folder]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.stderr.splitlines() or [f"fxfarm compile ended with status {done.returncode}"] * bool(done.returncode)


def spilling_among(files, target):
    with tempfile.TemporaryDirectory() as folder:
        spills = assemble(files, target, Path(folder))
    return [file.stem for file in files if any(size and file.stem[-16:] in entry for entry, size in spills.items())]


def all_assemble(requests, targets, jobs):
    """Compiles on the farm of `FXFARM_HOME`, while the kernels of earlier targets are assembled."""
    passed, started = True, []
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(jobs) as pool:
        for target in targets:
            refused = emit(requests, target, Path(name) / target)
            files = kernels_in(Path(name) / target)
            modules = [files[first : first + KERNELS_A_MODULE] for first in range(0, len(files), KERNELS_A_MODULE)]
            started.append(
                (target, refused, files, pool.map(functools.partial(spilling_among, target=target), modules))
            )
        for target, refused, files, results in started:
            spilling = [kernel for result in results for kernel in result]
            for line in (*refused, *(f"{kernel} spills" for kernel in spilling)):
                print(line)
            counts = f"{len(files)} kernels assemble, {len(spilling)} spill, {len(refused)} requests do not compile"
            print(f"{target}: {counts}", flush=True)
            passed &= bool(files) and not refused and not spilling
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--targets", nargs="+", default=TARGETS)
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    args = parser.parse_args()
    if not find_ptxas():
        return MISSING
    with own_embedded_farm():
        return not all_assemble(args.folder, args.targets, args.jobs)


if __name__ == "__main__":
    sys.exit(main())
