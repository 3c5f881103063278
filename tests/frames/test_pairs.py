"""Pairs of programs that differ in one thing. On one cache, the second must never get the first one's trace."""

import re
from pathlib import Path

import pytest
from support import programs

CHOICE = re.compile(r"«(.*?)\|(.*?)»")
_, *PARTS = re.split(
    r"^== (.*?)(?:: (names|refused) (.*))?\n", (Path(__file__).parent / "pairs.txt").read_text(), flags=re.M
)
PAIRS = [pytest.param(*PARTS[at + 1 : at + 4], id=PARTS[at]) for at in range(0, len(PARTS), 4)]


@pytest.mark.parametrize(("demand", "words", "text"), PAIRS)
def test_a_pair(demand, words, text):
    one, other = CHOICE.sub(r"\1", text), CHOICE.sub(r"\2", text)
    first, again, second = map(programs.run, (one, programs.with_comments(one), other))
    assert first.result == again.result != second.result
    if demand == "refused":
        assert words in first.why
        assert again.traces
    else:
        assert (again.traces, set(again.levels)) == (0, {0}), f"{first.why}, and then {again.why}"
        assert second.traces
        assert (words or "") in second.why
