"""One real coordinator with many workers and clients, each on a TCP connection of its own.

The workers do not compile. They replay the answers and the service times that one real worker gave for the same
tasks. The jobs are of a real model, with the cache off.
"""

import itertools
import re
import subprocess
import time

import model
import msgpack
import zmq
from figures import cpu_seconds, p50_p99
from load import HEARTBEAT_SECONDS, NO_FIELDS, Clients, Loop, header_of
from support.farm import PROGRAM


def add_arguments(parser):
    model.add_arguments(parser)
    parser.add_argument("--workers", type=int, default=200, help="replaying workers")
    parser.add_argument("--clients", type=int, default=1000, help="clients, which take turns")
    parser.add_argument("--rate", type=float, default=2100, help="the offered load, in tasks a second")
    parser.add_argument("--seconds", type=float, default=20, help="of the measurement")


class Recorder:
    """Stands in for a coordinator before one real worker, and remembers what it answered and how long it took."""

    def __init__(self, farm):
        self._socket = zmq.Context.instance().socket(zmq.ROUTER)
        self._socket.linger = 0
        url = f"tcp://127.0.0.1:{self._socket.bind_to_random_port('tcp://127.0.0.1')}"
        self._process = subprocess.Popen([PROGRAM, "worker", "--connect", url, "--log-level", "error"])
        farm.callback(self.stop)
        self._numbers = itertools.count(1)
        self.status = msgpack.unpackb(self._receive(lambda kind: kind == "WorkerStatus")[1])
        self.recordings = {}

    def replay(self, kind, body):
        """The answer's type and body, and the seconds."""
        if body not in self.recordings:
            # The first run pays for page faults and for starting LLVM.
            self.recordings[body] = min((self._run(kind, body) for _ in range(2)), key=lambda run: run[2])
        return self.recordings[body]

    def stop(self):
        self._process.terminate()
        self._process.wait()

    def _run(self, kind, body):
        start = time.monotonic()
        self._send(kind, next(self._numbers), body)
        return *self._receive(lambda kind: kind not in ("WorkerStatus", "Hello")), time.monotonic() - start

    def _send(self, kind, job, body):
        self._socket.send_multipart([self._worker, header_of(kind, job), body])

    def _receive(self, wanted):
        while self._socket.poll(60_000):
            self._worker, header, body = self._socket.recv_multipart()
            if (kind := msgpack.unpackb(header)["type"]) == "WorkerStatus":
                self._send("Heartbeat", 0, NO_FIELDS)
            if wanted(kind):
                return kind, body
        raise TimeoutError("the real worker does not answer")


class ReplayingWorker:
    def __init__(self, loop, recorder, number):
        self._loop, self._recorder = loop, recorder
        self._connection = loop.connect(self._receive)
        status = msgpack.packb(recorder.status | {"host": "replay", "pid": number + 1})
        loop.every(HEARTBEAT_SECONDS, lambda: loop.send(self._connection, "WorkerStatus", 0, status))

    def _receive(self, kind, job, body):
        answer, result, seconds = self._recorder.replay(kind, body)
        self._loop.at(time.monotonic() + seconds, lambda: self._loop.send(self._connection, answer, job, result))


def queue_delay(before, after):
    """The bound of the histogram's bucket that holds the 99th percentile."""
    buckets = {
        float(match[1]): count - before.get(name, 0)
        for name, count in after.items()
        if (match := re.fullmatch(r'fxfarm_queue_seconds_bucket\{le="(.*)"\}', name))
    }
    return min(bound for bound, count in buckets.items() if count >= 0.99 * max(buckets.values()))


def run(farm, arguments):
    subject = model.Model(farm, arguments)
    request = subject.request(cache="off")
    coordinator = farm.serve(workers=0)
    loop, recorder = Loop(coordinator.url), Recorder(farm)
    for number in range(arguments.workers):
        ReplayingWorker(loop, recorder, number)
    clients = Clients(loop, arguments.clients, subject.traced)
    while len(coordinator.status()["workers"]) < arguments.workers:
        loop.run_for(HEARTBEAT_SECONDS)
    clients.compile(request)
    start = time.monotonic()
    clients.compile(request)
    alone = time.monotonic() - start
    recorder.stop()
    service = [seconds for _, _, seconds in recorder.recordings.values()]
    print(f"a job is {len(service)} tasks, replayed with recorded service times of {1000 * sum(service):.0f} ms in all")

    before, cpu, start = coordinator.metrics(), cpu_seconds(coordinator.process.pid), time.monotonic()
    latencies = clients.offer(request, arguments.rate / len(service), arguments.seconds)
    elapsed = time.monotonic() - start
    after, cpu = coordinator.metrics(), cpu_seconds(coordinator.process.pid) - cpu
    tasks = after["fxfarm_tasks_total"] - before["fxfarm_tasks_total"]
    print(f"{arguments.workers} replaying workers and {arguments.clients} clients")
    print(f"  tasks:            {tasks / elapsed:.0f} a second, in {len(latencies) / elapsed:.0f} jobs")
    print(f"  scheduling delay: p99 at most {1000 * queue_delay(before, after):g} ms, from queued to sent")
    print(f"  a whole job:      {p50_p99(latencies)}; {1000 * alone:.1f} ms on the idle farm")
    print(f"  coordinator CPU:  {cpu / elapsed:.0%} of a core")
