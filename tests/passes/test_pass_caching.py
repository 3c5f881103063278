"""Passes and the cache, from one process to the next, on the embedded store and on Redis."""

import collections
import functools
import logging
import operator
import os
import subprocess
import sys
import threading
import warnings

import fxfarm
import pytest
import torch
from fxfarm.client.farms import PROGRAM
from support import custom_passes
from support.custom_passes import STAGES, Scale, after_sines, aten, compiled, is_call, last_report
from torch._higher_order_ops.hints_wrap import hints_wrapper
from torch.fx.traceback import annotate

every_stage = pytest.mark.parametrize("stage", STAGES)


def observe(function=lambda x: x.sin(), **options):
    """What the passes multiplied the result by, the report, and the warnings."""
    x = torch.linspace(0.5, 1, 5)
    torch.compiler.reset()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ratios = compiled(function, **options)(x) / function(x)
    torch.testing.assert_close(ratios, ratios[0].round().expand(5))
    return (
        round(ratios[0].item()),
        last_report(),
        [str(w.message) for w in caught if w.category is fxfarm.FxfarmWarning],
    )


def with_scales(stage, uuids, factor=2, **options):
    """Compiles twice with a pass for each UUID. Gives the first outcome, the runs for it, and all the warnings."""
    scales = [Scale(factor, uuid) for uuid in uuids]
    for index, scale in enumerate(scales):
        fxfarm.register_pass(stage, scale, name=f"scale{index}", fingerprint=False)
    factor, report, first = observe(**options)
    runs = [scale.runs for scale in scales]
    return factor, report, first + observe(**options)[2], runs


@pytest.mark.parametrize(
    ("timing", "uuids", "decided", "warns"),
    [
        ("early", ["a"], "early", False),
        ("early", [None], "early", False),
        ("early", ["a", None], "early", False),
        ("late", [], "late", False),
        ("late", ["a", "b"], "late", False),
        ("default", ["a"], "late", False),
        ("default", [None], "early", True),
        ("default", ["a", None], "early", True),
    ],
)
def test_pre_grad_timing(client, timing, uuids, decided, warns):
    for cache in ("miss", "hit"):
        factor, report, warned, runs = client(with_scales, "pre_grad", uuids, pre_grad_pass_timing=timing)
        assert (factor, report.cache, report.pre_grad_timing) == (2 ** len(uuids), cache, decided)
        assert runs == [int(cache == "miss" or decided == "early")] * len(uuids)
        assert [f"scale{len(uuids) - 1}" in text for text in warned] == [True] * warns


@pytest.mark.parametrize("uuids", [[None], ["a", None]])
def test_late_without_a_uuid_is_an_error_without_strict_too(client, uuids):
    with pytest.raises(RuntimeError, match=f"'scale{len(uuids) - 1}' has no UUID"):
        client(with_scales, "pre_grad", uuids, pre_grad_pass_timing="late", strict=False)


@pytest.mark.parametrize("uuid", ["a", None])
def test_an_early_key_is_of_the_transformed_graph(client, uuid):
    outcomes = [client(with_scales, "pre_grad", [uuid], factor, pre_grad_pass_timing="early") for factor in (2, 3)]
    assert [(factor, report.cache) for factor, report, _, _ in outcomes] == [(2, "miss"), (3, "miss")]


@pytest.mark.parametrize(("stage", "timing"), [("pre_grad", "early"), *((stage, "late") for stage in STAGES)])
def test_uuids_are_in_the_key_in_order(client, stage, timing):
    lists = (["a", "b"], ["b", "a"], ["a", b"b"], ["a", "b"])
    outcomes = [client(with_scales, stage, uuids, pre_grad_pass_timing=timing) for uuids in lists]
    assert [report.cache for _, report, _, _ in outcomes] == ["miss", "miss", "miss", "hit"]
    assert "pass scale1: uuid changed" in outcomes[2][1].reason
    assert outcomes[3][3] == [int(timing == "early")] * 2


@pytest.mark.parametrize("stage", ["joint", "post_grad"])
def test_a_later_pass_without_a_uuid_runs_on_every_compile(client, stage):
    for factor in (2, 3, 2):
        got, report, warned, runs = client(with_scales, stage, [None], factor)
        assert (got, report.cache, runs, len(warned)) == (factor, "bypass", [1], 1)
        assert "scale0" in report.reason
        assert "scale0" in warned[0]
    assert (report.kernels_built, report.kernels_reused) == (0, 1)


FACTOR = 2
RUNS = []
TRACES = []
LOCK = threading.Lock()
LOG = logging.getLogger(__name__)


def scale_by(graph, factor):
    with LOCK:
        RUNS.append(id(graph))
    LOG.debug("scaling")
    after_sines(graph, aten.mul.Tensor, factor)


def setting_of(module):
    return module.SETTING


class InField:
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, graph):
        scale_by(graph, self.factor)


def with_hidden_state(stage, place, factor):
    """A pass with a constant UUID, a lock, a logger and a log. Gives the outcome, its runs, and a second compile's."""
    global FACTOR
    if place == "global":
        FACTOR = factor
    custom_passes.SETTING = factor if place in ("helper", "argument") else 0
    fn = {
        "field": InField(factor),
        "closure": lambda graph: scale_by(graph, factor),
        "global": lambda graph: scale_by(graph, FACTOR),
        "helper": lambda graph: scale_by(graph, custom_passes.SETTING),
        "argument": lambda graph: scale_by(graph, setting_of(custom_passes)),
    }[place]
    fxfarm.register_pass(stage, fn, uuid="constant", name="mine")
    got, report, _ = observe()
    return got, report, len(RUNS), observe()[1].cache


@pytest.mark.parametrize(
    ("stage", "place", "field"),
    [
        ("pre_grad", "field", "attribute factor"),
        ("joint", "closure", "closure factor"),
        ("post_grad", "global", "global FACTOR"),
        ("post_grad", "helper", "global custom_passes > attribute SETTING"),
        ("joint", "argument", "global custom_passes > attribute SETTING"),
    ],
)
def test_a_constant_uuid_gives_no_stale_hit(client, farm_variables, stage, place, field):
    outcomes = [client(with_hidden_state, stage, place, factor) for factor in (2, 3, 2)]
    assert [(factor, report.cache, runs, again) for factor, report, runs, again in outcomes] == [
        (2, "miss", 1, "hit"),
        (3, "miss", 1, "hit"),
        (2, "hit", 0, "hit"),
    ]
    report = outcomes[1][1]
    explained = subprocess.check_output([PROGRAM, "explain", report.key], env=os.environ | farm_variables, text=True)
    assert f"pass mine: {field} changed" in report.reason
    assert f"pass mine: {field} changed" in explained


def with_rank(stage, **options):
    sys.rank = int(os.environ["RANK"])  # No fingerprint holds the globals of a library.
    fxfarm.register_pass(stage, lambda graph: None, uuid="1", name="innocent")
    fxfarm.register_pass(stage, lambda graph: scale_by(graph, sys.rank), uuid="1", name="by_rank")
    return observe(**options)


@every_stage
def test_audit_finds_what_no_fingerprint_sees(client, stage):
    client(with_rank, stage, env={"RANK": 2})
    factor, report, warned = client(with_rank, stage, env={"RANK": 2}, audit=True)
    assert (factor, report.cache, warned) == (2, "hit", [])
    factor, report, (warning,) = client(with_rank, stage, env={"RANK": 3}, audit=True)
    assert factor == 3
    assert "by_rank" in warning
    assert "by_rank" in report.reason
    assert "innocent" not in warning


def with_inductor_setting(slot, factor):
    scales = [Scale(factor), Scale(5, "other")]
    with torch._inductor.config.patch({slot: scales}):
        got, report, _ = observe()
    return got, report.cache, [scale.runs for scale in scales]


@pytest.mark.parametrize("slot", ["pre_grad_custom_pass", "joint_custom_post_pass", "post_grad_custom_pre_pass"])
def test_inductors_settings_are_cached_alike(client, slot):
    outcomes = [client(with_inductor_setting, slot, factor) for factor in (2, 3, 2)]
    assert outcomes == [(10, "miss", [1, 1]), (15, "miss", [1, 1]), (10, "hit", [0, 0])]


def with_custom_op(gradient):
    @torch.library.custom_op("caching_test::twice", mutates_args=())
    def twice(x: torch.Tensor, _: int) -> torch.Tensor:
        return x * 2

    def insert(graph):
        RUNS.append(1)
        after_sines(graph, torch.ops.caching_test.twice.default, 0)

    twice.register_fake(lambda x, _: torch.empty_like(x))
    twice.register_autograd(lambda ctx, incoming: (incoming * gradient, None))
    fxfarm.register_pass("pre_grad", insert, uuid="1")
    x = torch.zeros(3, requires_grad=True)
    compiled(lambda x: x.sin())(x).sum().backward()
    return x.grad[0].item(), last_report().cache, len(RUNS)


def test_the_gradient_of_an_inserted_custom_op_is_in_the_key(client):
    assert [client(with_custom_op, gradient) for gradient in (3, 5, 3)] == [
        (3, "miss", 1),
        (5, "miss", 1),
        (3, "hit", 0),
    ]


def times_factor(x, _):
    TRACES.append(1)
    return x * FACTOR


@functools.wraps(torch.add)
def not_really_add(x, _):
    return x * FACTOR


def with_inserted_function(kind, factor):
    global FACTOR
    FACTOR = factor

    def insert(graph):
        RUNS.append(1)
        after_sines(graph, {"helper": times_factor, "wrapper": not_really_add}.get(kind, lambda x, _: x * FACTOR), 0)

    fxfarm.register_pass("pre_grad", insert, uuid="1")
    got, report, _ = observe()
    assert observe()[1].cache == "hit"
    return got, report.cache, len(RUNS)


@pytest.mark.parametrize("kind", ["helper", "wrapper", "lambda"])
def test_a_late_pass_that_inserts_a_function_runs_only_on_a_miss(client, kind):
    outcomes = [client(with_inserted_function, kind, factor) for factor in (2, 3, 2)]
    assert outcomes == [(2, "miss", 1), (3, "miss", 1), (2, "hit", 0)]


def with_hidden_callee(kind, factor):
    """What the inserted function does is not in its own code or data."""
    os.environ["FACTOR"] = str(factor)
    torch.nn.functional.gelu = eval(f"lambda x: x * {factor}")
    library = torch.library.Library("hidden_test", "DEF")
    library.define("scale(Tensor x) -> Tensor")
    library.impl("scale", lambda x: x * factor, "CompositeImplicitAutograd")
    space = torch.ops.hidden_test
    inserted = {
        "environment": lambda x, _: x * int(os.environ["FACTOR"]),
        "patch": lambda x, _: torch.nn.functional.gelu(x),
        "namespace": lambda x, _: space.scale(x),
    }[kind]
    fxfarm.register_pass("pre_grad", lambda graph: after_sines(graph, inserted, 0), uuid="1")
    return observe()[0]


@pytest.mark.parametrize("kind", ["environment", "patch", "namespace"])
def test_an_inserted_function_that_hides_something_is_traced_again(client, kind):
    assert [client(with_hidden_callee, kind, factor) for factor in (2, 3)] == [2, 3]


def with_size_check(stage, size):
    def scale_long(graph):
        if any(node.meta["val"].shape[0] > 8 for node in graph.nodes if is_call(node, "sin")):
            scale_by(graph, 2)

    fxfarm.register_pass(stage, scale_long, uuid="1")
    x = torch.ones(size)
    return round((compiled(lambda x: x.sin(), dynamic=True)(x) / x.sin())[0].item()), last_report().cache


@every_stage
def test_a_pass_that_reads_a_size_and_changes_nothing_leaves_a_guard(client, stage):
    outcomes = [client(with_size_check, stage, size) for size in (4, 16, 5)]
    assert outcomes == [(1, "miss"), (2, "miss"), (1, "hit")]


class Sine(torch.nn.Module):
    def forward(self, x):
        return x.sin()


def with_layer_named(name):
    def scale_special(graph):
        paths = [path for node in graph.nodes for path, _ in node.meta.get("nn_module_stack", {}).values()]
        if any("special" in path for path in paths):
            scale_by(graph, 2)

    fxfarm.register_pass("pre_grad", scale_special, uuid="1")
    factor, report, _ = observe(torch.nn.Sequential(collections.OrderedDict({name: Sine()})))
    return factor, report.cache


def test_a_pass_that_selects_layers_by_path_has_the_paths_in_its_key(client):
    outcomes = [client(with_layer_named, name) for name in ("special", "plain", "special")]
    assert outcomes == [(2, "miss"), (1, "miss"), (2, "hit")]


def with_folded_factor(factor, timing):
    def fold(graph):
        (product,) = graph.find_nodes(op="call_function", target=operator.mul)
        x, found = product.args
        product.target, product.args = (lambda y: y * found), (x,)

    fxfarm.register_pass("pre_grad", fold, uuid="1")
    return compiled(lambda x: x * factor, pre_grad_pass_timing=timing)(torch.ones(())).item()


@pytest.mark.parametrize("timing", ["early", "late"])
def test_an_inserted_closure_over_the_graphs_data_is_never_stale(client, timing):
    assert [client(with_folded_factor, factor, timing) for factor in (2, 3)] == [2, 3]


def with_library_op(gradient):
    library = torch.library.Library("library_test", "DEF")
    library.define("twice(Tensor x, int unused) -> Tensor")
    library.impl("twice", lambda x, _: x * 2, "CPU")
    torch.library.register_fake("library_test::twice", lambda x, _: torch.empty_like(x), lib=library)
    if gradient:
        torch.library.register_autograd("library_test::twice", lambda _, seed: (seed * gradient, None), lib=library)

    def insert(graph):
        RUNS.append(1)
        after_sines(graph, torch.ops.library_test.twice.default, 0)

    fxfarm.register_pass("pre_grad", insert, uuid="1")
    x = torch.zeros(3, requires_grad=bool(gradient))
    total = compiled(lambda x: x.sin() + 1)(x).sum()
    return (torch.autograd.grad(total, x)[0][0] if gradient else total).item(), last_report().cache, len(RUNS)


def test_an_inserted_library_op_is_traced_again_only_if_its_gradient_is_hidden(client):
    outcomes = [client(with_library_op, gradient) for gradient in (None, None, 3, 5, 3)]
    assert outcomes == [(3, "miss", 1), (3, "hit", 0), (3, "miss", 1), (5, "miss", 1), (3, "hit", 1)]


def with_changing_passes():
    function, x, scale = compiled(lambda x: x.sin()), torch.ones(()), Scale(3)
    results = [function(x)]
    for _ in range(2):
        with fxfarm.register_pass("joint", scale):
            results.append(function(x))
        results.append(function(x))
    return [round((result / x.sin()).item()) for result in results], [r.cache for r in fxfarm.reports()], scale.runs


def test_registering_and_removing(client):
    assert client(with_changing_passes) == ([1, 3, 1, 3, 1], ["miss", "miss"], 1)
    assert client(with_changing_passes) == ([1, 3, 1, 3, 1], ["hit", "hit"], 0)


def with_failure(stage):
    def fragile(graph):
        scale_by(graph, int(os.environ["FACTOR"]))

    fxfarm.register_pass(stage, fragile, uuid="1")
    return observe()


@every_stage
def test_a_failure_is_not_stored(client, stage):
    with pytest.raises(RuntimeError, match="pass 'fragile' raised KeyError"):
        client(with_failure, stage)
    factor, report, _ = client(with_failure, stage, env={"FACTOR": 2})
    assert (factor, report.cache) == (2, "miss")


def with_hints(text):
    def scale_hinted(graph):
        (factor,) = {node.meta["custom"]["scale"]["by"] for node in graph.nodes if "custom" in node.meta}
        scale_by(graph, factor)

    fxfarm.register_pass("post_grad", scale_hinted, uuid="1")
    factor, report, _ = observe(fxfarm.hints(text)(lambda x: x.sin()))
    return factor, report.cache, len(RUNS)


def test_hints_are_in_the_key(client):
    texts = ('{"scale": {"by": 2, "a": 0}}', '{"scale": {"by": 3, "a": 0}}', '{"scale": {"a": 0, "by": 2}}')
    assert [client(with_hints, text) for text in texts] == [(2, "miss", 1), (3, "miss", 1), (2, "hit", 0)]


def with_hints_from(source, stage, factor):
    def scale_hinted(graph):
        (sine,) = (node for node in graph.nodes if is_call(node, "sin"))
        scale_by(graph, sine.meta["custom"]["by"])

    def function(x):
        if source == "hints_wrapper":
            return hints_wrapper(lambda y: y.sin(), (x,), {}, hints={"by": factor})
        with annotate({"by": factor}) if source == "annotate" else fxfarm.hints(by=factor):
            return x.sin()

    fxfarm.register_pass(stage, scale_hinted, uuid="1")
    x = torch.ones(())
    return round((compiled(function, fullgraph=True)(x) / x.sin()).item()), last_report().cache, len(RUNS)


@pytest.mark.parametrize(("source", "stage"), list(zip(("hints", "hints_wrapper", "annotate"), STAGES, strict=True)))
def test_each_source_of_hints_reaches_passes_and_the_key(client, source, stage):
    outcomes = [client(with_hints_from, source, stage, factor) for factor in (2, 3, 2)]
    assert outcomes == [(2, "miss", 1), (3, "miss", 1), (2, "hit", 0)]


def with_backward_hints(factor):
    def scale_hinted(graph):
        for sine in (node for node in graph.nodes if is_call(node, "sin")):
            scale_by(graph, sine.meta["custom"]["by"])

    fxfarm.register_pass("post_grad", scale_hinted, uuid="1")
    x = torch.ones((), requires_grad=True)
    compiled(fxfarm.hints(by=1, backward={"by": factor})(lambda x: x.cos()))(x).backward()
    return round((-x.grad / x.sin()).item()), last_report().cache, len(RUNS)


def test_backward_hints_are_in_the_key(client):
    outcomes = [client(with_backward_hints, factor) for factor in (2, 3, 2)]
    assert outcomes == [(2, "miss", 1), (3, "miss", 1), (2, "hit", 0)]


def with_compiler_hints(hints):
    def function(x):
        with fxfarm.hints(hints):
            return x.sin().exp().tanh()

    fxfarm.register_pass("joint", lambda graph: RUNS.append(1), uuid="1")
    x = torch.ones(5, requires_grad=True)
    torch.testing.assert_close(compiled(function)(x), function(x))
    return last_report().cache, len(RUNS), list(last_report().honoured_hints)


def test_honoured_hints_are_keyed_and_reported_on_a_hit_too(client):
    assert client(with_compiler_hints, {}) == ("miss", 1, [])
    for key, value in [
        ("fuse", False),
        ("recompute", True),
        ("recompute", False),
        ("parallel", False),
        ("exact", True),
    ]:
        honoured = [f"{key}={value}".lower()]
        outcomes = [client(with_compiler_hints, {key: value}) for _ in range(2)]
        assert outcomes == [("miss", 1, honoured), ("hit", 0, honoured)]


def with_a_pass_that_compiles(stage):
    def compiles(graph):
        scale_by(graph, int(compiled(lambda x: x.sum() + 1)(torch.ones(2))))

    fxfarm.register_pass(stage, compiles, uuid="1")
    return observe()[0], [report.cache for report in fxfarm.reports()]


@every_stage
def test_a_pass_may_compile_on_a_farm_with_one_slot(client, stage):
    assert client(with_a_pass_that_compiles, stage) == (3, ["miss", "miss"])
