"""Compiles of a real model a second with one worker and with more, and what an idle farm costs.

The cache is off, so every compile runs every stage and builds every kernel.
"""

import time

import model
from figures import cpu_seconds
from load import Clients, Loop, for_seconds

#: Enough open jobs that no worker waits for the coordinator.
JOBS_A_WORKER = 3


def add_arguments(parser):
    model.add_arguments(parser)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2], help="the counts to compare")
    parser.add_argument("--seconds", type=float, default=15, help="of each measurement")


def run(farm, arguments):
    subject = model.Model(farm, arguments)
    request = subject.request(cache="off")
    first_rate = None
    for count in arguments.workers:
        coordinator = farm.serve(workers=count)
        coordinator.await_workers(count)
        clients = Clients(Loop(coordinator.url), JOBS_A_WORKER * count, subject.traced)
        clients.saturate(iter([request] * count), count)
        rate = clients.saturate(for_seconds(request, arguments.seconds), JOBS_A_WORKER * count)
        first_rate = first_rate or rate

        pids = [coordinator.process.pid, *(worker["pid"] for worker in coordinator.status()["workers"])]
        cpu = cpu_seconds(*pids)
        time.sleep(arguments.seconds)
        idle = (cpu_seconds(*pids) - cpu) / arguments.seconds
        print(f"{count} workers: {rate:.2f} compiles/s ({rate / first_rate:.2f}x); idle: {idle:.2%} of a core")
        coordinator.stop()
