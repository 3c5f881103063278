"""`fxfarm explain` and `fxfarm cache`, on a store and through a farm, and the namespaces that keys admit to."""

import pytest
from support.cache_stores import command_json, finish, outcome, request_with_passes
from support.farm import fxfarm, wait_for
from support.protocol import chain_request


class Bench:
    """A farm with one store, and the commands pointed at one or the other."""

    def __init__(self, farm, store, through_farm):
        coordinator = farm.serve(*store.arguments)
        self.client = farm.client(coordinator)
        self.arguments = ("--url", coordinator.url) if through_farm else store.arguments
        self.env = {"FXFARM_HOME": farm.directory / ("elsewhere" if through_farm else "farm-home")}

    def run(self, *words):
        return fxfarm(*words, *self.arguments, env=self.env)

    def json(self, *words):
        return command_json(*words, *self.arguments, env=self.env)


@pytest.fixture(params=["on the store", "through the farm"])
def bench(request, farm, store):
    return Bench(farm, store, request.param == "through the farm")


def test_explain(bench):
    done = bench.run("explain")
    assert done.returncode == 1 and "nothing has missed" in done.stderr
    first = bench.client.compile(chain_request(8))
    assert first["reason"] == bench.json("explain")["reason"] == "no similar graph is stored"

    bench.client.compile(chain_request(32, cache_tag="far"))
    second = bench.client.compile(chain_request(16))
    line = "input 0: size [8] -> [16]"
    assert second["reason"] == line
    explained = bench.json("explain")
    assert (explained["key"], explained["nearest"], explained["differences"]) == (second["key"], first["key"], [line])

    edited = bench.client.compile(chain_request(16, steps=["aten.sin.default", "aten.tanh.default"]))
    assert edited["reason"] == "op 1: aten.relu.default -> aten.tanh.default"
    assert edited["reason"] in bench.run("explain").stdout
    assert line in bench.run("explain", second["key"][:10].upper()).stdout


def test_ls_show_rm_stats_and_clear(bench):
    assert bench.json("cache", "ls")["entries"] == []
    keys = [bench.client.compile(chain_request(size))["key"] for size in (8, 16, 16)]
    assert {entry["key"] for entry in bench.json("cache", "ls")["entries"]} == set(keys)
    assert (
        f"{keys[0][:16]}  " in (listing := bench.run("cache", "ls").stdout) and "1 inputs, 2 ops: sin, relu" in listing
    )
    [shown] = bench.json("cache", "show", keys[0][:12])["entries"]
    assert {"subject": "input 0", "name": "size", "value": "[8]"} in shown["fields"]
    assert shown["variants"][0]["kernels"] == 1
    assert "input 0: size [8]" in bench.run("cache", "show", keys[0]).stdout
    expected = {"entries": 2, "kernels": 2, "hits": 1, "misses": 2, "joined": 0, "damaged": 0}
    wait_for(lambda: expected.items() <= bench.json("cache", "stats").items())

    assert bench.json("cache", "rm", keys[0][:12])["removed"] == 1
    assert bench.json("cache", "stats")["artifacts"] == 1
    assert bench.client.compile(chain_request(8))["reason"] == "the entry was evicted or removed"
    assert bench.json("cache", "clear")["removed"] == 2
    assert bench.client.compile(chain_request(16))["kernels_built"] == 1


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        (["cache", "show", "../x"], 2, "'../x' is no key"),
        (["cache", "rm", "*"], 2, "is no key"),
        (["cache", "rm", "abc"], 1, "no key starts with abc"),
        (["cache", "show", "a" * 64], 1, "has no entry"),
        (["explain", "a" * 64], 1, "is not stored"),
        (["cache", "ls", "--cache-size", "much"], 2, "--cache-size: it cannot be 'much'"),
        (["cache", "ls", "--cache-expiry", "0"], 2, "--cache-expiry: it cannot be '0'"),
        (["cache", "import", "/no/such/file"], 1, "/no/such/file: No such file"),
        (["cache", "export", "/no/such/file"], 1, "/no/such/file: No such file"),
        (["cache", "export", "/tmp/empty.fxcache"], 1, "there is nothing to export in "),
        (["cache", "export", "file", "--url", "tcp://127.0.0.1:1"], 2, "not through a farm"),
        (["cache", "clear", "--url", "ipc:///nowhere", "--namespace", "vision"], 2, "and --namespace is for opening"),
        (["cache", "clear", "--url", "ipc:///nowhere", "--redis", "unix:///nowhere"], 2, "and --redis is for opening"),
        (["explain", "--key-file", "a.key", "--keys", "keys"], 2, "and --keys is for opening"),
        (["cache", "clear", "--key-file", "a.key"], 2, "give --url too"),
        (["cache", "clear", "--redis-password-file", "file"], 2, "give --redis too"),
        (["cache", "import", "file", "--cache-expiry", "1d"], 2, "give --redis too"),
        (["cache", "import", "file", "--redis", "unix:///nowhere", "--cache-size", "1G"], 2, "is in Redis"),
        (["cache", "clear", "--namespace", ""], 2, "--namespace is empty"),
    ],
)
def test_mistakes(tmp_path, words, code, message):
    done = fxfarm(*words, env={"FXFARM_HOME": tmp_path})
    assert done.returncode == code and message in done.stderr


def test_a_users_text_stays_text(farm, store):
    bench = Bench(farm, store, through_farm=False)
    tag = "a b\r\n*\x1b[2J\0/../{}é"
    key = bench.client.compile(chain_request(cache_tag=tag))["key"]
    assert outcome(bench.client.compile(chain_request(cache_tag=tag))) == "hit"
    assert tag in [field["value"] for field in bench.json("cache", "show", key)["entries"][0]["fields"]]
    assert r"a b\x0d\x0a*\x1b[2J\x00/../{}é" in bench.run("cache", "show", key).stdout


def test_a_key_admits_to_one_namespace(farm, store, tmp_path):
    keys = tmp_path / "keys"
    for name, role, namespace in (("a", "client", "vision"), ("b", "client", "speech"), ("r", "read-only", "vision")):
        assert fxfarm("keygen", keys, "--name", name, "--role", role, "--namespace", namespace).returncode == 0
    coordinator = farm.serve(*store.arguments, "--keys", keys)
    vision, speech, reader = (farm.client(coordinator, keys / f"{name}.key") for name in "abr")

    def command(name, *words):
        return fxfarm(*words, "--url", coordinator.url, "--key-file", keys / f"{name}.key")

    assert [outcome(reader.compile(chain_request())) for _ in range(2)] == ["miss", "miss"]
    assert store.names() == []
    key = vision.compile(chain_request())["key"]
    assert outcome(reader.compile(chain_request())) == "hit"
    assert command("b", "cache", "show", key).returncode == command("b", "explain").returncode == 1
    assert speech.compile(chain_request())["kernels_built"] == 1

    store.write(f"speech/entry/{key}", store.read(f"vision/entry/{key}"))
    assert "signature does not match" in speech.compile(chain_request())["reason"]
    assert "read-only" in command("r", "cache", "clear").stderr
    assert command("b", "cache", "clear").returncode == 0
    assert store.names("entry") == [f"vision/entry/{key}"]
    direct = ("--keys", keys, "--namespace", "vision", *store.arguments)
    [entry] = command_json("cache", "ls", *direct, env={"FXFARM_HOME": farm.directory / "farm-home"})["entries"]
    assert (entry["key"], entry["damage"]) == (key, None)


def test_a_flag_chooses_the_cache_whatever_the_variables_say(farm, redis, tmp_path):
    fxfarm("keygen", keys := tmp_path / "keys")
    fxfarm("keygen", keys, "--name", "vision", "--namespace", "vision")
    coordinator = farm.serve("--redis", redis.url, "--keys", keys)
    clients = [farm.client(coordinator, keys / f"{name}.key") for name in ("client", "vision")]
    assert [outcome(client.compile(chain_request())) for client in clients] == ["miss", "miss"]
    to_farm = {"FXFARM_URL": coordinator.url, "FXFARM_KEY_FILE": keys / "client.key", "FXFARM_HOME": tmp_path / "home"}
    to_redis = {"FXFARM_REDIS": redis.url, "FXFARM_KEYS": keys}
    for env, flags in [
        (to_redis, ("--url", coordinator.url, "--key-file", keys / "vision.key")),
        (to_farm | to_redis, ("--key-file", keys / "vision.key")),
        (to_farm | to_redis, ("--namespace", "vision")),
        (to_farm, ("--redis", redis.url, "--keys", keys, "--namespace", "vision")),
        (to_farm | to_redis | {"FXFARM_KEY_FILE": keys / "vision.key"}, ()),
    ]:
        done = fxfarm("cache", "clear", *flags, env=env)
        assert done.stdout.split() == ["store", redis.url, "namespace", "vision", "removed", "1"], done.stderr
        assert [outcome(client.compile(chain_request())) for client in clients] == ["hit", "miss"]

    cleared = command_json("cache", "clear", "--namespace", "vision", "--keys", keys, env=to_farm)
    assert cleared == {"store": str(tmp_path / "home/cache"), "namespace": "vision", "removed": 0}
    assert [outcome(client.compile(chain_request())) for client in clients] == ["hit", "hit"]
    assert command_json("cache", "export", tmp_path / "bundle", env=to_farm | to_redis)["namespace"] == "default"


@pytest.fixture
def bundle(farm, tmp_path):
    """A bundle of two entries from a farm with a signing key of its own, and their artifacts."""
    env = {"FXFARM_HOME": tmp_path / "origin"}
    client = farm.client(farm.serve(env=env))
    answers = [client.compile(chain_request(size)) for size in (8, 16)]
    wait_for(lambda: command_json("cache", "stats", env=env)["kernels"] == 2)
    file = tmp_path / "modèle un.fxcache"
    assert command_json("cache", "export", file, answers[0]["key"][:8], env=env)["entries"] == 1
    assert command_json("cache", "export", file, env=env).items() >= {"entries": 2, "kernels": 2}.items()
    return file, [answer["artifact"] for answer in answers]


def test_a_bundle_fills_another_store(farm, store, bundle):
    file, artifacts = bundle
    bench = Bench(farm, store, through_farm=False)
    for _ in range(2):
        assert bench.json("cache", "import", file)["entries"] == 2
    assert [len(entry["variants"]) for entry in bench.json("cache", "ls")["entries"]] == [1, 1]
    answers = [bench.client.compile(chain_request(size)) for size in (8, 16)]
    assert [(outcome(answer), answer["artifact"]) for answer in answers] == [("hit", each) for each in artifacts]

    bench.client.start(request_with_passes("a", size=8))
    compiled, _ = finish(bench.client)
    assert (compiled["reason"], compiled["kernels_reused"]) == ("pass pass0: added", 1)


def test_a_damaged_bundle_imports_nothing(tmp_path, bundle):
    file, _ = bundle
    whole = file.read_bytes()
    first_part = 8 + int.from_bytes(whole[:8], "little")
    damaged = [
        (b"", "no cache bundle"),
        (b"some text that is no bundle", "no cache bundle"),
        (whole[:first_part], "truncated"),
        (whole[:-1], "truncated"),
        (whole + b"\n", "after its end"),
        (whole[first_part:], "does not match"),
        (whole[:-100] + bytes([whole[-100] ^ 1]) + whole[-99:], "of the bundle"),
        (whole[:12] + b"\7" + whole[13:], "format version 7"),
    ]
    env = {"FXFARM_HOME": tmp_path / "destination"}
    for content, message in damaged:
        file.write_bytes(content)
        done = fxfarm("cache", "import", file, env=env)
        assert done.returncode == 1 and message in done.stderr and str(file) in done.stderr
    assert command_json("cache", "stats", env=env)["bytes"] == 0


def test_a_mistyped_key_directory_gets_no_signing_key(tmp_path):
    (empty := tmp_path / "empty").mkdir()
    for keys in (tmp_path / "keyz", empty):
        for words in (["cache", "ls"], ["cache", "import", "file"], ["explain"]):
            for done in (fxfarm(*words, "--keys", keys), fxfarm(*words, env={"FXFARM_KEYS": keys})):
                assert done.returncode == 2 and f"no signing.key in {keys}" in done.stderr
        assert fxfarm("serve", "--listen", "tcp://127.0.0.1:0", "--workers", 0, "--keys", keys).returncode == 2
    assert list(tmp_path.rglob("*")) == [empty]


@pytest.mark.parametrize("size", [8, 32], ids=["an entry of the bundle", "another entry"])
def test_another_signing_key_replaces_nothing_and_is_named(farm, store, bundle, tmp_path, size):
    bench = Bench(farm, store, through_farm=False)
    key = bench.client.compile(chain_request(size))["key"]
    wait_for(lambda: store.names("kernel") and not store.names("lease"))
    fxfarm("keygen", other := tmp_path / "other")
    before = {name: store.read(name) for name in store.names("[adefk]*")}
    for words in (["import", bundle[0]], ["export", tmp_path / "out"], ["export", tmp_path / "out", key]):
        done = bench.run("cache", *words, "--keys", other)
        assert done.returncode == 1 and "signed with another key" in done.stderr
    assert {name: store.read(name) for name in store.names("[adefk]*")} == before

    bench.json("cache", "clear")
    assert bench.json("cache", "import", bundle[0], "--keys", other)["entries"] == 2


def test_an_export_is_private_and_says_what_it_skipped(farm, store, bundle):
    file, _ = bundle
    bench = Bench(farm, store, through_farm=False)
    bench.json("cache", "import", file)
    store.remove(store.names("artifact")[0])
    store.write(store.names("kernel")[0], b"FXFC")
    file.chmod(0o644)
    assert bench.run("cache", "export", file).stderr.splitlines() == [
        "fxfarm: skipped 1 record: the artifact has been evicted or removed",
        "fxfarm: skipped 1 record: the kernel is truncated",
    ]
    assert file.stat().st_mode & 0o777 == 0o600
