"""For scikit-build-core: builds against the PyTorch that is installed, and makes the wheel require that one.

The extension uses PyTorch's C++ interface, which changes with every release.
"""

import sysconfig
from collections.abc import Mapping
from importlib import metadata
from typing import Any

SUPPORTED = "torch>=2.11,!=2.12.*,!=2.13.*,<2.16"


def _release(version: str) -> str:
    """Builds of one release, such as 2.14.1+cpu, share the interface."""
    return version.partition("+")[0]


def get_requires_for_dynamic_metadata(_settings: Mapping[str, Any]) -> list[str]:
    # pip's isolated build hides the packages of the environment that it installs into, but not where they lie.
    for installed in metadata.distributions(name="torch", path=[sysconfig.get_path("platlib")]):
        return [f"torch=={_release(installed.version)}"]
    try:
        return [f"torch=={_release(metadata.version('torch'))}"]
    except metadata.PackageNotFoundError:
        return [SUPPORTED]


def dynamic_metadata(_settings: Mapping[str, Any], _project: Mapping[str, Any]) -> dict[str, Any]:
    return {"dependencies": ["msgpack>=1.0", f"torch=={_release(metadata.version('torch'))}"]}


def dynamic_wheel(_settings: Mapping[str, Any]) -> dict[str, bool]:
    return {"dependencies": True}
