"""Importing this refuses another PyTorch than the extension was built for, before loading it could crash."""

from pathlib import Path

import torch


def _check() -> None:
    try:
        built_for = (Path(__file__).parent.parent / "bin" / "torch-version").read_text().strip()
    except FileNotFoundError:
        raise ImportError("fxfarm is not built: install it with pip, or run ./dev build in a checkout") from None
    if built_for != str(torch.__version__).partition("+")[0]:
        raise ImportError(
            f"this fxfarm was built for PyTorch {built_for}, but {torch.__version__} is installed. Install"
            f" torch=={built_for}, or build fxfarm again: pip install --force-reinstall --no-deps --no-cache-dir SOURCE"
        )


_check()
