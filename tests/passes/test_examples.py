"""The Python examples run, and show what they say."""

import contextlib
import io
import os
import re
import runpy
from pathlib import Path

import fxfarm
import pytest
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


def run_code(code, folder):
    """From a file, since `aot_compile` reads a function's source."""
    os.chdir(folder)
    (folder / "example.py").write_text(code)
    runpy.run_path("example.py", run_name="__main__")
    return [report.compiled_by for report in fxfarm.reports()]


@pytest.mark.parametrize("page", ["options.md", "passes.md"])
def test_the_manuals_code(page, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (EXAMPLES.parent / "docs" / page).read_text(), re.DOTALL)
    assert blocks
    for code in blocks:
        assert set(processes.run(run_code, code, tmp_path)) == {"embedded"}
