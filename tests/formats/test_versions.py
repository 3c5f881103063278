"""A client runs only an artifact that it wholly understands."""

import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import fxfarm
import msgpack
import pytest
import torch
import zmq
from fxfarm import _runtime
from support.custom_passes import compiled, last_report
from support.farm import Farm
from support.farm import fxfarm as command
from support.protocol import FailedError, Peer, chain_request

X = torch.linspace(-1, 1, 12)


@pytest.fixture(scope="module")
def coordinator(tmp_path_factory):
    with Farm(tmp_path_factory.mktemp("farm")) as farm:
        yield farm.serve()


@pytest.fixture
def other_build(coordinator):
    """Gives the URL of a real farm, behind a relay that lets `change` edit the header and body of each answer."""
    context, threads, done = zmq.Context.instance(), [], threading.Event()

    def relay(front, change):
        with front, context.socket(zmq.DEALER) as back:
            front.linger = back.linger = 0
            back.connect(coordinator.url)
            while not done.is_set():
                ready, _, _ = zmq.select([front, back], [], [], 0.05)
                if front in ready:
                    client, *frames = front.recv_multipart()
                    back.send_multipart(frames)
                if back in ready:
                    header, body = map(msgpack.unpackb, back.recv_multipart())
                    change(header, body)
                    front.send_multipart([client, msgpack.packb(header), msgpack.packb(body)])

    def start(change):
        front = context.socket(zmq.ROUTER)
        port = front.bind_to_random_port("tcp://127.0.0.1")
        threads.append(threading.Thread(target=relay, args=(front, change)))
        threads[-1].start()
        return f"tcp://127.0.0.1:{port}"

    yield start
    done.set()
    for thread in threads:
        thread.join()


def in_artifact(edit):
    def change(header, body):
        for compiled_graph in [body] if header["type"] == "Compiled" else body.get("graphs", ()):
            edit(artifact := msgpack.unpackb(compiled_graph["artifact"]))
            compiled_graph["artifact"] = msgpack.packb(artifact)

    return change


CHANGES = {
    "unknown field 'stride'": in_artifact(lambda artifact: artifact["forward"]["steps"][0].update(stride=2)),
    "unknown field 'epilogue'": in_artifact(lambda artifact: artifact.update(epilogue={})),
    "'launch' is not one of": in_artifact(lambda artifact: artifact["forward"]["steps"][0].update(kind="launch")),
    "the artifact has version 99": in_artifact(lambda artifact: artifact.update(version=99, forward=[])),
    "the artifact has version 1": in_artifact(lambda artifact: artifact.pop("version")),
    "protocol version 1 does not match": lambda header, _: header.update(version=1),
}


@pytest.mark.parametrize("cause", CHANGES)
def test_what_the_client_does_not_understand_is_compiled_by_its_embedded_farm(other_build, cause):
    url = other_build(CHANGES[cause])
    with pytest.warns(fxfarm.FxfarmWarning, match=cause):
        torch.testing.assert_close(compiled(lambda x: x.sin() + 1, url=url, strict=False)(X), X.sin() + 1)
    assert (last_report().compiled_by, cause in last_report().reason) == ("embedded", True)

    torch.compiler.reset()
    with pytest.raises(RuntimeError, match=cause):
        compiled(lambda x: x.sin() + 1, url=url)(X)


def test_the_relay_alone_changes_nothing(other_build):
    compiled(lambda x: x.sin() + 1, url=other_build(in_artifact(lambda _: None)))(X)
    assert last_report().compiled_by == "farm"


def test_a_farm_refuses_a_client_that_runs_other_artifacts(coordinator):
    saved = msgpack.unpackb((Path(__file__).parent / "golden/requests/inference.fxreq").read_bytes())
    for version, request in ((1, saved["request"]), (2, chain_request() | {"artifact_version": 99})):
        with Peer(coordinator.url, version=version) as client, pytest.raises(FailedError) as failure:
            client.compile(request)
        assert (failure.value.kind, "the farm makes artifacts of version" in failure.value.message) == ("refused", True)


def test_a_program_of_the_first_protocol_is_answered_in_it(coordinator):
    with Peer(coordinator.url, version=1) as client:
        assert client.ask("StatusRequest", {})["pid"] == coordinator.process.pid
        assert msgpack.unpackb(client.compile(chain_request())["artifact"])["kernels"]


def test_a_bundle_says_the_version_of_its_records(coordinator, tmp_path):
    with Peer(coordinator.url) as client:
        client.compile(chain_request())
    home = {"FXFARM_HOME": coordinator.log.parent / "farm-home"}
    file = tmp_path / "bundle"
    assert command("cache", "export", file, env=home).returncode == 0
    assert file.read_bytes()[8:13] == b"FXFC\2"
    file.write_bytes(file.read_bytes().replace(b"FXFC\2", b"FXFC\x63"))
    assert "has format version 99" in command("cache", "import", file, env=home).stderr


def step(x):
    return x.sin() + 1


def test_a_saved_function_does_not_load_into_another_runtime(tmp_path):
    compiled(step, fullgraph=True).aot_compile(((X,), {})).save_compiled_function(str(tmp_path / "step.bin"))
    package = shutil.copytree(Path(fxfarm.__file__).parent, tmp_path / "fxfarm", symlinks=True)
    runtime = package / Path(_runtime.__file__).name
    build = bytes.fromhex(_runtime.build_of(bytes(runtime)))
    runtime.unlink()
    runtime.write_bytes(Path(_runtime.__file__).read_bytes().replace(build, build[::-1]))
    if (package / "bin").is_symlink():
        (package / "bin").unlink()
        (package / "bin").symlink_to(Path(fxfarm.__file__).parent / "bin")

    load = "import torch; torch.compiler.load_compiled_function(open('step.bin', 'rb'))"
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", load], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert f"saved with runtime {build.hex()}, and this is {build[::-1].hex()}: compile it again" in done.stderr
