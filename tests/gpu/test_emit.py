"""`fxfarm compile --target sm_90 --emit`, on a machine without a GPU."""

import subprocess
from pathlib import Path

import pytest
import torch
from support.conformance.models import check_model
from support.ptxas import assemble, assemble_requests, find_ptxas

GOLDEN = Path(__file__).parent.parent / "formats/golden"

needs_ptxas = pytest.mark.skipif(not find_ptxas(), reason="there is no ptxas")


def emit(file, folder, *flags):
    return subprocess.run(["fxfarm", "compile", file, "--emit", folder, *flags], capture_output=True, text=True)


@needs_ptxas
@pytest.mark.parametrize(
    "file", ["text/joint.fxir", "requests/training.fxreq", "requests/dynamic.fxreq", "requests/traced.fxreq"]
)
def test_text_and_old_requests_give_a_module_for_each_kernel(tmp_path, file):
    for attempt in ("miss", "hit"):
        done = emit(GOLDEN / file, tmp_path / attempt, "--target", "sm_90")
        assert done.returncode == 0, done.stderr
    files = sorted((tmp_path / "hit").iterdir())
    assert files
    assert [each.name for each in files] == sorted(each.name for each in (tmp_path / "miss").glob("*.ptx"))
    for each in files:
        assert ".target sm_90" in each.read_text()
        assert assemble([each], "sm_90", tmp_path)


@needs_ptxas
@pytest.mark.parametrize(
    ("name", "dynamic", "dtype", "target"),
    [("mistral", True, torch.bfloat16, "sm_90"), ("regnet", False, torch.float32, "sm_80")],
    ids=str,
)
def test_the_kernels_of_a_model_saved_on_the_cpu_assemble_without_spills(
    tmp_path, monkeypatch, name, dynamic, dtype, target
):
    monkeypatch.setenv("FXFARM_REQUEST_DIR", str(tmp_path / "requests"))
    check_model(name, True, dynamic, dtype)
    spills = assemble_requests((tmp_path / "requests").iterdir(), target, tmp_path / "ptx")
    assert len(spills) > 10
    assert not any(spills.values())


@pytest.mark.parametrize(
    ("asked", "built"), [("sm_80", "sm_80"), ("sm_89", "sm_80"), ("sm-90", "sm_90"), ("sm_120", "sm_90")]
)
def test_a_gpu_gets_the_best_target_that_runs_on_it(tmp_path, asked, built):
    assert emit(GOLDEN / "text/joint.fxir", tmp_path, "--target", asked).returncode == 0
    assert f".target {built}\n" in next(tmp_path.glob("*.ptx")).read_text()


@pytest.mark.parametrize("target", ["sm_75", "sm_", "sm_9x"])
def test_an_unknown_gpu_is_an_error_that_lists_the_targets(tmp_path, target):
    done = emit(GOLDEN / "text/joint.fxir", tmp_path, "--target", target)
    assert done.returncode != 0
    assert "sm_80, sm_90" in done.stderr


def test_a_cpu_gets_assembly(tmp_path):
    assert emit(GOLDEN / "text/joint.fxir", tmp_path, "--target", "aarch64").returncode == 0
    assert "ret" in next(tmp_path.glob("*.s")).read_text()


def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    done = emit(GOLDEN / "text/joint.fxir", tmp_path / "file/kernels", "--target", "sm_90")
    assert done.returncode == 1
    assert str(tmp_path / "file/kernels") in done.stderr
