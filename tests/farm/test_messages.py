"""The real program, driven over a socket by a client that knows only docs/internals/protocol.md."""

import ctypes
import platform

import msgpack
import pytest
from support.farm import Farm
from support.protocol import FailedError, chain_request

ROLES = ["pre_grad", "frontend", "joint", "partition", "post_grad", "fusion", "codegen"]
LIMITS = ["--max-message-mib", 2, "--max-nodes", 50, "--max-nesting", 2, "--max-constant-mib", 1]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Farm(tmp_path_factory.mktemp("farm")) as farm:
        yield farm, farm.serve(*LIMITS)


@pytest.fixture
def client(shared):
    """Whatever a test sends, the same connection must compile afterwards, and on the same worker."""
    farm, coordinator = shared
    peer = farm.client(coordinator)
    yield peer
    peer.compile(chain_request(cache="off"))
    assert not coordinator.events("worker process died")


def dynamo_request(**options):
    request = chain_request(16, ["method.neg", "torch.relu"], **options)
    request["program"] = {"level": "dynamo", "graph": request["program"]["graph"]}
    return request


def test_the_machine_code_in_an_artifact_computes_the_graph(client, tmp_path):
    request = chain_request(19, ["aten.neg.default", "aten.relu.default"])
    request["target"] = "aarch64" if platform.machine() == "aarch64" else "x86_64_v2"
    artifact = msgpack.unpackb(client.compile(request)["artifact"])
    (kernel,) = artifact["kernels"]
    (tmp_path / "kernels.so").write_bytes(artifact["library"])

    x, y = (ctypes.c_float * 19)(*range(-9, 10)), (ctypes.c_float * 19)()
    buffers = (ctypes.c_void_p * 2)(*(ctypes.addressof(y if each.get("written") else x) for each in kernel["buffers"]))
    integer, pointer = ctypes.c_int64, ctypes.c_void_p
    body = ctypes.CFUNCTYPE(None, integer, integer, pointer)
    in_one_thread = ctypes.CFUNCTYPE(None, integer, integer, body, pointer)(lambda n, _, run, data: run(0, n, data))
    context = (integer * 3)(ctypes.cast(in_one_thread, pointer).value, 0, 1)
    assert ctypes.CDLL(tmp_path / "kernels.so")[kernel["symbol"]](buffers, None, context) == 0
    assert list(y) == [max(-value, 0) for value in x]


def test_a_second_request_is_a_hit_with_the_same_bytes(client):
    first, second = (client.compile(chain_request(33)) for _ in range(2))
    assert (first.get("cache", "miss"), second["cache"]) == ("miss", "hit")
    assert (first["key"], first["artifact"]) == (second["key"], second["artifact"])


def test_the_farm_asks_its_client_to_trace_and_sends_heartbeats_meanwhile(client):
    job = client.start(dynamo_request(tracer="client"))
    assert client.receive()[:2] == ("Trace", job)
    assert client.receive(heartbeats=True)[:2] == ("Heartbeat", job)
    client.send("Traced", {"program": chain_request(16)["program"]}, job)
    kind, _, body = client.receive()
    assert (kind, body["tracer"]) == ("Compiled", "client")


def test_jobs_on_one_connection_do_not_wait_for_each_other(client):
    waiting = client.start(dynamo_request(tracer="client", cache="off"))
    assert client.receive()[:2] == ("Trace", waiting)
    client.compile(chain_request(34))
    client.send("Failed", {"kind": "cancelled"}, waiting)


def test_each_role_in_its_own_process_gives_the_bytes_of_a_single_worker(farm, client):
    coordinator = farm.serve(workers=0)
    for role in ROLES:
        farm.worker(coordinator, "--roles", role, wait=False)
    coordinator.await_workers(len(ROLES))
    request = dynamo_request(tracer="native", cache="off")
    request["state"] = {"inputs": [{"requires_grad": True}], "grad_enabled": True}
    artifact = farm.client(coordinator).compile(request)["artifact"]
    assert artifact == client.compile(request)["artifact"]
    assert "backward" in msgpack.unpackb(artifact)
    busy = {worker["roles"][0] for worker in coordinator.status()["workers"] if worker["tasks_done"]}
    assert busy >= set(ROLES) - {"pre_grad"}  # which has no built-in pass


def with_node(**fields):
    request = chain_request()
    request["program"]["graph"]["nodes"][0] |= fields
    return request


def nested(depth):
    return {"nodes": [{"op": "fxfarm.cond", "regions": [nested(depth - 1)]}]} if depth else {}


BAD_REQUESTS = {
    "not msgpack": (b"\xc1", "invalid", "not msgpack"),
    "empty": (b"", "invalid", "truncated"),
    "truncated": (msgpack.packb(chain_request())[:-9], "invalid", "truncated"),
    "a huge array's header": (b"\xdd\xff\xff\xff\xff", "invalid", "truncated"),
    "deep arrays": (b"\x91" * 100_000, "limit", "nested more than"),
    "a field of the wrong type": (with_node(results="one"), "invalid", "program.graph.nodes.results: expected array"),
    "an undefined value": (with_node(args=[{"value": 77}]), "invalid", "aten.sin.default"),
    "an ill-typed op": (with_node(args=["text"]), "invalid", "aten.sin.default"),
    "an unknown option": (chain_request(turbo=True), "usage", "unknown option 'turbo'"),
    "an unknown choice": (chain_request(tracer="psychic"), "invalid", "'psychic' is not one of auto, native, client"),
    "an unknown pass": (chain_request(disable_passes=["nonesuch"]), "usage", "nonesuch"),
    "an unknown plug-in": (
        chain_request(farm_passes=["nonesuch"]),
        "pass",
        "no worker has the plug-in pass 'nonesuch'",
    ),
    "an unknown target": (chain_request() | {"target": "z80"}, "invalid", "'z80' is not one of x86_64_v2"),
    "oversized": (chain_request(cache_tag="x" * (3 << 20)), "limit", "over the farm's limit of 2097152"),
    "too many nodes": (chain_request(8, ["aten.neg.default"] * 51), "limit", "51 nodes"),
    "too deep": (with_node(regions=[nested(2)]), "limit", "3 levels of nested regions"),
    "large constants": (with_node(args=[bytes(2**20 + 1)]), "limit", "--max-constant-mib"),
}


@pytest.mark.parametrize("case", BAD_REQUESTS)
def test_a_bad_request_gets_an_error_that_names_the_cause(client, case):
    request, kind, text = BAD_REQUESTS[case]
    with pytest.raises(FailedError) as failure:
        client.compile(request)
    assert failure.value.kind == kind
    assert text in failure.value.message


def test_bad_envelopes(client):
    client.send("CompileRequest", chain_request(), job=7, version=99)
    kind, job, body = client.receive()
    assert (kind, job, body["kind"]) == ("Failed", 7, "refused")
    assert "protocol version 99" in body["message"]

    client.socket.send(b"one frame")
    assert "two frames" in client.receive()[2]["message"]
    with pytest.raises(FailedError, match='unknown message type "Reboot"'):
        client.ask("Reboot", {})
    with pytest.raises(FailedError, match="only an embedded farm stops"):
        client.ask("StopRequest", {})


def test_a_clients_text_stays_text(shared, client):
    _, coordinator = shared
    text = '"}\n{"event":"forged"}\n<script>alert(1)</script> $(reboot) --whole-archive \x1b[2J'
    with pytest.raises(FailedError):
        client.compile(with_node(args=[{"value": 77}], origin={"source": text}))
    origin = {"source": text, "hints": {text: '"x"'}}
    assert client.compile(with_node(origin=origin) | {"options": {"cache_tag": text}})["artifact"]

    assert text in coordinator.events("job failed")[-1]["message"]
    assert not coordinator.events("forged")
    assert "script" not in coordinator.get("/metrics")[1]
    page = coordinator.get("/")[1]
    assert "alert(1)" in page
    assert "<script" not in page
