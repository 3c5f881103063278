"""A seeded slice of each sweep. `tests/sweep.py` runs them whole."""

import json
import random
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support.conformance import generator, programs
from support.conformance.models import check_model
from support.eager import Mismatch

SWEEP = Path(__file__).parent.parent / "sweep.py"


def sweep(tmp_path, *args):
    """In a process of its own, since importing PyTorch's suites changes global state."""
    results = tmp_path / "results.jsonl"
    done = subprocess.run([sys.executable, SWEEP, *args, "--results", results], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    rows = {row["entry"]: row for row in map(json.loads, results.read_text().splitlines())}
    return [row["status"] for row in rows.values()]


def test_operators(tmp_path):
    assert sweep(tmp_path, "operators", "--entries", "24", "--samples", "3").count("pass") >= 20


def test_the_native_tracer_alone_passes_or_declines(tmp_path):
    flags = ("--only", "hypot", "linalg.det", "softmax", "--samples", "3", "--tracer", "native")
    assert sorted(sweep(tmp_path, "operators", *flags)) == ["declined", "pass", "pass"]


def test_modules(tmp_path):
    assert sweep(tmp_path, "modules", "--entries", "8", "--samples", "2").count("pass") >= 6


@pytest.mark.parametrize("job", [0, 1, 2, 3, 4, 5, 6, 9])
def test_random_programs(job):
    verdict = generator.judge_programs(job)
    assert verdict.status in ("pass", "upstream"), "\n".join(verdict.causes)


def test_a_seed_names_one_program():
    first = generator.generate(7)
    random.seed(1)
    assert generator.generate(7) == first != generator.generate(8)


def test_a_miscompiled_program_is_caught_and_shrunk():
    def tanh_for_sigmoid(gm, _inputs):
        for node in gm.graph.find_nodes(op="call_method", target="sigmoid"):
            node.target = "tanh"
        gm.recompile()
        return gm.forward

    def fails(program):
        try:
            programs.check([program], tanh_for_sigmoid)
        except Mismatch:
            return True
        return False

    inputs = (programs.Input("v0", (33, 17), "f32", "reversed", requires_grad=True), programs.Input("v1", (17,), "i32"))
    lines = ("v2 = v0 * v1", "v3 = v2.sigmoid()", "v4 = v3.sum(0)", "v5 = v1 + 1", "v4.add_(v5)")
    small = programs.shrink(programs.Program(inputs, lines, ("v4", "v5")), fails)
    assert small.lines == ("v3 = v0.sigmoid()",)
    assert small.inputs == (programs.Input("v0", (2, 2), "f32"),)


@pytest.mark.parametrize(
    ("name", "training", "dynamic", "dtype"),
    [
        ("distilbert", True, False, torch.bfloat16),
        ("mistral", False, True, torch.float32),
        ("t5", True, False, torch.float32),
        ("mixtral", False, False, torch.bfloat16),
        ("regnet", True, False, torch.float32),
        ("wav2vec2", False, False, torch.float32),
    ],
    ids=str,
)
def test_architectures(name, training, dynamic, dtype):
    check_model(name, training, dynamic, dtype)
