"""The example plug-in, built outside the tree against the installed headers."""

import hashlib
import json
import shutil
import subprocess
from pathlib import Path

import fxfarm
import pytest
import torch
import torch.nn.functional as F
from fxfarm.client.farms import PROGRAM
from support import processes
from support.manual import commands

EXAMPLE = Path(__file__).parents[2] / "examples" / "plugin"


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    work = tmp_path_factory.mktemp("plugin")
    run("cmake", "--install", PROGRAM.resolve().parents[1], "--prefix", work / "prefix", "--component", "headers")
    shutil.copytree(EXAMPLE, work / "source")
    run("cmake", "-S", work / "source", "-B", work / "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={work / 'prefix'}")
    run("cmake", "--build", work / "build")
    return work / "build" / "libfast_gelu.so"


@pytest.fixture(scope="module")
def worker_arguments(plugin):
    return ("--plugin", plugin)


@pytest.fixture
def rebuilt(plugin, tmp_path):
    """The same pass with the same declared UUID, in a file that differs."""
    path = tmp_path / plugin.name
    path.write_bytes(plugin.read_bytes() + b"\0")
    return path


def compile_gelu(**options):
    def function(x):
        with fxfarm.hints(fast_gelu=False):
            exact = F.gelu(x + 1)
        return F.gelu(x), exact

    torch.compiler.reset()
    x = torch.linspace(-3, 3, 50)
    result, exact = torch.compile(function, backend="fxfarm", options=options)(x)
    torch.testing.assert_close(exact, F.gelu(x + 1))
    is_fast = torch.allclose(result, x * torch.sigmoid(1.702 * x), atol=1e-6)
    assert is_fast != torch.allclose(result, F.gelu(x), atol=1e-6)
    return is_fast, fxfarm.reports()[-1].cache


def test_the_uuid_follows_the_file(plugin, rebuilt):
    def listed(path):
        passes = json.loads(run(PROGRAM, "passes", "--plugin", path, "--json"))
        return next(entry for entry in passes if entry["stage"] == "post_grad")

    assert listed(plugin)["name"] == "fast_gelu"
    assert listed(plugin)["uuid"].startswith("1+")
    assert listed(plugin)["uuid"] != listed(rebuilt)["uuid"]


def test_a_plugin_of_other_headers_is_refused(plugin, tmp_path):
    header = plugin.parents[1] / "prefix/include/fxfarm/passes/headers_digest.hpp"
    digest = header.read_text().split('"')[1].encode()
    other = tmp_path / "other.so"
    other.write_bytes(plugin.read_bytes().replace(digest, hashlib.sha256().hexdigest().encode()))
    done = subprocess.run([PROGRAM, "passes", "--plugin", other], capture_output=True, text=True)
    assert done.returncode == 2
    assert "built against the headers of another fxfarm" in done.stderr


def test_the_embedded_farm_runs_a_selected_plugin(plugin, rebuilt):
    selected = {"farm_passes": ["fast_gelu"]}
    assert compile_gelu(plugins=[str(plugin)]) == (False, "miss")
    assert compile_gelu(plugins=[str(plugin)], **selected) == (True, "miss")
    assert compile_gelu(plugins=[str(plugin)], **selected) == (True, "hit")
    assert compile_gelu(plugins=[str(rebuilt)], **selected) == (True, "miss")
    assert "fast_gelu" in fxfarm.reports()[-1].reason
    assert compile_gelu(plugins=[str(plugin)], disable_passes=["fast_gelu"], **selected)[0] is False
    with pytest.raises(Exception, match="fast_gelu"):
        compile_gelu(strict=False, **selected)


def runs_of_the_plugin(**options):
    outcome = compile_gelu(**options)
    return *outcome, [run.name for run in fxfarm.reports()[-1].passes].count("fast_gelu")


def test_a_plugin_runs_once_for_all_processes(client, plugin):
    def outcome(**options):
        return client(runs_of_the_plugin, plugins=[str(plugin)], **options)

    selected = {"farm_passes": ["fast_gelu"]}
    assert [outcome(**selected), outcome(**selected)] == [(True, "miss", 1), (True, "hit", 0)]
    assert outcome() == (False, "miss", 0)
    assert outcome(disable_passes=["fast_gelu"], **selected)[::2] == (False, 0)
    with pytest.raises(RuntimeError, match="no worker has the plug-in pass 'absent'"):
        outcome(farm_passes=["absent"], strict=False)


def test_the_manuals_commands(farm, plugin):
    coordinator = farm.serve(workers=0)
    stand_ins = {"tcp://farm:7450": coordinator.url, "libmy_passes.so": plugin, "=my_pass": "=fast_gelu"}
    worker, listing, client = commands("docs/plugins.md", "--plugin", stand_ins)
    assert worker[:3] == ["fxfarm", "worker", "--connect"]
    farm.worker(coordinator, *worker[4:])
    assert worker[3] == coordinator.url
    assert "fast_gelu" in run(*listing)
    variables = dict([client[0].split("=")], FXFARM_URL=coordinator.url)
    assert processes.run(compile_gelu, env=variables) == (True, "miss")
