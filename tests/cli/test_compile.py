"""`fxfarm compile`, on files that no Python process has to make."""

import json
import os
import pty
import subprocess

import msgpack
from support.farm import PROGRAM, fxfarm
from support.protocol import chain_request


def compile_file(coordinator, file, *arguments, **env):
    """The exit code, and the one result."""
    done = fxfarm("compile", file, "--url", coordinator.url, "--json", *arguments, env=env)
    return done.returncode, json.loads(done.stdout)[0]


def saved(file, request, **answers):
    file.write_bytes(msgpack.packb({"fxfarm_request": 1, "request": request, **answers}))
    return file


def test_a_request_that_a_reader_saved_fills_the_cache(farm, tmp_path):
    coordinator = farm.serve()
    request = chain_request(cache="read_only")
    assert compile_file(coordinator, saved(tmp_path / "a.fxreq", request))[0] == 0
    assert farm.client(coordinator).compile(request)["cache"] == "hit"


def test_a_cache_that_was_not_filled_is_a_failure(farm, tmp_path):
    coordinator = farm.serve("--redis", f"redis+unix://{tmp_path}/absent")
    file = saved(tmp_path / "a.fxreq", chain_request())
    code, result = compile_file(coordinator, file)
    assert (code, "is not cached" in result["error"]) == (1, True)
    assert compile_file(coordinator, file, "--option", "cache=off")[0] == 0


def test_a_saved_answer_serves_only_the_graph_that_it_was_given_for(farm, tmp_path):
    coordinator = farm.serve()
    request = chain_request() | {"passes": [{"identity": {"stage": "post_grad", "name": "mine", "uuid": "1"}}]}
    request["program"]["graph"]["outputs"] = [{"value": 1}]  # which leaves a node for dce
    client = farm.client(coordinator)
    job = client.start(request)
    while msgpack.unpackb((frames := client.socket.recv_multipart())[0])["type"] == "Heartbeat":
        pass
    client.send("Failed", {"kind": "cancelled"}, job)
    file = saved(tmp_path / "a.fxreq", request, questions={"post_grad": frames[1]}, passes={"post_grad": {}})

    assert compile_file(coordinator, file)[0] == 0
    code, result = compile_file(coordinator, file, "--option", "disable_passes=dce,cse")
    assert (code, "saw another graph" in result["error"]) == (1, True)


def test_text_takes_its_options_from_variables(farm, tmp_path):
    coordinator = farm.serve()
    file = tmp_path / "sine.ir"
    file.write_text("fxfarm.ir 1 joint\ngraph(%x: float32[4]) { %y: float32[4] = aten.sin.default(%x) return %y }")
    first = compile_file(coordinator, file, FXFARM_CACHE_TAG="one")[1]
    assert compile_file(coordinator, file, "--option", "cache_tag=one")[1]["key"] == first["key"]
    assert compile_file(coordinator, file)[1]["key"] != first["key"]


def test_a_terminal_gets_a_progress_bar(farm, tmp_path):
    files = [saved(tmp_path / f"{size}.fxreq", chain_request(size)) for size in (3, 4, 5)]
    reader, terminal = pty.openpty()
    subprocess.run([PROGRAM, "compile", *files, "--url", farm.serve().url], stderr=terminal, check=True, timeout=120)
    os.close(terminal)
    with open(reader, "rb", buffering=0) as shown:
        assert b"] 0/3" in shown.read(4096)
