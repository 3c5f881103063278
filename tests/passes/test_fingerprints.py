"""What a fingerprint sees and what it ignores, without a farm."""

import collections
import contextvars
import dataclasses
import functools
import logging
import operator
import runpy
import shutil
import sys
import threading
import types

import fxfarm
import pytest
import torch
from fxfarm.passes.fingerprint import fields_of, pinning_changes


def load(source, file="pass_module.py", name="pass_module"):
    module = types.ModuleType(name)
    module.__file__ = file
    libraries = (torch, collections, contextvars, dataclasses, functools, operator, threading)
    vars(module).update({library.__name__: library for library in libraries})
    sys.modules[name] = module
    try:
        exec(compile(source, file, "exec"), vars(module))
    finally:
        del sys.modules[name]
    return module


STATES = {
    "constant": "def run(graph): return graph * VALUE",
    "global": "factor = VALUE\ndef run(graph): return graph * factor",
    "global in a nested function": "factor = VALUE\ndef run(graph): return [n * factor for n in graph]",
    "helper": "factor = VALUE\ndef helper(): return factor\ndef run(graph): return helper()",
    "cached helper": "@functools.cache\ndef helper(): return VALUE\ndef run(graph): return helper()",
    "decorated": "@torch.no_grad()\ndef run(graph): return VALUE",
    "closure": "def make(factor): return lambda graph: factor\nrun = make(VALUE)",
    "default": "def run(graph, factor=VALUE): pass",
    "keyword default": "def run(graph, *, factor=VALUE): pass",
    "partial": "run = functools.partial(lambda graph, factor: 0, factor=VALUE)",
    "attribute": "class P:\n def __call__(self, graph): pass\nrun = P()\nrun.factor = VALUE",
    "slot": "class P:\n __slots__ = ('factor',)\n def go(self, graph): pass\np = P()\np.factor = VALUE\nrun = p.go",
    "base class": "class B:\n factor = VALUE\nclass P(B):\n def __call__(self, graph): pass\nrun = P()",
    "property": "class P:\n @property\n def factor(self): return VALUE\nrun = P()",
    "dataclass": "@dataclasses.dataclass\nclass C:\n factor: int = 0\nc = C(VALUE)\ndef run(graph): return c",
    "nested data": "table = {'a': [(1, {VALUE})]}\ndef run(graph): return table",
    "dict key": "table = {(VALUE, torch.ops.aten.sin.default): 1}\ndef run(graph): return table",
    "long list": "table = [0] * 999 + [VALUE]\ndef run(graph): return table",
    "cycle": "table = [VALUE]\ntable.append(table)\ndef run(graph): return table",
    "tensor": "scale = torch.tensor([1, VALUE])\ndef run(graph): return scale",
    "array": "scale = torch.tensor([1, VALUE]).numpy()\ndef run(graph): return scale",
    "module": "helpers = type(torch)('helpers')\nhelpers.factor = VALUE\ndef run(graph): return helpers.factor",
    "method of a tensor": "op = {2: torch.Tensor.sin, 3: torch.Tensor.cos}[VALUE]\ndef run(graph): return op",
    "builtin of another module": "op = {2: torch.pow, 3: operator.pow}[VALUE]\ndef run(graph): return op",
    "enumerator of C++": "kind = torch._C._SDPBackend(VALUE)\ndef run(graph): return kind",
    "marker class": "class ModeVALUE: pass\nmode = ModeVALUE()\ndef run(graph): return mode",
    "getter": "get = operator.itemgetter(VALUE)\ndef run(graph): return get",
    "default of a dict": "table = collections.defaultdict(lambda: VALUE)\ndef run(graph): return table",
    "long dict": "table = dict.fromkeys(range(99), 0) | {99: VALUE}\ndef run(graph): return table",
    "context variable": "factor = contextvars.ContextVar('f', default=VALUE)\ndef run(graph): return factor",
    "thread-local": "local = threading.local()\nlocal.factor = VALUE\ndef run(graph): return local",
    "order of rules": "rules = {VALUE: 0} | {2: 0, 3: 0}\ndef run(graph):\n for rule in rules: pass",
    "order of rules in an attribute": """
class P:
    rules = {VALUE: 0} | {2: 0, 3: 0}
    def __call__(self, graph): return [rule for rule, _ in self.rules.items()]
run = P()
""",
    "order of rules in a local": """
def apply(table): return [rule for rule in table.keys()]
run = functools.partial(apply, {VALUE: 0} | {2: 0, 3: 0})
""",
    "compiled helper": "@torch.compiler.disable\ndef helper(): return VALUE\ndef run(graph): return helper()",
    "fake kernel": """
@torch.library.custom_op("fingerprint_test::op", mutates_args=())
def op(x: torch.Tensor) -> torch.Tensor: return x.clone()
op.register_fake(lambda x: x.new_empty(VALUE))
def run(graph): return torch.ops.fingerprint_test.op.default
""",
}


@pytest.mark.parametrize("kind", STATES)
def test_state_counts_and_its_location_does_not(kind):
    def fingerprint(value, prefix="", **where):
        return fields_of(load(prefix + STATES[kind].replace("VALUE", value), **where).run)

    assert fingerprint("2") == fingerprint("2", "\n\n", file="/moved/other.py", name="other")
    assert fingerprint("2") != fingerprint("3")


def test_the_order_of_a_dict_that_no_code_loops_over_does_not_count():
    code = "\ndef run(graph): return [table[node] for node in graph.nodes], sorted(table.items())"
    assert fields_of(load("table = {1: 2, 3: 4}" + code).run) == fields_of(load("table = {3: 4, 1: 2}" + code).run)


def test_a_librarys_settings_count_and_its_handles_do_not(monkeypatch):
    library = load("class Thing: pass", "/env/site-packages/library.py", "library")
    monkeypatch.setitem(sys.modules, "library", library)

    def fingerprint(**attributes):
        thing = library.Thing()
        vars(thing).update(attributes)
        return fields_of(lambda graph: thing)

    assert fingerprint(sizes=[2]) == fingerprint(sizes=[2]) != fingerprint(sizes=[3])
    assert fingerprint(port=1, lock=threading.Lock()) == fingerprint(port=2, lock=threading.Lock())


def test_paths_that_move_with_the_checkout_count_from_there(tmp_path):
    def fingerprint(folder, rules):
        (tmp_path / folder).mkdir(parents=True)
        (file := tmp_path / folder / "mine.py").write_text(
            "import pathlib, fxfarm\nHERE = pathlib.Path(__file__).parent\n"
            f"paths = HERE.parent, str(HERE / {rules!r})\n"
            "fields = fxfarm.passes.fingerprint.fields_of(lambda graph: paths)"
        )
        return runpy.run_path(str(file), run_name="mine")["fields"]

    assert fingerprint("here", "a.json") == fingerprint("far/away", "a.json") != fingerprint("there", "b.json")


def test_fields_are_named_and_text_is_hidden():
    module = load("secret = 'hunter2'\nfactor = 2\ndef helper(): return factor\ndef run(g): return helper(), secret")
    fields = fields_of(module.run)
    assert fields.keys() == {"code", "global helper", "global helper > global factor", "global secret"}
    assert fields["global helper > global factor"] == "2"
    assert "hunter2" not in str(fields)


def test_a_module_imported_inside_the_pass_counts(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "late_helper.py").write_text("FACTOR = 2\nUNUSED = object()\n")
    run = load("def run(graph):\n from late_helper import FACTOR").run
    assert fields_of(run)["import late_helper > attribute FACTOR"] == "2"
    del sys.modules["late_helper"]


def test_locks_loggers_and_files_count_only_by_type(tmp_path):
    def make(name):
        with open(tmp_path / name, "w") as file:
            held = (threading.Lock(), logging.getLogger(name), file, object())
        return lambda graph: held

    assert fields_of(make("a")) == fields_of(make("b"))


UPDATES = {
    "global counter": "runs = 0\ndef run(graph):\n global runs\n runs += 1",
    "new global": "def run(graph):\n global last\n last = [graph]\n return last",
    "log": "log = []\ndef run(graph): log.append(str(len(log)))",
    "long log": "log = []\ndef run(graph): log.extend(range(200))",
    "set": "seen = set()\ndef run(graph): seen.add(len(seen))",
    "counts": "counts = {}\ndef run(graph): counts['runs'] = counts.get('runs', 0) + 1",
    "counts in a loop": "counts = {'a': 0}\ndef run(graph):\n counts[len(counts)] = 1\n for key in counts: pass",
    "removal": "todo = {'a': 1}\ndef run(graph): todo.pop('a', None)",
    "attribute": "class P:\n last = None\n def __call__(self, graph): self.last = {'at': id(graph)}\nrun = P()",
    "class attribute": "class P:\n runs = 0\n def __call__(self, graph): P.runs += 1\nrun = P()",
    "cell": "def make():\n runs = 0\n def run(graph):\n  nonlocal runs\n  runs += 1\n return run\nrun = make()",
}


@pytest.mark.parametrize("kind", UPDATES)
def test_what_the_pass_updates_is_pinned(kind):
    run = load(UPDATES[kind]).run
    first = fields_of(run)
    for _ in range(3):
        with pinning_changes([run]):
            run(object())
        assert fields_of(run) == first


def test_a_pin_hides_no_change_by_the_user():
    module = load("state = {'runs': 0, 'factor': 2}\ndef run(graph): state['runs'] += 1")
    first = fields_of(module.run)
    with pinning_changes([module.run]):
        module.run(None)
    module.state["factor"] = 3
    assert fields_of(module.run) == first | {"global state > item 'factor'": "3"}
    module.state.update(factor=2, runs=10)
    assert fields_of(module.run) == first | {"global state > item 'runs'": "10"}


def test_hash_files_sees_contents_and_relative_names(tmp_path):
    first = tmp_path / "first"
    (first / "rules").mkdir(parents=True)
    (first / "rules" / "a.txt").write_text("one")
    (first / "b.txt").write_text("two")
    uuid = fxfarm.hash_files(first)
    moved = shutil.copytree(first, tmp_path / "moved é")
    (moved / "__pycache__").mkdir()
    (moved / "__pycache__" / "b.pyc").write_text("bytecode")
    assert fxfarm.hash_files(str(moved)) == uuid
    assert fxfarm.hash_files(moved / "b.txt") == fxfarm.hash_files(first / "b.txt") != uuid
    (moved / "b.txt").rename(moved / "c.txt")
    (first / "rules" / "a.txt").write_text("one!")
    assert len({uuid, fxfarm.hash_files(moved), fxfarm.hash_files(first)}) == 3
    with pytest.raises(FileNotFoundError, match="absent"):
        fxfarm.hash_files(tmp_path / "absent")


@pytest.mark.parametrize("call", ["get_rank", "get_world_size"])
def test_the_place_in_a_distributed_job_counts_for_a_pass_that_asks(call):
    from torch.testing._internal.distributed.fake_pg import FakeStore

    asks, blind = (load(f"def run(graph): return {code}").run for code in (f"torch.distributed.{call}()", "torch.pi"))
    seen = []
    for rank in (0, 1):
        torch.distributed.init_process_group("fake", store=FakeStore(), rank=rank, world_size=rank + 1)
        seen.append((fields_of(asks), fields_of(blind)))
        torch.distributed.destroy_process_group()
    assert (seen[0][0] == seen[1][0], seen[0][1] == seen[1][1]) == (False, True)
