"""What fxfarm writes is closed to other users, and it trusts no key that they can write."""

import os
import stat

import pytest
from support import processes
from support.cache_stores import embedded_home, outcome
from support.clients import compile_and_check
from support.farm import fxfarm, wait_for
from support.protocol import chain_request
from support.redis_server import RedisServer
from support.users import NOBODY, needs_root


@pytest.fixture(autouse=True)
def loose_umask():
    before = os.umask(0)
    yield
    os.umask(before)


@pytest.fixture
def keys(tmp_path):
    assert fxfarm("keygen", tmp_path / "keys").returncode == 0
    return tmp_path / "keys"


def open_to_others(*paths):
    return [path for path in paths if path.stat().st_mode & 0o077]


def compile_and_fail():
    import torch

    os.umask(0)
    compile_and_check()
    with pytest.warns(Warning, match="failures"):
        torch.compile(lambda x: x.sin().cos().tan().exp().log(), backend="fxfarm", options={"strict": False})(
            torch.ones(2)
        )


def test_all_in_a_home_that_exists_is_private(tmp_path):
    (home := tmp_path / "home").mkdir()
    with embedded_home(home) as env:
        processes.run(compile_and_fail, env=env | {"FXFARM_MAX_NODES": 4})
    assert list(home.glob("failures/*.fxreq")) and list(home.glob("cache/default/entry/*"))
    assert open_to_others(*home.rglob("*")) == []


@pytest.mark.parametrize("command", [["cache", "ls"], ["doctor", "--no-python"]], ids=str)
def test_a_new_home_is_private_and_open_folders_are_closed(tmp_path, command):
    with embedded_home(home := tmp_path / "new/home") as env:
        assert fxfarm(*command, env=env).returncode == 0
        assert open_to_others(home.parent, home) == []
        for folder in (folders := [home / "cache", home / "failures"]):
            folder.mkdir(exist_ok=True)
            folder.chmod(0o777)
        assert fxfarm(*command, env=env).returncode == 0
    assert open_to_others(*folders) == []


def test_keys_are_private(keys, tmp_path):
    assert open_to_others(keys, *keys.rglob("*")) == []
    (made_first := tmp_path / "made first").mkdir()
    assert fxfarm("keygen", made_first).returncode == 0
    assert made_first.stat().st_mode & 0o022 == 0


@pytest.mark.parametrize("name", [".", "allowed", "server.key", "signing.key"])
@pytest.mark.parametrize("bit", [stat.S_IWGRP, stat.S_IWOTH], ids=["group", "all"])
def test_a_farm_does_not_start_with_keys_that_others_can_write(keys, name, bit):
    (keys / name).chmod((keys / name).stat().st_mode | bit)
    refused = fxfarm("serve", "--listen", "tcp://127.0.0.1:0", "--workers", 0, "--keys", keys)
    assert refused.returncode == 2
    assert f"other users can write to {keys / name}," in refused.stderr


def test_credentials_and_entries_that_others_can_write_admit_nobody(farm, keys):
    (keys / "allowed/worker.pub").chmod(0o664)
    coordinator = farm.serve("--keys", keys, workers=0)

    def status(name):
        return fxfarm("status", "--url", coordinator.url, "--key-file", keys / f"{name}.key")

    assert (status("client").returncode, status("worker").returncode) == (0, 1)
    assert "worker.pub" in coordinator.await_event("allowed keys ignored")["cause"]
    assert "chmod go-w" in fxfarm("keygen", keys, "--list").stderr

    (keys / "allowed").chmod(0o770)
    os.utime(keys / "allowed")
    assert "unknown or revoked" in status("client").stderr
    (keys / "client.key").chmod(0o660)
    assert "other users can write to" in status("client").stderr


@needs_root
def test_a_directory_as_kubernetes_mounts_it_serves_but_not_for_another_users_entry(farm, keys):
    allowed = keys / "allowed"
    (allowed / "..data").mkdir()
    for entry in list(allowed.glob("*.pub")):
        entry.rename(allowed / "..data" / entry.name)
        entry.symlink_to(f"..data/{entry.name}")
    allowed.chmod(0o3777)
    fxfarm("keygen", keys, "--name", "theirs")
    for theirs in ("theirs.pub", "worker.pub"):
        os.chown(allowed / theirs, NOBODY, NOBODY, follow_symlinks=False)
    url = farm.serve("--keys", keys, workers=0).url
    codes = [
        fxfarm("status", "--url", url, "--key-file", keys / f"{name}.key").returncode
        for name in ("client", "theirs", "worker")
    ]
    assert codes == [0, 1, 1]


@pytest.mark.parametrize("fault", ["mode", pytest.param("owner", marks=needs_root)])
def test_a_homes_signing_key_that_others_can_write_is_replaced(farm, fault):
    first = farm.serve()
    farm.client(first).compile(chain_request())
    first.stop()
    key = farm.directory / "farm-home/signing.key"
    if fault == "mode":
        key.chmod(0o666)
    else:
        for path in (key, key.parent):
            os.chown(path, NOBODY, NOBODY)
    assert "signed with another key" in farm.client(farm.serve()).compile(chain_request())["reason"]
    assert (key.owner(), open_to_others(key)) == (farm.directory.owner(), [])


def test_the_password_of_redis_comes_from_a_file(farm, tmp_path):
    password, file = "a&b%c?d @e", tmp_path / "redis.password"
    server = farm.enter_context(RedisServer(password=password))
    file.write_text(f"\ufeff{password}\r\n")
    arguments = ("--redis", f"{server.url}?db=0", "--redis-password-file", file)
    assert "other users can write to" in fxfarm("cache", "ls", *arguments).stderr
    file.chmod(0o600)
    client = farm.client(farm.serve(*arguments))
    assert [outcome(client.compile(chain_request())) for _ in range(2)] == ["miss", "hit"]
    wait_for(lambda: server.client.keys("*entry*"))
    file.write_text("")
    assert "must hold a password" in fxfarm("cache", "ls", *arguments).stderr
