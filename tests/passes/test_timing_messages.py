"""The timing of pre-grad passes, as the messages that an independent client gets."""

import pytest
from support.custom_passes import fresh_tag
from support.farm import Farm
from support.protocol import chain_request
from support.redis_server import RedisServer


@pytest.fixture(scope="module", params=["directory", "redis"])
def peer(request, tmp_path_factory):
    with Farm(tmp_path_factory.mktemp("farm")) as farm:
        store = ("--redis", farm.enter_context(RedisServer()).url) if request.param == "redis" else ()
        yield farm.client(farm.serve(*store))


def program_of(op):
    program = chain_request(steps=[op])["program"]
    return {"level": "dynamo", "graph": program["graph"]}


def converse(peer, timing, uuid, tag, transformed="method.cos"):
    """The types of the farm's messages, and the last one's body. The pass turns a sine into `transformed`."""
    request = chain_request(pre_grad_pass_timing=timing, cache_tag=tag, tracer="client")
    passes = [{"identity": {"stage": "pre_grad", "name": "mine", "uuid": uuid}}]
    job = peer.start(request | {"program": program_of("method.sin"), "passes": passes})
    kinds = []
    while True:
        kind, _, body = peer.receive()
        kinds.append(kind)
        if kind == "RunPasses":
            assert body.get("stage", "pre_grad") == "pre_grad"
            peer.send("PassesDone", {"program": program_of(transformed)}, job)
        elif kind == "Trace":
            peer.send("Traced", {"program": request["program"]}, job)
        else:
            return kinds, body


@pytest.mark.parametrize(
    ("timing", "uuid", "decided", "warnings"),
    [
        ("early", "1", "early", 0),
        ("early", None, "early", 0),
        ("late", "1", "late", 0),
        ("default", "1", "late", 0),
        ("default", None, "early", 1),
    ],
)
def test_each_cell(peer, timing, uuid, decided, warnings):
    tag = fresh_tag()
    kinds, cold = converse(peer, timing, uuid, tag)
    assert kinds == ["RunPasses", "Trace", "Compiled"]
    kinds, warm = converse(peer, timing, uuid, tag)
    assert kinds == ["RunPasses"] * (decided == "early") + ["Compiled"]
    assert (warm["cache"], warm["key"], warm.get("pre_grad_timing", "late")) == ("hit", cold["key"], decided)
    assert len(warm.get("warnings", [])) == warnings

    _, other_result = converse(peer, timing, uuid, tag, transformed="method.tan")
    _, other_uuid = converse(peer, timing, "2", tag)
    assert (other_result["key"] == cold["key"]) == (decided == "late")
    assert other_uuid["key"] != cold["key"]


def test_late_without_a_uuid(peer):
    kinds, failed = converse(peer, "late", None, fresh_tag())
    assert (kinds, failed["kind"]) == (["Failed"], "pass")
    assert "mine" in failed["message"]
