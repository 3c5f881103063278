"""What is shared between processes, hosts and programs that have little else in common."""

import datetime
import os
import shutil

import fxfarm
import pytest
import torch
from support import processes
from support.cache_stores import DirectoryStore, embedded_home, open_record
from support.farm import PROGRAM


def compiled(function, dynamic=None, **options):
    return torch.compile(function, backend="fxfarm", dynamic=dynamic, options=options)


def with_sets_and_dicts(reverse=False):
    """Reaches the key through all that Python may hold in any order."""
    names = {"alpha", "beta", "gamma", "delta"}
    hints = dict(sorted({"a": 1, "b": {"x": 1, "y": 2}, "c": "text"}.items(), reverse=reverse))

    def function(x):
        with fxfarm.hints(**hints):
            return x.to(device=torch.device("cpu"), dtype=torch.float64).sin() + torch.ones(
                3, device=torch.device("cpu")
            )

    x = torch.ones(3)
    with fxfarm.register_pass("post_grad", lambda graph: len(names), uuid="1", name="holds_a_set"):
        torch.testing.assert_close(compiled(function, disable_passes={"cse", "simplify_views"})(x), function(x))
    return fxfarm.reports()[-1]


def test_a_cache_moves_with_its_home_to_another_user_and_hash_seed(tmp_path):
    def surroundings(name, seed):
        (place := tmp_path / name).mkdir(exist_ok=True)
        return {"HOME": place, "TMPDIR": place, "USER": name, "LOGNAME": name, "PYTHONHASHSEED": seed}

    with embedded_home(tmp_path / "before" / "home") as env:
        first = processes.run(with_sets_and_dicts, env=env | surroundings("before", 1), new_interpreter=True)
    store = DirectoryStore(tmp_path / "before" / "home" / "cache")
    contents = b"".join(open_record(store, name, store.root.parent) for name in store.names("[aedk]*"))
    assert b"holds_a_set" in contents
    for path in (tmp_path, __file__, PROGRAM.parent, torch.__path__[0]):
        assert os.fsencode(path) not in contents

    shutil.move(tmp_path / "before", tmp_path / "après tout")
    with embedded_home(tmp_path / "après tout" / "home") as env:
        env |= surroundings("après tout", 2)
        later = [processes.run(with_sets_and_dicts, True, env=env, new_interpreter=fresh) for fresh in (True, False)]
    assert [(report.cache, report.key) for report in later] == [("hit", first.key)] * 2


def without_backward():
    x = torch.ones(4, requires_grad=True)
    compiled(lambda x: x.sigmoid().sum())(x)
    return fxfarm.reports()[-1].cache


def with_backward():
    x = torch.ones(4, requires_grad=True)
    compiled(lambda x: x.sigmoid().sum())(x).backward()
    torch.testing.assert_close(x.grad, (x.sigmoid() * (1 - x.sigmoid())).detach())
    return fxfarm.reports()[-1].cache


@pytest.fixture
def env(tmp_path):
    with embedded_home(tmp_path / "home") as variables:
        yield variables


def test_a_run_that_never_calls_backward_stores_it_all_the_same(env):
    assert [processes.run(run, env=env) for run in (without_backward, with_backward)] == ["miss", "hit"]


def blocks(count):
    def block():
        return torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.GELU(), torch.nn.LayerNorm(8))

    model, x = torch.nn.Sequential(*(block() for _ in range(count))), torch.randn(4, 8)
    with torch.no_grad():
        torch.testing.assert_close(compiled(model)(x), model(x), atol=1e-4, rtol=1e-4)
    return fxfarm.reports()[-1]


def test_identical_blocks_cost_one_code_generation_in_any_model(env):
    twelve, three = (processes.run(blocks, count, env=env) for count in (12, 3))
    assert 0 < twelve.kernels_built < 6
    assert (three.cache, three.kernels_built, three.kernels_reused) == ("miss", 0, twelve.kernels_built)


def over_lengths(lengths, dynamic):
    function = compiled(lambda x: x.softmax(0), dynamic)
    for length in lengths:
        x = torch.randn(length, 3)
        torch.testing.assert_close(function(x), x.softmax(0))
    return fxfarm.reports()


def test_many_lengths_need_two_compiles_and_then_none(env):
    assert [report.cache for report in processes.run(over_lengths, range(2, 51), None, env=env)] == ["miss", "miss"]
    assert [report.cache for report in processes.run(over_lengths, (2, 77, 5), None, env=env)] == ["hit", "hit"]


def test_with_static_shapes_the_report_names_what_varies(env):
    assert processes.run(over_lengths, (8, 16), False, env=env)[1].reason == "x, input 0: size [8, 3] -> [16, 3]"


def test_when_a_size_becomes_dynamic_the_report_compares_like_with_like(env):
    reason = processes.run(over_lengths, (8, 16), None, env=env)[1].reason
    assert "input 0: size [8, 3] -> [s0, 3]" in reason
    assert "input 1" not in reason


def gradients_of_qr(*shapes):
    """The formula branches on which side is longer, and only tracing finds that out."""

    def function(x):
        return torch.linalg.qr(x)[1].abs().sum()

    fast = compiled(function, dynamic=True)
    for shape in shapes:
        x = torch.randn(shape, dtype=torch.float64, requires_grad=True)
        torch.testing.assert_close(torch.autograd.grad(fast(x), x), torch.autograd.grad(function(x), x))
    return fxfarm.reports()


def test_a_key_holds_variants_and_a_hit_installs_their_guards(env):
    cold = processes.run(gradients_of_qr, (5, 3), (3, 5), env=env)
    assert [(report.cache, report.key) for report in cold] == [("miss", cold[0].key)] * 2
    assert "guards" in cold[1].reason
    warm = processes.run(gradients_of_qr, (4, 9), (3, 6), (9, 4), (8, 3), env=env)
    assert [report.cache for report in warm] == ["hit", "hit"]


def with_changing_state():
    def function(x, y):
        return x.add_(1) @ y, torch.ones(2)

    def check(arguments):
        torch.testing.assert_close(fast(*arguments()), function(*arguments()))

    def apart():
        return torch.ones(4, 4), torch.ones(4, 4)

    def overlapping():
        buffer = torch.ones(6, 4)
        return buffer[:4], buffer[2:]

    fast = compiled(function)
    for arguments in (apart, overlapping, apart):
        check(arguments)
    for dtype in (torch.bfloat16, torch.float16):
        with torch.autocast("cpu", dtype=dtype):
            check(apart)
    torch.set_default_dtype(torch.float64)
    check(apart)
    return {report.cache for report in fxfarm.reports()}


def test_state_that_changes_under_one_compiled_function(env):
    assert [processes.run(with_changing_state, env=env) for _ in range(2)] == [{"miss"}, {"hit"}]


def as_rank(rank, meeting_place):
    distributed = torch.distributed
    store = distributed.FileStore(str(meeting_place), 2)
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=datetime.timedelta(seconds=90))
    cache = with_backward()
    total = torch.ones(1)
    distributed.all_reduce(total)
    distributed.destroy_process_group()
    return cache, total.item()


def test_a_warm_rank_and_a_cold_rank_both_finish(env, tmp_path):
    processes.run(with_backward, env=env)
    with embedded_home(tmp_path / "cold") as cold:
        ranks = [
            processes.Process(as_rank, rank, tmp_path / "ranks", env=home | {"GLOO_SOCKET_IFNAME": "lo"})
            for rank, home in enumerate((env, cold))
        ]
        assert [rank.result() for rank in ranks] == [("hit", 2), ("miss", 2)]
