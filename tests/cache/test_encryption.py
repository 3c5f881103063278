"""Records are encrypted, and what was stored before that still opens.

format_1/ is what commit 60e39ab wrote for one compile of `sin`: its records, their signing key, and a bundle of them.
"""

import shutil
from pathlib import Path

import pytest
from support.cache_stores import DirectoryStore, command_json, open_record, unzstd
from support.farm import wait_for
from support.protocol import chain_request

FORMAT_1 = Path(__file__).parent / "format_1"
OLD = DirectoryStore(FORMAT_1 / "cache")
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


def test_a_store_shows_nothing_of_a_graph(farm, store):
    farm.client(farm.serve(*store.arguments)).compile(chain_request(cache_tag="our-tag"))
    wait_for(lambda: store.names("kernel") and store.names("description"))
    names = store.names("[aedkf]*")
    stored = b"".join(map(store.read, names))
    opened = b"".join(open_record(store, name, farm.directory / "farm-home") for name in names)
    for text in (b"aten.sin", b"our-tag", b"\x7fELF"):
        assert text in opened and text not in stored
    assert ZSTD_MAGIC not in stored
    assert len({store.read(name)[9:33] for name in names}) == len(names)


@pytest.fixture
def home(farm):
    """That of the `store` fixture, with the old signing key."""
    (home := farm.directory / "farm-home").mkdir()
    Path(shutil.copy(FORMAT_1 / "signing.txt", home / "signing.key")).chmod(0o600)
    return home


def assert_holds_the_old_records_encrypted(store, home):
    for name in OLD.names("[adk]*"):
        assert open_record(store, name, home) == unzstd(OLD.read(name)[41:])


def assert_shows_the_old_entry(command):
    (key,) = [entry["key"] for entry in command("ls")["entries"]]
    (entry,) = command("show", key)["entries"]
    assert (entry["damage"], entry["graph"], entry["stored_at"]) == (None, "1 inputs, 1 ops: sin", 1798578198)
    assert [(variant["bytes"], variant["kernels"]) for variant in entry["variants"]] == [(3762, 1)]
    assert {"subject": "input 0", "name": "size", "value": "[64]"} in entry["fields"]


@pytest.fixture
def command(store, home):
    return lambda *words: command_json("cache", *words, *store.arguments, env={"FXFARM_HOME": home})


def test_old_records_open_and_a_bundle_of_them_comes_back_encrypted(store, home, command, tmp_path):
    shutil.copytree(OLD.root, home / "cache")
    for name in OLD.names():
        store.write(name, OLD.read(name))
    assert_shows_the_old_entry(command)
    assert command("export", tmp_path / "bundle").items() >= {"entries": 1, "kernels": 1}.items()
    command("clear")
    command("import", tmp_path / "bundle")
    assert_shows_the_old_entry(command)
    assert_holds_the_old_records_encrypted(store, home)
    assert {store.read(name)[:5] for name in store.names("[aedkf]*")} == {b"FXFC\2"}


def test_an_old_bundle_opens(store, home, command):
    command("import", FORMAT_1 / "sin.fxcache")
    assert_shows_the_old_entry(command)
    assert_holds_the_old_records_encrypted(store, home)


def test_an_old_record_that_was_changed_does_not_open(store, home, command):
    shutil.copytree(OLD.root, home / "cache")
    (name,) = OLD.names("entry")
    store.write(name, OLD.read(name)[:-1] + bytes([OLD.read(name)[-1] ^ 1]))
    assert "signature does not match" in command("ls")["entries"][0]["damage"]
