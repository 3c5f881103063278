"""What the HTTP port shows to whom."""

import json
import socket

import pytest
from support.farm import FAULTS_PLUGIN, fxfarm
from support.protocol import FailedError, chain_request

PATHS = ["/", "/details", "/status", "/metrics", "/healthz", "/readyz"]


def test_without_the_password_there_are_only_health_and_counts(farm, tmp_path):
    keys = tmp_path / "keys"
    fxfarm("keygen", keys, "--name", "alice", "--namespace", "our-team")
    coordinator = farm.serve("--keys", keys, "--plugin", FAULTS_PLUGIN)
    client = farm.client(coordinator, keys / "alice.key")
    for tag in ("", "our-tag"):
        client.compile(chain_request(cache_tag=tag) | {"label": "our_function (our/source.py)"})
    with pytest.raises(FailedError):
        client.compile(chain_request(our_mistake=True))
    private = [
        "our-team",
        "our-tag",
        "our_function",
        "our/source.py",
        "our_mistake",
        f">{socket.gethostname()}:",
        "+crash",
    ]

    answers = [coordinator.get(path) for path in PATHS]
    assert [status for status, _ in answers] == [200, 401, 200, 200, 200, 200]
    assert [text for text in private if text in str(answers)] == []
    assert "<small>Compiles</small><b>2</b>" in answers[0][1]
    (worker,) = coordinator.status()["workers"]
    assert (worker["host"], worker["plugins"], worker["tasks_done"] > 0) == ("", [], True)

    password = (keys / "page.password").read_text().strip()
    for path in ("/", "/details"):
        assert [text for text in private if text not in coordinator.get(path, password=password)[1]] == []
    assert json.loads(coordinator.get("/status", password=password)[1])["workers"][0]["host"] == socket.gethostname()
    for wrong in ("", password[:-1], password + "0"):
        assert coordinator.get("/", password=wrong)[0] == 401
    for malformed in ("Basic", "Basic ", "Basic !!", "Bearer x"):
        assert coordinator.get("/", headers={"Authorization": malformed})[0] == 401

    (keys / "page.password").write_text("\n")
    assert [coordinator.get("/", password=each)[0] for each in (password, "")] == [401, 401]
    (keys / "page.password").write_text("sésame: ouvre-toi\r\n", encoding="utf-16")
    assert coordinator.get("/details", password="sésame: ouvre-toi")[0] == 200


def test_it_answers_only_to_its_own_names(farm):
    coordinator = farm.serve("--http-host", "Farm.example.com,coordinator", workers=0)

    def status(host, path="/healthz"):
        return coordinator.get(path, headers={"Host": host})[0]

    own = ["localhost", "localhost:1", "192.0.2.1:7451", "[::1]:7451", "farm.EXAMPLE.com.:80", "coordinator"]
    assert {status(host) for host in [*own, socket.gethostname()]} == {200}
    others = ["example.com", "localhost.example.com", "127.0.0.1.example.com:7451", "[example.com]", ":80"]
    assert {status(host) for host in others} == {403}
    assert {status("example.com", path) for path in PATHS} == {403}
    assert "not a host's name alone" in fxfarm("serve", "--http-host", "http://farm:7451").stderr
