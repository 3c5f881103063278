"""The two cache stores as an outsider sees them, and what tests of the cache share."""

import contextlib
import ctypes
import ctypes.util
import hashlib
import json

from support.farm import fxfarm, wait_for
from support.protocol import chain_request


class DirectoryStore:
    arguments = ()

    def __init__(self, root):
        self.root = root

    def names(self, kind="*"):
        return sorted(str(path.relative_to(self.root)) for path in self.root.glob(f"*/{kind}/[!.]*"))

    def read(self, name):
        return (self.root / name).read_bytes()

    def write(self, name, content):
        (self.root / name).write_bytes(content)

    def remove(self, name):
        (self.root / name).unlink()


class RedisStore:
    def __init__(self, server):
        self.arguments = ("--redis", server.url)
        self._redis = server.client

    def names(self, kind="*"):
        return sorted(key.decode().removeprefix("fxfarm:") for key in self._redis.keys(f"fxfarm:*/{kind}/*"))

    def read(self, name):
        return self._redis.get("fxfarm:" + name)

    def write(self, name, content):
        self._redis.set("fxfarm:" + name, content, keepttl=True)

    def remove(self, name):
        self._redis.delete("fxfarm:" + name)


def open_record(store, name, keys):
    """A record's content, read as docs/internals/stored-formats.md says. `keys` is the directory of the signing key."""

    def blake(content, key=b""):
        return hashlib.blake2b(content, digest_size=32, key=key).digest()

    secret, sealed = blake((keys / "signing.key").read_bytes().strip()), store.read(name)
    header, nonce, hidden = sealed[:9], sealed[9:33], sealed[33:]
    assert header == b"FXFC\2" + blake(b"signer", secret)[:4]
    body = ctypes.create_string_buffer(len(hidden) - 16)
    texts = [each for text in (hidden, header + name.encode()) for each in (text, ctypes.c_ulonglong(len(text)))]
    decrypt = ctypes.CDLL(ctypes.util.find_library("sodium")).crypto_aead_xchacha20poly1305_ietf_decrypt
    assert decrypt(body, None, None, *texts, nonce, blake(b"cipher", secret)) == 0
    return unzstd(body.raw)


def unzstd(body):
    content = ctypes.create_string_buffer(1 << 20)
    sizes = ctypes.c_size_t(len(content)), ctypes.c_size_t(len(body))
    size = ctypes.CDLL("libzstd.so.1").ZSTD_decompress(content, sizes[0], body, sizes[1])
    assert size > 0
    return content.raw[:size]


def outcome(compiled):
    return compiled.get("cache", "miss")


def twice(client, size=64):
    return [outcome(client.compile(chain_request(size))) for _ in range(2)]


def await_recovery(client):
    sizes = iter(range(1000, 10**6))
    wait_for(lambda: twice(client, next(sizes)) == ["miss", "hit"])


def command_json(*arguments, env=None):
    done = fxfarm(*arguments, "--json", env=env)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@contextlib.contextmanager
def embedded_home(home):
    """The variables for a client of the embedded farm in `home`, which is stopped at the end."""
    try:
        yield {"FXFARM_HOME": home}
    finally:
        fxfarm("stop", env={"FXFARM_HOME": home})


def request_with_passes(*uuids, stage="joint", **options):
    """A job that stops to ask its client to run passes, so that a test decides when it goes on."""
    request = chain_request(**options)
    identities = [{"stage": stage, "name": f"pass{i}", "uuid": uuid} for i, uuid in enumerate(uuids)]
    return request | {"passes": [{"identity": identity} for identity in identities]}


def await_question(client, request):
    """Starts a job, and returns its number once it holds the lease and asks for the passes."""
    job = client.start(request)
    assert client.receive()[:2] == ("RunPasses", job)
    return job


def finish(client):
    """Answers that passes changed nothing. Returns the `Compiled`, and whether the client was asked to run any."""
    asked = False
    while (message := client.receive())[0] == "RunPasses":
        asked = True
        client.send("PassesDone", {}, message[1])
    assert message[0] == "Compiled", message
    return message[2], asked
