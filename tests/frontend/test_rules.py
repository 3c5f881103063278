"""Each rule against eager: values, dtypes, strides, aliasing, and gradients in float64."""

import inspect

import fxfarm
import pytest
import torch
from support.eager import assert_like_eager
from support.tracer_cases import ARGUMENTS, CASES


def as_given(x):
    return x


def second_dimension_innermost(x):
    """Transposed, or channels-last."""
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if x.dim() > 1 else x


def arguments_of(case, prepare):
    tensors = (prepare(ARGUMENTS[name]()) for name in inspect.signature(case).parameters)
    return [x.requires_grad_(x.is_floating_point()) for x in tensors]


def check(cases, prepare=as_given, tracer="native", **settings):
    """All in one graph, which is much quicker to compile. After a failure, one by one, to name the call."""

    def run(arguments):
        return [case(*own) for case, own in zip(cases, arguments, strict=True)]

    torch.manual_seed(0)
    try:
        reports = assert_like_eager(
            run, [arguments_of(case, prepare) for case in cases], options={"tracer": tracer}, **settings
        )
    except Exception as error:
        if len(cases) == 1:
            error.add_note(f"the case on line {cases[0].__code__.co_firstlineno} of tracer_cases.py")
        else:
            for case in cases:
                check([case], prepare, tracer, **settings)
        raise
    assert [report.tracer for report in reports] == [tracer]


@pytest.mark.parametrize("family", CASES)
def test_rules(family):
    check(CASES[family])


@pytest.mark.parametrize("family", ["attention", "indexing", "reductions", "slicing", "views"])
def test_rules_with_symbolic_sizes(family):
    with fxfarm.hints(exact=True):
        check(CASES[family], dynamic=True)


@pytest.mark.parametrize("family", ["attention", "convolution", "einsum", "losses", "products"])
def test_rules_under_autocast(family):
    with fxfarm.hints(exact=True), torch.autocast("cpu"):
        check(CASES[family], lambda x: x.float() if x.is_floating_point() else x)


@pytest.mark.parametrize("family", ["activation", "indexing", "logic", "normalization", "scatter"])
def test_the_clients_tracer_gives_the_same(family):
    with fxfarm.hints(exact=True):
        check(CASES[family], tracer="client")


@pytest.mark.parametrize("family", CASES)
def test_rules_on_other_layouts(family):
    with fxfarm.hints(exact=True):
        check(CASES[family], second_dimension_innermost)
