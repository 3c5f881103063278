"""What sets one request apart from another, asked of a real farm message by message."""

import subprocess

import msgpack
import pytest
from support import processes
from support.cache_stores import embedded_home, outcome
from support.farm import another_build
from support.protocol import FailedError, chain_request


def save_a_request(directory):
    """Leaves a real model's request in a file. Returns each option's other values, as a request holds them."""
    import torch
    from fxfarm import _runtime

    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.GELU(), torch.nn.LayerNorm(8))
    with torch.no_grad():
        torch.compile(model, backend="fxfarm", options={"request_dir": directory, "tracer": "client"})(torch.ones(4, 8))
    texts = {"disable_passes": "decompose", "url": "tcp://127.0.0.1:1"}
    return [
        (option["name"], msgpack.unpackb(_runtime.encode_options({option["name"]: text})))
        for option in _runtime.option_table()
        for text in option["choices"][1:] or [texts.get(option["name"], "other")]
    ]


def test_flipping_an_option_changes_the_key_or_leaves_the_artifact_the_same(farm, tmp_path):
    with embedded_home(tmp_path / "home") as env:
        flips = processes.run(save_a_request, tmp_path / "requests", env=env)
    [file] = (tmp_path / "requests").iterdir()
    saved = msgpack.unpackb(file.read_bytes())
    client = farm.client(farm.serve("--worker-wait-seconds", 2))

    def compile_cold(options):
        client.ask("CacheQuery", {"verb": "clear"})
        client.start(saved["request"] | {"options": options})
        answers = {"Trace": ("Traced", saved["traced"]), "Build": ("Built", {"artifact": b"code"})}
        while (message := client.receive())[0] in answers:
            client.send(*answers[message[0]], message[1])
        if message[0] == "Failed":
            raise FailedError(message[2])
        assert outcome(message[2]) != "hit"
        return message[2]["key"], message[2]["artifact"]

    key, artifact = compile_cold({})
    keyed = set()
    for name, options in flips:
        assert options, name
        try:
            other_key, other_artifact = compile_cold(options)
        except FailedError as error:
            assert (name, error.kind) in {("farm_passes", "pass"), ("tracer", "usage")}
            continue
        if other_key != key:
            keyed.add(name)
        else:
            assert other_artifact == artifact, name
    assert keyed == {"tracer", "cache_tag", "disable_passes", "frozen", "compiler"}


def test_a_client_gets_only_code_for_its_own_target(farm, tmp_path):
    client = farm.client(farm.serve())
    registers = {}
    for target, cache in (("x86_64_v3", "miss"), ("x86_64_v2", "miss"), ("x86_64_v2", "hit")):
        compiled = client.compile(chain_request() | {"target": target})
        assert (outcome(compiled), compiled.get("kernels_built", 0)) == (cache, cache == "miss")
        (tmp_path / "library.so").write_bytes(msgpack.unpackb(compiled["artifact"])["library"])
        code = subprocess.run(["objdump", "-d", tmp_path / "library.so"], capture_output=True, text=True, check=True)
        registers[target] = {name for name in ("xmm", "ymm") if name in code.stdout}
    assert "ymm" in registers["x86_64_v3"]
    assert registers["x86_64_v2"] == {"xmm"}


def test_another_build_with_the_same_version_shares_nothing(farm, store, tmp_path):
    farm.client(farm.serve(*store.arguments)).compile(chain_request())
    other = farm.client(farm.serve(*store.arguments, program=another_build(tmp_path / "fxfarm")))
    compiled = other.compile(chain_request())
    assert (compiled["reason"], compiled["kernels_built"]) == ("fxfarm: compiler build changed", 1)


@pytest.mark.parametrize("field", ["torch_build", "client_build"])
def test_a_client_of_another_version_shares_only_kernels(farm, field):
    client = farm.client(farm.serve())
    client.compile(chain_request())
    compiled = client.compile(chain_request() | {field: "other"})
    assert (outcome(compiled), compiled["kernels_reused"]) == ("miss", 1)
