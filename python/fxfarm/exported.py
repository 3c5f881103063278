"""Programs from `torch.export`."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import torch


def compile_exported(program: Any, options: Mapping[str, Any] | None = None) -> Callable[..., Any]:
    """Compiles an `ExportedProgram`, or the `.pt2` file of one, at its first call.

    The result takes and returns what the exported module does, and holds its weights. Loading a file may unpickle, so
    it must be one that you trust.
    """
    if isinstance(program, str | os.PathLike):
        with open(program, "rb") as file:
            program = torch.export.load(file)
    if not isinstance(program, torch.export.ExportedProgram):
        raise TypeError(
            f"compile_exported takes an ExportedProgram or the path of one, and not {type(program).__name__}"
        )
    return torch.compile(program.module(), backend="fxfarm", options=dict(options or {}), fullgraph=True)
