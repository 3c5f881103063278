"""The programs of docs/recipes.md, as they stand."""

import os
import re
import runpy
import sys
from pathlib import Path

import _fxfarm_autoload
import fxfarm
import pytest
import torch
from support import processes
from support.manual import blocks, run_in_shell

PAGE = "docs/recipes.md"
LIBRARIES = str(Path(sys.prefix, "recipes"))
ONE_RANK = {"RANK": 0, "WORLD_SIZE": 1, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 0, "GLOO_SOCKET_IFNAME": "lo"}


def run_recipes(programs, folder):
    """In one process, which imports each library once. PyTorch was imported before the variable was set."""
    sys.path.append(LIBRARIES)
    _fxfarm_autoload.install()
    os.chdir(folder)
    compilers = []
    for program in programs:
        torch.compiler.reset()
        before = len(fxfarm.reports())
        Path("recipe.py").write_text(program)
        runpy.run_path("recipe.py", run_name="__main__")
        compilers.append({report.compiled_by for report in fxfarm.reports()[before:]})
    return compilers


@pytest.mark.parametrize("is_distributed", [False, True])
def test_every_recipe_compiles(is_distributed, tmp_path):
    programs = [each for each in blocks(PAGE, "python") if ("init_process_group" in each) == is_distributed]
    variables = ONE_RANK if is_distributed else {"FXFARM_DEFAULT_BACKEND": 1}
    assert processes.run(run_recipes, programs, tmp_path, env=variables) == [{"embedded"}] * len(programs)


def test_where_dynamo_captures_nothing(tmp_path):
    (sharded,), (generating,) = (blocks(PAGE, "python", word) for word in ("fully_shard", "generate"))
    sharded = sharded.replace('block.forward = torch.compile(block.forward, backend="fxfarm")', "pass")
    sharded = sharded.replace("fully_shard(model, mesh=mesh)", 'torch.compile(fully_shard(model), backend="fxfarm")')
    sharded = sharded.replace("fully_shard(model)", "fully_shard(model, mesh=mesh)")
    generating = generating.replace("model.forward = torch.compile(model.forward", "model = torch.compile(model")
    bare = blocks(PAGE, "python", "DistributedDataParallel")[0].replace("Net()", "torch.nn.Linear(8, 1)")
    assert processes.run(run_recipes, [sharded, bare, generating], tmp_path, env=ONE_RANK) == [set()] * 3


def test_the_switch_needs_no_edit_of_the_program(tmp_path):
    (tmp_path / "train.py").write_text(
        "import sys, torch\n"
        "for backend in ({'backend': 'eager'}, {}, {'backend': 'inductor', 'options': {'size_asserts': False}}):\n"
        "    torch.compile(lambda x: x + 1, **backend)(torch.ones(2))\n"
        "    print(len(sys.modules['fxfarm'].reports()) if 'fxfarm' in sys.modules else None)\n"
        "print(torch.compile(lambda x: torch.compile(torch.neg)(x), fullgraph=True)(torch.ones(())).item())\n"
    )
    assert run_in_shell(PAGE, "FXFARM_DEFAULT_BACKEND", cwd=tmp_path).split() == ["None", "1", "2", "-1.0"]


def test_a_bad_value_of_the_switch_is_named(monkeypatch):
    monkeypatch.setattr(torch._TorchCompileWrapper, "__init__", torch._TorchCompileWrapper.__init__)
    monkeypatch.setenv("FXFARM_DEFAULT_BACKEND", "fxfarm")
    with pytest.raises(ValueError, match="FXFARM_DEFAULT_BACKEND takes 1 or 0"):
        _fxfarm_autoload.install()


def test_torchrun_with_a_farm(farm):
    coordinator = farm.serve()
    launcher = f"{sys.executable} -m torch.distributed.run --local-addr 127.0.0.1"
    stand_ins = {"tcp://farm:7450": coordinator.url, "torchrun": launcher}
    output = run_in_shell(PAGE, "torchrun", stand_ins, env={"GLOO_SOCKET_IFNAME": "lo"})
    rows = re.findall(r"rank \d: loss (\S+) -> (\S+); (.*)", output)
    assert len(rows) == 2
    assert all(float(last) < float(first) and "on the farm" in compiles for first, last, compiles in rows)
    status = coordinator.status()
    assert (status["compiles"], status["hits"] + status["joined"]) == (2, 2)
