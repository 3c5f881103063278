"""The examples in the README and under docs/, for tests to run."""

import re
import shlex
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
