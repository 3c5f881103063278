"""Hosts that have little of something: cores, memory, instructions or disk."""

import os
import re
import resource
import subprocess
from pathlib import Path

import pytest
from support import processes
from support.clients import compile_and_check
from support.farm import FAULTS_PLUGIN, PROGRAM, Farm, fxfarm, is_alive, wait_for
from support.hosts import hosts_are_possible, mount_privately
from support.protocol import FailedError, chain_request

needs_namespaces = pytest.mark.skipif(not hosts_are_possible(), reason="mount namespaces need root")
needs_x86 = pytest.mark.skipif(os.uname().machine != "x86_64", reason="about x86's levels")
PLUGIN = ("--plugin", FAULTS_PLUGIN)


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("FXFARM_HOME", str(tmp_path / "home"))
    yield tmp_path / "home"
    assert fxfarm("stop").returncode == 0


def pretend_limits(cores=64, mib=1 << 20):
    """Hides the real cgroups from this thread and its children, behind plain files that hold these limits."""
    mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    mount_privately("-t", "tmpfs", "none", "/sys/fs/cgroup")
    files = {"cpu.max": f"{cores}000 1000", "memory.max": mib << 20}
    files |= {"cpu.cfs_quota_us": f"{cores}000", "cpu.cfs_period_us": 1000, "memory.limit_in_bytes": mib << 20}
    for _, place, kind, *_ in mounts:
        if kind.startswith("cgroup") and place.startswith("/sys/fs/cgroup"):
            os.makedirs(place, exist_ok=True)
            for name, value in files.items():
                Path(place, name).write_text(f"{value}\n")


def children_of_a_default_farm(directory, **limits):
    pretend_limits(**limits)
    with Farm(directory) as farm:
        coordinator = farm.serve(workers=None)
        wait_for(lambda: coordinator.status()["workers"])
        return len(Path(f"/proc/{coordinator.process.pid}/task/{coordinator.process.pid}/children").read_text().split())


@needs_namespaces
@pytest.mark.parametrize("limits", [{"cores": 1}, {"mib": 900}], ids=["cpu", "memory"])
def test_a_cgroup_decides_the_number_of_workers(tmp_path, limits):
    assert processes.run(children_of_a_default_farm, tmp_path, **limits) == 1


def hoard(mib):
    return chain_request(farm_passes=["hoard"], cache_tag=str(mib))


def outgrow_a_cgroup(directory):
    with Farm(directory) as farm:
        coordinator = farm.serve(workers=0)
        pretend_limits(mib=200)
        farm.worker(coordinator, *PLUGIN)
        client = farm.client(coordinator)
        client.compile(hoard(80))
        with pytest.raises(FailedError, match=r"limit: this graph needs more memory .* 200 MiB that its cgroup allows"):
            client.compile(hoard(1000))
        client.compile(chain_request())
        assert coordinator.metrics()['fxfarm_retries_total{cause="memory"}'] == 2


@needs_namespaces
def test_a_graph_that_outgrows_its_cgroup_fails_alone_and_says_why(tmp_path):
    processes.run(outgrow_a_cgroup, tmp_path)


def test_a_failed_allocation_is_named(farm):
    client = farm.client(farm.serve(*PLUGIN))
    with pytest.raises(FailedError, match="limit: this graph needs more memory"):
        client.compile(chain_request(farm_passes=["overreach"]))
    client.compile(chain_request())


def test_a_task_goes_on_to_a_worker_with_more_memory(farm):
    coordinator = farm.serve(workers=0)
    tight = farm.worker(coordinator, *PLUGIN, prefix=("prlimit", f"--data={300 << 20}"))
    farm.worker(coordinator, *PLUGIN)
    farm.client(coordinator).compile(hoard(320))
    assert "300 MiB that `ulimit -d` allows" in coordinator.await_event("task is tried again")["cause"]
    assert tight.process.poll() is None


def limits_of_the_embedded_farm(limit=None):
    import msgpack
    import torch  # noqa: F401
    from fxfarm import _runtime

    if limit:
        resource.setrlimit(resource.RLIMIT_AS, limit)
    connection = _runtime.Connection.embedded(str(PROGRAM), _runtime.default_home(), [])
    pid = msgpack.unpackb(connection.start("StatusRequest", msgpack.packb({})).receive(120)[1])["pid"]
    return pid, resource.prlimit(pid, resource.RLIMIT_AS)


def test_the_embedded_farm_keeps_no_clients_ulimit_for_another(home):
    unlimited, tight = resource.getrlimit(resource.RLIMIT_AS)[1], 1 << 40
    hard, soft, plain = (
        processes.run(limits_of_the_embedded_farm, limit) for limit in ((tight, tight), (tight, unlimited), None)
    )
    assert hard[1] == (tight, tight)
    assert soft == plain
    assert plain[1] == (unlimited, unlimited)
    fxfarm("stop")
    wait_for(lambda: not is_alive(hard[0]) and not is_alive(plain[0]))


@pytest.mark.parametrize("command", ["embedded", "serve", "worker"])
def test_a_bad_number_in_any_variable_is_named(command, tmp_path):
    options = re.split(r"\n +(?=-)", fxfarm(command, "--help").stdout)
    numeric = [each for each in options if re.match(r"\S+ INT|--cache-size|--cache-expiry|--lease-deadline", each)]
    variables = [re.search(r"\[(FXFARM_\w+)\]", each)[1] for each in numeric]
    assert variables
    for variable in variables:
        for value in ["-1", "many", "9" * 30] + ["0"] * (variable != "FXFARM_WORKERS"):
            # Were the value accepted, the bad config or the missing argument would be the error.
            failed = fxfarm(command, env={variable: value, "FXFARM_CONFIG": tmp_path / "absent"})
            assert (failed.returncode, f"fxfarm: {variable}: " in failed.stderr) == (2, True), (variable, value)


def test_a_client_and_the_doctor_name_a_bad_variable(home):
    outcome = processes.run(compile_and_check, strict=False, compiler="native", env={"FXFARM_IDLE_SECONDS": 0})
    assert outcome.compiled_by == "eager"
    assert "FXFARM_IDLE_SECONDS: --idle-seconds: it must be from 1 to" in outcome.warnings[0]
    assert fxfarm("doctor", "--no-python", env={"FXFARM_SOCKET_DIR": ""}).returncode == 0
    for value in ("0", "010"):
        assert "FXFARM_IDLE_SECONDS" in fxfarm("doctor", "--no-python", env={"FXFARM_IDLE_SECONDS": value}).stdout


def target_under(**variables):
    return re.search(r"compiles for ([\w-]+)|FAIL.*", fxfarm("doctor", "--no-python", env=variables).stdout)[0]


@needs_x86
def test_the_target_follows_the_cpu_and_pytorchs_switch(home):
    best = target_under(ATEN_CPU_CAPABILITY="")
    at_most_v3 = best.replace("v4", "v3")
    assert target_under(ATEN_CPU_CAPABILITY="avx512") == best
    assert target_under(ATEN_CPU_CAPABILITY="avx2") == at_most_v3
    assert target_under(ATEN_CPU_CAPABILITY="default").endswith("v2")
    # glibc hides these features, as a hypervisor would.
    assert target_under(GLIBC_TUNABLES="glibc.cpu.hwcaps=-AVX512VL") == at_most_v3
    assert target_under(GLIBC_TUNABLES="glibc.cpu.hwcaps=-MOVBE", ATEN_CPU_CAPABILITY="avx2").endswith("v2")


@needs_x86
def test_a_cpu_below_v2_runs_eagerly():
    old_cpu = {"GLIBC_TUNABLES": "glibc.cpu.hwcaps=-SSE4_2"}
    outcome = processes.run(compile_and_check, strict=False, compiler="native", env=old_cpu, new_interpreter=True)
    assert (outcome.compiled_by, "below x86-64-v2" in outcome.reason) == ("eager", True)


def test_failures_are_limited_in_bytes(home):
    (home / "failures").mkdir(parents=True)
    for age, name in enumerate(["new.fxreq", "old.fxreq", ".draft", "oldest.fxreq"]):
        with open(home / "failures" / name, "wb") as file:
            file.truncate(100 << 20)
        os.utime(file.name, (1000 - age, 1000 - age))
    (warning,) = processes.run(compile_and_check, strict=False, compiler="native", env={"FXFARM_MAX_NODES": 1}).warnings
    saved = Path(re.search(r"fxfarm compile (\S+)`", warning)[1])
    assert {file.name for file in saved.parent.iterdir()} == {saved.name, "new.fxreq", "old.fxreq"}


def work_on_a_full_disk(disk):
    mount_privately("-t", "tmpfs", "-o", "size=4k", "none", disk)
    (disk / "filler").write_bytes(bytes(4096))
    os.environ.update(FXFARM_HOME=str(disk / "home"), FXFARM_MAX_NODES="1")
    folders = {"report_dir": disk / "reports", "request_dir": disk / "requests"}
    try:
        assert compile_and_check(strict=False, compiler="native", **folders).compiled_by == "eager"
        fxfarm("stop")
        del os.environ["FXFARM_MAX_NODES"]
        outcome = compile_and_check(**folders)
    finally:
        fxfarm("stop")
    assert (outcome.compiled_by, "No space left" in outcome.reason) == ("embedded", True)
    assert "No space left" in fxfarm("keygen", disk / "keys").stderr
    return {file.name for file in disk.rglob("*") if file.is_file()}


@needs_namespaces
def test_a_full_disk_is_left_without_empty_files(tmp_path):
    assert processes.run(work_on_a_full_disk, tmp_path) <= {"filler", "farm.log", "lock"}


def test_output_that_cannot_be_written_is_an_error():
    with open("/dev/full", "w") as full:
        failed = subprocess.run([PROGRAM, "passes"], stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert (failed.returncode, "No space left" in failed.stderr) == (1, True)
