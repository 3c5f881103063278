"""Many connections to a coordinator from one thread, and the load that they put on it."""

import heapq
import itertools
import random
import time

import msgpack
import zmq

HEARTBEAT_SECONDS = 1

NO_FIELDS = msgpack.packb({})


def header_of(kind, job):
    return msgpack.packb({"version": 3, "type": kind, "job": job})


class Loop:
    """Timers, and connections. All share one ROUTER socket, so that a poll costs the same for any number of them."""

    def __init__(self, url):
        self._url = url
        self._socket = zmq.Context.instance().socket(zmq.ROUTER)
        self._socket.linger = self._socket.sndhwm = self._socket.rcvhwm = 0
        self._handlers = {}
        self._timers = []
        self._order = itertools.count()

    def connect(self, handler):
        """`handler(type, job, body)` gets all messages but heartbeats, their bodies still packed."""
        name = b"c%d" % len(self._handlers)
        self._handlers[name] = handler
        self._socket.setsockopt(zmq.CONNECT_ROUTING_ID, name)
        self._socket.connect(self._url)
        return name

    def send(self, connection, kind, job, body):
        self._socket.send_multipart([connection, header_of(kind, job), body])

    def at(self, moment, action):
        heapq.heappush(self._timers, (moment, next(self._order), action))

    def every(self, seconds, action):
        def repeat():
            action()
            self.at(time.monotonic() + seconds, repeat)

        self.at(time.monotonic() + random.uniform(0, seconds), repeat)

    def run_until(self, done):
        while not done():
            while self._timers and self._timers[0][0] <= time.monotonic():
                heapq.heappop(self._timers)[2]()
            pause = self._timers[0][0] - time.monotonic() if self._timers else HEARTBEAT_SECONDS
            if self._socket.poll(max(1, 1000 * min(pause, 0.05))):
                connection, header, body = self._socket.recv_multipart()
                header = msgpack.unpackb(header)
                if header["type"] != "Heartbeat":
                    self._handlers[connection](header["type"], header.get("job", 0), body)

    def run_for(self, seconds):
        end = time.monotonic() + seconds
        self.run_until(lambda: time.monotonic() >= end)


class Clients:
    """Each has a connection of its own, and they take turns. A job that does not end in `Compiled` raises."""

    def __init__(self, loop, count, traced=None):
        self._loop = loop
        self._traced = traced
        self._turns = itertools.cycle([loop.connect(self._receive) for _ in range(count)])
        self._numbers = itertools.count(1)
        self._open = {}
        loop.every(HEARTBEAT_SECONDS, self._beat)

    def start(self, request, then):
        job, connection = next(self._numbers), next(self._turns)
        self._open[job] = (connection, request, then)
        self._loop.send(connection, "CompileRequest", job, request)

    def compile(self, request):
        answers = []
        self.start(request, answers.append)
        self._finish()
        return msgpack.unpackb(answers[0])

    def saturate(self, requests, in_flight):
        """Keeps so many jobs open until the iterator ends. Gives the jobs that end in a second."""
        count = itertools.count()

        def start_next(_=None):
            if (request := next(requests, None)) is not None:
                next(count)
                self.start(request, start_next)

        start = time.monotonic()
        for _ in range(in_flight):
            start_next()
        self._finish()
        return next(count) / (time.monotonic() - start)

    def offer(self, request, rate, seconds):
        """Poisson arrivals, whatever the farm does. Gives each latency, from the time at which the job was due."""
        latencies = []

        def arrive(due):
            self.start(request, lambda _: latencies.append(time.monotonic() - due))
            if (later := due + random.expovariate(rate)) < end:
                self._loop.at(later, lambda: arrive(later))

        end = time.monotonic() + seconds
        arrive(time.monotonic())
        self._loop.run_for(seconds + 0.01)
        self._finish()
        return latencies

    def _finish(self):
        self._loop.run_until(lambda: not self._open)

    def _beat(self):
        for job, (connection, _, _) in self._open.items():
            self._loop.send(connection, "Heartbeat", job, NO_FIELDS)

    def _receive(self, kind, job, body):
        if kind == "Trace":
            self._loop.send(self._open[job][0], "Traced", job, self._traced)
        elif kind == "Compiled":
            self._open.pop(job)[2](body)
        else:
            raise RuntimeError(f"{kind}: {msgpack.unpackb(body)}")


def for_seconds(request, seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        yield request
