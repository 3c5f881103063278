"""Names, IPv6, NATs and proxies. Lookups go only to a resolver of the test's own, in a network of its own."""

import socket
import subprocess
import time

import pytest
from support import processes
from support.clients import compile_and_check
from support.farm import Farm, fxfarm, wait_for
from support.hosts import hosts_are_possible
from support.networks import Proxy, Resolver
from support.protocol import Peer

needs_namespaces = pytest.mark.skipif(not hosts_are_possible(), reason="network namespaces need root")


@pytest.fixture
def keys(tmp_path):
    assert fxfarm("keygen", tmp_path / "keys").returncode == 0
    return tmp_path / "keys"


def named(coordinator, host):
    return f"tcp://{host}:{coordinator.url.rpartition(':')[2]}"


def complaint(url, *arguments):
    return fxfarm("status", "--url", url, *arguments).stderr


def compile_beside_a_slow_name(directory):
    resolver = Resolver(directory)
    resolver.names["farm.test"] = ["127.0.0.1"]
    resolver.ignored.add("slow.test")
    with Farm(directory) as farm:
        coordinator = farm.serve(workers=0)
        url = f"tcp://slow.test:7450,{named(coordinator, 'farm.test')}"
        worker = farm.worker(url, wait=False)
        assert [compile_and_check(size, url=url).compiled_by for size in (8, 9)] == ["farm", "farm"]
        wait_for(lambda: "the resolver does not answer" in worker.log.read_text())

        # The last answer still serves once the resolver has fallen silent.
        resolver.ignored.add("farm.test")
        coordinator.kill()
        farm.serve(workers=0, listen=coordinator.url)
        assert compile_and_check(10, url=url).compiled_by == "farm"
        assert "its name cannot be resolved" in complaint("tcp://absent.test:7450")


@needs_namespaces
def test_a_slow_name_holds_up_no_other(tmp_path):
    processes.run(compile_beside_a_slow_name, tmp_path)


def reach_by_every_family(directory, keys):
    resolver = Resolver(directory)
    # Packets to 192.0.2.2 vanish.
    setup = "link add near up type veth peer name far\nlink set far up\naddress add 192.0.2.1/24 dev near\n"
    subprocess.run(["ip", "-batch", "-"], input=setup, text=True, check=True)
    resolver.names |= {"six.test": ["::1"], "both.test": ["127.0.0.1", "::1"], "cut.test": ["192.0.2.2", "::1"]}
    with Farm(directory) as farm:
        for listen, hosts in [
            ("six.test", ["six.test", "both.test", "cut.test", "[::1]"]),
            ("127.0.0.1", ["both.test"]),
            ("[::]", ["six.test", "127.0.0.1"]),
            ("*", ["six.test", "127.0.0.1"]),
        ]:
            coordinator = farm.serve("--keys", keys, workers=0, listen=f"tcp://{listen}:0")
            for host in hosts:
                assert complaint(named(coordinator, host), "--key-file", keys / "client.key") == "", (listen, host)
        assert complaint(named(farm.serve(workers=0, listen="tcp://[::1]:0"), "both.test")) == ""


@needs_namespaces
def test_each_address_of_a_name_is_tried(tmp_path, keys):
    processes.run(reach_by_every_family, tmp_path, keys)


def compile_around_a_pause(directory):
    with Farm(directory) as farm:
        nat = farm.enter_context(Proxy(farm.serve()))
        compile_and_check(8, url=nat.url)
        nat.forget()
        time.sleep(4)
        return compile_and_check(9, url=nat.url).compiled_by, nat.connections


def test_a_connection_that_died_while_idle_costs_nothing(tmp_path):
    assert processes.run(compile_around_a_pause, tmp_path) == ("farm", 2)


@pytest.mark.parametrize("with_key", [False, True])
def test_a_close_in_the_handshake_is_not_blamed_on_the_key(farm, keys, with_key):
    key_file = ("--key-file", keys / "client.key") if with_key else ()
    coordinator = farm.serve(*(("--keys", keys) if with_key else ()), workers=0)
    for proxy, cause in [
        (Proxy(closes=100), "closed before a farm answered"),
        (Proxy(closes=100, reply=b"HTTP/1.1 400 Bad Request\r\n\r\n"), "is not a farm"),
    ]:
        said = complaint(farm.enter_context(proxy).url, *key_file)
        assert ("cannot reach" in said, cause in said, "key" in said) == (True, True, False), said
    assert complaint(farm.enter_context(Proxy(coordinator, closes=1)).url, *key_file) == ""


def test_a_needless_key_is_named(farm, keys):
    assert "the farm runs without keys" in complaint(farm.serve(workers=0).url, "--key-file", keys / "client.key")


def test_connections_without_a_key_are_counted_and_logged_sparingly(farm, keys, tmp_path):
    coordinator = farm.serve("--keys", keys, workers=0)
    place = ("127.0.0.1", int(coordinator.url.rpartition(":")[2]))

    def await_count(count):
        wait_for(lambda: coordinator.metrics()["fxfarm_denied_connections_total"] >= count)
        assert coordinator.metrics()["fxfarm_denied_connections_total"] == count

    socket.create_connection(place).close()  # A check of the port is no denial.
    with socket.create_connection(place) as slow:
        slow.sendall(b"\xff" + bytes(8) + b"\x7f")
        slow.recv(1)
        assert complaint(coordinator.url, "--key-file", keys / "client.key") == ""
        slow.sendall(b"\x03\x00" + b"NULL".ljust(52, b"\0"))
        await_count(1)
    assert coordinator.await_event("connection without a key denied")["address"] == "127.0.0.1"

    for _ in range(15):
        assert "you may need a key file" in complaint(coordinator.url)
    with Peer(coordinator.url):
        await_count(17)
    assert len(coordinator.events("connection without a key denied")) <= 2

    fxfarm("keygen", tmp_path / "other")
    assert "another farm" in complaint(coordinator.url, "--key-file", tmp_path / "other/client.key")
    coordinator.await_event("key of another farm denied")


def test_spaces_separate_urls(farm):
    first, second = farm.serve(workers=0), farm.serve(workers=0)
    urls = f"{first.url} {second.url}"
    farm.worker(urls, wait=False)
    for coordinator in (first, second):
        coordinator.await_workers(1)
    assert processes.run(compile_and_check, env={"FXFARM_URL": urls}).compiled_by == "farm"
    assert "commas separate several" in complaint(f"{first.url};{second.url}")
