"""Logging in to Redis, expiry, and a Redis that is stopped, mute or full."""

import contextlib
import re
import subprocess
import time

import pytest
from support.cache_stores import RedisStore, await_question, finish, outcome, request_with_passes, twice
from support.farm import fxfarm, wait_for
from support.manual import ROOT
from support.protocol import chain_request
from support.redis_server import RedisServer

PASSWORD = "s3cret/p@ss word"
ESCAPED = "s3cret%2Fp%40ss%20word"


@pytest.mark.parametrize(
    ("url", "database"),
    [
        ("redis://:{password}@127.0.0.1:{port}", 0),
        ("redis://farm:other@127.0.0.1:{port}/3", 3),
        ("redis+unix://:{password}@{socket}?db=2", 2),
    ],
)
def test_logging_in(farm, url, database, program):
    acl = "user farm on >other ~fxfarm:* +@read +@write +eval +select +role"
    with RedisServer(acl, password=PASSWORD, program=program) as redis:
        coordinator = farm.serve(
            env={"FXFARM_REDIS": url.format(password=ESCAPED, port=redis.port, socket=redis.socket)}
        )
        assert twice(farm.client(coordinator)) == ["miss", "hit"]
        assert list(redis.client.info("keyspace")) == [f"db{database}"]
        assert coordinator.metrics()["fxfarm_store_errors_total"] == 0
        assert redis.client.acl_log() == []


def test_with_a_password_file_a_lone_word_is_the_user(tmp_path):
    (file := tmp_path / "password").write_text("other\n")
    file.chmod(0o600)
    with RedisServer("user fx on >other ~fxfarm:* +@all", password="right") as redis:
        urls = [f"redis://{login}@{redis.address}/1" for login in ("fx", "fx:", "fx:stale")]
        for url in [*urls, f"redis+unix://fx@{redis.socket}?db=1"]:
            done = fxfarm("cache", "stats", "--redis", url, "--redis-password-file", file)
            assert done.returncode == 0, done.stderr
        assert fxfarm("cache", "stats", "--redis", f"redis://right@{redis.address}").returncode == 0


def test_a_wrong_password_is_named_but_not_shown(farm):
    with RedisServer(password="right") as redis:
        coordinator = farm.serve("--redis", f"redis://:{ESCAPED}@127.0.0.1:{redis.port}")
        compiled = farm.client(coordinator).compile(chain_request())
        stats = fxfarm("cache", "stats", "--url", coordinator.url)
    assert (outcome(compiled), stats.returncode) == ("bypass", 1)
    for text in (compiled["reason"], compiled["warnings"][0], coordinator.log.read_text(), stats.stderr):
        assert "WRONGPASS" in text and "s3cret" not in text


def test_a_server_that_repeats_the_password_is_not_quoted():
    with RedisServer('rename-command AUTH ""') as redis:
        stats = fxfarm("cache", "stats", "--redis", f"redis://:s3cret@{redis.address}")
    assert "unknown command 'AUTH'" in stats.stderr and "s3cret" not in stats.stderr


def test_a_malformed_url_stops_the_start():
    done = fxfarm("serve", "--listen", "tcp://127.0.0.1:0", "--workers", 0, "--redis", "redis://:s3cret@host:port")
    assert done.returncode == 2
    assert "bad port" in done.stderr and "s3cret" not in done.stderr


def test_a_lease_that_would_never_end_is_taken_over(farm, redis):
    client = farm.client(farm.serve("--redis", redis.url))
    lease = "fxfarm:default/lease/" + client.compile(chain_request())["key"]
    wait_for(lambda: not redis.client.exists(lease))
    redis.client.flushall()
    redis.client.set(lease, "nobody")
    assert twice(client) == ["miss", "hit"]
    wait_for(lambda: not redis.client.exists(lease))


def test_a_lease_is_not_evicted_first_and_is_taken_again_if_it_is(farm, program):
    with RedisServer("maxmemory-policy volatile-ttl", "maxmemory-samples 64", program=program) as redis:
        holder, waiter = (farm.client(farm.serve("--redis", redis.url)) for _ in range(2))
        for number in range(40):
            redis.client.set(f"older{number}", "x" * 50_000, ex=29 * 24 * 3600)
        job = await_question(holder, request_with_passes("a"))
        [lease] = RedisStore(redis).names("lease")
        redis.client.config_set("maxmemory", redis.client.info("memory")["used_memory"] - 500_000)
        wait_for(lambda: redis.client.info("stats")["evicted_keys"] > 3)
        assert len(redis.client.keys("older*")) == 40 - redis.client.info("stats")["evicted_keys"]

        RedisStore(redis).remove(lease)
        wait_for(lambda: holder.send("Heartbeat", {}, job) or RedisStore(redis).names("lease"))
        redis.client.config_resetstat()
        waiter.start(request_with_passes("a"))
        wait_for(lambda: redis.client.info("commandstats").get("cmdstat_pttl", {"calls": 0})["calls"] > 3)
        holder.send("PassesDone", {}, job)
        assert outcome(finish(holder)[0]) == "miss"
        assert finish(waiter)[1] is False
        wait_for(lambda: not RedisStore(redis).names("lease"))


def test_every_key_expires_and_use_renews_it(farm, redis):
    client = farm.client(farm.serve("--redis", redis.url, "--cache-expiry", "2h"))
    store = RedisStore(redis)
    twice(client)
    await_question(client, request_with_passes("a"))
    wait_for(lambda: store.names("kernel") and len(store.names("counter")) == 2)
    assert {name.split("/")[1] for name in store.names()} >= {"entry", "artifact", "description", "family", "lease"}
    assert all(
        0 < redis.client.pttl(key) <= 7_200_000 or not redis.client.exists(key) for key in redis.client.keys("*")
    )

    used = store.names("entry") + store.names("artifact") + [store.names("entry")[0].replace("entry", "description")]
    for name in used:
        redis.client.expire(f"fxfarm:{name}", 1000)
    client.ask("CacheQuery", {"verb": "list"})
    assert all(redis.client.ttl(f"fxfarm:{name}") <= 1000 for name in used)
    client.compile(chain_request())
    wait_for(lambda: all(redis.client.ttl(f"fxfarm:{name}") > 1000 for name in used))


def test_a_value_of_another_type_is_replaced(farm, redis):
    client = farm.client(farm.serve("--redis", redis.url))
    key = "fxfarm:default/entry/" + client.compile(chain_request())["key"]
    redis.client.delete(key)
    redis.client.rpush(key, "item")
    assert twice(client) == ["miss", "hit"]


@pytest.mark.parametrize("policy", ["allkeys-lru", "volatile-lru", "noeviction"])
def test_a_redis_with_little_memory(farm, redis, policy):
    client = farm.client(farm.serve("--redis", redis.url))
    artifact = client.compile(chain_request(100))["artifact"]
    redis.client.config_set("maxmemory-policy", policy)
    redis.client.config_set("maxmemory", redis.client.info("memory")["used_memory"] + 30_000)
    answers = [client.compile(chain_request(size)) for size in range(101, 125)]
    again = client.compile(chain_request(100))
    assert again["artifact"] == artifact
    if policy == "noeviction":
        assert outcome(again) == "hit"
        assert ["OOM" in text for text in answers[-1]["warnings"]] == [True]
    else:
        assert redis.client.info("stats")["evicted_keys"] > 0
    redis.client.config_set("maxmemory", 0)
    assert twice(client) == ["miss", "hit"]


def test_a_read_only_replica_still_serves_hits(farm, redis):
    twice(farm.client(farm.serve("--redis", redis.url)))
    with RedisServer(f"replicaof 127.0.0.1 {redis.port}") as replica:
        wait_for(lambda: replica.client.info("replication")["master_link_status"] == "up")
        client = farm.client(farm.serve("--redis", replica.url))
        assert twice(client) == ["hit", "hit"]
        assert "READONLY" in client.compile(chain_request(5))["warnings"][0]


def test_a_redis_that_is_down_at_the_start_or_restarts(farm, redis):
    redis.kill()
    client = farm.client(farm.serve("--redis", redis.url))
    compiled = client.compile(chain_request())
    assert outcome(compiled) == "bypass" and "refused" in compiled["reason"]
    redis.start()
    assert twice(client) == ["miss", "hit"]
    redis.client.save()
    redis.kill()
    redis.start()
    assert twice(client) == ["hit", "hit"]


@pytest.mark.parametrize("fault", ["killed", "mute"])
def test_a_redis_that_is_lost_in_mid_compile(farm, redis, fault):
    coordinator = farm.serve("--redis", redis.url)
    holder, waiter = farm.client(coordinator), farm.client(coordinator)
    job = await_question(holder, request_with_passes("a"))
    waiter.start(request_with_passes("a"))
    with redis.mute() if fault == "mute" else contextlib.nullcontext(redis.kill()):
        holder.send("PassesDone", {}, job)
        compiled = finish(holder)[0]
        assert len(compiled["warnings"]) == 1
        assert finish(waiter)[0]["artifact"] == compiled["artifact"]


def test_a_mute_redis_is_waited_for_once(farm, redis):
    client = farm.client(farm.serve("--redis", redis.url))
    twice(client)
    with redis.mute():
        first = client.compile(chain_request())
        time.sleep(1.5)  # Past the socket's own time-out.
        later = [client.compile(chain_request()) for _ in range(3)]
    assert all(each["warnings"] == first["warnings"] and outcome(each) == "bypass" for each in later)
    assert "does not answer" in first["reason"]
    assert min(each["seconds"]["cache"] for each in later) < 2 <= first["seconds"]["cache"]
    wait_for(lambda: outcome(client.compile(chain_request())) == "hit")


@pytest.mark.parametrize("file", ["compose.yaml", "kubernetes.yaml"])
def test_the_health_check_fails_while_redis_loads(file, tmp_path):
    [check] = re.findall(r"REDISCLI_AUTH=[^'\"]*", (ROOT / "docker" / file).read_text().replace("$$", "$"))
    (tmp_path / "redis.password").write_text("pw")
    slowly = ("key-load-delay 100000", "loading-process-events-interval-bytes 1024", "rdbcompression no")
    with RedisServer(*slowly, password="pw") as redis:
        check = check.replace("/redis-key", str(tmp_path)).replace("redis-cli", f"redis-cli -p {redis.port}")
        assert subprocess.run(["sh", "-c", check], check=False).returncode == 0
        redis.client.mset({f"key{number}": "x" * 2000 for number in range(2000)})
        redis.client.save()
        redis.kill()
        redis.launch()
        ping = ["redis-cli", "-p", str(redis.port), "-a", "pw", "ping"]
        wait_for(lambda: "LOADING" in subprocess.run(ping, capture_output=True, text=True, check=False).stdout)
        assert subprocess.run(["sh", "-c", check], check=False).returncode != 0
