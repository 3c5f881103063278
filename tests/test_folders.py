"""No C++ folder includes one that includes it, at any depth."""

import re
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise, takewhile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def includes():
    """Each file of a folder that is a CMake target, with each header of ours that it includes."""
    for cmake in ROOT.glob("*/CMakeLists.txt"):
        if "fxfarm_folder(" in cmake.read_text():
            for file in cmake.parent.rglob("*.[ch]pp"):
                for name in re.findall(r'^#include "(.+)"', file.read_text(), re.MULTILINE):
                    header = file.parent / name if (file.parent / name).exists() else ROOT / name
                    yield file.relative_to(ROOT), header.resolve().relative_to(ROOT.resolve())


def cycle_in(pairs):
    """The includes that make a cycle. Within a folder, each subfolder is one party, and its own files are another."""
    uses = defaultdict(dict)
    for file, header in pairs:
        ends = [(*path.parent.parts, "*") for path in (file, header)]
        if ends[0] != ends[1]:
            shared = len(list(takewhile(lambda parts: parts[0] == parts[1], zip(*ends, strict=False))))
            user, used = (end[: shared + 1] for end in ends)
            uses[user][used] = f"{file} includes {header}"
    try:
        TopologicalSorter(uses).prepare()
    except CycleError as error:
        cycle = error.args[1]
        return [uses[user][used] for used, user in pairwise(cycle)]
    return []


def test_no_folders_include_each_other():
    pairs = list(includes())
    assert pairs
    assert cycle_in(pairs) == []


@pytest.mark.parametrize(
    ("text", "length"),
    [
        ("a/x>b/x b/x>c/x c/x>a/y", 3),
        ("a/x>a/b/x a/b/y>a/y", 2),
        ("a/b/c/x>a/d/x a/d/x>a/b/e/x", 2),
        ("a/x>a/y a/y>a/x a/b/x>a/x a/x>c/x", 0),
    ],
)
def test_what_counts_as_a_cycle(text, length):
    assert len(cycle_in([map(Path, pair.split(">")) for pair in text.split()])) == length
