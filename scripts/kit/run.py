"""A kit's `__main__`: unpacks it, and runs its check.py with the given arguments.

FXFARM_KIT_DIR names a folder to unpack into, which then stays. With that on PYTHONPATH, any program can use fxfarm.
"""

import os
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from importlib import metadata
from pathlib import Path


def releases_here() -> list[str]:
    try:
        pytorch = metadata.version("torch").partition("+")[0]
    except metadata.PackageNotFoundError:
        pytorch = "none"
    return ["{}.{}".format(*sys.version_info), pytorch]


def unpack(site: Path) -> None:
    with zipfile.ZipFile(Path(__file__).parent) as kit:
        wanted, found = kit.read("releases").decode().split(), releases_here()
        if wanted != found:
            sys.exit("this kit is for Python {} with PyTorch {}, and not {} with {}".format(*wanted, *found))
        for name in ("libraries.tar.xz", "package.tar.xz"):
            with kit.open(name) as part, tarfile.open(fileobj=part, mode="r|xz") as tar:
                for member in tar:
                    file = site / member.name
                    file.parent.mkdir(parents=True, exist_ok=True)
                    file.unlink(missing_ok=True)  # A process may be running the old one.
                    file.write_bytes(tar.extractfile(member).read())
                    file.chmod(member.mode & 0o755)


def check(site: Path, home: Path) -> int:
    """Unless FXFARM_HOME is set, the check has a farm and an empty cache of its own."""
    programs = site / "fxfarm" / "bin"
    environment = {"FXFARM_HOME": str(home), **os.environ}
    environment["PATH"] = os.pathsep.join([str(programs), os.path.dirname(sys.executable), *os.get_exec_path()])
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    try:
        status = subprocess.run([sys.executable, site / "check.py", *sys.argv[1:]], env=environment).returncode
    finally:
        if home.exists():
            subprocess.run([programs / "fxfarm", "stop"], env=environment, stdout=subprocess.DEVNULL)
    return status if status >= 0 else 128 - status  # As a shell reports a signal.


def main() -> int:
    with tempfile.TemporaryDirectory(prefix="fxfarm-kit-", ignore_cleanup_errors=True) as folder:
        site = Path(os.environ.get("FXFARM_KIT_DIR") or Path(folder, "site")).absolute()
        unpack(site)
        return check(site, Path(folder, "home"))


if __name__ == "__main__":
    sys.exit(main())
