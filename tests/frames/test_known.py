"""Fails when PyTorch gains a kind of guard or source. Read what it checks, and then add it to one of the lists."""

import inspect

from fxfarm.frames.recording import known, sources
from torch._dynamo import guards, source
from torch._guards import Source


def test_each_kind_of_guard_is_known():
    kinds = {name for name, member in vars(guards.GuardBuilder).items() if name.isupper() and callable(member)}
    assert kinds == known.GUARDS | known.REFUSED_GUARDS


def test_each_kind_of_source_is_known():
    kinds = {name for name, member in vars(source).items() if inspect.isclass(member) and issubclass(member, Source)}
    assert kinds - {"Source"} == {*sources.ROOTS, *sources.CHAINED, *known.INNER_SOURCES, *known.REFUSED_SOURCES}


def test_each_variable_that_is_trusted_exists():
    from torch._dynamo.variables.base import VariableTrackerMeta

    kinds = {each.__name__.removesuffix("Variable") for each in VariableTrackerMeta.all_subclasses}
    assert (known.VARIABLES | known.LAZY_VARIABLES) - kinds <= {"InvokeSubgraphHigherOrder"}
