"""The excerpts in the contributors' walk-throughs are today's code."""

import re

from support.manual import ROOT

PAGE = (ROOT / "docs/internals/extending.md").read_text()


def test_each_excerpt_stands_in_the_file_before_it():
    excerpts = re.findall(r"`([\w/.]+)`:\n\n```cpp\n(.*?)```", PAGE, re.DOTALL)
    assert len(excerpts) == PAGE.count("```cpp")
    for file, code in excerpts:
        assert " ".join(code.split()) in " ".join((ROOT / file).read_text().split()), file


def test_each_named_file_exists():
    assert [file for file in re.findall(r"`(\w+/[\w/]+\.\w+)`", PAGE) if not (ROOT / file).exists()] == []
