"""Whatever happens to a store, a compile gives the right artifact, says what went wrong, and the cache recovers."""

import shutil
import subprocess
import warnings

import pytest
from support import processes
from support.cache_stores import DirectoryStore, await_question, embedded_home, finish, outcome, request_with_passes
from support.farm import wait_for
from support.protocol import chain_request


def stats(client):
    return client.ask("CacheQuery", {"verb": "stats"})["counts"]


def flip_a_bit(content):
    return content[:-3] + bytes([content[-3] ^ 4]) + content[-2:]


DAMAGE = {
    "is truncated": lambda content: content[:20],
    "truncated": lambda content: b"",
    "signature does not match": flip_a_bit,
    "damaged or forged": lambda content: content[:-1],
    "has format version 3": lambda content: content[:4] + b"\3" + content[5:],
    "is not in fxfarm's format": lambda content: b"\x80\x04pickle",
}


def test_a_damaged_or_partly_evicted_entry_is_a_counted_miss_and_is_rebuilt(farm, store):
    coordinator = farm.serve(*store.arguments)
    client = farm.client(coordinator)
    artifact = client.compile(chain_request())["artifact"]
    cases = [(kind, cause) for kind in ("entry", "artifact") for cause in DAMAGE] + [("artifact", "has been evicted")]
    for kind, cause in cases:
        [name] = store.names(kind)
        store.write(name, DAMAGE[cause](store.read(name))) if cause in DAMAGE else store.remove(name)
        rebuilt, again = client.compile(chain_request()), client.compile(chain_request())
        assert (outcome(rebuilt), outcome(again)) == ("miss", "hit")
        assert kind in rebuilt["reason"] and cause in rebuilt["reason"]
        assert rebuilt["artifact"] == again["artifact"] == artifact
    assert stats(client)["damaged"] == coordinator.metrics()['fxfarm_misses_total{reason="damaged"}'] == len(cases)


def test_damage_to_every_record_at_once(farm, store):
    client = farm.client(farm.serve(*store.arguments))
    artifact = client.compile(chain_request())["artifact"]
    wait_for(lambda: store.names("kernel") and not store.names("lease"))
    for name in store.names():
        store.write(name, b"rubbish")
    rebuilt = client.compile(chain_request())
    assert (rebuilt["artifact"], rebuilt["kernels_built"], rebuilt.get("warnings")) == (artifact, 1, None)
    assert outcome(client.compile(chain_request())) == "hit"


@pytest.mark.parametrize("kind", ["entry", "artifact", "kernel"])
def test_records_that_are_swapped_are_never_loaded(farm, store, kind):
    client = farm.client(farm.serve(*store.arguments))
    requests = [chain_request(steps=[f"aten.{op}.default"]) for op in ("sin", "cos")]
    artifacts = [client.compile(request)["artifact"] for request in requests]
    wait_for(lambda: len(store.names("kernel")) == 2)
    names = store.names(kind)
    for name, content in zip(names, [store.read(name) for name in reversed(names)], strict=True):
        store.write(name, content)
    for name in store.names("entry") if kind == "kernel" else ():
        store.remove(name)
    for request, artifact in zip(requests, artifacts, strict=True):
        compiled = client.compile(request)
        assert (outcome(compiled), compiled["artifact"]) == ("miss", artifact)


def test_an_entry_that_another_signing_key_made_is_a_miss(farm, redis, tmp_path):
    farm.client(farm.serve("--redis", redis.url, env={"FXFARM_HOME": tmp_path / "forger"})).compile(chain_request())
    compiled = farm.client(farm.serve("--redis", redis.url)).compile(chain_request())
    assert "signed with another key" in compiled["reason"]
    assert compiled["kernels_built"] == 1


def test_a_directory_that_is_deleted_in_mid_compile(farm):
    client = farm.client(farm.serve())
    job = await_question(client, request_with_passes("a"))
    shutil.rmtree(farm.directory / "farm-home" / "cache")
    client.send("PassesDone", {}, job)
    assert "warnings" not in finish(client)[0]
    assert outcome(client.compile(request_with_passes("a"))) == "hit"


def test_a_directory_stays_within_its_limit_and_keeps_what_is_used(farm):
    client = farm.client(farm.serve("--cache-size", "60K"))
    for size in range(100, 140):
        client.compile(chain_request(size))
        assert outcome(client.compile(chain_request(100))) == "hit"
    wait_for(lambda: stats(client)["bytes"] <= 60 * 1024)
    assert [outcome(client.compile(chain_request(size))) for size in (139, 101)] == ["hit", "miss"]


@pytest.mark.parametrize(
    ("fault", "remedy", "cause"),
    [
        ("mount -o remount,ro .", "mount -o remount,rw .", "Read-only file system"),
        ("cat /dev/zero > ballast; true", "rm ballast", "No space left on device"),
    ],
)
def test_a_disk_that_is_read_only_or_full(farm, tmp_path, fault, remedy, cause):
    if subprocess.run(["unshare", "-rm", "true"], check=False).returncode != 0:
        pytest.skip("needs a mount namespace")
    (home := tmp_path / "farm-home").mkdir()
    mount = 'mount -t tmpfs -o size=256k none "$FXFARM_HOME" && exec "$@"'
    coordinator = farm.serve(prefix=["unshare", "-rm", "sh", "-c", mount, "sh"])

    def on_the_disk(command):
        enter = ["nsenter", "-t", str(coordinator.process.pid), "-U", "-m", "--preserve-credentials"]
        script = f'cd "$0" && {command}'.replace(" .", ' "$0"')
        return subprocess.run([*enter, "sh", "-c", script, home], capture_output=True, check=False).returncode == 0

    client = farm.client(coordinator)
    client.compile(chain_request(1))
    wait_for(lambda: on_the_disk('test -z "$(ls cache/default/lease)"') and on_the_disk(fault))
    assert outcome(client.compile(chain_request(1))) == "hit"
    [warning] = client.compile(chain_request(2))["warnings"]
    assert cause in warning
    assert on_the_disk(remedy)
    assert [outcome(client.compile(chain_request(2))) for _ in range(2)] == ["miss", "hit"]


def compile_three():
    import fxfarm
    import torch

    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        for size in (2, 3, 4):
            x = torch.randn(size)
            torch.testing.assert_close(torch.compile(lambda x: x.exp(), backend="fxfarm", dynamic=False)(x), x.exp())
    return fxfarm.reports(), [str(each.message) for each in warned if "fxfarm" in str(each.message)]


def test_a_process_is_warned_once_and_even_strict_does_not_fail(tmp_path):
    (tmp_path / "cache").write_text("not a directory")
    with embedded_home(tmp_path) as env:
        reports, warned = processes.run(compile_three, env=env)
        assert [report.cache for report in reports] == ["bypass"] * 3
        assert len(warned) == 1
        assert all("Not a directory" in text for text in (*warned, reports[-1].reason))

        (tmp_path / "cache").unlink()
        assert processes.run(compile_three, env=env)[1] == []
    assert len(DirectoryStore(tmp_path / "cache").names("entry")) == 6  # Three frames and their graphs.
