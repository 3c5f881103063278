"""The farm that starts on demand."""

import json
import os
import shutil
import signal

import msgpack
import pytest
from support import processes
from support.clients import compile_and_check
from support.farm import FAULTS_PLUGIN, PROGRAM, another_build, fxfarm, is_alive, wait_for


@pytest.fixture
def home(tmp_path, monkeypatch):
    """Too long to hold a unix socket."""
    path = tmp_path / ("a long home, à la française " * 5)
    monkeypatch.setenv("FXFARM_HOME", str(path))
    yield path
    assert fxfarm("stop").returncode == 0


def ask_status(program=PROGRAM, barrier=None):
    import torch  # noqa: F401
    from fxfarm import _runtime

    if barrier:
        barrier.wait()
    connection = _runtime.Connection.embedded(str(program), _runtime.default_home(), [])
    return msgpack.unpackb(connection.start("StatusRequest", msgpack.packb({})).receive(120)[1])


def farm_pids():
    status = wait_for(lambda: (status := json.loads(fxfarm("status", "--json").stdout))["workers"] and status)
    return [status["pid"], *(worker["pid"] for worker in status["workers"])]


def test_eight_processes_that_start_at_once_share_one_farm(home):
    barrier = processes.forked.Barrier(8)
    starters = [processes.Process(ask_status, barrier=barrier) for _ in range(8)]
    assert len({starter.result()["pid"] for starter in starters}) == 1
    assert (home / "farm.log").read_text().count('"listening"') == 1


def test_two_builds_do_not_share_a_farm_and_stop_ends_both(home, tmp_path):
    ours, theirs = (processes.run(ask_status, program) for program in (PROGRAM, another_build(tmp_path / "fxfarm")))
    assert ours["build"] != theirs["build"]
    pids = [*farm_pids(), theirs["pid"]]
    assert pids[0] == ours["pid"]
    assert "Stopped" in fxfarm("stop").stdout
    wait_for(lambda: not any(map(is_alive, pids)))
    assert fxfarm("status").returncode == 1


def compile_around_a_fork():
    compile_and_check(8)
    if (child := os.fork()) == 0:
        try:
            os._exit(compile_and_check(9).compiled_by != "embedded")
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1], compile_and_check(9).cache


def test_a_forked_child_and_its_parent_both_carry_on(home):
    assert processes.run(compile_around_a_fork) == (0, "hit")


def test_a_farm_that_is_killed_during_a_compile_is_started_again(home, gate):
    with processes.Process(compile_and_check, plugins=str(FAULTS_PLUGIN), **gate.options) as client:
        (worker,) = gate.await_entrants(1)
        os.kill(farm_pids()[0], signal.SIGKILL)
        wait_for(lambda: not is_alive(worker))
        gate.open()
        assert client.result().compiled_by == "embedded"


@pytest.mark.parametrize("cause", ["idle", "home deleted"])
def test_it_exits_by_itself(home, cause):
    pid = processes.run(ask_status, env={"FXFARM_IDLE_SECONDS": 1} if cause == "idle" else {})["pid"]
    if cause == "home deleted":
        shutil.rmtree(home)
    wait_for(lambda: not is_alive(pid))


def test_limits_come_from_variables(home):
    with pytest.raises(Exception, match="the farm's limit is 1 "):
        processes.run(compile_and_check, env={"FXFARM_MAX_NODES": 1})


def test_it_compiles_without_a_home(home):
    home.touch()
    outcome = processes.run(compile_and_check)
    assert (outcome.compiled_by, outcome.cache, len(outcome.warnings)) == ("embedded", "bypass", 1)
    assert str(home) in outcome.reason
    assert "Stopped" in fxfarm("stop").stdout


def test_a_plug_in_that_cannot_load_is_named(home, tmp_path):
    (tmp_path / "junk.so").write_text("not a library")
    with pytest.raises(Exception, match=r"junk\.so"):
        processes.run(compile_and_check, plugins=str(tmp_path / "junk.so"))
