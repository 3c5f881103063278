"""The Python examples run, and show what they say."""

import contextlib
import io
import runpy
from pathlib import Path

from support import processes
from support.custom_passes import fresh_tag

EXAMPLES = Path(__file__).parents[2] / "examples"


def output_of(name):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    return output.getvalue().splitlines()


def test_custom_pass():
    env = {"FXFARM_CACHE_TAG": fresh_tag()}
    cold, warm = (processes.run(output_of, "custom_pass.py", env=env) for _ in range(2))
    assert cold == ["the pass ran, with 1 match", "cache: miss", "calls of example.swiglu: 1"]
    assert warm == ["cache: hit", "calls of example.swiglu: 1"]


def test_hints():
    *nodes, honoured = output_of("hints.py")
    assert any("tanh_backward" in line and "'part': 'activation'" in line for line in nodes)
    assert "recompute=true" in honoured
    assert "'exact=true': 1" in honoured
