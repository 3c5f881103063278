"""Runs the product on the stand-in GPUs: the real client and runtime, and its PTX under the emulator."""

import subprocess
import sys
from pathlib import Path

import pytest
from support import gpu

TESTS = Path(__file__).parent.parent

pytestmark = pytest.mark.skipif(gpu.unavailable_reason() is not None, reason=str(gpu.unavailable_reason()))


def test_the_tests_on_a_device():
    tests = ["-m", "pytest", "-q", "-p", "no:cacheprovider", TESTS / "gpu/on_device"]
    command = [sys.executable, "-m", "support.gpu", *tests]
    done = subprocess.run(command, env=gpu.environment(), capture_output=True, text=True)
    assert done.returncode == 0, (done.stdout + done.stderr)[-20000:]
    assert "skipped" not in done.stdout
