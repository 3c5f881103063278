"""Every test compiles under `strict`, on an embedded farm that belongs to this run alone."""

import os
import subprocess
from importlib import metadata

import pytest
from support.farm import Farm

# Inductor would try the C++ compiler on each instruction set, for seconds in each new folder.
os.environ["TORCHINDUCTOR_VEC_ISA_OK"] = "1"


@pytest.fixture(scope="session", autouse=True)
def private_farm(tmp_path_factory):
    """The `FXFARM_HOME` that tests share unless they set their own. Its farm is stopped at the end."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("FXFARM_") and not name.startswith("FXFARM_DEV_")]:
            patch.delenv(name)
        patch.setenv("FXFARM_HOME", str(home))
        patch.setenv("FXFARM_STRICT", "1")
        patch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path_factory.mktemp("inductor")))
        yield home
        if any(home.iterdir()):
            from fxfarm.client.farms import PROGRAM

            subprocess.run([PROGRAM, "stop"], check=True, capture_output=True, timeout=60)


@pytest.fixture(autouse=True)
def fresh_dynamo():
    """Dynamo must call the backend again, also for code that another test has compiled, and with no pass left over."""
    import torch
    from fxfarm.passes import registry

    registry.registered = ()

    torch.manual_seed(0)
    torch.compiler.reset()


@pytest.fixture
def farm(tmp_path):
    with Farm(tmp_path) as running:
        yield running


def pytest_collection_modifyitems(items):
    if metadata.version("torch").startswith("2.11."):
        from support import pytorch_2_11

        pytorch_2_11.adapt(items)
