"""The command line, configuration, and what an operator watches."""

import json
import re

import pytest
from support.farm import FAULTS_PLUGIN, fxfarm, wait_for
from support.protocol import FailedError, chain_request


def test_every_command_has_help_with_examples():
    commands = re.findall(r"^  (\w+) ", fxfarm("--help").stdout.partition("Commands:")[2], re.MULTILINE)
    assert {"serve", "worker", "status", "stop", "keygen"} <= set(commands)
    for command in commands:
        assert "Examples:\n" in fxfarm(command, "--help").stdout, command
    assert re.fullmatch(r"fxfarm [\d.]+ \(build \w{40}, protocol 1\)\n", fxfarm("--version").stdout)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["frobnicate"], "frobnicate"),
        (["serve", "--workers", "many"], "--workers"),
        (["serve", "--listen", "farm:7450"], "tcp://HOST:PORT"),
        (["serve", "--max-nodes", "0"], "--max-nodes must be from 1"),
        (["serve", "--config", "absent.toml"], "absent.toml"),
        (["worker"], "--connect is required"),
        (["worker", "--connect", "ipc:///nowhere", "--roles", "joint,juggler"], 'unknown role "juggler"'),
        (["worker", "--connect", "ipc:///nowhere", "--plugin", "absent.so"], "absent.so"),
    ],
)
def test_wrong_usage_exits_with_2(arguments, cause):
    result = fxfarm(*arguments)
    assert result.returncode == 2
    assert cause in result.stderr


def test_a_port_in_use_and_a_farm_that_is_gone_exit_with_1(farm):
    coordinator = farm.serve(workers=0)
    second = fxfarm("serve", "--listen", coordinator.url)
    assert (second.returncode, "in use" in second.stderr) == (1, True)
    coordinator.stop()
    gone = fxfarm("status", "--url", coordinator.url)
    assert (gone.returncode, coordinator.url in gone.stderr) == (1, True)


def test_flags_beat_variables_which_beat_the_file(farm, tmp_path):
    config = tmp_path / "réglages de la ferme.toml"
    lines = ["\ufeffmax_nodes = 1", "[serve]", "max-nodes = 3 ", "[worker]", "roles = ['joint', 'fusion']"]
    config.write_bytes("\r\n".join(lines).encode())

    def limit(*arguments, **env):
        with pytest.raises(FailedError) as failure:
            farm.client(farm.serve("--config", config, *arguments, workers=0, env=env)).compile(
                chain_request(8, ["aten.neg.default"] * 9)
            )
        return int(re.search(r"limit is (\d+)", failure.value.message)[1])

    assert [limit(), limit(FXFARM_MAX_NODES=4), limit("--max-nodes", 5, FXFARM_MAX_NODES=4)] == [3, 4, 5]
    assert "has no option --max-nodes" in fxfarm("worker", "--config", config).stderr

    config.write_text("\n".join(lines[1:]))
    coordinator = farm.serve(workers=0)
    farm.worker(coordinator, env={"FXFARM_CONFIG": config})
    assert coordinator.status()["workers"][0]["roles"] == ["joint", "fusion"]
    config.write_text("workers = 1\nlisten = tcp\n")
    assert f"{config}:2: " in fxfarm("serve", "--config", config).stderr


def test_status_metrics_and_logs_agree(farm):
    coordinator = farm.serve(workers=0)
    assert coordinator.get("/healthz") == (200, "ok\n")
    assert coordinator.get("/readyz") == (503, "no workers\n")
    client = farm.client(coordinator)
    client.start(chain_request())
    wait_for(lambda: coordinator.metrics()["fxfarm_queue_depth"] == 1)
    client.start(chain_request())
    wait_for(lambda: coordinator.status()["open_jobs"] == 2)
    worker = farm.worker(coordinator, "--plugin", FAULTS_PLUGIN)
    assert [client.receive()[0] for _ in range(2)] == ["Compiled"] * 2
    client.compile(chain_request())
    client.compile(chain_request(cache="off"))
    assert coordinator.get("/readyz")[0] == 200

    status = json.loads(fxfarm("status", "--json", env={"FXFARM_URL": coordinator.url}).stdout)
    assert (status["compiles"], status["hits"], status["joined"]) == (2, 1, 1)
    (described,) = status["workers"]
    assert (described["build"], described["free_slots"], len(described["roles"])) == (status["build"], 1, 7)
    assert [each["name"] for each in described["plugins"]] == ["crash", "gate"]
    assert "2 compiled, 1 hit, 1 joined" in fxfarm("status", "--url", coordinator.url).stdout

    metrics = coordinator.metrics()
    assert (metrics["fxfarm_hits_total"], metrics["fxfarm_joined_total"], metrics["fxfarm_queue_depth"]) == (1, 1, 0)
    for family in ("misses", "bypasses"):
        assert [value for name, value in metrics.items() if name.startswith(f"fxfarm_{family}_total{{reason=")] == [1]
    assert metrics['fxfarm_stage_seconds_bucket{stage="codegen",le="+Inf"}'] == 2
    assert len({event["job"] for event in coordinator.events("job done")}) == 4

    worker.process.terminate()
    coordinator.await_workers(0)


def test_one_clients_flood_does_not_starve_another(farm):
    coordinator = farm.serve("--max-client-jobs", 12, workers=0)
    flooder, modest = farm.client(coordinator), farm.client(coordinator)
    for size in range(1, 16):
        flooder.start(chain_request(size, ["aten.neg.default"]))
    assert [flooder.receive()[0] for _ in range(3)] == ["Retry"] * 3
    wait_for(lambda: coordinator.status()["queued_tasks"] == 12)
    modest.start(chain_request(99))
    wait_for(lambda: coordinator.status()["queued_tasks"] == 13)
    farm.worker(coordinator, wait=False)
    key = modest.receive()[2]["key"]
    assert [event["key"] for event in coordinator.events("job done")].index(key) < 4


def test_work_that_nobody_waits_for_is_cancelled(farm):
    coordinator = farm.serve(workers=0)
    client = farm.client(coordinator)
    client.start(chain_request())
    wait_for(lambda: coordinator.status()["queued_tasks"] == 1)
    client.socket.close()
    wait_for(lambda: coordinator.status()["open_jobs"] == 0)
    assert coordinator.metrics()["fxfarm_tasks_cancelled_total"] == 1
