"""This process's connections: one for each farm that its options name."""

import functools
import os
from pathlib import Path

from fxfarm import _runtime
from fxfarm.client.options import Settings

PROGRAM = Path(__file__).parent.parent / "bin" / "fxfarm"


def home() -> Path:
    """`FXFARM_HOME`, or its default."""
    return Path(_runtime.default_home())


def private_folder(name: str) -> Path:
    """A folder in the home that only this user can enter. It is made if need be."""
    folder = home() / name
    for each in [*reversed(folder.parents), folder]:
        if not each.is_dir():
            each.mkdir(0o700, exist_ok=True)
    if folder.lstat().st_uid != os.geteuid():
        raise PermissionError(f"{folder} belongs to another user")
    folder.chmod(0o700)
    return folder


def remote(settings: Settings) -> _runtime.Connection:
    key_file = settings["key_file"]
    return _remote(tuple(settings["url"]), os.path.abspath(os.path.expanduser(key_file)) if key_file else "")


def embedded(settings: Settings) -> _runtime.Connection:
    """Starts the farm in the background if it is not running."""
    return _embedded(home(), tuple(os.path.abspath(os.path.expanduser(path)) for path in settings["plugins"] or ()))


@functools.cache
def _remote(urls: tuple[str, ...], key_file: str) -> _runtime.Connection:
    return _runtime.Connection.remote(list(urls), key_file)


@functools.cache
def _embedded(home: Path, plugins: tuple[str, ...]) -> _runtime.Connection:
    return _runtime.Connection.embedded(str(PROGRAM), str(home), list(plugins))
