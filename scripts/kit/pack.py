"""Packs fxfarm for the running Python and its PyTorch, as one file that Python can run. `./dev kit` calls it."""

import argparse
import hashlib
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
import zipfile
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
#: What a kit may weigh, so that it can be sent to a borrowed machine.
MOST_BYTES = 64 * 2**20
LIBRARIES = "fxfarm/lib"


def pip_install(*arguments: str | Path) -> None:
    command = [sys.executable, "-m", "pip", "install", "-q", "--disable-pip-version-check", "--root-user-action=ignore"]
    subprocess.run([*command, *arguments], check=True, env={"CXX": "c++", **os.environ})


def install_package(site: Path, build: Path) -> None:
    """As a wheel has it, but for what only plug-ins and pip need."""
    pip_install(*tomllib.loads((ROOT / "pyproject.toml").read_text())["build-system"]["requires"])
    # With the compiler and flags of ./dev, ccache has most objects already.
    settings = [f"--config-settings={each}" for each in ("cmake.define.FXFARM_WERROR=ON", f"build-dir={build}")]
    pip_install("--no-deps", "--no-compile", "--no-build-isolation", *settings, "--target", site, ROOT, "msgpack")
    for folder in ("bin", "fxfarm/include", f"{LIBRARIES}/cmake"):
        shutil.rmtree(site / folder)
    subprocess.run(["strip", site / "fxfarm/bin/fxfarm", *site.glob("*/_*.so")], check=True)


def compress(site: Path, files: list[Path], archive: Path) -> Path:
    partial = archive.with_suffix(".partial")
    with tarfile.open(partial, "w:xz", dereference=True) as tar:
        for file in files:
            tar.add(file, file.relative_to(site))
    return partial.replace(archive)


def compress_libraries(site: Path, files: list[Path], folder: Path) -> Path:
    """They take minutes and seldom change, so the result is kept."""
    digest = hashlib.sha256()
    for file in files:
        digest.update(os.fsencode(file.name) + hashlib.sha256(file.read_bytes()).digest())
    archive = folder / f"libraries-{digest.hexdigest()[:16]}.tar.xz"
    if not archive.exists():
        for old in folder.glob("libraries-*"):
            old.unlink()
        compress(site, files, archive)
    return archive


def pack(build: Path, output: Path, scripts: list[Path]) -> Path:
    python, pytorch = "{}.{}".format(*sys.version_info), metadata.version("torch").partition("+")[0]
    kit = output / f"fxfarm-py{python}-torch{pytorch}.pyz"
    kit.parent.mkdir(parents=True, exist_ok=True)
    kit.unlink(missing_ok=True)  # After a failure, nobody should send the old one.
    with tempfile.TemporaryDirectory() as folder:
        site = Path(folder, "site")
        install_package(site, build / "kit-cmake")
        for script in scripts:
            shutil.copy(script, site)
        libraries = sorted((site / LIBRARIES).iterdir())
        rest = sorted(file for file in site.rglob("*") if file.is_file() and file not in libraries)
        parts = {
            "libraries.tar.xz": compress_libraries(site, libraries, build / "kit-cmake"),
            "package.tar.xz": compress(site, rest, Path(folder, "package.tar.xz")),
            "__main__.py": Path(__file__).with_name("run.py"),
        }
        with zipfile.ZipFile(kit, "w", strict_timestamps=False) as archive:
            archive.writestr("releases", f"{python} {pytorch}")
            for name, file in parts.items():
                archive.write(file, name)
    return kit


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev kit")
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--output", type=Path, metavar="FOLDER", help="where to put the kit (default: build/kit)")
    parser.add_argument("files", type=Path, nargs="*", help="to put beside the package, with or over bench/kit/*.py")
    arguments = parser.parse_args()
    scripts = [*sorted(ROOT.glob("bench/kit/*.py")), *arguments.files]
    if missing := [str(each) for each in scripts if not each.is_file()]:
        parser.error(f"no such file: {', '.join(missing)}")
    if not any(each.name == "check.py" for each in scripts):
        parser.error("a kit needs a check.py, from bench/kit or from the given files")
    try:
        kit = pack(arguments.build, arguments.output or arguments.build / "kit", scripts)
    except subprocess.CalledProcessError:
        sys.exit("dev: the kit could not be built")
    size = kit.stat().st_size
    print(f"{kit} ({size / 2**20:.1f} MiB)")
    if size > MOST_BYTES:
        sys.exit(f"dev: the kit is larger than {MOST_BYTES // 2**20} MiB")


if __name__ == "__main__":
    main()
