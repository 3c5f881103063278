"""Puts a process on the stand-in GPUs."""

import importlib.util
import os
import runpy
import shutil
from pathlib import Path

from support.gpu import library

TESTS = Path(__file__).resolve().parents[2]
# The runtime's structures and signatures change between major releases.
CUDA_MAJOR = "13"

_active = False


def library_path():
    """The library or its folder as `FXFARM_DEV_STAND_IN` names it, or else the one built with `fxfarm`."""
    if named := os.environ.get("FXFARM_DEV_STAND_IN"):
        path = Path(named).resolve()
        return path / library.NAME if path.is_dir() else path
    program = shutil.which("fxfarm")
    return Path(program).resolve().parents[1] / "stand_in" / library.NAME if program else None


def unavailable_reason():
    """Why tests should skip, or None. It does not import PyTorch."""
    version = runpy.run_path(str(Path(importlib.util.find_spec("torch").origin).with_name("version.py")))
    if version["cuda"] is None:
        return f"the stand-in GPU needs a CUDA build of PyTorch, and {version['__version__']} is not one"
    if version["cuda"].split(".")[0] != CUDA_MAJOR:
        return f"the stand-in GPU needs PyTorch for CUDA {CUDA_MAJOR}, and this one is for {version['cuda']}"
    return None


def environment():
    """This process's environment, changed so that a Python process started with it can call `install`."""
    if reason := unavailable_reason():
        raise RuntimeError(reason)
    path = library_path()
    if path is None or not path.is_file():
        raise FileNotFoundError(
            f"no stand-in GPU at {path or 'the fxfarm on PATH'}: run `./dev build cuda_stand_in`, "
            "or set FXFARM_DEV_STAND_IN"
        )
    return {
        **os.environ,
        "LD_PRELOAD": ":".join([*_other_preloads(), str(path)]),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")])),
        "FXFARM_DEV_STAND_IN": str(path),
        # PyTorch would put Triton kernels in the place of some of ATen's.
        "TORCH_DISABLE_NATIVE_JIT": "1",
    }


def install():
    """Makes ATen's CUDA ops work. Later children get no stand-in, unless they are given `environment()`."""
    global _active
    if _active:
        return
    if not library.is_preloaded():
        raise RuntimeError(unavailable_reason() or "start this process with support.gpu.environment()")
    from support.gpu.overrides import override_cuda_kernels

    override_cuda_kernels()
    if others := _other_preloads():
        os.environ["LD_PRELOAD"] = ":".join(others)
    else:
        os.environ.pop("LD_PRELOAD", None)
    _active = True


def is_active():
    return _active


def _other_preloads():
    preloads = os.environ.get("LD_PRELOAD", "").replace(":", " ").split()
    return [path for path in preloads if Path(path).name != library.NAME]
