"""Passes and the cache, from one process to the next, on the embedded store and on Redis."""

import logging
import os
import subprocess
import threading
import warnings

import fxfarm
import pytest
import torch
from fxfarm.farms import PROGRAM
from support import custom_passes, processes
from support.custom_passes import STAGES, Scale, after_sines, aten, compiled, fresh_tag, last_report
from support.farm import Farm
from support.redis_server import RedisServer

every_stage = pytest.mark.parametrize("stage", STAGES)


@pytest.fixture(scope="module", params=["embedded", "redis"])
def farm_variables(request, tmp_path_factory):
    if request.param == "embedded":
        yield {}
        return
    with RedisServer() as redis, Farm(tmp_path_factory.mktemp("farm")) as farm:
        yield {"FXFARM_URL": farm.serve("--redis", redis.url, workers=1).url}


@pytest.fixture
def client(farm_variables):
    """Runs a function in a new process. The processes of one test share a cache that starts empty."""
    variables = farm_variables | {"FXFARM_CACHE_TAG": fresh_tag()}
    return lambda function, *args, env=(), **kwargs: processes.run(function, *args, env=variables | dict(env), **kwargs)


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
LOCK = threading.Lock()
LOG = logging.getLogger(__name__)


def scale_by(graph, factor):
    with LOCK:
        RUNS.append(id(graph))
    LOG.debug("scaling")
    after_sines(graph, aten.mul.Tensor, factor)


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
    custom_passes.SETTING = factor if place == "helper" else 0
    fn = {
        "field": InField(factor),
        "closure": lambda graph: scale_by(graph, factor),
        "global": lambda graph: scale_by(graph, FACTOR),
        "helper": lambda graph: scale_by(graph, custom_passes.SETTING),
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
    fxfarm.register_pass(stage, lambda graph: None, uuid="1", name="innocent")
    fxfarm.register_pass(stage, lambda graph: scale_by(graph, int(os.environ["RANK"])), uuid="1", name="by_rank")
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


def with_a_pass_that_compiles(stage):
    def compiles(graph):
        scale_by(graph, int(compiled(lambda x: x.sum() + 1)(torch.ones(2))))

    fxfarm.register_pass(stage, compiles, uuid="1")
    return observe()[0], [report.cache for report in fxfarm.reports()]


@every_stage
def test_a_pass_may_compile_on_a_farm_with_one_slot(client, stage):
    assert client(with_a_pass_that_compiles, stage) == (3, ["miss", "miss"])
