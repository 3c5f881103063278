"""The examples in the README and under docs/, for tests to run."""

import os
import re
import shlex
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]


def blocks(page, language, containing="", stand_ins=()):
    """Fenced blocks of a page. `stand_ins` maps hosts and files of the example to those of the test."""
    found = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    found = [block for block in found if containing in block]
    assert found, f"{page} has no such example"
    for example, own in dict(stand_ins).items():
        found = [block.replace(example, str(own)) for block in found]
    return found


def commands(page, containing, stand_ins=()):
    """The words of each line of a shell example."""
    (block,) = blocks(page, "sh", containing, stand_ins)
    return [shlex.split(line, comments=True) for line in block.splitlines()]


def transcript(page):
    """Each command of a page's console examples, with the output that the page shows for it."""
    return re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", "".join(blocks(page, "console")), re.MULTILINE)


def is_shown_as(output, shown):
    """In `shown`, … stands for any text within a line. On a line of its own it stands for any number of lines."""
    lines = ("(?:.*\n)*" if line == "…\n" else re.escape(line).replace("…", ".+") for line in shown.splitlines(True))
    return re.fullmatch("".join(lines), output) is not None


def run_in_shell(page, containing, stand_ins=(), cwd=ROOT, env=()):
    """Runs a shell example, and gives what it printed."""
    (block,) = blocks(page, "sh", containing, stand_ins)
    script = ["bash", "-eo", "pipefail", "-c", block.replace(" && ", "\n")]  # -e does not see into a chain.
    done = subprocess.run(script, cwd=cwd, env=os.environ | dict(env), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout
