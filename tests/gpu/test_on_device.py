"""Runs the product on the stand-in GPUs: the real client and runtime, and its PTX under the emulator."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support import gpu
from support.ptxas import assemble_requests

TESTS = Path(__file__).parent.parent

pytestmark = pytest.mark.skipif(gpu.unavailable_reason() is not None, reason=str(gpu.unavailable_reason()))


def on_gpu(*arguments, **variables):
    command = [sys.executable, "-m", "support.gpu", *arguments]
    done = subprocess.run(command, env=gpu.environment() | variables, capture_output=True, text=True)
    assert done.returncode == 0, (done.stdout + done.stderr)[-20000:]
    return done.stdout


def test_the_tests_on_a_device():
    assert "skipped" not in on_gpu("-m", "pytest", "-q", "-p", "no:cacheprovider", TESTS / "gpu/on_device")


@pytest.mark.parametrize(
    ("suite", "flags", "passes"),
    [("operators", ("--entries", "10", "--samples", "3", "--seed", "2"), 8), ("programs", ("--count", "30"), 3)],
    ids=["operators", "programs"],
)
def test_a_slice_of_a_sweep_passes_and_assembles(tmp_path, suite, flags, passes):
    results, requests = tmp_path / "results.jsonl", tmp_path / "requests"
    on_gpu(TESTS / "sweep.py", suite, *flags, "--results", results, "--requests", requests)
    rows = {row["entry"]: row["status"] for row in map(json.loads, results.read_text().splitlines())}
    assert list(rows.values()).count("pass") >= passes
    assert assemble_requests(requests.iterdir(), "sm_80", tmp_path / "ptx")
