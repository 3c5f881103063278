"""What a pass reads while it runs is checked on lookup, from one process to the next."""

import contextlib
import importlib
import os
import shutil
import subprocess
import sys
import warnings

import fxfarm
import pytest
import torch
from fxfarm.client.farms import PROGRAM
from support import processes
from support.custom_passes import after_sines, aten, compiled, fresh_tag, last_report
from support.farm import FAULTS_PLUGIN, wait_for

PRELUDE = """
import concurrent.futures, ctypes, functools, glob, importlib, inspect, json, logging, os, pathlib, re, runpy, socket
import queue, sqlite3, subprocess, tempfile, threading, torch
from os import environ, getenv, listdir, stat
from linecache import getline
from support.custom_passes import after_sines
HERE = pathlib.Path(__file__).parent
OPENED = next(map(open, HERE.glob('factor*.txt')), None)
POOL = concurrent.futures.ThreadPoolExecutor(1)
def in_thread(read):
    found = []
    thread = threading.Thread(target=lambda: found.append(read()))
    thread.start(), thread.join()
    return found[0]
ASKED, ANSWERS = queue.Queue(), queue.Queue()
threading.Thread(target=lambda: [ANSWERS.put(getenv(name)) for name in iter(ASKED.get, None)], daemon=True).start()
@functools.cache
def cached(): return environ["FACTOR"]
@functools.lru_cache(2)
def cached_file(name): return (HERE / name).read_text()
NEIGHBOUR, NEIGHBOUR_DONE = threading.Event(), threading.Event()
def neighbour(): NEIGHBOUR.wait(), getenv("USER"), socket.socket().close(), NEIGHBOUR_DONE.set()
threading.Thread(target=neighbour, daemon=True).start()
def create(path):
    try: open(path, "x").close()
    except FileExistsError: pass
MEMO = {}
def memo():
    if not MEMO: MEMO["factor"] = environ["FACTOR"]
    return MEMO["factor"]
def scale(graph, factor): after_sines(graph, torch.ops.aten.mul.Tensor, int(factor))
"""
#: Each gives 2 or 3, as `set_factor` has it.
ROUTES = {
    "item": "os.environ['FACTOR']",
    "getenv": "getenv('FACTOR')",
    "bytes": "os.environb[b'FACTOR']",
    "absent variable": "3 if 'ONLY_3' in environ else 2",
    "expandvars": "os.path.expandvars('$FACTOR')",
    "copy": "environ.copy()['FACTOR']",
    "names": "2 + sum(name.startswith('ONLY_') for name in environ)",
    "libc": "(lambda f: (setattr(f, 'restype', ctypes.c_char_p), f(b'FACTOR'))[1])(ctypes.CDLL(None).getenv)",
    "file": "(HERE / 'factor é.txt').read_text()",
    "relative file": "open('factor é.txt').read()",
    "named file": "open(environ['FILE']).read()",
    "descriptor": "os.read(os.open(HERE / 'factor é.txt', os.O_RDONLY), 9)",
    "torch.load": "torch.load(HERE / 'factor.pt')",
    "mapped": "torch.from_file(str(HERE / 'factor é.txt'), size=1, dtype=torch.uint8) - ord('0')",
    "open file": "(OPENED.seek(0), OPENED.read())[1]",
    "database": "sqlite3.connect(HERE / 'factor.db').execute('pragma user_version').fetchone()[0]",
    "exists": "2 + (HERE / 'rules/only_3').exists()",
    "isfile": "2 + os.path.isfile(HERE / 'rules/only_3')",
    "listdir": "2 + len(listdir(HERE / 'rules'))",
    "glob": "2 + len(list(HERE.glob('rules/only_*')))",
    "made folder": "(os.makedirs(HERE / 'tuned', exist_ok=True), 2 + (HERE / 'tuned/only_3').exists())[1]",
    "failed creation": "(create(HERE / 'factor é.txt'), (HERE / 'factor é.txt').read_text())[1]",
    "link": "(HERE / 'current').resolve().name",
    "thread": "in_thread(lambda: environ['FACTOR'])",
    "pool": "POOL.submit(getenv, 'FACTOR').result()",
    "queue": "(ASKED.put('FACTOR'), ANSWERS.get())[1]",
    "import": "importlib.import_module('from_' + 'variable').FACTOR",
    "__import__": "__import__('in_source').FACTOR",
    "run_path": "runpy.run_path(str(HERE / 'in_source.py'))['FACTOR']",
    "cache": "cached()",
    "bounded cache": "cached_file('factor é.txt')",
    "memo": "memo()",
}


def write_passes(folder, expressions):
    folder.mkdir(parents=True, exist_ok=True)
    lines = (f"{name!r}: lambda graph: scale(graph, {code})," for name, code in expressions.items())
    (folder / "my_passes.py").write_text(PRELUDE + "PASSES = {\n" + "\n".join(lines) + "\n}\n")


def set_factor(folder, factor):
    """Returns the variables for it."""
    import sqlite3

    (folder / "factor é.txt").write_text(str(factor))
    (folder / "in_source.py").write_text(f"FACTOR = {factor}" + "\n" * factor)
    (folder / "from_variable.py").write_text("import os\nFACTOR = os.environ['FACTOR']")
    shutil.rmtree(folder / "rules", ignore_errors=True)
    (folder / "rules").mkdir()
    shutil.rmtree(folder / "tuned", ignore_errors=True)
    if factor == 3:
        (folder / "rules/only_3").touch()
        shutil.copytree(folder / "rules", folder / "tuned")
    for name in ("current", "factor.db"):
        (folder / name).unlink(missing_ok=True)
    (folder / "current").symlink_to(str(factor))
    with contextlib.closing(sqlite3.connect(folder / "factor.db")) as database:
        database.execute(f"pragma user_version = {factor}")
    if not (folder / f"{factor}.pt").exists():
        torch.save(factor, folder / f"{factor}.pt")
    shutil.copy(folder / f"{factor}.pt", folder / "factor.pt")
    return {"FACTOR": factor, "FILE": folder / "factor é.txt"} | ({"ONLY_3": ""} if factor == 3 else {})


def observe(size=3, function=lambda x: x.sin(), **options):
    torch.compiler.reset()
    x = torch.ones(size)
    with warnings.catch_warnings(action="ignore"):
        return round((compiled(function, **options)(x) / x.sin())[0].item()), last_report()


def load_passes(folder):
    os.chdir(folder)
    sys.path.insert(0, str(folder))
    module = importlib.import_module("my_passes")
    module.POOL.submit(int).result()  # Its thread is older than any run of a pass.
    return module


def with_each_pass(folder, stage="post_grad", sizes=(3,), **options):
    outcomes = {}
    for name, fn in load_passes(folder).PASSES.items():
        with fxfarm.register_pass(stage, fn, uuid="constant", name="mine"):
            outcomes[name] = [observe(size, **options) for size in sizes][-1]
    return outcomes


def brief(outcomes):
    return {name: (factor, report.cache) for name, (factor, report) in outcomes.items()}


@pytest.fixture
def run(monkeypatch):
    """The processes of one test share a cache that starts empty."""
    monkeypatch.setenv("FXFARM_CACHE_TAG", fresh_tag())
    return processes.run


def command(*arguments, **variables):
    return subprocess.check_output([PROGRAM, *map(str, arguments)], env=os.environ | variables, text=True)


def test_every_route_misses_for_other_values_and_hits_for_the_same(run, tmp_path):
    write_passes(tmp_path, ROUTES)
    seen = []
    for factor, cache in ((2, "miss"), (3, "miss"), (2, "hit")):
        seen.append(run(with_each_pass, tmp_path, env=set_factor(tmp_path, factor)))
        assert brief(seen[-1]) == dict.fromkeys(ROUTES, (factor, cache))
    for route, cause in [
        ("item", "variable FACTOR changed"),
        ("absent variable", "variable ONLY_3 changed"),
        ("file", "file <pass>/factor é.txt changed"),
        ("exists", "presence of <pass>/rules/only_3 changed"),
    ]:
        report = seen[1][route][1]
        assert report.reason == f"reads of pass mine (post_grad): {cause}"
        assert cause in command("explain", report.key)


@pytest.mark.parametrize(("stage", "timing"), [("pre_grad", "early"), ("pre_grad", "late"), ("joint", "late")])
def test_each_stage_and_timing(client, tmp_path, stage, timing):
    write_passes(tmp_path, {"item": ROUTES["item"]})
    for factor, cache in ((2, "miss"), (3, "miss"), (2, "hit")):
        outcomes = client(with_each_pass, tmp_path, stage, pre_grad_pass_timing=timing, env={"FACTOR": factor})
        assert brief(outcomes) == {"item": (factor, cache)}


def test_reads_that_no_event_tells_of_are_never_stale(run, tmp_path):
    size = ".st_size - len('FACTOR = 2')"
    routes = {
        "entry": f"next(each.stat(){size} for each in os.scandir(HERE) if each.name == 'in_source.py')",
        "wrapped": f"os.stat(HERE / 'in_source.py'){size}",
        "own name": f"stat(HERE / 'in_source.py'){size}",
        "linecache": "getline(str(HERE / 'factor é.txt'), 1)",
    }
    write_passes(tmp_path, routes)
    for factor in (2, 3):
        caches = {"entry": "miss", "wrapped": "miss", "own name": "bypass", "linecache": "bypass"}
        outcomes = run(with_each_pass, tmp_path, env=set_factor(tmp_path, factor))
        assert brief(outcomes) == {name: (factor, cache) for name, cache in caches.items()}


KEPT = {name: ROUTES[name] for name in ("cache", "bounded cache", "memo", "import")}


def test_a_value_that_a_pass_keeps_counts_for_later_graphs_too(run, tmp_path):
    write_passes(tmp_path, KEPT)
    run(with_each_pass, tmp_path, sizes=(3, 4), env=set_factor(tmp_path, 2))
    for factor, cache in ((3, "miss"), (2, "hit")):
        outcomes = run(with_each_pass, tmp_path, sizes=(4,), env=set_factor(tmp_path, factor))
        assert brief(outcomes) == dict.fromkeys(KEPT, (factor, cache))


def with_warm_caches(folder):
    module = load_passes(folder)
    module.cached(), module.cached_file("factor é.txt"), module.memo(), importlib.import_module("from_variable")
    return with_each_pass(folder)


def test_a_value_that_was_kept_before_any_pass_ran_counts(run, tmp_path):
    write_passes(tmp_path, KEPT)
    for factor, cache in ((2, "miss"), (3, "miss"), (2, "hit")):
        outcomes = run(with_warm_caches, tmp_path, env=set_factor(tmp_path, factor))
        assert brief(outcomes) == dict.fromkeys(KEPT, (factor, cache))


INNOCENT = {
    "nothing": "2",
    "a log": "(open(HERE / 'log', 'a').write('ran'), logging.warning('%s', graph, stack_info=True), 2)[-1]",
    "a dump": "(os.makedirs(HERE / 'a/b', exist_ok=True), (HERE / 'a/b/c').write_text(str(graph)), 2)[-1]",
    "scratch": "(lambda f: (f.write(b'2'), f.flush(), open(f.name).read())[-1])(tempfile.NamedTemporaryFile())",
    "a library": "(importlib.import_module('networkx'), importlib.import_module('wave'), inspect.stack(), 2)[-1]",
    "a busy neighbour": "(NEIGHBOUR.set(), NEIGHBOUR_DONE.wait(), 2)[-1]",
    "its own file": "(HERE / 'factor é.txt').read_text()",
    "by __file__": "open(os.path.join(os.path.dirname(__file__), '..', 'beside.txt')).read()",
}


def test_passes_hit_from_another_checkout_and_user_and_follow_their_own_files(run, tmp_path):
    first, second = tmp_path / "one/src", tmp_path / "else/where/src"
    for folder in (first, second):
        write_passes(folder, INNOCENT)
        set_factor(folder, 2)
        (folder.parent / "beside.txt").write_text("2")
    assert brief(run(with_each_pass, first)) == dict.fromkeys(INNOCENT, (2, "miss"))
    other = {"HOME": second, "USER": "other", "TMPDIR": second, "RANK": 7}
    assert brief(run(with_each_pass, second, env=other)) == dict.fromkeys(INNOCENT, (2, "hit"))
    set_factor(second, 3)
    (second.parent / "beside.txt").write_text("3")
    changed = dict.fromkeys(("its own file", "by __file__"), (3, "miss"))
    assert brief(run(with_each_pass, second)) == dict.fromkeys(INNOCENT, (2, "hit")) | changed


def test_a_path_that_is_spelled_out_does_not_move_with_the_pass(run, tmp_path):
    first, second = tmp_path / "one", tmp_path / "two"
    file = first / "factor é.txt"
    spelled = {
        "code": f"(__file__, open({str(file)!r}).read())[1]",
        "variable": "(HERE, open(environ['FILE']).read())[1]",
    }
    for folder in (second, first):
        write_passes(folder, spelled)
        variables = set_factor(folder, 2)
    run(with_each_pass, first, env=variables)
    file.write_text("3")
    assert brief(run(with_each_pass, second, env=variables)) == dict.fromkeys(spelled, (3, "miss"))


def with_library_at(folder, library):
    sys.path.insert(0, str(library))
    return with_each_pass(folder)


def test_a_file_beside_another_module_moves_with_that_module(run, tmp_path):
    folder = tmp_path / "passes"
    write_passes(folder, {"beside": "pathlib.Path(rules.__file__).with_name('factor').read_text()"})
    (folder / "my_passes.py").write_text("import rules" + (folder / "my_passes.py").read_text())
    for factor in (2, 3):
        library = tmp_path / str(factor)
        library.mkdir()
        (library / "rules.py").touch()
        (library / "factor").write_text(str(factor))
        assert brief(run(with_library_at, folder, library)) == {"beside": (factor, "miss")}


UNTRACKED = {
    "started a process": "subprocess.check_output('echo $FACTOR', shell=True)",
    "used a socket": "([end.close() for end in socket.socketpair()], environ['FACTOR'])[1]",
    "read /dev/zero, which is a pipe or a device": "(open('/dev/zero').close(), environ['FACTOR'])[1]",
}


def test_a_pass_whose_reads_cannot_be_seen_is_not_cached(run, tmp_path):
    write_passes(tmp_path, UNTRACKED)
    for factor in (2, 3):
        outcomes = run(with_each_pass, tmp_path, env={"FACTOR": factor})
        assert brief(outcomes) == dict.fromkeys(UNTRACKED, (factor, "bypass"))
        assert [report.reason for _, report in outcomes.values()] == [
            f"the post_grad pass mine {why}" for why in UNTRACKED
        ]


def test_a_plug_in_that_can_read_is_cached_only_if_its_uuid_covers_that():
    options = {"plugins": [FAULTS_PLUGIN.with_name("reading.so")], "cache_tag": fresh_tag()}
    reports = [observe(farm_passes=[name], **options)[1] for name in ("hides_mode", "shows_mode") for _ in range(2)]
    assert [report.cache for report in reports] == ["bypass", "bypass", "miss", "hit"]
    assert "hides_mode is from a plug-in that uses getenv" in reports[1].reason


def behind_gate(folder):
    def by_rank(graph):
        factor = int(os.environ["RANK"])
        (folder / f"{os.getpid()}.ran").touch()
        wait_for((folder / "open").exists, timeout=processes.TIMEOUT)
        after_sines(graph, aten.mul.Tensor, factor)

    fxfarm.register_pass("joint", by_rank, uuid="1")
    factor, report = observe()
    return factor, report.cache


def test_ranks_that_compile_at_once_get_their_own_code(farm, tmp_path):
    coordinator, ranks = farm.serve(), (2, 3, 2, 3)
    with contextlib.ExitStack() as stack:
        variables = ({"RANK": rank, "FXFARM_URL": coordinator.url} for rank in ranks)
        clients = [stack.enter_context(processes.Process(behind_gate, tmp_path, env=each)) for each in variables]
        wait_for(lambda: coordinator.status()["open_jobs"] == len(ranks), processes.TIMEOUT)
        (tmp_path / "open").touch()
        outcomes = [each.result() for each in clients]
    assert tuple(factor for factor, _ in outcomes) == ranks
    assert sorted(outcomes) == [(2, "joined"), (2, "miss"), (3, "joined"), (3, "miss")]
    assert len(list(tmp_path.glob("*.ran"))) == 2


def by_variable(graph):
    after_sines(graph, aten.mul.Tensor, int(os.environ["FACTOR"].partition(" ")[0]))


@pytest.mark.parametrize("way", ["bundle", "request"])
def test_reads_travel_with_bundles_and_saved_requests_and_values_do_not(way, tmp_path, monkeypatch):
    fxfarm.register_pass("joint", by_variable, uuid="1")
    monkeypatch.setenv("FXFARM_CACHE_TAG", fresh_tag())
    monkeypatch.setenv("FACTOR", "2 secret")
    key = observe(request_dir=tmp_path)[1].key
    (request,) = tmp_path.glob("*.fxreq")
    shown = command("cache", "show", key)
    assert ("variable FACTOR" in shown, "secret" in shown, b"secret" in request.read_bytes()) == (True, False, False)
    command("cache", "export", tmp_path / "bundle", key)
    monkeypatch.setenv("FXFARM_HOME", str(tmp_path / "home"))
    try:
        command(*(("cache", "import", tmp_path / "bundle") if way == "bundle" else ("compile", request)))
        for value, expected in (("3", (3, "miss")), ("2 secret", (2, "hit"))):
            monkeypatch.setenv("FACTOR", value)
            factor, report = observe()
            assert (factor, report.cache) == expected
        assert command("compile", request).startswith("hit")
    finally:
        command("stop")


@pytest.mark.parametrize("options", [{}, {"cache": "off"}, {"background": True}])
def test_a_compiled_function_sees_new_values_when_the_pass_is_registered_anew(options, monkeypatch):
    function, x = compiled(lambda x: x.sin(), **options), torch.ones(())
    factors = [2, 3, 2] if options else [*range(2, 13), 2]  # More than Dynamo's limit of recompiles.
    before = len(fxfarm.reports())
    for factor in factors:
        monkeypatch.setenv("FACTOR", str(factor))
        with fxfarm.register_pass("post_grad", by_variable, uuid="1"):
            torch.testing.assert_close(function(x), x.sin() * factor)
    assert "background" in options or len(fxfarm.reports()) - before == len(set(factors))


def with_inserted_reader(file):
    def from_file(x, _):
        with open(file) as text:
            return x * int(text.read())

    fxfarm.register_pass("pre_grad", lambda graph: after_sines(graph, from_file, 0), uuid="1")
    return observe()[0]


def test_what_an_inserted_function_reads_counts(run, tmp_path):
    for factor in (2, 3):
        (tmp_path / "factor").write_text(str(factor))
        assert run(with_inserted_reader, str(tmp_path / "factor")) == factor


def test_the_reads_count_for_inductor_too(monkeypatch):
    fxfarm.register_pass("post_grad", by_variable, uuid=fresh_tag())
    caches = []
    for factor in ("2", "3", "2"):
        monkeypatch.setenv("FACTOR", factor)
        torch.compiler.reset()
        with warnings.catch_warnings(action="ignore"):
            compiled(lambda x: x.sin(), strict=False)(torch.ones(3, device="meta"))
        caches.append((fxfarm.reports()[-1].compiled_by, fxfarm.reports()[-1].cache))
    assert caches == [("inductor", cache) for cache in ("miss", "miss", "hit")]


BY_NAME = {
    "equal": "any(n.target == 'L_special_' for n in graph.nodes)",
    "part": "any('special' in str(n.target) for n in graph.nodes)",
    "joined": "any(n.op[0] == 'p' and 'in ' + n.target == 'in L_special_' for n in graph.nodes)",
    "set": "any(n.target in {'L_special_', 'x'} for n in graph.nodes)",
    "pattern": "any(re.search('special', n.target) for n in graph.nodes if isinstance(n.target, str))",
    "find_nodes": "bool(graph.find_nodes(op='placeholder', target='L_special_'))",
    "node as text": "any('special' in f'{n}' for n in graph.nodes)",
    "graph as text": "'special' in str(graph)",
    "code": "'special' in graph.owning_module.code",
}
BLIND = {
    "compares ops": "any(n.target == torch.cos or n.target in ('cos', 'tan') for n in graph.nodes)",
    "skips inputs": "any(n.op != 'placeholder' and 'cos' in str(n.target) for n in graph.nodes)",
    "looks ops up": "any(n.target in {torch.cos, 'cos'} for n in graph.nodes)",
    "tidies up": "(graph.eliminate_dead_code(), graph.lint(), graph.owning_module.recompile(), False)[-1]",
}


def with_input_named(folder, name):
    return with_each_pass(folder, "pre_grad", function=eval(f"lambda {name}: {name}.sin()"))


def test_the_names_of_inputs_count_for_the_passes_that_look_at_them(run, tmp_path):
    write_passes(tmp_path, {name: f"2 + ({test})" for name, test in (BY_NAME | BLIND).items()})
    run(with_input_named, tmp_path, "plain")
    for name, expected in (("special", (3, "miss")), ("plain", (2, "hit"))):
        outcomes = run(with_input_named, tmp_path, name)
        assert brief(outcomes) == dict.fromkeys(BY_NAME, expected) | dict.fromkeys(BLIND, (2, "hit"))
