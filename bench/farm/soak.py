"""Many clients compile while workers, a coordinator and Redis are killed and restarted at random.

The clients are fxfarm's own connections. Every artifact must equal, byte for byte, what an undisturbed farm gave. One
coordinator and one worker are spared, so that their memory and descriptors can be watched over the whole run.
"""

import collections
import os
import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import msgpack
from figures import descriptors, resident_mib
from support.protocol import chain_request
from support.redis_server import RedisServer

OPS = ("sin", "relu", "neg", "abs", "exp")
GRAPHS = 100
#: The share of requests under a tag of their own, which must be compiled.
COLD_SHARE = 0.25
#: A client that has heard nothing for this long has lost its request.
PATIENCE_SECONDS = 120
#: What allocators' pools and connections in flux may add, between the second and the last quarter of the run.
MEMORY_GROWTH, MEMORY_SLACK_MIB, DESCRIPTOR_SLACK = 1.1, 4, 8


def add_arguments(parser):
    parser.add_argument("--requests", type=int, default=10_000, help="in all")
    parser.add_argument("--clients", type=int, default=64, help="each with a connection of its own")
    parser.add_argument("--kills", type=int, default=40, help="spread over the run")
    parser.add_argument("--seed", type=int, default=0, help="of the requests and the choice of victims")


def request_for(graph, tag=""):
    steps = [f"aten.{op}.default" for op in random.Random(graph).choices(OPS, k=3)]
    return chain_request(16 + graph, steps, cache_tag=tag)


class Cluster:
    def __init__(self, farm):
        self._farm = farm
        self._redis = farm.enter_context(RedisServer())
        self.spared, self._coordinator = (self._serve() for _ in range(2))
        self.urls = [self._coordinator.url, self.spared.url]
        self.spared_worker, self._worker = (farm.worker(self._coordinator, self.spared) for _ in range(2))

    def _serve(self, **where):
        return self._farm.serve("--redis", self._redis.url, workers=0, **where)

    def kill_and_restart(self, victim):
        if victim == "Redis":
            self._redis.kill()
            self._redis.start()
        elif victim == "coordinator":
            self._coordinator.kill()
            self._coordinator = self._serve(listen=self._coordinator.url)
        else:
            self._worker.kill()
            self._worker = self._farm.worker(self._coordinator, self.spared, wait=False)

    def spared_processes(self):
        """The worker's supervisor replaces its child after some tasks, so that is looked up each time."""
        supervisor = self.spared_worker.process.pid
        with open(f"/proc/{supervisor}/task/{supervisor}/children") as children:
            workers = dict(zip(["worker"], map(int, children.read().split()), strict=False))
        return {"coordinator": self.spared.process.pid, "clients": os.getpid(), **workers}


def ask(connection, request):
    job = connection.start("CompileRequest", msgpack.packb(request))
    try:
        if (answer := job.receive(PATIENCE_SECONDS)) is None:
            raise TimeoutError(f"no answer; the farm waits for {job.waiting_for}")
        return msgpack.unpackb(answer[1])
    finally:
        job.close()


def be_client(connection, work, expected, results):
    for graph, tag in work:
        start = time.monotonic()
        try:
            compiled = ask(connection, request_for(graph, tag))
            verdict = compiled.get("cache", "miss") if compiled["artifact"] == expected[graph] else "WRONG"
        except Exception as error:
            verdict = f"LOST ({error})"
        results.append((verdict, time.monotonic() - start))


def disturb(cluster, clients, results, arguments, choose):
    """Until the clients are done. Gives the kills, and for each spared process its (progress, MiB, descriptors)."""
    kills, samples = collections.Counter(), collections.defaultdict(list)
    while not all(client.done() for client in clients):
        progress = len(results) / arguments.requests
        if kills.total() < int(progress * (arguments.kills + 1)):
            kills[victim := choose(("worker", "coordinator", "Redis"))] += 1
            cluster.kill_and_restart(victim)
        for name, pid in cluster.spared_processes().items():
            try:
                samples[name].append((progress, resident_mib(pid), descriptors(pid)))
            except OSError:
                continue
        time.sleep(0.05)
    return kills, samples


def is_flat(name, samples):
    def usage(lowest, highest):
        """Descriptors dip whenever a coordinator is down, so their peak is what compares."""
        _, mebibytes, counts = zip(*(sample for sample in samples if lowest <= sample[0] <= highest), strict=True)
        return statistics.median(mebibytes), max(counts)

    (early_mib, early_count), (late_mib, late_count) = usage(0.25, 0.5), usage(0.75, 1)
    flat = late_mib <= early_mib * MEMORY_GROWTH + MEMORY_SLACK_MIB and late_count <= early_count + DESCRIPTOR_SLACK
    figures = f"{early_mib:.0f} -> {late_mib:.0f} MiB, {early_count:.0f} -> {late_count:.0f} descriptors"
    print(f"  {name + ':':13}{figures}{'' if flat else '  GROWS'}")
    return flat


def run(farm, arguments):
    import torch  # noqa: F401  (the extension needs its libraries)
    from fxfarm import _runtime

    undisturbed = farm.serve()
    reference = farm.client(undisturbed)
    expected = [reference.compile(request_for(graph))["artifact"] for graph in range(GRAPHS)]
    undisturbed.stop()

    chance, cluster, results = random.Random(arguments.seed), Cluster(farm), []
    tags = (str(number) if chance.random() < COLD_SHARE else "" for number in range(arguments.requests))
    work = iter([(chance.randrange(GRAPHS), tag) for tag in tags])
    connections = [_runtime.Connection.remote(cluster.urls, "") for _ in range(arguments.clients)]
    start = time.monotonic()
    with ThreadPoolExecutor(arguments.clients) as threads:
        clients = [threads.submit(be_client, connection, work, expected, results) for connection in connections]
        kills, samples = disturb(cluster, clients, results, arguments, chance.choice)

    verdicts = collections.Counter(verdict for verdict, _ in results)
    print(f"{len(results)} requests from {arguments.clients} clients in {time.monotonic() - start:.0f} s")
    print(f"  killed:      {dict(kills)}\n  answers:     {dict(verdicts)}")
    print(f"  slowest:     {max(seconds for _, seconds in results):.1f} s")
    all_flat = min(is_flat(name, series) for name, series in samples.items())
    all_right = len(results) == arguments.requests and verdicts.keys() <= {"hit", "miss", "joined", "bypass"}
    print("passed" if all_flat and all_right else "FAILED")
    return 0 if all_flat and all_right else 1
