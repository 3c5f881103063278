"""Holds a client in the middle of its compile."""

import os

from support import processes
from support.farm import wait_for


class Gate:
    """A pass that notes who runs it, and holds each such client until the gate is opened."""

    fingerprint = False

    def __init__(self, directory):
        self.directory = directory

    def __call__(self, graph):
        (self.directory / f"{os.getpid()}.holder").touch()
        wait_for((self.directory / "open").exists, timeout=processes.TIMEOUT)

    def holders(self):
        return [int(path.stem) for path in self.directory.glob("*.holder")]

    def open(self):
        (self.directory / "open").touch()
