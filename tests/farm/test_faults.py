"""Real processes are killed, frozen and cut off, and every client still gets eager's result."""

import os
import signal
import time

import pytest
from support import processes
from support.clients import compile_and_check, start_client
from support.farm import FAULTS_PLUGIN, another_build, is_alive, wait_for
from support.hosts import Network, hosts_are_possible, move_to
from support.protocol import FailedError, chain_request

PLUGIN = ("--plugin", FAULTS_PLUGIN)


def slack():
    """The promised delays hold on an idle machine. A crowded one gets more."""
    return 1 + os.getloadavg()[0] / os.cpu_count()


def assert_served(client, since, by="farm"):
    outcome = client.result()
    assert outcome.compiled_by == by
    assert outcome.ended - since < 15 * slack()
    return outcome


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_a_worker_is_lost_in_the_middle_of_a_task(farm, redis_server, gate, fault):
    coordinator = farm.serve("--redis", redis_server.url, workers=0)
    victim = farm.worker(coordinator, *PLUGIN, "--slots", 3)
    with start_client(coordinator, **gate.options) as client:
        gate.await_entrants(1)
        farm.worker(coordinator, *PLUGIN)
        victim.signal(fault)
        since = time.monotonic()
        gate.open()
        assert_served(client, since)
    assert len(set(gate.entrants())) == 2
    assert coordinator.metrics()['fxfarm_retries_total{cause="worker_lost"}'] >= 1


def test_a_frozen_worker_process_is_replaced(farm, gate):
    coordinator = farm.serve(*PLUGIN, workers=1)
    with start_client(coordinator, **gate.options) as client:
        gate.await_entrants(1)
        (frozen,) = gate.entrants()
        os.kill(frozen, signal.SIGSTOP)
        since = time.monotonic()
        gate.open()
        assert_served(client, since)
    assert not is_alive(frozen)


def test_a_killed_coordinator_is_replaced_by_another_on_the_same_redis(farm, redis_server, gate):
    coordinators = [farm.serve("--redis", redis_server.url, workers=0) for _ in range(2)]
    farm.worker(*coordinators, *PLUGIN)
    with start_client(*coordinators, **gate.options) as client:
        gate.await_entrants(1)
        survivor, victim = sorted(coordinators, key=lambda each: each.status()["open_jobs"])
        victim.kill()
        since = time.monotonic()
        gate.open()
        assert_served(client, since)
    assert survivor.status()["compiles"] == 1


def hang_in_a_pass(url, marker):
    """Only the first process to get there hangs."""
    import fxfarm

    def wait(graph):
        if not os.path.exists(marker):
            os.mkdir(marker)
            time.sleep(600)

    with fxfarm.register_pass("post_grad", wait, uuid="waits", name="wait"):
        return compile_and_check(url=url, tracer="client")


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_a_waiter_takes_over_from_a_tracing_client_that_is_lost(farm, redis_server, tmp_path, fault):
    coordinator = farm.serve("--redis", redis_server.url)
    marker = tmp_path / "entered"
    with processes.Process(hang_in_a_pass, coordinator.url, str(marker)) as leader:
        wait_for(marker.exists)
        with processes.Process(hang_in_a_pass, coordinator.url, str(marker)) as waiter:
            wait_for(lambda: coordinator.status()["open_jobs"] == 2)
            os.kill(leader.pid, fault)
            assert_served(waiter, time.monotonic())
    assert coordinator.metrics()["fxfarm_abandoned_jobs_total"] == 1


def compile_twice(url):
    return [compile_and_check(size, url=url, strict=False) for size in (8, 9)]


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_a_dead_farm_costs_a_process_one_short_wait(farm, fault):
    coordinators = [farm.serve(workers=0) for _ in range(2)]
    for coordinator in coordinators:
        coordinator.signal(fault)
    first, second = processes.run(compile_twice, ",".join(each.url for each in coordinators))
    assert (first.compiled_by, second.compiled_by) == ("embedded", "embedded")
    assert coordinators[0].url in first.reason
    assert (len(first.warnings), second.warnings) == (1, [])
    assert first.ended - first.began < 5 * slack()
    assert second.ended - second.began < 3 * slack()


def compile_on(namespace, **options):
    move_to(namespace)
    return compile_and_check(**options)


@pytest.mark.skipif(not hosts_are_possible(), reason="network namespaces need root")
@pytest.mark.parametrize("isolated", ["worker", "coordinator"])
def test_a_network_partition(farm, redis_server, gate, isolated):
    network = farm.enter_context(Network())
    here = {name: network.host() for name in ("client", "coordinator", "spare", "worker")}
    store = ("--redis", f"redis+unix://{redis_server.socket}", "--insecure")
    coordinators = {
        name: farm.serve(*store, workers=0, listen=f"tcp://{here[name].address}:7450", prefix=here[name].prefix)
        for name in ("coordinator", "spare")
    }
    network.cut_off(here["spare"])  # so that the job starts on the other
    worker = farm.worker(*coordinators.values(), *PLUGIN, prefix=here["worker"].prefix, wait=False)
    worker.await_event("connected")
    url = ",".join(each.url for each in coordinators.values())
    with processes.Process(compile_on, here["client"].namespace, url=url, **gate.options) as client:
        gate.await_entrants(1)
        network.heal(here["spare"])
        farm.worker(*coordinators.values(), *PLUGIN, prefix=here["spare"].prefix)
        network.cut_off(here[isolated])
        since = time.monotonic()
        gate.open()
        assert_served(client, since)
    assert len(gate.entrants()) == 2

    network.heal(here[isolated])
    wait_for(lambda: len(coordinators["coordinator"].events("worker joined")) >= 3)


def test_a_worker_of_another_build_gets_no_work(farm, redis_server, tmp_path):
    coordinator = farm.serve("--redis", redis_server.url, workers=0)
    other = farm.worker(coordinator, program=another_build(tmp_path / "fxfarm"))
    same = farm.worker(coordinator)
    assert start_client(coordinator).result().compiled_by == "farm"
    status = coordinator.status()
    assert [worker["tasks_done"] for worker in status["workers_of_other_builds"]] == [0]
    assert status["workers"][0]["tasks_done"] > 0
    warning = other.await_event(event := "coordinator of another build gives no work")
    assert (warning["its_build"], warning["build"]) == (status["build"], status["workers_of_other_builds"][0]["build"])
    assert (len(other.events(event)), same.events(event)) == (1, [])


def test_a_graph_that_crashes_workers_fails_alone(farm):
    coordinator = farm.serve(*PLUGIN)
    poisoned = farm.client(coordinator)
    poisoned.start(chain_request(farm_passes=["crash"]))
    coordinator.await_event("worker process died")
    innocent = farm.client(coordinator)
    innocent.start(chain_request())
    kind, _, body = poisoned.receive()
    assert kind == "Failed"
    assert "this graph crashed or hung 3 workers" in body["message"]
    assert innocent.receive()[0] == "Compiled"
    assert len(coordinator.events("worker process died")) == 3


def test_a_stuck_task_goes_elsewhere_and_its_worker_is_replaced(farm, gate):
    coordinator = farm.serve(*PLUGIN, "--max-task-seconds", 1, workers=3)
    coordinator.await_workers(3)
    with pytest.raises(FailedError, match="ran for more than 1 s"):
        farm.client(coordinator).compile(chain_request(**gate.options))
    stuck = set(gate.entrants())
    assert len(stuck) == 3
    wait_for(lambda: not any(map(is_alive, stuck)))
    wait_for(lambda: len({worker["pid"] for worker in coordinator.status()["workers"]} - stuck) == 3)


def test_sigterm_lets_open_work_finish(farm, gate):
    coordinator = farm.serve(*PLUGIN, workers=0)
    leaving = farm.worker(coordinator, *PLUGIN)
    client = farm.client(coordinator)
    job = client.start(chain_request(**gate.options))
    gate.await_entrants(1)
    farm.worker(coordinator, *PLUGIN)
    for node in (leaving, coordinator):
        node.process.terminate()
    wait_for(lambda: client.send("Heartbeat", {}, job) or coordinator.status()["workers"][0]["draining"])
    wait_for(lambda: coordinator.get("/readyz") == (503, "draining\n"))
    late = client.start(chain_request())
    assert client.receive()[:2] == ("Draining", late)

    gate.open()
    assert client.receive()[:2] == ("Compiled", job)
    assert len(gate.entrants()) == 1
    assert (leaving.process.wait(60), coordinator.process.wait(60)) == (0, 0)
