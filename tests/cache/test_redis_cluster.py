"""Redis Cluster: keys on several masters, slots that move, and masters that fail."""

import contextlib
import re

import pytest
from support.cache_stores import (
    RedisStore,
    await_question,
    command_json,
    finish,
    outcome,
    request_with_passes,
    twice,
)
from support.certificates import Certificate
from support.farm import fxfarm, wait_for
from support.manual import ROOT
from support.protocol import chain_request
from support.redis_cluster import RedisCluster, cluster
from support.redis_server import RedisServer, free_port

#: Enough graphs that every master has a part in some.
SIZES = range(100, 112)


def outcomes(client, sizes=SIZES):
    answers = [client.compile(chain_request(size)) for size in sizes]
    return {"failed" if "warnings" in answer else outcome(answer) for answer in answers}


def errors(node, code):
    return node.client.info("errorstats").get(f"errorstat_{code}", {"count": 0})["count"]


def test_compiles_and_commands_span_all_masters(farm, program, tmp_path):
    acl = " ".join(re.findall(r"`([~+][^`]+)`", (ROOT / "docs/stores.md").read_text()))
    with RedisCluster(f"user farm on >s3cret {acl}", password="other", program=program) as redis:
        url = redis.url.replace("://", "://farm:s3cret@")
        client, other = (farm.client(farm.serve("--redis", url)) for _ in range(2))
        assert (outcomes(client), outcomes(other)) == ({"miss"}, {"hit"})
        job = await_question(client, request_with_passes("a"))
        other.start(request_with_passes("a"))
        client.send("PassesDone", {}, job)
        assert (finish(client)[1], finish(other)[1]) == (False, False)
        assert [(errors(node, "MOVED"), node.client.acl_log()) for node in redis.masters] == [(0, [])] * 3

        def stored(kind="*"):
            return [name for node in redis.masters for name in RedisStore(node).names(kind)]

        wait_for(lambda: len(stored("kernel")) == len(SIZES) + 1 and not stored("lease"))
        assert all(node.client.dbsize() for node in redis.masters)
        home = {"FXFARM_HOME": farm.directory / "farm-home", "FXFARM_REDIS": url}
        listing = fxfarm("cache", "ls", env=home).stdout
        assert [name for name in stored("entry") if name.rpartition("/")[2][:8] not in listing] == []
        assert command_json("cache", "stats", env=home)["entries"] == len(SIZES) + 1
        assert fxfarm("cache", "export", tmp_path / "all", env=home).returncode == 0
        assert client.ask("CacheQuery", {"verb": "clear"})["counts"] == {"removed": len(SIZES) + 1}
        assert stored("[!c]*") == []
        assert fxfarm("cache", "import", tmp_path / "all", env=home).returncode == 0
        assert outcomes(client) == {"hit"}

        plain = url.replace("+cluster", "")
        listed = fxfarm("cache", "ls", "--redis", plain)
        assert listed.returncode == 2
        coordinator = farm.serve("--redis", plain)
        [warning] = farm.client(coordinator).compile(chain_request())["warnings"]
        for text in (listed.stderr, warning, coordinator.log.read_text()):
            assert "start its URL with redis+cluster://" in text and "s3cret" not in text


def test_a_cluster_url_for_a_plain_server_names_the_right_scheme(program):
    with RedisServer(program=program) as redis:
        listed = fxfarm("cache", "ls", "--redis", f"redis+cluster://{redis.address}")
    assert listed.returncode == 2 and "start its URL with redis://" in listed.stderr


def test_a_cluster_of_one_master_works_under_either_scheme(farm):
    with RedisServer("cluster-enabled yes", f"cluster-port {free_port()}") as redis:
        client = farm.client(farm.serve("--redis", f"redis+cluster://{redis.address}"))
        assert "no node that has slots" in client.compile(chain_request())["reason"]
        cluster(redis, "ADDSLOTSRANGE", 0, 16383)
        wait_for(lambda: b"cluster_state:ok" in cluster(redis, "INFO"))
        assert twice(client) == ["miss", "hit"]
        assert twice(farm.client(farm.serve("--redis", redis.url))) == ["hit", "hit"]


def test_nothing_is_missed_while_slots_move_to_a_new_master(farm, program):
    with RedisCluster("cluster-allow-replica-migration no", spares=1, host="::1", program=program) as redis:
        source, target = redis.masters[0], redis.spares[0]
        client = farm.client(farm.serve("--redis", redis.url))
        assert outcomes(client) == {"miss"}
        moving = redis.slots[source]

        def set_slots(node, state, other):
            name, batch = cluster(other, "MYID"), node.client.pipeline(transaction=False)
            for slot in moving:
                batch.execute_command("CLUSTER", "SETSLOT", slot, state, name)
            batch.execute()

        def migrate(keys):
            source.client.migrate("::1", target.port, keys, 0, 60_000)

        set_slots(target, "IMPORTING", source)
        set_slots(source, "MIGRATING", target)
        for key in source.client.keys()[::2]:
            migrate(key)
        later = range(200, 206)
        assert (outcomes(client), outcomes(client, later), outcomes(client, later)) == ({"hit"}, {"miss"}, {"hit"})
        assert errors(source, "ASK") > 0

        for key in source.client.keys("*"):
            migrate(key)
        set_slots(target, "NODE", target)
        set_slots(source, "NODE", target)
        assert outcomes(client, [*SIZES, *later]) == {"hit"}
        assert errors(source, "MOVED") > 0
        wait_for(lambda: client.ask("CacheQuery", {"verb": "stats"})["counts"]["entries"] == len(SIZES) + len(later))


@pytest.mark.parametrize("fault", ["killed", "mute"])
def test_a_replica_takes_over_from_the_master_in_the_url(farm, fault):
    with RedisCluster("cluster-node-timeout 60000", spares=1) as redis:
        master, replica = redis.masters[0], redis.spares[0]
        cluster(replica, "REPLICATE", cluster(master, "MYID"))
        client = farm.client(farm.serve("--redis", redis.url))
        assert outcomes(client) == {"miss"}
        wait_for(lambda: replica.client.info("replication")["master_link_status"] == "up")
        wait_for(lambda: set(replica.client.keys()) == set(master.client.keys()))

        with master.mute() if fault == "mute" else contextlib.nullcontext(master.kill()):
            answers = [client.compile(chain_request(size)) for size in range(200, 212)]
            assert any("warnings" in answer for answer in answers)
            assert sum(answer["seconds"]["cache"] >= 2 for answer in answers) <= 1
            if fault == "killed":
                assert (
                    master.address
                    in fxfarm("cache", "ls", "--redis", redis.masters[1].url.replace("://", "+cluster://")).stderr
                )
            cluster(replica, "FAILOVER", "TAKEOVER")
            wait_for(lambda: outcomes(client) == {"hit"})
            later = range(300, 306)
            assert (outcomes(client, later), outcomes(client, later)) == ({"miss"}, {"hit"})
            both = farm.serve("--redis", f"{redis.url},{replica.address}")
            assert outcomes(farm.client(both), later) == {"hit"}


def test_tls_to_nodes_that_announce_addresses(farm, program, tmp_path):
    authority = Certificate(tmp_path / "authority.pem")
    with RedisCluster(tls=authority.issue("nodes", "DNS:localhost"), program=program) as redis:
        url = f"rediss+cluster://localhost:{redis.nodes[0].port}?ca={authority.path}"
        client = farm.client(farm.serve("--redis", url))
        assert (outcomes(client), outcomes(client)) == ({"miss"}, {"hit"})
        assert "with rediss+cluster://" in fxfarm("cache", "ls", "--redis", url.replace("+cluster", "")).stderr

        stranger = authority.issue("stranger", "DNS:stranger.test")
        redis.nodes[2].client.config_set("tls-cert-file", str(stranger.path), "tls-key-file", str(stranger.key))
        assert "certificate is not for the host" in fxfarm("cache", "ls", "--redis", url).stderr
