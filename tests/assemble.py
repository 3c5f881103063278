"""Compiles a folder of saved requests for each GPU target, and has `ptxas` assemble every kernel."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from support.farm import own_embedded_farm
from support.ptxas import assemble, kernels_in

#: The assembler's time grows faster than a module's size.
KERNELS_A_MODULE = 50


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--targets", nargs="+", default=["sm_80", "sm_90"])
    args = parser.parse_args()
    has_failed = False
    for target in args.targets:
        with own_embedded_farm(), tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            command = ["fxfarm", "compile", *sorted(args.folder.iterdir()), "--target", target, "--emit", folder]
            refused = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
            files, spills = kernels_in(folder), {}
            for first in range(0, len(files), KERNELS_A_MODULE):
                spills |= assemble(files[first : first + KERNELS_A_MODULE], target, folder)
            spilling = [
                file.stem for file in files if any(size and file.stem[-16:] in entry for entry, size in spills.items())
            ]
        for line in (*refused, *(f"{name} spills" for name in spilling)):
            print(line)
        print(f"{target}: {len(files)} kernels assemble, {len(spilling)} spill, {len(refused)} requests do not compile")
        has_failed |= bool(refused or spilling or not files)
    return has_failed


if __name__ == "__main__":
    sys.exit(main())
