"""The table of pre-grad timings, message by message."""

import pytest
from support.cache_stores import finish, outcome, request_with_passes
from support.farm import Farm
from support.protocol import chain_request
from support.redis_server import RedisServer


@pytest.fixture(scope="module", params=["directory", "redis"])
def coordinator(request, tmp_path_factory):
    with RedisServer() as redis, Farm(tmp_path_factory.mktemp("timing")) as farm:
        yield farm.serve(*(["--redis", redis.url] if request.param == "redis" else []))


def at_dynamo_level(op):
    return chain_request(steps=[f"torch.{op}"])["program"] | {"level": "dynamo", "convention": {}}


@pytest.fixture
def converse(farm, coordinator, request):
    """Compiles `sin` with passes that turn it into `op`. Gives the questions that were asked, and the last message."""
    client = farm.client(coordinator)

    def run(timing, uuids, op="cos"):
        options = {"pre_grad_pass_timing": timing, "tracer": "client", "cache_tag": request.node.name}
        client.start(request_with_passes(*uuids, stage="pre_grad", **options) | {"program": at_dynamo_level("sin")})
        answers = {
            "RunPasses": ("PassesDone", {"program": at_dynamo_level(op)}),
            "Trace": ("Traced", {"program": chain_request(steps=[f"aten.{op}.default"])["program"]}),
        }
        questions = []
        while (message := client.receive())[0] in answers:
            questions.append(message[0])
            client.send(*answers[message[0]], message[1])
        return questions, message[2]

    return run


@pytest.mark.parametrize(
    ("timing", "uuids", "decided", "warnings"),
    [
        ("early", [], "early", 0),
        ("early", ["a", "b"], "early", 0),
        ("early", ["a", None], "early", 0),
        ("late", [], "late", 0),
        ("late", ["a", "b"], "late", 0),
        ("default", [], "late", 0),
        ("default", ["a", "b"], "late", 0),
        ("default", ["a", None], "early", 1),
    ],
)
def test_when_the_passes_run(converse, timing, uuids, decided, warnings):
    passes = ["RunPasses"] if uuids else []
    for cache, expected in (("miss", [*passes, "Trace"]), ("hit", passes if decided == "early" else [])):
        questions, compiled = converse(timing, uuids)
        assert (questions, outcome(compiled)) == (expected, cache)
        assert compiled.get("pre_grad_timing", "late") == decided
        assert ["pass1 has no UUID" in text for text in compiled.get("warnings", [])] == [True] * warnings


def test_late_without_a_uuid_fails_before_anything_runs(converse):
    questions, failed = converse("late", ["a", None])
    assert (questions, failed["kind"]) == ([], "pass")
    assert "pass1 has no UUID" in failed["message"]


@pytest.mark.parametrize(("timing", "cache"), [("early", "miss"), ("late", "hit")])
def test_only_an_early_key_is_of_the_transformed_graph(converse, timing, cache):
    converse(timing, ["a"], op="cos")
    assert outcome(converse(timing, ["a"], op="tanh")[1]) == cache


@pytest.mark.parametrize("timing", ["early", "late"])
def test_uuids_are_in_the_key_under_either_timing(converse, timing):
    converse(timing, ["a"])
    assert converse(timing, ["b"])[1]["reason"] == "pass pass0: uuid changed"


def test_an_early_pass_that_changes_the_ops_is_named(converse):
    converse("early", ["a"], op="cos")
    assert converse("early", ["b"], op="exp")[1]["reason"] == "pass pass0: uuid changed; op 0: torch.cos -> torch.exp"


def test_default_shares_entries_with_what_it_stands_for(converse):
    converse("late", ["a"])
    assert outcome(converse("default", ["a"])[1]) == "hit"


@pytest.mark.parametrize("stage", ["joint", "post_grad"])
def test_a_later_pass_without_a_uuid_bypasses_but_reuses_kernels(farm, coordinator, stage):
    client = farm.client(coordinator)
    for _ in range(2):
        client.start(request_with_passes(None, stage=stage))
        compiled, asked = finish(client)
        assert (outcome(compiled), asked, compiled["reason"]) == ("bypass", True, f"the {stage} pass pass0 has no UUID")
    assert (compiled.get("kernels_built", 0), compiled["kernels_reused"]) == (0, 1)
