"""The manual's examples, as they stand but for the names of hosts. Those on passes are in tests/passes."""

import glob
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import fxfarm
import msgpack
import pytest
import torch
from support import processes
from support.farm import Coordinator, Node
from support.farm import fxfarm as run_command
from support.manual import ROOT, blocks, commands
from support.redis_server import RedisServer

OPERATIONS = "docs/operations.md"


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors_of(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_resolves():
    broken = []
    for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]:
        for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose_of(page))):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.relative_to(ROOT)}: {link}")
    assert not broken, "\n".join(broken)


def test_the_commands_for_secrets_also_work_where_those_exist():
    manifest, *pages = (
        set(re.findall(r"kubectl create secret .*", (ROOT / name).read_text()))
        for name in ("docker/kubernetes.yaml", "CHANGELOG.md", "docs/containers.md")
    )
    assert all(line.endswith(" --dry-run=client -o yaml | kubectl apply -f -") for line in manifest)
    assert all(page and page <= manifest for page in pages)


def run_code(code, folder):
    """From a file, since `aot_compile` reads a function's source."""
    os.chdir(folder)
    (folder / "example.py").write_text(code)
    runpy.run_path("example.py", run_name="__main__")
    return [report.compiled_by for report in fxfarm.reports()]


@pytest.mark.parametrize("page", ["options", "reports", "ahead-of-time", "passes", "pass-caching", "hints"])
def test_python_examples(page, tmp_path):
    for code in blocks(f"docs/{page}.md", "python"):
        assert set(processes.run(run_code, code, tmp_path)) == {"embedded"}


def test_the_example_with_inductor(tmp_path):
    assert processes.run(run_code, blocks("docs/inductor.md", "python")[0], tmp_path) == ["inductor"]


def test_the_readmes_line():
    scope = {"torch": torch, "model": torch.nn.Softsign()}
    exec(blocks("README.md", "python")[0], scope)
    assert scope["model"](torch.ones(())) == 0.5
    assert fxfarm.reports()[-1].compiled_by == "embedded"


@pytest.mark.parametrize("flags", [[], ["--farm"]], ids=str)
def test_the_demo(flags):
    output = subprocess.check_output([sys.executable, ROOT / "examples/demo.py", *flags], text=True)
    rows = re.findall(r" (miss|hit|joined) +(embedded|farm) .* (\S+)$", output, re.MULTILINE)
    assert [cache for cache, _, _ in rows].count("miss") == 1 < len(rows)
    assert output.count(" ran ") == 1
    assert {by for _, by, _ in rows} == {"farm" if flags else "embedded"}
    assert all(float(error) < 1e-4 for _, _, error in rows)


def test_the_smallest_request(farm):
    client = farm.client(farm.serve())
    exec(blocks("docs/internals/protocol.md", "python")[0], {"dealer": client.socket, "msgpack": msgpack})
    assert client.receive()[:2] == ("Compiled", 1)


def compile_sine(size=8):
    torch.testing.assert_close(torch.compile(torch.sin, backend="fxfarm")(torch.zeros(size)), torch.zeros(size))
    return fxfarm.reports()[-1]


def succeeds(words):
    done = run_command(*words[1:])
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def start(farm, tmp_path, monkeypatch):
    """Starts a command line as a node, in an empty working directory."""
    monkeypatch.chdir(tmp_path)

    def start_node(kind, words):
        node = kind(words, tmp_path / f"{words[1]}.log", os.environ)
        farm.callback(node.stop)
        return node

    return start_node


def test_deploying_and_keys(start):
    with RedisServer() as redis:
        hosts = {"0.0.0.0:7450": "127.0.0.1:0", ":7451": ":0", "redis://cache:6379": redis.url, "slots 16": "slots 1"}
        keygen, serve, _, _ = commands(OPERATIONS, "fxfarm serve", hosts)
        succeeds(keygen)
        coordinator = start(Coordinator, serve)
        hosts |= {"tcp://a:7450,tcp://b:7450": coordinator.url, "worker.key": "keys/worker.key"}
        _, _, worker, client = commands(
            OPERATIONS, "fxfarm serve", hosts | {"client.key": Path("keys/client.key").resolve()}
        )
        start(Node, worker)
        variables = dict(word.split("=") for word in client if "=" in word)
        assert processes.run(compile_sine, env=variables).compiled_by == "farm"

        issue, listing, revoke = commands("docs/keys.md", "--revoke")
        succeeds(issue)
        assert "vision-ci" in succeeds(listing)
        variables["FXFARM_KEY_FILE"] = Path("vision-ci.key").resolve()
        assert processes.run(compile_sine, env=variables).cache == "miss"
        succeeds(revoke)
        assert "vision-ci" not in succeeds(listing)


def test_the_config_file(start):
    succeeds(["fxfarm", "keygen", "keys"])
    config = Path("farm.toml")
    with RedisServer() as redis:
        hosts = {"0.0.0.0:7450": "127.0.0.1:0", "redis://:password@cache:6379": redis.url, "slots = 16": "slots = 2"}
        hosts |= {"/etc/fxfarm/keys": "keys", "/etc/fxfarm": "keys"}
        config.write_text(blocks(OPERATIONS, "toml", stand_ins=hosts)[0])
        watched = ["--log-level", "info", "--http", "127.0.0.1:0"]
        coordinator = start(Coordinator, ["fxfarm", "serve", "--config", config, *watched])
        config.write_text(config.read_text().replace('tcp://a:7450", "tcp://b:7450', coordinator.url))
        start(Node, ["fxfarm", "worker", "--config", config])
        coordinator.await_workers(2)


def test_filling_a_cache_and_explaining_a_miss(farm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    processes.run(compile_sine, env={"FXFARM_REQUEST_DIR": tmp_path / "requests"})
    url = farm.serve().url
    stand_ins = {"tcp://farm:7450": url, "x86-64-v4": fxfarm._runtime.host_target()}
    (words,) = commands("docs/ahead-of-time.md", "fxfarm compile", stand_ins)
    succeeds([each for word in words for each in glob.glob(word) or [word]])
    assert [processes.run(compile_sine, size, env={"FXFARM_URL": url}).cache for size in (8, 16)] == ["hit", "miss"]

    stand_ins = {", 64]": "]", "Net.forward (net.py:12)": "sin", "tokens": "args[0]"}
    command, *shown = blocks("docs/cache.md", "console", stand_ins=stand_ins)[0].splitlines()
    pattern = re.sub(r"\w+…", r"\\w+", re.escape("\n".join(shown)))
    assert re.match(pattern, succeeds([*command.split()[1:], "--url", url]))
