"""Processes with empty folders of their own share Inductor's work through a farm."""

import functools
import logging
import os
import shutil

import fxfarm
import pytest
import torch
from fxfarm.client import conversation, pieces
from fxfarm.inductor import code
from support import processes
from support.custom_passes import FIRST_LEVEL
from support.eager import compare
from support.farm import fxfarm as command
from support.farm import wait_for
from support.gated_pass import Gate
from support.redis_server import RedisServer


def train(folder, url, sizes=(4,)):
    """Gives the reports, and whether the C++ compiler has built anything."""
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder)
    pieces.PIECE_BYTES = 50_000
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh())
    options = {"compiler": "inductor", "url": url}
    compiled = torch.compile(model, backend="fxfarm", options=options, dynamic=True)
    for size in sizes:
        x = torch.randn(size, 8)
        got, want = (torch.autograd.grad(run(x).square().sum(), model[0].weight) for run in (compiled, model))
        torch.testing.assert_close(got, want)
    return fxfarm.reports(), any(folder.rglob("*.cpp"))


def test_one_process_compiles_and_the_others_load(farm, tmp_path):
    with RedisServer() as redis:
        first, second = (farm.serve("--redis", redis.url, workers=0) for _ in range(2))
        start = functools.partial(processes.Process, train, env={"FXFARM_SKIP_DYNAMO": "off"})
        ranks = [start(tmp_path / str(rank), each.url) for rank, each in enumerate((first, first, second))]
        results = [rank.result() for rank in ranks]
        outcomes = sorted((report.cache != "miss", has_built) for (report,), has_built in results)
        assert outcomes == [(False, True), (True, False), (True, False)]
        assert {(report.compiled_by, report.key) for (report,), _ in results} == {("inductor", results[0][0][0].key)}

        for level in (1, FIRST_LEVEL):
            (report,), has_built = processes.run(train, tmp_path / f"level {level}", second.url, sizes=(4, 11))
            assert (report.cache, report.level, report.compiled_by, has_built) == ("hit", level, "inductor", False)


def test_a_lost_piece_is_built_again_and_a_bundle_has_them_all(farm, tmp_path):
    coordinator, home = farm.serve(workers=0), {"FXFARM_HOME": farm.directory / "farm-home"}
    (built,), _ = processes.run(train, tmp_path / "first", coordinator.url)
    records = sorted((farm.directory / "farm-home/cache/default/artifact").iterdir(), key=os.path.getmtime)
    assert len(records) > 4
    records[1].unlink()
    (again,), _ = processes.run(train, tmp_path / "first", coordinator.url)
    assert (again.cache, again.key) == ("miss", built.key)
    assert "cannot be loaded" in again.reason

    assert command("cache", "export", tmp_path / "bundle", built.key, env=home).returncode == 0
    assert command("cache", "clear", env=home).returncode == 0
    assert command("cache", "import", tmp_path / "bundle", env=home).returncode == 0
    (loaded,), has_built = processes.run(train, tmp_path / "second", coordinator.url)
    assert (loaded.cache, has_built) == ("hit", False)
    assert command("cache", "rm", built.key, env=home).returncode == 0
    assert len(list(records[0].parent.iterdir())) == 1  # The frame's record.


def tune(folder):
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder)
    a, b = torch.randn(2, 32, 16), torch.randn(2, 16, 32)
    options = {"compiler": "inductor", "max_autotune": True, "max_autotune_gemm_backends": "CPP,ATEN"}
    with torch.no_grad():
        torch.testing.assert_close(torch.compile(torch.bmm, backend="fxfarm", options=options)(a, b), a @ b)
    tunings = torch._dynamo.utils.counters["inductor"]["select_algorithm_autotune"]
    return fxfarm.reports()[-1].cache, tunings, any(folder.rglob("*.cpp"))


def test_a_hit_tunes_nothing(tmp_path):
    assert [processes.run(tune, tmp_path / name) for name in "ab"] == [("miss", 1, True), ("hit", 0, False)]


def multiply(gate, url, size, **options):
    """It needs no C++."""
    x, conversation.PATIENCE = torch.randn(size, size), 0.5
    logging.getLogger("fxfarm").addHandler(logging.FileHandler(gate / f"{os.getpid()}.log"))
    with fxfarm.register_pass("post_grad", Gate(gate), uuid="1"):
        options |= {"compiler": "inductor", "url": url}
        compare(torch.compile(torch.mm, backend="fxfarm", options=options), torch.mm, lambda: (x, x.t()))
    return fxfarm.reports()[-1].cache


def test_a_waiter_replaces_a_dead_holder_and_other_graphs_do_not_wait(farm, tmp_path):
    def waits_for(process, what):
        log = tmp_path / f"{process.pid}.log"
        wait_for(lambda: log.exists() and f"another client's {what}" in log.read_text())

    # Neither limit is for Inductor.
    coordinator = farm.serve("--lease-deadline", "1s", "--max-compile-seconds", 1, workers=0)
    gate, other = Gate(tmp_path), Gate(tmp_path / "other")
    start = functools.partial(processes.Process, multiply, tmp_path, coordinator.url, 3)
    holder = farm.enter_context(start())
    wait_for(gate.holders)
    with start(skip_dynamo=False) as waiter:
        waits_for(waiter, "Inductor")
        other.directory.mkdir()
        other.open()
        assert processes.run(multiply, other.directory, coordinator.url, 4) == "miss"
        with start() as alike:  # The holder still has the frame's lease, so this rank does not run Dynamo.
            waits_for(alike, "Inductor" if FIRST_LEVEL else "trace")
        assert gate.holders() == [holder.pid]
        holder.kill()
        wait_for(lambda: waiter.pid in gate.holders())
        gate.open()
        assert waiter.result() == "miss"


def test_what_another_namespace_or_signing_key_made_is_never_unpickled(farm, tmp_path, monkeypatch):
    def serve(name, *namespaces):
        """Gives, for each namespace, the options of its clients and its folder in the store."""
        keys, home = tmp_path / f"{name}-keys", tmp_path / name
        assert command("keygen", keys).returncode == 0
        for each in namespaces:
            assert command("keygen", keys, "--name", each, "--namespace", each).returncode == 0
        url = farm.serve("--keys", keys, workers=0, env={"FXFARM_HOME": home}).url
        return [({"url": url, "key_file": str(keys / f"{each}.key")}, home / "cache" / each) for each in namespaces]

    def outcome(options):
        torch.compiler.reset()
        unpickled.clear()
        torch.compile(torch.mm, backend="fxfarm", options=options | {"compiler": "inductor"})(x, x.t())
        return fxfarm.reports()[-1].cache, len(unpickled)

    x, packed, unpickled, built = torch.randn(3, 3), {}, [], []
    dumps, loads, store = code._dumps, code._loads, pieces.store
    monkeypatch.setattr(pieces, "PIECE_BYTES", 4000)
    monkeypatch.setattr(
        code, "_dumps", lambda value: packed.setdefault("", dumps(value))
    )  # So all have the same pieces.
    monkeypatch.setattr(code, "_loads", lambda content: unpickled.append(content) or loads(content))
    monkeypatch.setattr(pieces, "store", lambda *args: built.append(store(*args)) or built[-1])
    (ours, folder), *strangers = *serve("ours", "vision", "speech"), *serve("theirs", "vision")
    assert outcome(ours) == ("miss", 0)
    for theirs, source in strangers:
        assert outcome(theirs) == ("miss", 0)
        piece = next(source.glob(f"artifact/*{built[0]['pieces'][-1]}*"))
        assert (folder / "artifact" / piece.name).exists()
        for records in ([piece], [*source.glob("entry/*")], [*source.glob("artifact/*")]):
            for record in records:
                shutil.copyfile(record, folder / record.relative_to(source))
            assert outcome(ours) == ("miss", 0)
    assert outcome(ours) == ("hit", 1)


def without_a_compiler():
    from support.custom_passes import Scale

    torch._inductor.config.cpp.cxx = (None, "no-such-compiler")
    x = torch.randn(8)
    with fxfarm.register_pass("post_grad", Scale(3)), pytest.warns(fxfarm.FxfarmWarning, match="runs eagerly"):
        result = torch.compile(lambda x: x.sin(), backend="fxfarm", options={"compiler": "inductor", "strict": False})(
            x
        )
    torch.testing.assert_close(result, 3 * x.sin())
    return fxfarm.reports()[-1]


def test_without_a_cpp_compiler_the_graph_runs_op_by_op_with_its_passes():
    report = processes.run(without_a_compiler)
    assert (report.compiled_by, report.cache) == ("eager", "bypass")
    assert "C++ compiler" in report.reason


def instruction_sets(folder, compile_first, refused):
    """Those that Inductor takes as usable, and how often it has built ATen's headers to find out."""
    from torch._inductor import cpu_vec_isa

    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder)
    torch._inductor.config.cpp.vec_isa_ok = None
    usual, tries = cpu_vec_isa.VecISA.check_build, []

    def check_build(instructions, source):
        if source != instructions._avx_code:
            return usual(instructions, source)
        tries.append(instructions)
        return refused not in instructions.build_arch_flags()

    cpu_vec_isa.VecISA.check_build = check_build
    if compile_first:
        options = {"compiler": "inductor", "cache": "off", "strict": True, "cpp_cache_precompile_headers": False}
        x = torch.randn(64)
        torch.testing.assert_close(
            torch.compile(lambda x: x.exp() + 1, backend="fxfarm", options=options)(x), x.exp() + 1
        )
    return [each.build_arch_flags() for each in cpu_vec_isa.valid_vec_isa_list()], len(tries)


@pytest.mark.parametrize("refused", ["nothing", "-mavx512f"])
def test_a_new_machine_tries_instruction_sets_only_until_one_passes(refused, tmp_path):
    (usable, tries), (usable_alone, tries_alone) = (
        processes.run(instruction_sets, tmp_path, compile_first, refused) for compile_first in (True, False)
    )
    assert usable == usable_alone
    assert tries == tries_alone - len(usable) + 1
