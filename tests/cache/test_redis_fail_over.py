"""Finding Redis's master: through sentinels, behind one name, and at any kind of address."""

import contextlib
import os
import socket
import subprocess
from pathlib import Path

import pytest
from support.cache_stores import RedisStore, await_recovery, outcome, twice
from support.certificates import Certificate
from support.farm import wait_for
from support.protocol import chain_request
from support.redis_server import RedisServer


@pytest.fixture
def hosts(tmp_path):
    """A file that stands for /etc/hosts, for a program that runs under `with_hosts`."""
    if subprocess.run(["unshare", "-rm", "true"], check=False).returncode != 0:
        pytest.skip("needs a mount namespace")
    return tmp_path / "hosts"


def with_hosts(hosts):
    return ["unshare", "-rm", "sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"', hosts]


def await_link(replica):
    wait_for(lambda: replica.client.info("replication")["master_link_status"] == "up")


def connections(redis):
    return redis.client.info("stats")["total_connections_received"]


@pytest.mark.parametrize("name_moves", ["first", "last"])
def test_a_fail_over_behind_one_name(farm, hosts, program, name_moves):
    old = farm.enter_context(RedisServer(host="127.0.0.2", program=program))
    follow = f"replicaof 127.0.0.2 {old.port}"
    new = farm.enter_context(RedisServer(follow, host="127.0.0.3", port=old.port, program=program))
    await_link(new)
    hosts.write_text("127.0.0.2 store.test\n")
    client = farm.client(farm.serve("--redis", f"redis://store.test:{old.port}", prefix=with_hosts(hosts)))
    assert twice(client) == ["miss", "hit"]
    wait_for(lambda: RedisStore(new).names("entry"))
    if name_moves == "first":
        hosts.write_text("127.0.0.3 store.test\n")
    new.client.replicaof("no", "one")
    old.client.replicaof("127.0.0.3", new.port)
    if name_moves == "first":
        assert twice(client, 5) == ["miss", "hit"]
    else:
        await_link(old)
        before = connections(old)
        assert {outcome(client.compile(chain_request())) for _ in range(50)} == {"hit"}
        assert connections(old) - before < 50
        assert "READONLY" in client.compile(chain_request(5))["warnings"][0]
        hosts.write_text("127.0.0.3 store.test\n")
        await_recovery(client)
    assert len(RedisStore(new).names("entry")) > 1


@pytest.mark.parametrize("how", ["killed", "demoted"])
def test_sentinel_fail_over(farm, how):
    master = farm.enter_context(RedisServer(password="pw"))
    replica = farm.enter_context(RedisServer(f"replicaof 127.0.0.1 {master.port}", "masterauth pw", password="pw"))
    await_link(replica)
    watch = (f"sentinel monitor main 127.0.0.1 {master.port} 1", "sentinel auth-pass main pw")
    sentinel = farm.enter_context(RedisServer(*watch, sentinel=True, password="watch"))
    dead = farm.enter_context(RedisServer(*watch, sentinel=True))
    dead.kill()
    url = f"redis+sentinel://:pw@127.0.0.1:{dead.port},127.0.0.1:{sentinel.port}/main?sentinel_password=watch"
    client = farm.client(farm.serve("--redis", url))
    assert twice(client) == ["miss", "hit"]
    wait_for(lambda: RedisStore(replica).names("entry"))
    wait_for(lambda: [each for each in sentinel.client.sentinel_slaves("main") if each["master-link-status"] == "ok"])

    if how == "killed":
        sentinel.client.sentinel_set("main", "down-after-milliseconds", 1500)
        master.kill()
        assert client.compile(chain_request(5))["artifact"]
    else:
        sentinel.client.sentinel_failover("main")
        wait_for(lambda: replica.client.role()[0] == b"master")
        master.client.replicaof("127.0.0.1", replica.port)
    wait_for(lambda: sentinel.client.sentinel_master("main")["port"] == replica.port)
    await_recovery(client)
    assert twice(client) == ["hit", "hit"]
    assert len(RedisStore(replica).names("entry")) > 1


def watchers(farm, master, count, **how):
    watch = f"sentinel monitor main 127.0.0.1 {master.port} 2"
    sentinels = [farm.enter_context(RedisServer(watch, sentinel=True, **how)) for _ in range(count)]
    return sentinels, ",".join(sentinel.address for sentinel in sentinels) + "/main"


@contextlib.contextmanager
def muted(servers):
    with contextlib.ExitStack() as stack:
        for server in servers:
            stack.enter_context(server.mute())
        yield


def test_one_sentinel_is_enough_and_a_known_master_needs_none(farm, redis):
    sentinels, place = watchers(farm, redis, 6)
    with muted(sentinels[:-1]):
        client = farm.client(farm.serve("--redis", f"redis+sentinel://{place}"))
        assert twice(client) == ["miss", "hit"]
    with muted(sentinels):
        assert redis.client.client_kill_filter(_type="normal", skipme=True) > 0
        assert twice(client, 5) == ["miss", "hit"]


def test_mute_sentinels_are_waited_for_once(farm, redis):
    sentinels, place = watchers(farm, redis, 3)
    with muted(sentinels):
        client = farm.client(farm.serve("--redis", f"redis+sentinel://{place}"))
        first, *later = (client.compile(chain_request()) for _ in range(4))
    assert f"sentinel {sentinels[2].address}: it does not answer" in first["reason"]
    assert all(each["warnings"] == first["warnings"] for each in later)
    assert min(each["seconds"]["cache"] for each in later) < 1 <= first["seconds"]["cache"]
    await_recovery(client)


def test_sentinels_with_tls(farm, program, tmp_path):
    authority = Certificate(tmp_path / "authority.pem")
    how = {"tls": authority.issue("servers", "IP:127.0.0.1"), "program": program}
    _, place = watchers(farm, farm.enter_context(RedisServer(**how)), 1, **how)
    client = farm.client(farm.serve("--redis", f"rediss+sentinel://{place}?ca={authority.path}"))
    assert twice(client) == ["miss", "hit"]


@pytest.mark.parametrize("host", ["[::1]", "store.test"])
def test_a_redis_with_only_an_ipv6_address(farm, hosts, host):
    redis = farm.enter_context(RedisServer(host="::1"))
    hosts.write_text("::1 store.test\n")
    client = farm.client(farm.serve("--redis", f"redis://{host}:{redis.port}", prefix=with_hosts(hosts)))
    assert twice(client) == ["miss", "hit"]


def test_a_name_whose_first_address_drops_packets(farm, hosts, redis):
    hosts.write_text("::1 store.test\n127.0.0.1 store.test\n")
    # The kernel ignores further connections to a listener whose queue is full.
    farm.enter_context(socket.create_server(("::1", redis.port), family=socket.AF_INET6, backlog=0))
    farm.enter_context(socket.create_connection(("::1", redis.port)))
    client = farm.client(farm.serve("--redis", f"redis://store.test:{redis.port}", prefix=with_hosts(hosts)))
    assert twice(client) == ["miss", "hit"]


def test_idle_connections_are_kept_alive(farm, redis):
    twice(farm.client(farm.serve("--redis", redis.url)))

    def timers():
        """The kind of each connection's next timer, and its seconds. Kind 2 is the keep-alive."""
        rows = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:])
        found = (row[5].split(":") for row in rows if row[2].endswith(f":{redis.port:04X}") and row[3] == "01")
        return [(int(kind), int(ticks, 16) / os.sysconf("SC_CLK_TCK")) for kind, ticks in found]

    assert all(seconds <= 30 for _, seconds in wait_for(lambda: {kind for kind, _ in timers()} == {2} and timers()))
