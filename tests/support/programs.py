"""Runs the text of a program in a process of its own, eagerly and compiled.

A program has `f`, and may have `ARGS`, or `run(compile)` in place of both. What follows a line `# helpers.py` is that
module. Each run is from a new folder.
"""

import importlib
import os
import sys
import tempfile
import textwrap
import warnings
from dataclasses import dataclass
from pathlib import Path

from support import processes

PRELUDE = """\
import abc, collections, contextlib, dataclasses, enum, functools, math, os, re, sys, types
import fxfarm, torch
from torch import nn
X = torch.linspace(-1, 2, 12).reshape(3, 4).clone()
ARGS = (X,)
"""


@dataclass
class Outcome:
    #: As plain data.
    result: object
    #: How often Dynamo traced a frame.
    traces: int
    reports: list
    warnings: list

    @property
    def levels(self):
        return [report.level for report in self.reports]

    @property
    def why(self):
        return "; ".join(report.traced_because or "" for report in self.reports)


def run(text, env=None, new_interpreter=False, **options):
    """Fails unless the compiled result is eager's."""
    return processes.run(in_this_process, text, options, env=env, new_interpreter=new_interpreter)


def in_this_process(text, options):
    import fxfarm
    import torch
    from torch._dynamo import convert_frame

    traces, compile_frame = [], convert_frame.compile_frame
    convert_frame.compile_frame = lambda *args, **kwargs: traces.append(1) or compile_frame(*args, **kwargs)

    def compile(function, **keywords):
        return torch.compile(function, backend="fxfarm", options=options | keywords.pop("options", {}), **keywords)

    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", fxfarm.FxfarmWarning)
        program = load(text, Path(folder))
        run = getattr(program, "run", lambda compile: twice(compile(program.f), program.ARGS))
        torch.manual_seed(0)
        result, traced = run(compile), len(traces)
        if hasattr(program, "expected"):
            expected = program.expected()
        else:
            torch.manual_seed(0)
            expected = run(lambda function, **_: function)
    torch.testing.assert_close(result, expected, rtol=1e-4, atol=1e-4)
    plain = torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.tolist, result)
    return Outcome(plain, traced, fxfarm.reports(), [str(each.message) for each in caught])


def twice(function, args):
    """The second call must pass the guards that the first has left."""
    import fxfarm

    function(*args)
    compiles = len(fxfarm.reports())
    result = function(*args)
    assert len(fxfarm.reports()) == compiles
    return result


def load(text, folder):
    import torch

    main, _, helpers = textwrap.dedent(text).partition("# helpers.py\n")
    (folder / "program.py").write_text(PRELUDE + main)
    (folder / "helpers.py").write_text(PRELUDE + helpers)
    sys.path.insert(0, os.fspath(folder))
    torch.manual_seed(0)
    return importlib.import_module("program")


def with_comments(text):
    """The same program on other lines, with more code that nothing traces."""
    lines = textwrap.dedent(text).splitlines()
    commented = (line if line == "# helpers.py" else f"# About the next line.\n{line}" for line in lines)
    return "def untraced(y):\n    return y\n" + "\n".join(commented) + "\n"
