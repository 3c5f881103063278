"""Usage: python -m support.gpu (SCRIPT | -m MODULE) [ARGUMENT...]

Runs a script or a module on the stand-in GPUs."""

import os
import runpy
import sys
from pathlib import Path

from support.gpu import environment, install, library, unavailable_reason


def main(arguments):
    if arguments in ([], ["-m"]):
        sys.exit(__doc__)
    if reason := unavailable_reason():
        sys.exit(reason)
    if not library.is_preloaded():
        preloading = environment()
        if preloading["LD_PRELOAD"] == os.environ.get("LD_PRELOAD"):
            sys.exit(f"the loader has not preloaded the stand-in GPU from {preloading['LD_PRELOAD']}")
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], preloading)
    install()
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = arguments
        sys.path.insert(0, str(Path(arguments[0]).resolve().parent))
        runpy.run_path(arguments[0], run_name="__main__")


if __name__ == "__main__":
    main(sys.argv[1:])
