"""One process compiles a program and the next a variant of it, in both orders. Every result is compared with eager."""

import pytest
from support import cache_pairs, processes
from support.cache_pairs import CASES
from support.cache_stores import embedded_home
from support.farm import Farm, fxfarm
from support.redis_server import RedisServer

A, B = False, True


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """For each store, the outcomes of the first variant, of the second, and of the first again after a restart."""
    directory = tmp_path_factory.mktemp("pairs")
    with RedisServer() as redis, Farm(directory) as farm, embedded_home(directory / "home") as env:
        coordinator = farm.serve("--redis", redis.url)
        embedded, remote = {}, {"url": coordinator.url}
        [embedded_a] = processes.run(cache_pairs.run_all, A, embedded, env=env)
        embedded_b, remote_b = processes.run(cache_pairs.run_all, B, embedded, remote, env=env)

        assert fxfarm("stop", env=env).returncode == 0
        coordinator.stop()
        remote = {"url": farm.serve("--redis", redis.url).url}
        embedded_again, remote_a = processes.run(cache_pairs.run_all, A, embedded, remote, env=env)
        [remote_again] = processes.run(cache_pairs.run_all, B, remote, env=env)
    return {"embedded": (embedded_a, embedded_b, embedded_again), "redis": (remote_b, remote_a, remote_again)}


@pytest.mark.parametrize("store", ["embedded", "redis"])
@pytest.mark.parametrize("name", CASES)
def test_pair(runs, name, store):
    case = CASES[name]
    first, second, again = outcomes = [run[name] for run in runs[store]]
    for reports in outcomes:
        assert isinstance(reports, list), reports
        assert len(reports) == case.graphs

    assert first[-1].cache == "miss"
    assert second[-1].cache == ("hit" if case.same else "miss")
    assert case.same or second[-1].reason
    assert [(report.cache, report.key) for report in again] == [("hit", report.key) for report in first]
    assert (again[-1].tracer, again[-1].kernels_built) == ("client" if case.opaque else None, 0)
