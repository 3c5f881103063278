"""A real Redis, or a sentinel, on a loopback port and a unix socket of its own."""

import contextlib
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class RedisServer:
    """Runs from the start until the end of a `with` block. Each of `config` is a line of redis.conf."""

    def __init__(self, *config, password=None, sentinel=False):
        self._directory = Path(tempfile.mkdtemp(prefix="redis-"))
        self.port = _free_port()
        self.socket = self._directory / "redis.sock"
        self.url = f"redis://127.0.0.1:{self.port}"
        self._command = ["redis-server", self._directory / "redis.conf", *(["--sentinel"] if sentinel else [])]
        lines = [f"port {self.port}", "bind 127.0.0.1", f"unixsocket {self.socket}", f"dir {self._directory}", *config]
        lines += [f'requirepass "{password}"'] if password else []
        lines += [] if sentinel else ['save ""', "repl-diskless-sync-delay 0"]
        self._command[1].write_text("\n".join(lines) + "\n")
        self.client = redis.Redis(unix_socket_path=str(self.socket), password=password, retry=Retry(NoBackoff(), 1))
        self.start()

    def start(self):
        """Also after `kill`: the port is the same, and the data is what `client.save()` left."""
        self.process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        deadline = time.monotonic() + 60
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(redis.ConnectionError):
                self.client.ping()
                return
            time.sleep(0.01)
        self.kill()
        raise RuntimeError("redis-server did not start")

    def kill(self):
        self.process.kill()
        self.process.wait()

    @contextlib.contextmanager
    def mute(self):
        """Connections are accepted, and nothing is answered."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self.client.close()
        shutil.rmtree(self._directory)
