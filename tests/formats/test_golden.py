"""What commit 60e39ab stored opens whole. write_golden.py made the files."""

import json
import os
import runpy
import shutil
from pathlib import Path

import msgpack
import pytest
import torch
from fxfarm import _runtime
from support.cache_stores import DirectoryStore, command_json, open_record, outcome, unzstd
from support.farm import Coordinator, Farm, Node, fxfarm
from support.protocol import FailedError, chain_request

GOLDEN = Path(__file__).parent / "golden"
CASES = runpy.run_path(str(GOLDEN.with_name("golden_programs.py")))["CASES"]


def install_keys(folder):
    for file in (GOLDEN / "keys").rglob("*.*"):
        copy = folder / str(file.relative_to(GOLDEN / "keys")).removesuffix(".txt")
        copy.parent.mkdir(0o700, parents=True, exist_ok=True)
        Path(shutil.copy(file, copy)).chmod(0o600)
    folder.chmod(0o700)


def test_the_config_file_and_the_keys(farm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FXFARM_HOME")  # It would override the file.
    install_keys(tmp_path / "keys")
    coordinator = Coordinator(["fxfarm", "serve", "--config", GOLDEN / "farm.toml"], tmp_path / "serve.log", os.environ)
    farm.callback(coordinator.stop)
    words = ["fxfarm", "worker", "--config", GOLDEN / "farm.toml", "--connect", coordinator.url]
    farm.callback(Node(words, tmp_path / "worker.log", os.environ).stop)
    coordinator.await_workers(2)
    assert len(coordinator.status()["workers"][0]["roles"]) == 5

    alice, reader, client = (farm.client(coordinator, f"keys/{name}.key") for name in ("alice", "reader", "client"))
    outcomes = [outcome(peer.compile(chain_request())) for peer in (reader, alice, reader, client)]
    assert outcomes == ["miss", "miss", "hit", "miss"]
    assert DirectoryStore(tmp_path / "home/cache").names("entry")[-1].startswith("vision/")
    assert client.ask("Hello", {})["max_message_bytes"] == 3 << 20
    with pytest.raises(FailedError, match="limit is 40"):
        client.compile(chain_request(8, ["aten.neg.default"] * 41))


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Farm(tmp_path_factory.mktemp("farm")) as farm:
        coordinator = farm.serve()
        yield coordinator, farm.client(coordinator)


@pytest.mark.parametrize("name", ["syntax", "joint", "partitioned"])
def test_text_is_printed_as_it_was(name):
    file = GOLDEN / f"text/{name}.fxir"
    assert fxfarm("opt", file).stdout == file.read_text()


def test_text_compiles(shared):
    files = [GOLDEN / f"text/{name}.fxir" for name in ("joint", "partitioned")]
    results = command_json("compile", *files, "--url", shared[0].url)
    assert [result["kernels_built"] + result["kernels_reused"] for result in results] == [2, 2]


def observed(function, arguments):
    """The results, the arguments afterwards, and the gradient of each result."""
    results = function(*arguments)
    results = results if isinstance(results, tuple) else (results,)
    wanted = [each for each in results if each.requires_grad]
    return results, arguments, [torch.autograd.grad(each.sum(), arguments[1], retain_graph=True) for each in wanted]


@pytest.mark.parametrize("name", CASES)
def test_a_saved_request_compiles_to_its_program(shared, name):
    coordinator, client = shared
    file = GOLDEN / f"requests/{name}.fxreq"
    command_json("compile", file, "--url", coordinator.url, "--target", _runtime.host_target())

    request = msgpack.unpackb(file.read_bytes())["request"]
    compiled = client.compile(
        request | {"target": _runtime.host_target(), "artifact_version": _runtime.ARTIFACT_VERSION}
    )
    assert outcome(compiled) == "hit"
    graph = _runtime.load(compiled["artifact"])
    function, arguments, _ = CASES[name]
    if name.startswith("passes"):  # Each of the three doubles the sine.
        torch.testing.assert_close(graph(*reversed(arguments()))[0], function(*arguments()) * 8)
    else:
        run = (lambda x, weight: graph(len(x), x, weight)) if name == "dynamic" else graph
        torch.testing.assert_close(observed(run, arguments()), observed(function, arguments()))


def test_a_saved_failure_is_reproduced(shared):
    file = GOLDEN / "requests/failure.fxreq"
    done = fxfarm("compile", file, "--url", shared[0].url)
    assert (done.returncode, msgpack.unpackb(file.read_bytes())["failed"]["message"] in done.stderr) == (1, True)


def part_like(now, then):
    """`now` without the fields that `then` did not have."""
    if isinstance(then, dict):
        return {name: part_like(now[name], value) for name, value in then.items()}
    return [part_like(*pair) for pair in zip(now, then, strict=True)] if isinstance(then, list) else now


@pytest.mark.parametrize("source", ["records", "bundle"])
def test_the_cache_shows_what_it_showed(source, tmp_path):
    old, home = DirectoryStore(tmp_path / "old"), tmp_path / "home"
    shutil.unpack_archive(GOLDEN / "cache.tar.gz", old.root)
    home.mkdir(0o700)

    def command(*words):
        return command_json(*words, env={"FXFARM_HOME": home})

    if source == "records":
        shutil.copytree(old.root, home / "cache")
        Path(shutil.copy(GOLDEN / "signing.key.txt", home / "signing.key")).chmod(0o600)
    else:
        command("cache", "import", GOLDEN / "all.fxcache")
    then = json.loads((GOLDEN / "shown.json").read_text())
    keys = [entry["key"] for entry in then["entries"]]
    assert [entry["key"] for entry in command("cache", "ls")["entries"]] == keys
    assert part_like(command("cache", "show", *keys)["entries"], then["entries"]) == then["entries"]
    if source == "records":
        assert (
            part_like([command("explain", key) | {"store": None} for key in keys], then["explained"])
            == then["explained"]
        )
        command("cache", "export", tmp_path / "again")
        command("cache", "import", tmp_path / "again")
    for name in old.names("[adek]*"):
        assert open_record(DirectoryStore(home / "cache"), name, home) == unzstd(old.read(name)[41:]), name
