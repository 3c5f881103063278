"""Without keys, each end of a connection accepts only its own user."""

import os
import socket

import pytest
import zmq
from support import processes
from support.clients import start_client
from support.farm import fxfarm, http_get, wait_for
from support.protocol import FailedError, Peer, chain_request
from support.users import NOBODY, OtherUser, become_other_user, needs_root

pytestmark = needs_root


@pytest.fixture(scope="module")
def other():
    with OtherUser() as user:
        yield user


def skip_without_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6")


@pytest.fixture(params=["ipv4", "ipv6", "unix"])
def address(request, other):
    if request.param == "ipv6":
        skip_without_ipv6()
    unix = f"ipc://{other.directory}/{request.node.originalname[-20:]}"
    return {"ipv4": "tcp://127.0.0.1:0", "ipv6": "tcp://[::1]:0", "unix": unix}[request.param]


def open_to_all(url):
    if url.startswith("ipc://"):
        os.chmod(url.removeprefix("ipc://"), 0o777)


def ask_as_other_user(url, *requests):
    """The client of the protocol's page does not check the farm, so this shows what the farm itself does."""
    become_other_user()
    answers = []
    with Peer(url) as peer:
        for kind, body in requests:
            try:
                answers.append(peer.ask(kind, body))
            except FailedError as error:
                answers.append(str(error))
    return answers


def test_a_farm_refuses_another_user(farm, address):
    coordinator = farm.serve(listen=address)
    open_to_all(coordinator.url)
    client = farm.client(coordinator)
    client.compile(chain_request())
    requests = [
        ("Hello", {}),
        ("StatusRequest", {}),
        ("CompileRequest", chain_request(9)),
        ("CacheQuery", {"verb": "clear"}),
        ("WorkerStatus", {"host": "theirs", "build": coordinator.status()["build"], "free_slots": 1}),
    ]
    answers = processes.run(ask_as_other_user, coordinator.url, *requests)
    assert answers == ["refused: a farm without keys admits only the user who runs it"] * len(requests)
    assert farm.client(coordinator).compile(chain_request())["cache"] == "hit"
    assert len(coordinator.status()["workers"]) == 1
    assert (
        coordinator.metrics()["fxfarm_denied_connections_total"] == len(coordinator.events("another user denied")) == 1
    )


def test_its_own_user_gets_in_through_an_ipv6_socket_too(farm):
    skip_without_ipv6()
    mapped = farm.serve(workers=0).url.replace("127.0.0.1", "[::ffff:127.0.0.1]")
    assert fxfarm("status", "--url", mapped).returncode == 0


def test_clients_and_workers_refuse_another_users_farm(farm, other, address):
    theirs = farm.serve("--insecure", listen=address, **other.how)
    assert other.fxfarm("status", "--url", theirs.url).returncode == 0
    cause = f"it is run by another user (uid {NOBODY})"
    for command in (["status"], ["cache", "clear"]):
        refused = fxfarm(*command, "--url", theirs.url)
        assert (refused.returncode, cause in refused.stderr) == (1, True)
    worker = farm.worker(theirs, wait=False)
    wait_for(lambda: cause in worker.log.read_text())
    theirs.await_workers(1)
    assert worker.events("connected") == []


def test_a_job_leaves_another_users_farm_for_the_embedded_one(farm, other):
    outcome = start_client(farm.serve("--insecure", **other.how), strict=False).result()
    assert (outcome.compiled_by, "run by another user" in outcome.reason) == ("embedded", True)


def test_nothing_is_sent_to_another_user(other):
    with zmq.Context.instance().socket(zmq.ROUTER) as listener:
        url = f"tcp://127.0.0.1:{listener.bind_to_random_port('tcp://127.0.0.1')}"
        assert "run by another user (uid 0)" in other.fxfarm("status", "--url", url).stderr
        assert not listener.poll(200)


def test_a_key_or_the_word_insecure_admits_another_user(farm, other, tmp_path):
    (status,) = processes.run(ask_as_other_user, farm.serve("--insecure", workers=0).url, ("StatusRequest", {}))
    assert "build" in status

    key = other.directory / "theirs.key"
    fxfarm("keygen", tmp_path / "keys", "--name", "theirs", "--out", key)
    os.chown(key, NOBODY, NOBODY)
    coordinator = farm.serve("--keys", tmp_path / "keys", workers=0)
    assert other.fxfarm("status", "--url", coordinator.url, "--key-file", key).returncode == 0


def get_as_other_user(page, *paths):
    http_get(page + "/healthz")
    become_other_user()
    return [http_get(page + path) for path in paths]


def test_the_page_shows_another_user_only_counts(farm):
    coordinator = farm.serve()
    farm.client(coordinator).compile(chain_request() | {"label": "my_function"})
    assert "my_function" in coordinator.get("/")[1]
    page, details, health = processes.run(get_as_other_user, coordinator.page, "/", "/details", "/readyz")
    assert (page[0], details[0], health[0]) == (200, 401, 200)
    assert "my_function" not in page[1] + details[1]
