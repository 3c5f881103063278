"""Who gets in, and as what."""

import json
import re
from pathlib import Path

import pytest
from support.clients import start_client
from support.farm import fxfarm, wait_for
from support.protocol import FailedError, chain_request
from support.redis_server import RedisServer


@pytest.fixture
def keys(tmp_path):
    directory = tmp_path / "clés de la ferme"
    assert fxfarm("keygen", directory).returncode == 0
    return directory


def issue(keys, name, *arguments):
    assert fxfarm("keygen", keys, "--name", name, *arguments).returncode == 0
    return keys / f"{name}.key"


def status(coordinator, key_file=None):
    return fxfarm("status", "--url", coordinator.url, *(("--key-file", key_file) if key_file else ()))


def test_only_the_right_key_gets_the_farm_and_the_rest_get_their_own(farm, redis_server, keys, tmp_path):
    coordinator = farm.serve("--keys", keys, "--redis", redis_server.url, workers=0)
    farm.worker(coordinator, "--key-file", keys / "worker.key")
    fxfarm("keygen", tmp_path / "other")
    revoked = issue(keys, "gone")
    fxfarm("keygen", keys, "--revoke", "gone")
    assert start_client(coordinator, key_file=str(keys / "client.key")).result().compiled_by == "farm"

    for key_file, cause in [
        ("", "may need a key file"),
        (tmp_path / "other/client.key", "may be for another farm"),
        (revoked, "unknown or revoked"),
        (keys / "worker.key", "a worker key does not admit a client"),
    ]:
        outcome = start_client(coordinator, key_file=str(key_file), strict=False).result()
        assert outcome.compiled_by == "embedded"
        assert cause in outcome.reason
    assert coordinator.metrics()["fxfarm_requests_total"] == 1


def test_a_client_key_does_not_make_a_worker(farm, keys):
    coordinator = farm.serve("--keys", keys, workers=0)
    impostor = farm.worker(coordinator, "--key-file", keys / "client.key", wait=False)
    wait_for(lambda: "a client key does not admit a worker" in impostor.log.read_text())
    assert coordinator.status()["workers"] == []


def test_keys_come_and_go_without_a_restart(farm, keys):
    coordinator = farm.serve("--keys", keys, workers=0)
    farm.worker(coordinator, "--key-file", issue(keys, "node", "--role", "worker"))
    client = farm.client(coordinator, issue(keys, "alice"))
    client.compile(chain_request())

    fxfarm("keygen", keys, "--revoke", "alice")
    with pytest.raises(FailedError, match="revoked"):
        client.compile(chain_request())
    fxfarm("keygen", keys, "--revoke", "node")
    coordinator.await_workers(0)
    assert fxfarm("keygen", keys, "--list").stdout.split() == ["client", "client", "default", "worker", "worker", "-"]
    client_key, worker_key = json.loads(fxfarm("keygen", keys, "--list", "--json").stdout)
    assert (client_key["role"], client_key["namespace"], worker_key["role"]) == ("client", "default", "worker")


def test_a_key_sets_the_namespace_and_the_right_to_write(farm, keys):
    coordinator = farm.serve("--keys", keys)
    reader = farm.client(coordinator, issue(keys, "reader", "--role", "read-only", "--namespace", "vision"))
    writer = farm.client(coordinator, issue(keys, "writer", "--namespace", "vision"))
    stranger = farm.client(coordinator, issue(keys, "stranger", "--namespace", "speech"))
    results = [peer.compile(chain_request()) for peer in (reader, writer, reader, stranger)]
    assert [each.get("cache") == "hit" for each in results] == [False, False, True, False], coordinator.log.read_text()


def test_an_open_address_needs_keys_or_the_word_insecure():
    refused = fxfarm("serve", "--listen", "tcp://0.0.0.0:0", "--workers", 0)
    assert refused.returncode == 2
    assert "--keys" in refused.stderr
    assert "--insecure" in refused.stderr


@pytest.mark.parametrize("url", ["redis://:{password}@{place}", "redis://{place}?password={password}"])
def test_no_secret_is_shown(farm, keys, url):
    password = "hunter2-of-redis"
    server = farm.enter_context(RedisServer(password=password))
    url = url.format(password=password, place=f"127.0.0.1:{server.port}")
    coordinator = farm.serve("--keys", keys, "--redis", url, "--log-level", "debug")
    worker = farm.worker(coordinator, "--key-file", keys / "worker.key")
    client = farm.client(coordinator, keys / "client.key")
    client.compile(chain_request(8))
    assert server.client.dbsize() > 0
    server.kill()
    warnings = client.compile(chain_request(9))

    pids = [coordinator.process.pid, worker.process.pid, *(each["pid"] for each in coordinator.status()["workers"])]
    shown = [Path(f"/proc/{pid}/cmdline").read_text() for pid in pids]
    shown += [coordinator.get(path)[1] for path in ("/", "/status", "/metrics")]
    shown += [coordinator.log.read_text(), worker.log.read_text(), status(coordinator, keys / "client.key").stdout]
    secrets = [
        re.search(r'secret_key = "(\w+)"', (keys / f"{name}.key").read_text())[1] for name in ("server", "worker")
    ]
    secrets += [password, re.search(r"[0-9a-f]{64}", (keys / "signing.key").read_text())[0]]
    assert [secret for secret in secrets if secret in str([shown, warnings])] == []
    assert {file.stat().st_mode & 0o077 for file in keys.glob("*.key")} == {0}


def test_key_files_survive_editors_and_mistakes_are_named(farm, keys):
    coordinator = farm.serve("--keys", keys, workers=0)
    lines = (keys / "client.key").read_text().splitlines()[1:]
    edited = keys / "edited.key"
    for encoding, end in [("utf-8-sig", "\t\r\n"), ("utf-16", " # mine\r")]:
        edited.write_text("".join(f"\u00a0{line}{end}" for line in lines).replace('"', "'"), encoding=encoding)
        assert status(coordinator, edited).returncode == 0

    edited.write_text("\n".join(line[:-3] + '"' if "secret" in line else line for line in lines))
    mixed = keys / "mixed.key"
    mixed.write_text("\n".join([*lines[:2], *(keys / "worker.key").read_text().splitlines()[3:]]))
    for key_file, cause in [
        (edited, ":3: 'secret_key' is not 64 hex"),
        (mixed, ":3: 'secret_key' does not belong"),
        (keys / "server.key", "has no 'server_key'"),
        (keys / "no.key", "No such file"),
        (keys, "Is a directory"),
    ]:
        failed = status(coordinator, key_file)
        assert failed.returncode == 2
        assert str(key_file) in failed.stderr
        assert cause in failed.stderr
    assert "must be 1 to 64 letters" in fxfarm("keygen", keys, "--name", "../up").stderr
    assert "must be 1 to 64 letters" in fxfarm("keygen", keys, "--name", "n", "--namespace", "a:*").stderr
    assert "exists" in fxfarm("keygen", keys, "--name", "client").stderr


def test_a_bad_entry_is_named_and_the_rest_are_listed(keys):
    (keys / "allowed/torn.pub").write_text("version =")
    (keys / "allowed/worker.pub").chmod(0o664)
    listed = fxfarm("keygen", keys, "--list")
    assert (listed.returncode, listed.stdout.split()) == (0, ["client", "client", "default"])
    assert "torn.pub" in listed.stderr and "worker.pub" in listed.stderr
    assert [key["name"] for key in json.loads(fxfarm("keygen", keys, "--list", "--json").stdout)] == ["client"]


def test_printing_a_key_says_when_it_made_a_new_farm(tmp_path):
    first, second = (fxfarm("keygen", tmp_path / "keyz", "--name", name, "--out", "-") for name in ("bob", "eve"))
    assert "new farm" in first.stderr and second.stderr == ""
    assert first.stdout.startswith("# fxfarm client credentials")
