"""Builds a wheel, installs it into a new environment, and uses it away from the checkout."""

import os
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[2]
RELEASE = torch.__version__.partition("+")[0]
PROGRAM = """
import torch

def f(x):
    return (x.sin() + 1).softmax(-1)

x = torch.randn(4, 100)
torch.testing.assert_close(torch.compile(f, backend="fxfarm")(x), f(x))

import fxfarm
print(fxfarm.__file__, fxfarm.reports()[0].compiled_by, fxfarm.reports()[0].kernels_built)
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    # With the compiler and flags of ./dev, ccache has every object already.
    flags = ["--no-deps", "--no-build-isolation", "--config-settings=cmake.define.FXFARM_WERROR=ON"]
    run(sys.executable, "-m", "pip", "wheel", *flags, "--wheel-dir", folder, ROOT, env={"CXX": "c++", **os.environ})
    return next(folder.glob("fxfarm-*.whl"))


@pytest.fixture(scope="module")
def environment(wheel, tmp_path_factory):
    """An environment that has the wheel, and borrows PyTorch and msgpack from this one."""
    root = tmp_path_factory.mktemp("my envé")
    run(sys.executable, "-m", "venv", "--without-pip", root)
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        root / "bin/python",
        "install",
        "--no-deps",
        "--ignore-installed",
        wheel,
    )
    borrowed = [path for path in sys.path if path.endswith("site-packages")]
    (package_in(root).parent / "borrowed.pth").write_text("\n".join(borrowed))
    return root


def package_in(environment):
    return Path(sysconfig.get_path("platlib", "venv", {"platbase": environment})) / "fxfarm"


def test_the_wheel_requires_its_pytorch_and_carries_the_plugin_headers(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        metadata = archive.read(next(name for name in names if name.endswith("/METADATA"))).decode()
    assert f"Requires-Dist: torch=={RELEASE}\n" in metadata
    assert {"fxfarm/include/fxfarm/passes/plugin_entry.hpp", "fxfarm/lib/cmake/fxfarm/fxfarm-config.cmake"} <= set(
        names
    )


def test_it_compiles_with_no_tool_on_the_path(environment, tmp_path):
    bare = {"PATH": str(environment / "bin"), "FXFARM_HOME": str(tmp_path), "FXFARM_STRICT": "1", "HOME": str(tmp_path)}
    try:
        output = run("python", "-c", PROGRAM, env=bare, cwd=tmp_path)
    finally:
        run("fxfarm", "stop", env=bare)
    assert output.strip() == f"{package_in(environment) / '__init__.py'} embedded 1"


def test_it_brings_its_own_libraries(environment):
    package = package_in(environment)
    lines = run("ldd", package / "bin/fxfarm").splitlines()
    outside = {line.split()[0].partition(".so")[0] for line in lines if "=>" in line and str(package) not in line}
    assert any("libLLVM" in line for line in lines)
    assert outside <= {"libc", "libm", "libdl", "librt", "libpthread", "libresolv", "libgcc_s", "libstdc++"}


def test_another_pytorch_gets_a_message(environment, tmp_path):
    pretend = "import torch; torch.__version__ = '2.99.0+cpu'; import fxfarm"
    done = subprocess.run([environment / "bin/python", "-c", pretend], capture_output=True, text=True, cwd=tmp_path)
    assert f"ImportError: this fxfarm was built for PyTorch {RELEASE}, but 2.99.0+cpu is installed" in done.stderr
