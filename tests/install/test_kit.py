"""Packs a kit for this Python, and runs it where fxfarm is not installed."""

import os
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
import torch

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]
ROOT = Path(__file__).parents[2]
CHECK = """
import sys, torch

x = torch.randn(4, 100)
torch.testing.assert_close(torch.compile(lambda x: x.sin() + 1, backend="fxfarm")(x), x.sin() + 1)

import fxfarm, msgpack
print(fxfarm.reports()[0].compiled_by, *sys.argv[1:], fxfarm.__file__, msgpack.__file__)
sys.exit(7)
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """It borrows PyTorch's folder, but not the `.pth` files that lead to the checkout."""
    root = tmp_path_factory.mktemp("environment")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", root], check=True)
    site = Path(sysconfig.get_path("platlib", "venv", {"platbase": root}))
    (site / "borrowed.pth").write_text(str(Path(torch.__file__).parents[1]))
    return root / "bin/python"


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kit")
    (folder / "check.py").write_text(CHECK)
    base = Path(sys.prefix, ".base").read_text().strip()  # What ./dev has laid this environment over.
    command = [ROOT / "dev", "kit", "--output", folder, "check.py"]
    subprocess.run(command, cwd=folder, env={"FXFARM_DEV_PYTHON": base, **os.environ}, check=True)
    return next(folder.glob("*.pyz"))


def test_it_compiles_in_a_bare_environment(python, kit, tmp_path):
    site = tmp_path / "unpacked é"
    bare = {"FXFARM_KIT_DIR": str(site), "TMPDIR": str(tmp_path)}
    done = subprocess.run([python, kit, "--device", "cpu"], env=bare, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 7, done.stderr
    assert done.stdout.strip() == f"embedded --device cpu {site}/fxfarm/__init__.py {site}/msgpack/__init__.py"
    assert not list(tmp_path.glob("fxfarm-kit-*"))
    lines = subprocess.run(["ldd", site / "fxfarm/bin/fxfarm"], capture_output=True, text=True).stdout.splitlines()
    outside = {line.split()[0].partition(".so")[0] for line in lines if "=>" in line and str(site) not in line}
    assert any("libLLVM" in line for line in lines)
    assert outside <= {"libc", "libm", "libdl", "librt", "libpthread", "libresolv", "libgcc_s", "libstdc++"}


def test_other_releases_get_a_message(python, kit, tmp_path):
    with zipfile.ZipFile(kit) as own, zipfile.ZipFile(tmp_path / "other.pyz", "w") as other:
        other.writestr("__main__.py", own.read("__main__.py"))
        other.writestr("releases", "3.99 2.99.0")
    done = subprocess.run([python, tmp_path / "other.pyz"], capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("this kit is for Python 3.99 with PyTorch 2.99.0, and not 3.")
