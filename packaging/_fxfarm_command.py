"""The `fxfarm` command of an installed wheel. It lies outside the package, since importing that loads PyTorch."""

import os
import sys


def main() -> None:
    # `fxfarm doctor` must try this Python, also when its environment is not the active one.
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    os.execv(os.path.join(os.path.dirname(__file__), "fxfarm", "bin", "fxfarm"), ["fxfarm", *sys.argv[1:]])
