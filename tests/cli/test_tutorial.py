"""Follows docs/tutorial.md from top to bottom: its files, its commands, and the output that it shows."""

import contextlib
import io
import os
import re
import runpy
import shlex
import sys
from pathlib import Path
from unittest import mock

from support import processes
from support.farm import Coordinator
from support.farm import fxfarm as run_command
from support.manual import blocks, is_shown_as, transcript

PAGE = "docs/tutorial.md"
URL = "tcp://127.0.0.1:7450"


def run_script(folder, arguments):
    """As `python` would, but in a forked process that has imported PyTorch already."""
    os.chdir(folder)
    sys.path.insert(0, str(folder))
    sys.argv = arguments
    with contextlib.redirect_stdout(io.StringIO()) as output:
        runpy.run_path(str(folder / arguments[0]), run_name="__main__")
    return output.getvalue()


class Terminal:
    """Runs a command line in the working directory, and gives its output. The farm gets a free port."""

    def __init__(self, cleanup):
        self._cleanup = cleanup
        self._url = "tcp://127.0.0.1:0"

    def run(self, line):
        words = shlex.split(line.replace(URL, self._url).replace("$PWD", shlex.quote(os.getcwd())))
        if words[0] == "export":
            os.environ.update(word.split("=") for word in words[1:])
            return ""
        if words[0] == "unset":
            for name in words[1:]:
                del os.environ[name]
            return ""
        variables = {}
        while "=" in words[0]:
            variables.update([words.pop(0).split("=")])
        if words[0] == "python":
            return processes.run(run_script, Path.cwd(), words[1:], env=variables)
        assert words[0] == "fxfarm", line
        if words[1] == "serve":
            coordinator = Coordinator(words, Path("serve.log"), os.environ | variables)
            self._cleanup.callback(coordinator.stop)
            self._url = coordinator.url
            return ""
        done = run_command(*words[1:], env=variables)
        assert done.returncode == 0, done.stderr
        return done.stdout


def test_the_tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for code in blocks(PAGE, "python"):
        Path(re.match(r"# (\w+\.py)\n", code)[1]).write_text(code)
    with mock.patch.dict(os.environ), contextlib.ExitStack() as cleanup:
        cleanup.callback(run_command, "stop", env={"FXFARM_HOME": tmp_path / "home"})
        terminal = Terminal(cleanup)
        for command, shown in transcript(PAGE):
            output = terminal.run(command)
            assert is_shown_as(output, shown), f"$ {command}\n{output}\nThe page shows:\n{shown}"
