"""The manual's commands that install, build and measure. Those that take minutes are marked `slow`."""

import os
import re
import subprocess
import sys

import pytest
import torch
from support.manual import ROOT, blocks, run_in_shell

INSTALL = "docs/install.md"
SANITIZERS = "docs/internals/sanitizers.md"


def test_the_packages():
    output = run_in_shell(INSTALL, "apt-get", {"sudo apt-get": "apt-get --simulate"}, env={"LC_ALL": "C"})
    assert re.search(r"\d+ newly installed", output)


def test_the_farm_alone(tmp_path):
    # With the compiler and flags of ./dev, ccache has every object already.
    flags = f"-G Ninja -DFXFARM_WERROR=ON --install-prefix {tmp_path}"
    run_in_shell(INSTALL, "cmake --install", {"sudo ": "", "-G Ninja": flags}, env={"CXX": "c++"})
    program, bare = tmp_path / "bin/fxfarm", {"FXFARM_HOME": str(tmp_path / "home")}
    assert not re.search("python|torch", subprocess.check_output(["ldd", program], text=True))
    (example,) = blocks("docs/internals/ir.md", "", "fxfarm.ir 1")
    try:
        output = subprocess.check_output([program, "compile", "-"], input=example, env=bare, text=True)
    finally:
        subprocess.run([program, "stop"], env=bare, check=True)
    assert re.match(r"miss .* 2 kernels built", output)


def test_the_new_op_is_one_of_the_tracers():
    """So tests/frontend runs it."""
    source = (ROOT / "frontend/ops/arithmetic.cpp").read_text()
    (example,) = blocks("docs/internals/tracer.md", "cpp")
    assert [part for part in example.split("\n\n") if part not in source] == []


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_pip_with_a_git_url_and_an_isolated_build(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    env = {"PATH": f"{tmp_path}/env/bin:/usr/bin:/bin", "FXFARM_HOME": str(tmp_path / "home")}
    env |= {"CXX": "c++", "SKBUILD_CMAKE_DEFINE": "FXFARM_WERROR=ON"}  # For ccache, as above.
    subprocess.run(
        ["pip", "install", f"torch=={torch.__version__.partition('+')[0]}"], env=os.environ | env, check=True
    )
    try:
        output = run_in_shell(INSTALL, "pip install", {"install .": f"install git+{ROOT.as_uri()}"}, tmp_path, env)
    finally:
        subprocess.run(["sh", "-c", "fxfarm stop"], env=env)
    assert "Successfully installed fxfarm" in output


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_the_sanitizers_and_the_fuzzer(tmp_path):
    """On the one suite that reads hostile input, and on the generator that the build runs."""
    install = "source scripts/setup.sh && install_packages clang-19 libclang-rt-19-dev"
    subprocess.run(["bash", "-c", install], cwd=ROOT, check=True)
    stand_ins = {
        "--build --preset asan": "--build --preset asan --target test_fuzz fuzzer fxfarm_routines",
        "ctest --preset asan": "ctest --preset asan --tests-regex fuzz",
        "corpus/ -max_total_time=600": f"{tmp_path} -max_total_time=10 2>&1",
    }
    output = run_in_shell(SANITIZERS, "--preset asan", stand_ins)
    assert "100% tests passed" in output
    assert re.search(r"^Done \d+ runs", output, re.MULTILINE)


@pytest.mark.slow
def test_the_benchmark(tmp_path):
    flags = f"--parts inference training --models 'small mlp' --chart {tmp_path}/speed.svg"
    output = run_in_shell("docs/performance.md", "bench/speed", {"'fxfarm frozen'": f"'fxfarm frozen' {flags}"})
    assert len(re.findall(r"speed-up +\| +inductor \|.* fxfarm ", output)) == 2
    assert "small mlp" in (tmp_path / "speed.svg").read_text()
