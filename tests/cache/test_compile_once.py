"""Many clients ask for one cold graph at once."""

import contextlib
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import processes
from support.cache_stores import await_question, finish, outcome, request_with_passes
from support.farm import wait_for
from support.gated_pass import Gate

CLIENTS = 16


def compile_behind_gate(directory, url):
    import fxfarm
    import torch

    x = torch.randn(8, 8)
    with fxfarm.register_pass("joint", Gate(directory), uuid="gate", name="gate"):
        result = torch.compile(lambda x: x.sin() * 2, backend="fxfarm", options={"url": url})(x)
    torch.testing.assert_close(result, x.sin() * 2)
    return fxfarm.reports()[-1]


@pytest.mark.parametrize("holder_is_killed", [False, True])
def test_sixteen_processes_on_two_coordinators(farm, store, tmp_path, holder_is_killed):
    coordinators = [farm.serve(*store.arguments) for _ in range(2)]
    gate = Gate(tmp_path)
    with contextlib.ExitStack() as stack:
        started = (processes.Process(compile_behind_gate, tmp_path, coordinators[i % 2].url) for i in range(CLIENTS))
        clients = {client.pid: stack.enter_context(client) for client in started}
        wait_for(lambda: sum(each.status()["open_jobs"] for each in coordinators) == CLIENTS, processes.TIMEOUT)
        [holder] = wait_for(gate.holders)
        if holder_is_killed:
            clients.pop(holder).kill()
            wait_for(lambda: len(gate.holders()) == 2)
        gate.open()
        reports = [client.result() for client in clients.values()]

    assert len(gate.holders()) == 1 + holder_is_killed
    assert sorted(report.cache for report in reports) == ["joined"] * (len(reports) - 1) + ["miss"]
    assert [(report.cache, report.kernels_built) for report in reports if report.tracer or report.kernels_built] == [
        ("miss", 1)
    ]
    assert sum(each.metrics().get("fxfarm_kernels_built_total", 0) for each in coordinators) == 1


def test_a_waiter_holds_no_worker(farm):
    coordinator = farm.serve(workers=1)
    holder, waiter, other = (farm.client(coordinator) for _ in range(3))
    await_question(holder, request_with_passes("a"))
    waiter.start(request_with_passes("a"))
    assert outcome(other.compile(request_with_passes(size=5))) == "miss"


def test_a_lease_outlives_its_first_term_while_the_holder_works(farm, store):
    holder, waiter = (farm.client(farm.serve(*store.arguments)) for _ in range(2))
    job = await_question(holder, request_with_passes("a"))
    waiter.start(request_with_passes("a"))
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(finish, waiter)
        with pytest.raises(TimeoutError):
            holder.receive(timeout=6.5)
        holder.send("PassesDone", {}, job)
        assert outcome(finish(holder)[0]) == "miss"
        compiled, asked = waiting.result()
    assert (outcome(compiled), asked) == ("joined", False)


@pytest.mark.parametrize("fate", ["fails", "is interrupted", "goes silent", "loses its coordinator", "overruns"])
def test_a_waiter_on_another_coordinator_takes_over(farm, redis, fate):
    first = farm.serve("--redis", redis.url, *(["--lease-deadline", "1s"] if fate == "overruns" else []))
    holder, waiter = farm.client(first), farm.client(farm.serve("--redis", redis.url))
    job = await_question(holder, request_with_passes("a"))
    waiter.start(request_with_passes("a"))
    start = time.monotonic()
    if fate in ("fails", "is interrupted"):
        holder.send("Failed", {"kind": "pass" if fate == "fails" else "cancelled", "message": "mine"}, job)
    elif fate == "loses its coordinator":
        first.signal(signal.SIGKILL)
    compiled, asked = finish(waiter)
    assert (outcome(compiled), asked) == ("miss", True)
    assert time.monotonic() - start < 60  # Far less than the deadline, which would also free it.
    if fate == "overruns":
        holder.send("PassesDone", {}, job)
        assert finish(holder)[0]["artifact"] == compiled["artifact"]
