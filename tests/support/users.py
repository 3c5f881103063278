"""A second user of this machine."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from support.farm import PROGRAM

NOBODY = 65534
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


class OtherUser(contextlib.ExitStack):
    """Has a directory, and in it a copy of the program, since the checkout may be closed to it."""

    prefix = ("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups")

    def __init__(self):
        super().__init__()
        self.directory = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.program = shutil.copy(PROGRAM, self.directory)
        os.chown(self.directory, NOBODY, NOBODY)
        self.env = {"FXFARM_HOME": str(self.directory / "home"), "FXFARM_SOCKET_DIR": str(self.directory)}
        #: For `Farm.serve` and `Farm.worker`.
        self.how = {"program": self.program, "prefix": self.prefix, "env": self.env}

    def fxfarm(self, *arguments):
        command = [*self.prefix, self.program, *map(str, arguments)]
        return subprocess.run(command, env=os.environ | self.env, capture_output=True, text=True, timeout=120)


def become_other_user():
    """For good, so call it in a process of its own, once all that it needs is imported."""
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)
