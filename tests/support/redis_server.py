"""A real Redis or Valkey, or a sentinel, on a loopback port and a unix socket of its own."""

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


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class RedisServer:
    """Runs from the start until the end of a `with` block. Each of `config` is a line of redis.conf.

    With `tls`, a `support.certificates.Certificate`, its port speaks only TLS.
    """

    def __init__(
        self, *config, password=None, sentinel=False, tls=None, host="127.0.0.1", port=None, program="redis-server"
    ):
        self._directory = Path(tempfile.mkdtemp(prefix="redis-"))
        self.port = port or free_port()
        self.socket = self._directory / "redis.sock"
        self.address = f"[{host}]:{self.port}" if ":" in host else f"{host}:{self.port}"
        self.url = f"{'rediss' if tls else 'redis'}://{self.address}"
        self._command = [program, self._directory / "redis.conf", *(["--sentinel"] if sentinel else [])]
        lines = [f"port {0 if tls else self.port}", f"bind {host}", f"unixsocket {self.socket}"]
        if tls:
            lines += [f"tls-port {self.port}", f"tls-cert-file {tls.path}", f"tls-key-file {tls.key}"]
            lines += [f"tls-ca-cert-file {tls.root.path}", "tls-auth-clients no", "tls-replication yes"]
        lines += [f"dir {self._directory}", *config]
        lines += [f'requirepass "{password}"'] if password else []
        lines += [] if sentinel else ['save ""', "repl-diskless-sync-delay 0"]
        self._command[1].write_text("\n".join(lines) + "\n")
        self.client = redis.Redis(unix_socket_path=str(self.socket), password=password, retry=Retry(NoBackoff(), 1))
        self.start()

    def launch(self):
        self.process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)

    def start(self):
        """Also after `kill`: the port is the same, and the data is what `client.save()` left."""
        self.launch()
        deadline = time.monotonic() + 60
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(redis.ConnectionError):
                self.client.ping()
                return
            time.sleep(0.01)
        self.kill()
        raise RuntimeError(f"{self._command[0]} did not start")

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
