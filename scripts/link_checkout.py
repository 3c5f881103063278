"""Makes this checkout importable in the running environment, with its entry points and development tools."""

import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

root = Path(__file__).resolve().parent.parent
config = tomllib.loads((root / "pyproject.toml").read_text())
project = config["project"]
site = Path(sysconfig.get_path("purelib"))

tools = [*config["dependency-groups"]["dev"], "transformers"]
install = [sys.executable, "-m", "pip", "install", "-q", "--disable-pip-version-check"]
subprocess.run([*install, *tools], check=True)
# In a folder of their own, since transformers imports them wherever it finds them, which slows every test and timing.
apart = ["--no-deps", "--upgrade", "--target", Path(sys.prefix, "recipes")]
subprocess.run([*install, *apart, *config["dependency-groups"]["recipes"]], check=True)

# pip's editable install would configure and build a second time, so the few files that it leaves are written here.
(site / "fxfarm-checkout.pth").write_text(f"{root / 'python'}\n")
(site / "_fxfarm_autoload.py").unlink(missing_ok=True)
(site / "_fxfarm_autoload.py").symlink_to(root / "packaging/_fxfarm_autoload.py")
info = site / f"fxfarm-{project['version']}.dist-info"
info.mkdir(exist_ok=True)
(info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: fxfarm\nVersion: {project['version']}\n")
(info / "RECORD").write_text("fxfarm-checkout.pth,,\n_fxfarm_autoload.py,,\n")
(info / "entry_points.txt").write_text(
    "".join(
        f"[{group}]\n" + "".join(f"{name} = {target}\n" for name, target in entries.items())
        for group, entries in project["entry-points"].items()
    )
)

pip = Path(sysconfig.get_path("scripts")) / "pip"
if not pip.exists():  # pip itself may come from the environment underneath
    pip.write_text('#!/bin/sh\nexec "$(dirname "$0")/python" -m pip "$@"\n')
    pip.chmod(0o755)
