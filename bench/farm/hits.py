"""Cache hits a second and their latency against Redis, with few and with many entries stored.

The store is filled by real compiles of one small graph under different tags. That is the worst case for `explain`,
since every stored key is like every other.
"""

import time

import model
import msgpack
from figures import cpu_seconds, p50_p99
from load import Clients, Loop, for_seconds
from support.protocol import chain_request
from support.redis_server import RedisServer

CLIENTS = 16
EXPLAINS = 200


def add_arguments(parser):
    model.add_arguments(parser)
    parser.add_argument("--entries", type=int, nargs="+", default=[1_000, 100_000], help="sizes of the store")
    parser.add_argument("--rate", type=float, default=200, help="the offered load, in requests a second")
    parser.add_argument("--seconds", type=float, default=10, help="of each measurement")


def filler(tag):
    return msgpack.packb(chain_request(steps=["aten.relu.default"], cache_tag=str(tag)))


def timed(action, count):
    latencies = []
    for number in range(count):
        start = time.monotonic()
        action(number)
        latencies.append(time.monotonic() - start)
    return latencies


def measure_hits(coordinator, clients, request, arguments):
    before, cpu = coordinator.status(), cpu_seconds(coordinator.process.pid)
    rate = clients.saturate(for_seconds(request, arguments.seconds), CLIENTS)
    latencies = clients.offer(request, arguments.rate, arguments.seconds)
    after, cpu = coordinator.status(), cpu_seconds(coordinator.process.pid) - cpu
    assert after["compiles"] == before["compiles"], "a request missed"
    print(f"  at saturation:    {rate:.0f} hits/s")
    print(f"  at {arguments.rate:.0f} requests/s: {p50_p99(latencies)}")
    print(f"  coordinator CPU:  {1000 * cpu / (after['hits'] - before['hits']):.2f} ms a hit")


def measure_misses(asker, clients, entries):
    misses = timed(lambda number: clients.compile(filler(f"{entries}-{number}")), EXPLAINS)
    explains = timed(lambda _: asker.ask("CacheQuery", {"verb": "explain"})["explanation"]["nearest"], EXPLAINS)
    print(f"  a small miss:     {p50_p99(misses)}")
    print(f"  explain:          {p50_p99(explains)}")


def run(farm, arguments):
    subject = model.Model(farm, arguments)
    redis = farm.enter_context(RedisServer())
    coordinator = farm.serve("--redis", redis.url, workers=2)
    clients = Clients(Loop(coordinator.url), CLIENTS, subject.traced)
    asker = farm.client(coordinator)
    print(f"artifact: {len(clients.compile(subject.request())['artifact']) / 1024:.0f} KiB")
    filled = 0
    for entries in sorted(arguments.entries):
        clients.saturate(map(filler, range(filled, entries)), CLIENTS)
        filled = entries
        stored = asker.ask("CacheQuery", {"verb": "stats"})["counts"]["entries"]
        print(f"{stored} entries, Redis holds {redis.client.info('memory')['used_memory_human']}")
        measure_hits(coordinator, clients, subject.request(), arguments)
        measure_misses(asker, clients, entries)
