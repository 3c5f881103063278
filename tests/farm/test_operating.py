"""The command line, configuration, and what an operator watches."""

import json
import os
import re

import msgpack
import pytest
from support import browser
from support.farm import FAULTS_PLUGIN, fxfarm, wait_for
from support.protocol import FailedError, chain_request


def test_every_command_has_help_with_examples():
    commands = re.findall(r"^  (\w+) ", fxfarm("--help").stdout.partition("Commands:")[2], re.MULTILINE)
    assert {"serve", "worker", "status", "stop", "keygen"} <= set(commands)
    subcommands = re.findall(r"^  (\w+) ", fxfarm("cache", "--help").stdout.partition("Commands:")[2], re.MULTILINE)
    assert "export" in subcommands
    for command in ["", *commands, *(f"cache {name}" for name in subcommands)]:
        assert "Examples:\n" in fxfarm(*command.split(), "--help").stdout, command
    assert re.fullmatch(r"fxfarm [\d.]+ \(build \w{40}, protocol 3\)\n", fxfarm("--version").stdout)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["frobnicate"], "frobnicate"),
        (["serve", "--workers", "many"], "--workers"),
        (["serve", "--listen", "farm:7450"], "tcp://HOST:PORT"),
        (["serve", "--max-nodes", "0"], "--max-nodes: it must be from 1"),
        (["serve", "--config", "absent.toml"], "absent.toml"),
        (["worker"], "--connect is required"),
        (["cache", "rm"], "see `fxfarm cache rm --help`"),
        (["worker", "--connect", "ipc:///nowhere", "--roles", "joint,juggler"], 'unknown role "juggler"'),
        (["worker", "--connect", "ipc:///nowhere", "--plugin", "absent.so"], "absent.so"),
    ],
)
def test_wrong_usage_exits_with_2(arguments, cause):
    result = fxfarm(*arguments)
    assert result.returncode == 2
    assert cause in result.stderr


@pytest.mark.parametrize(
    "url",
    [
        "redis://:SEKRET@h",
        "redis://SEKRET@h",
        'rediss+cluster://fx:SEKRET "a@b/,SEKRET@h,i',
        "redis+sentinel://h/main?sentinel_password=SEKRET@SEKRET",
        "redis://:SEKRET@h?password=SEKRET",
        "unix://:SEKRET@/redis.sock",
    ],
)
def test_wrong_usage_repeats_no_password(tmp_path, url):
    (config := tmp_path / "farm.toml").write_text(f"[serve]\nworkers = '{url}'\n[worker]\nconnect = '{url}'\n")
    worker = ("worker", "--connect", "ipc:///nowhere")
    mistakes = [(url,), (*worker, "--redis", url), (*worker, f"--redis={url}"), (*worker, "--roles", url)]
    mistakes += [(*worker, "--key-file", url), ("status", "--url", url), ("cache", "rm", url)]
    mistakes += [("serve", flag, url) for flag in ("--listen", "--http", "--workers", "--cache-size", "--config")]
    mistakes += [(command, "--config", config) for command in ("serve", "worker", "status")]
    results = [fxfarm(*words) for words in mistakes]
    results += [fxfarm("status", env={"FXFARM_URL": url}), fxfarm("serve", env={"FXFARM_WORKERS": url})]
    for result in results:
        assert result.returncode == 2 and "***" in result.stderr and "SEKRET" not in result.stderr, result
    assert "SEKRET" not in fxfarm("doctor", "--url", url).stdout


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


@pytest.mark.parametrize(
    ("command", "mistake", "cause"),
    [
        ("serve", "listen = tcp", "Error while parsing"),
        ("serve", "lissen = 'tcp://127.0.0.1:0'", "has no option --lissen"),
        ("serve", "listen = 'farm:7450'", "tcp://HOST:PORT"),
        ("serve", "workers = 'many'", "--workers"),
        ("serve", "workers = -1", "from 0 to"),
        ("serve", "http = 7451", "is not HOST:PORT"),
        ("serve", "redis = 'cache:6379'", "unknown scheme"),
        ("serve", "cache_size = 'much'", "500M or 4G"),
        ("serve", "limits.nodes = 5", "expected a string"),
        ("worker", "roles = ['joint', 'juggler']", "juggler"),
    ],
)
def test_a_mistake_in_a_config_file_gets_its_line(tmp_path, command, mistake, cause):
    config = tmp_path / "farm.toml"
    config.write_text(f"log_level\u00a0= 'INFO'\r\n[{command}]\r\n{mistake}\r\n", encoding="utf-16")
    result = fxfarm(command, "--config", config)
    assert (result.returncode, result.stderr.partition(":3: ")[0]) == (2, f"fxfarm: {config}")
    assert cause in result.stderr


def test_status_metrics_and_logs_agree(farm):
    coordinator = farm.serve(workers=0)
    assert coordinator.get("/healthz") == (200, "ok\n")
    assert coordinator.get("/readyz") == (503, "no workers\n")
    families = {name.partition("{")[0] for name in coordinator.metrics()}
    assert {f"fxfarm_{name}_total" for name in ("misses", "bypasses", "retries", "store_errors")} <= families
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
    assert [each["name"] for each in described["plugins"]] == ["crash", "gate", "hoard", "overreach"]
    assert "2 compiled, 1 hit, 1 joined" in fxfarm("status", "--url", coordinator.url).stdout

    metrics = coordinator.metrics()
    assert (metrics["fxfarm_hits_total"], metrics["fxfarm_joined_total"], metrics["fxfarm_queue_depth"]) == (1, 1, 0)
    assert metrics['fxfarm_misses_total{reason="cold"}'] == metrics['fxfarm_bypasses_total{reason="off"}'] == 1
    assert metrics['fxfarm_stage_seconds_bucket{stage="codegen",le="+Inf"}'] == 2
    assert len({event["job"] for event in coordinator.events("job done")}) == 4

    worker.process.terminate()
    coordinator.await_workers(0)


def test_the_status_page_in_a_browser(farm, tmp_path):
    coordinator = farm.serve()
    client = farm.client(coordinator)
    for tag in ("", "", "", "<img src=x><script>document.title = 'broken'</script>"):
        key = client.compile(chain_request(cache_tag=tag) | {"label": "<i>step"})["key"]
    with pytest.raises(FailedError):
        client.compile(chain_request(turbo=True))
    shown = browser.shown(coordinator.page, screenshot=tmp_path / "status.png")
    assert "<title>fxfarm status</title>" in shown
    assert not re.search(r'<(script|img|form)|(src|href)="(?!data:)', shown)
    expected = ["<b>50%</b>", "peak 50%", "something in the key differs", "&lt;img src=x&gt;", "unknown option 'turbo'"]
    expected += [f"<td>{key[:12]}</td><td>&lt;i&gt;step", 'height="0.500"><title>50%']
    assert [text for text in (*expected, f":{coordinator.status()['workers'][0]['pid']}<") if text not in shown] == []


def test_a_coordinator_answers_while_it_works_through_a_burst(farm):
    """Otherwise its clients would take it for dead."""
    one_core = ("taskset", "--cpu-list", min(os.sched_getaffinity(0)))
    client = farm.client(farm.serve("--max-nodes", 1, workers=0, prefix=one_core))
    large = msgpack.packb(chain_request(8, ["aten.neg.default"] * 20_000))
    for _ in range(32):
        client.start(large)
    assert client.receive()[0] == "Failed"
    client.send("Hello", {})
    assert "Welcome" in [client.receive()[0] for _ in range(20)]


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
