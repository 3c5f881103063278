"""What an operator learns from the status and the log: whether the cache works, what it saves, and who asked."""

import json
import re
import socket

import pytest
from support import clients
from support.cache_stores import await_question, command_json, finish, outcome, request_with_passes
from support.farm import fxfarm, wait_for
from support.protocol import FailedError, chain_request
from support.redis_cluster import RedisCluster, cluster
from support.redis_server import RedisServer


def test_the_status_says_when_redis_is_down(farm, redis_server):
    coordinator = farm.serve("--redis", redis_server.url)

    def cache_line():
        done = fxfarm("status", "--url", coordinator.url)
        return done.returncode, re.search(r"^cache +(.*)", done.stdout, re.MULTILINE)[1]

    up = (0, f"up, at {redis_server.url}")
    assert cache_line() == up
    assert redis_server.client.keys() == []

    redis_server.kill()  # No compile has met this.
    code, line = cache_line()
    assert (code, line.startswith("DOWN: "), redis_server.url in line) == (1, True, True)
    done = fxfarm("status", "--url", coordinator.url, "--json")
    assert (done.returncode, json.loads(done.stdout)["store"]["up"]) == (1, False)
    assert coordinator.metrics()["fxfarm_store_up"] == 0
    assert "The cache is down" in coordinator.get("/")[1]
    coordinator.await_workers(1)
    assert [coordinator.get(path)[0] for path in ("/healthz", "/readyz")] == [200, 200]

    redis_server.start()
    wait_for(lambda: cache_line() == up)
    assert (coordinator.metrics()["fxfarm_store_up"], "is down" in coordinator.get("/")[1]) == (1, False)
    with redis_server.mute():
        assert cache_line()[0] == 1
    wait_for(lambda: cache_line() == up)

    redis_server.client.config_set("maxmemory", 1)
    assert [(code, "OOM" in line) for code, line in (cache_line(), cache_line())] == [(1, True)] * 2
    redis_server.client.config_set("maxmemory", 0)
    assert cache_line() == up
    assert redis_server.client.keys() == []


@pytest.mark.parametrize("rights", ["+@read +@write", "+@read +eval"])
def test_the_status_says_when_redis_forbids_a_lease_or_a_write(farm, rights):
    with RedisServer(f"user fx on >secret ~fxfarm:* {rights}") as redis:
        coordinator = farm.serve("--redis", redis.url.replace("//", "//fx:secret@"), workers=0)
        for _ in range(2):
            done = fxfarm("status", "--url", coordinator.url)
            assert done.returncode == 1 and "NOPERM" in done.stdout
        assert redis.client.keys() == []


def test_the_status_tries_every_master_and_names_the_one_that_fails(farm):
    with RedisCluster(spares=1) as redis:
        (small,) = redis.spares
        for node in (small, *redis.masters):
            cluster(node, "SETSLOT", 7, "NODE", cluster(small, "MYID"))
        coordinator = farm.serve("--redis", redis.url, workers=0)
        for node in redis.nodes:
            node.client.config_set("maxmemory", 1)
            done = fxfarm("status", "--url", coordinator.url)
            assert done.returncode == 1 and f"failed: {node.address}: OOM" in done.stdout
            node.client.config_set("maxmemory", 0)
            assert fxfarm("status", "--url", coordinator.url).returncode == 0
        assert [node.client.keys() for node in redis.nodes] == [[]] * 4


@pytest.fixture
def keys(tmp_path):
    fxfarm("keygen", folder := tmp_path / "keys")
    for name, namespace in (("alice", "vision"), ("bob", "speech")):
        fxfarm("keygen", folder, "--name", name, "--namespace", namespace)
    return folder


def test_a_stranger_learns_only_that_the_store_is_down(farm, keys):
    with RedisServer(password="secret") as redis:
        coordinator = farm.serve("--keys", keys, "--redis", redis.url.replace("//", "//:mistaken@"), workers=0)
        assert coordinator.status()["store"] == {"location": "", "up": False, "failure": ""}
        pages = [
            coordinator.get("/", password=each)[1] for each in (None, (keys / "page.password").read_text().strip())
        ]
    assert [("is down" in page, f":{redis.port}" in page, "mistaken" in page) for page in pages] == [
        (True, False, False),
        (True, True, False),
    ]


def test_the_status_takes_the_farms_config_file(farm, keys, tmp_path):
    coordinator = farm.serve("--keys", keys, workers=0, listen="tcp://0.0.0.0:0")
    local = coordinator.url.replace("0.0.0.0", "127.0.0.1")
    config = tmp_path / "farm.toml"
    serve = f"log_level = 'info'\n[serve]\nkeys = '{keys}'\nworkers = 0\n"
    worker = f"[worker]\nconnect = ['{local}']\nkey_file = '{keys}/worker.key'\nslots = 2\n"
    elsewhere = f"{serve}listen = 'ipc://{tmp_path}/absent'\n"
    lists = [worker.replace(local, f"ipc://{tmp_path}/absent{between}{local}") for between in (" ", ", ", ",")]
    for text in (f"{serve}listen = '{coordinator.url}'\n", worker, elsewhere + worker, *lists):
        config.write_text(text)
        assert command_json("status", "--config", config)["pid"] == coordinator.process.pid
    config.write_text(elsewhere)
    assert command_json("status", "--url", local, env={"FXFARM_CONFIG": config})["pid"] == coordinator.process.pid

    for text, code, cause in [
        (elsewhere, 1, "/absent"),
        (f"[serve]\nkeys = '{tmp_path}'", 2, "give --key-file"),
        ("[serve]\nlisten = 'farm:7450'", 2, "farm.toml:2: "),
    ]:
        config.write_text(text)
        done = fxfarm("status", "--config", config)
        assert (done.returncode, cause in done.stderr) == (code, True)


def test_hits_and_joins_save_what_the_compile_took(farm, keys):
    coordinator = farm.serve("--keys", keys)
    alice, joiner, bob = (farm.client(coordinator, keys / f"{name}.key") for name in ("alice", "alice", "bob"))
    request = request_with_passes("1")
    job = await_question(alice, request)
    joiner.start(request)
    while "same compile" not in joiner.receive(heartbeats=True)[2].get("waiting_for", ""):
        pass
    alice.send("PassesDone", {}, job)
    first, joined = finish(alice)[0], finish(joiner)[0]
    cost = sum(seconds for stage, seconds in first["seconds"].items() if stage != "cache")
    later = [joined, alice.compile(request), alice.compile(request)]
    assert [(outcome(each), each["seconds_saved"]) for each in later] == [
        (kind, pytest.approx(cost)) for kind in ("joined", "hit", "hit")
    ]
    # A miss saves nothing, and nor does a hit that is compiled again.
    assert [outcome(bob.compile(chain_request(audit=audit))) for audit in (False, True)] == ["miss", "hit"]

    def status(name):
        return command_json("status", "--url", coordinator.url, "--key-file", keys / f"{name}.key")

    saved = pytest.approx(3 * cost)
    vision, speech = {"hits": 2, "joined": 1, "seconds_saved": saved}, {"hits": 1, "joined": 0, "seconds_saved": 0}
    assert status("worker")["namespaces"] == {"vision": vision, "speech": speech}
    assert (status("bob")["namespaces"], status("bob")["seconds_saved"]) == ({"speech": speech}, saved)
    table = fxfarm("status", "--url", coordinator.url, "--key-file", keys / "alice.key").stdout
    time = re.search(r"^vision +2 +1 +(\S+ \w+)$", table, re.MULTILINE)[1]
    assert f"saved        {time} of compiling" in table

    password = (keys / "page.password").read_text().strip()
    assert f"<td>2<td>1<td>{time}<td>vision" in coordinator.get("/", password=password)[1]
    metrics = coordinator.get("/metrics", password=password)[1]
    assert float(re.search(r'fxfarm_namespace_saved_seconds_total{namespace="vision"} (.*)', metrics)[1]) == saved
    assert [coordinator.metrics()["fxfarm_saved_seconds_total"], coordinator.status()["seconds_saved"]] == [saved] * 2
    assert f"Time saved</small><b>{time}</b>" in coordinator.get("/")[1]
    assert [path for path in ("/", "/status", "/metrics") if "vision" in coordinator.get(path)[1]] == []


def test_the_log_names_the_client(farm, keys):
    coordinator = farm.serve("--keys", keys)

    def caller(event):
        line = coordinator.await_event(event)
        return line["key_name"], line["address"], line.get("client")

    process = clients.start_client(coordinator, key_file=keys / "alice.key")
    process.result()
    assert caller("job done") == ("alice", "127.0.0.1", f"{socket.gethostname()}:{process.pid}")
    assert coordinator.events("job done")[0]["function"].startswith("function (")

    bob = farm.client(coordinator, keys / "bob.key")
    with pytest.raises(FailedError):
        bob.compile(chain_request(disable_passes=["nonesuch"]) | {"client": "node7:1"})
    assert caller("job failed") == ("bob", "127.0.0.1", "node7:1")
    with pytest.raises(FailedError):
        bob.ask("Reboot", {})
    assert caller("message rejected") == ("bob", "127.0.0.1", None)
    await_question(bob, request_with_passes("1") | {"client": "node7:2"})
    bob.socket.close()
    assert caller("job abandoned") == ("bob", "127.0.0.1", "node7:2")
    fxfarm("cache", "clear", "--url", coordinator.url, "--key-file", keys / "bob.key")
    name, _, client = caller("cache query")
    assert (name, client.rpartition(":")[0]) == ("bob", socket.gethostname())
