"""Real coordinators and workers on loopback.

with Farm(tmp_path) as farm:
    coordinator = farm.serve("--redis", redis.url, workers=0)
    farm.worker(coordinator)
    compiled = farm.client(coordinator).compile(chain_request())
"""

import base64
import contextlib
import itertools
import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from pathlib import Path

from support.protocol import Peer

PROGRAM = Path(shutil.which("fxfarm") or Path(__file__).parents[2] / "python/fxfarm/bin/fxfarm").resolve()
#: From tests/cpp/faults.
FAULTS_PLUGIN = PROGRAM.parent / "faults.so"


def wait_for(condition, timeout=90):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition.__qualname__} did not hold within {timeout} s")
        time.sleep(0.03)
    return value


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def fxfarm(*arguments, env=None):
    """Runs a command to its end."""
    environment = os.environ | {name: str(value) for name, value in (env or {}).items()}
    command = [PROGRAM, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120, check=False)


def http_get(url, password=None, headers=()):
    """The HTTP status and text."""
    request = urllib.request.Request(url, headers=dict(headers))
    if password is not None:
        request.add_header("Authorization", "Basic " + base64.b64encode(f"me:{password}".encode()).decode())
    try:
        response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, response.read().decode()


@contextlib.contextmanager
def own_embedded_farm(**variables):
    """For a script: its compiles are `strict`, and go to an empty home, which it yields."""
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(FXFARM_HOME=home, FXFARM_STRICT="1", **variables)
        try:
            yield Path(home)
        finally:
            fxfarm("stop")


def another_build(path):
    """A copy of the program that differs in its build id."""
    build = bytes.fromhex(fxfarm("--version").stdout.split("build ")[1].split(",")[0])
    path.write_bytes(PROGRAM.read_bytes().replace(build, build[::-1]))
    path.chmod(0o755)
    return path


class Node:
    """`fxfarm serve` or `fxfarm worker`, with the processes that it supervises."""

    def __init__(self, command, log, env):
        self.log = log
        with log.open("w") as stderr:
            self.process = subprocess.Popen(list(map(str, command)), stderr=stderr, env=env, start_new_session=True)

    def events(self, name=None):
        entries = [json.loads(line) for line in self.log.read_text().split("\n")[:-1] if line.startswith("{")]
        return [entry for entry in entries if name in (None, entry["event"])]

    def await_event(self, name):
        wait_for(lambda: self.events(name) or self.process.poll() is not None)
        assert self.events(name), self.log.read_text()
        return self.events(name)[0]

    def signal(self, number):
        """To its children too, as when a whole machine stops."""
        if self.process.poll() is None:
            os.killpg(self.process.pid, number)

    def kill(self):
        self.signal(signal.SIGKILL)
        self.process.wait()

    def stop(self):
        """By SIGTERM, so that it removes its files."""
        self.signal(signal.SIGCONT)
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(2)
        self.kill()


class Coordinator(Node):
    def __init__(self, command, log, env):
        super().__init__(command, log, env)
        listening = self.await_event("listening")
        self.url, self.page = listening["url"], f"http://{listening['http']}"

    def get(self, path, **how):
        return http_get(self.page + path, **how)

    def status(self):
        return json.loads(self.get("/status")[1])

    def metrics(self):
        """By name with labels, such as 'fxfarm_retries_total{cause="stuck"}'."""
        samples = (line.rpartition(" ") for line in self.get("/metrics")[1].splitlines() if line[0] != "#")
        return {name: float(value) for name, _, value in samples}

    def await_workers(self, count):
        wait_for(lambda: len(self.status()["workers"]) == count)


class Farm(contextlib.ExitStack):
    """Stops all that it started. Its coordinators share one home, and so one signing key."""

    def __init__(self, directory):
        super().__init__()
        self.directory = Path(directory)
        self._numbers = itertools.count()

    def serve(self, *arguments, workers=1, listen="tcp://127.0.0.1:0", **how):
        """Returns once it listens. `how` takes `env`, `program`, and `prefix`, a command to run it under."""
        count = () if workers is None else ("--workers", workers)
        arguments = ("serve", "--listen", listen, "--http", "127.0.0.1:0", *count, *arguments)
        return self._start(Coordinator, arguments, **how)

    def worker(self, *arguments, wait=True, **how):
        """The leading arguments are coordinators, or their URLs."""
        leading = itertools.takewhile(lambda each: not str(each).startswith("-"), arguments)
        urls = [getattr(each, "url", each) for each in leading]
        node = self._start(Node, ("worker", "--connect", ",".join(urls), *arguments[len(urls) :]), **how)
        if wait:
            wait_for(lambda: len(node.events("connected")) >= len(urls))
        return node

    def client(self, coordinator, key_file=None):
        return self.enter_context(Peer(coordinator.url, key_file))

    def _start(self, kind, arguments, env=None, program=PROGRAM, prefix=()):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("FXFARM_")}
        environment |= {"FXFARM_HOME": str(self.directory / "farm-home")}
        environment |= {name: str(value) for name, value in (env or {}).items()}
        log = self.directory / f"{arguments[0]}-{next(self._numbers)}.log"
        node = kind([*prefix, program, *arguments], log, environment)
        self.callback(node.stop)
        return node
