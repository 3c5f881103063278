"""A client written from docs/internals/protocol.md alone. It shares no code with fxfarm, and needs no PyTorch."""

import itertools
import time
import tomllib
from pathlib import Path

import msgpack
import zmq

TIMEOUT = 120
VERSION = 3


class FailedError(Exception):
    def __init__(self, body):
        self.kind = body.get("kind", "internal")
        self.message = body.get("message", "")
        super().__init__(f"{self.kind}: {self.message}")


class Peer:
    """One connection to a coordinator, as a client or as a worker."""

    def __init__(self, url, key_file=None, version=VERSION):
        self.version = version
        self.socket = zmq.Context.instance().socket(zmq.DEALER)
        self.socket.linger = 0
        self.socket.ipv6 = url.startswith("tcp://[")
        if key_file:
            keys = tomllib.loads(Path(key_file).read_text())
            self.socket.curve_serverkey = bytes.fromhex(keys["server_key"])
            self.socket.curve_publickey = bytes.fromhex(keys["public_key"])
            self.socket.curve_secretkey = bytes.fromhex(keys["secret_key"])
        self.socket.connect(url)
        self._numbers = itertools.count(1)
        self._open = set()
        self._last_heartbeat = time.monotonic()

    def send(self, kind, body, job=0, version=None):
        """`body` is packed unless it is bytes already."""
        header = msgpack.packb({"version": version or self.version, "type": kind, "job": job})
        self.socket.send_multipart([header, body if isinstance(body, bytes) else msgpack.packb(body)])

    def start(self, body, kind="CompileRequest"):
        """Opens a job, which `receive` keeps alive with heartbeats. Returns its number."""
        job = next(self._numbers)
        self.send(kind, body, job)
        self._open.add(job)
        return job

    def receive(self, timeout=TIMEOUT, heartbeats=False):
        """The next (type, job, body)."""
        deadline = time.monotonic() + timeout
        while (now := time.monotonic()) < deadline:
            if now - self._last_heartbeat >= 1:
                self._last_heartbeat = now
                for job in self._open:
                    self.send("Heartbeat", {}, job)
            if not self.socket.poll(min(200, 1000 * timeout)):
                continue
            header, body = map(msgpack.unpackb, self.socket.recv_multipart())
            assert header["version"] == self.version
            kind, job = header["type"], header.get("job", 0)
            if kind not in ("Heartbeat", "RunPasses", "Trace"):
                self._open.discard(job)
            if heartbeats or kind != "Heartbeat":
                return kind, job, body
        raise TimeoutError(f"no message in {timeout} s")

    def ask(self, kind, body):
        """The body of the answer. `Failed` is raised."""
        job = self.start(body, kind)
        answer, answered, body = self.receive()
        assert answered == job
        if answer == "Failed":
            raise FailedError(body)
        return body

    def compile(self, request):
        compiled = self.ask("CompileRequest", request)
        assert "artifact" in compiled, compiled
        return compiled

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()


def chain_request(size=64, steps=("aten.sin.default", "aten.relu.default"), **options):
    """A request for a joint program that applies unary ops, one after another, to a float32 vector."""
    vector = {"sizes": [size], "strides": [1]}
    nodes = [{"op": op, "args": [{"value": i}], "results": [i + 1]} for i, op in enumerate(steps)]
    graph = {"types": [vector] * (len(nodes) + 1), "inputs": [0], "nodes": nodes, "outputs": [{"value": len(nodes)}]}
    program = {"level": "joint", "convention": {"outputs": [{}]}, "graph": graph}
    return {"program": program, "state": {"inputs": [{}]}, "options": options, "torch_build": "none"}
