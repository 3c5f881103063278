"""Whole programs that start without Dynamo in their second process, and behave as they did in the first."""

import json

import pytest
import starts
from support import processes, programs
from support.farm import fxfarm

PROGRAMS = {
    "graph breaks inside contexts": """
        def f(x):
            factor = 3
            with torch.no_grad(), fxfarm.hints(fuse=False):
                y = x.sin()
                print(end="")
                y = y * factor
            def scale(z: torch.Tensor) -> torch.Tensor:
                return z * factor
            if y.sum() > 0:
                return scale(y)
            return y
    """,
    "a break in a function that it calls": """
        def helper(x):
            return x * x.sum().item()
        def f(x):
            return helper(x.cos()) + 1
    """,
    "a frame that Dynamo skips": """
        def step(x):
            return x.sin()
        def f(x):
            for _ in range(2):
                x = step(x)
                print(end="")
            return x
    """,
    "side effects": """
        calls = 0
        class Net(nn.Module):
            def forward(self, x, seen):
                global calls
                calls += 1
                seen.append(x + 1)
                self.last = {"value": x * 2}
                return x.cos()
        def run(compile):
            before, net, seen = calls, Net(), []
            return compile(net)(X, seen), seen, net.last, calls - before
    """,
    "automatic dynamic sizes": """
        def f(x, count):
            return (x * count).sum(0) if len(x) > 4 else x + count
        def run(compile):
            g = compile(f)
            return [g(torch.ones(size, 2), size + 1) for size in (3, 5, 6, 4, 2, 9)]
    """,
    "a marked size, which stays dynamic without the mark": """
        def run(compile):
            g, x = compile(lambda x, name: x.sum(0) * len(name)), torch.ones(3, 2)
            torch._dynamo.mark_dynamic(x, 0)
            return g(x, "a"), g(torch.ones(3, 2), "ab"), g(torch.ones(5, 2), "ab")
    """,
    "dynamic=True, and a float": """
        def run(compile):
            g = compile(lambda x, by: x[1:].reshape(-1) * by, dynamic=True)
            return [g(torch.ones(size, size + 1), by) for size, by in ((3, 0.5), (5, 1.5))]
    """,
    "fullgraph": """
        def run(compile):
            return compile(nn.Linear(4, 2), fullgraph=True)(X)
    """,
    "training with an optimizer": """
        from torch.utils.checkpoint import checkpoint
        def run(compile):
            net = nn.Sequential(nn.Linear(4, 8, bias=False), nn.BatchNorm1d(8), nn.Linear(8, 1))
            optimizer = torch.optim.Adam(net.parameters(), lr=0.01)
            loss = compile(lambda x: checkpoint(torch.sin, net(x), use_reentrant=False).square().sum())
            step = compile(optimizer.step)
            for _ in range(3):
                optimizer.zero_grad()
                loss(X).backward()
                step()
            return dict(net.state_dict())
    """,
    "a graph that DistributedDataParallel splits": """
        torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
        class Net(nn.Sequential):
            def forward(self, x): return super().forward(x) * 2
        def run(compile):
            net = Net(nn.Linear(4, 600), nn.Linear(600, 600), nn.Tanh(), nn.Linear(600, 600))
            compile(nn.parallel.DistributedDataParallel(net, bucket_cap_mb=1))(X).sum().backward()
            return net[0].weight.grad
    """,
    "passes that read a variable": """
        os.environ["FACTOR"] = "3"
        def scale(graph):
            for node in graph.find_nodes(op="call_function", target=torch.ops.aten.mul.Tensor):
                node.update_arg(1, int(os.environ["FACTOR"]))
        fxfarm.register_pass("post_grad", scale, uuid="1")
        def f(x):
            return x * 2
        def expected():
            return X * 3
    """,
    "frozen weights": """
        def run(compile):
            with torch.no_grad():
                return compile(nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8)).eval(), options={"frozen": True})(X)
    """,
    "autocast and control flow": """
        def f(x):
            with torch.autocast("cpu"):
                y = (x @ x.t()).float()
            return torch.cond(y.sum() > 0, torch.sin, torch.cos, (x,))
    """,
    "an attribute that changes between calls": """
        net = nn.Sequential(nn.Linear(4, 4), nn.LeakyReLU(0.5))
        def run(compile):
            g, results = compile(net), []
            for act in (nn.LeakyReLU(0.5), nn.Tanh()):
                net[1] = act
                results += [g(X), g(X.double().float())]
            return results
    """,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_second_process_traces_nothing(name):
    first, second = programs.run(PROGRAMS[name]), programs.run(programs.with_comments(PROGRAMS[name]))
    assert second.traces == 0, f"{first.why}, and then {second.why}"
    assert second.result == first.result
    assert [(each.key, each.level, each.cache) for each in second.reports] == [
        (each.key, 0, "hit") for each in first.reports
    ]
    assert len(first.reports) > 1 or "splits" not in name


SIZES = """
    def run(compile):
        g = compile(lambda x: x.sin().sum(0))
        return [g(torch.ones(size, 2)) for size in SIZES]
    SIZES = {}
"""


def test_a_hit_tells_automatic_dynamic_shapes_what_it_saw():
    programs.run(SIZES.format([3]))
    outcome = programs.run(SIZES.format([3, 5, 7]))
    assert outcome.levels == [0, None]
    assert programs.run(SIZES.format([3, 8, 9])).levels == [0, 0]


def test_inputs_that_overlap_only_later_are_compiled_for_that():
    text = """
        def f(x, y):
            with fxfarm.hints(fuse=False):
                x.add_(torch.tensor([1.0, 2.0]))
            return y * 2
        def run(compile):
            g, both = compile(f), torch.zeros(3)
            return g(torch.zeros(2), torch.zeros(2)), g(both[:2], both[1:])
    """
    programs.run(text)
    second = programs.run(text)
    assert second.levels == [0, 1], second.why


def test_the_recompile_limit_counts_frames_that_were_loaded():
    text = """
        def run(compile):
            torch._dynamo.config.recompile_limit = {}
            g = compile(lambda x, name: x * len(name))
            return [g(X, "a" * size) for size in range(2, 6)]
    """
    assert len(programs.run(text.format(8)).reports) == 4
    assert programs.run(text.format(2)).levels == [0, 0]


def test_a_traceback_has_the_lines_of_today():
    text = """
        import traceback
        @torch.compiler.disable
        def note_line(lines):
            lines.append(next(each.lineno for each in traceback.extract_stack()[-2::-1] if each.filename == __file__))
        def f(x, lines):
            y = x.sin()
            note_line(lines)
            y = y.cos()
            note_line(lines)
            return y
        def run(compile):
            lines = collections.UserList()
            return compile(f)(X, lines), *lines
    """
    first, second = programs.run(text), programs.run(programs.with_comments(text))
    assert second.traces == 0, second.why
    assert second.result[1:] != first.result[1:]


def test_it_hits_with_another_seed_user_rank_and_thread_count():
    text = """
        NAMES = {"alpha", "beta", "gamma", "delta"}
        class Net(nn.Module):
            RANK = int(os.environ["RANK"])
            def unused(self): return os.environ["RANK"]
            def forward(self, x): return x * 2 if "beta" in NAMES and "delta" in {"delta", "omega"} else x
        f = Net()
        f.rank = Net.RANK
    """
    for number in (1, 2):
        env = dict.fromkeys(("PYTHONHASHSEED", "RANK", "OMP_NUM_THREADS", "USER"), number)
        outcome = programs.run(text, env=env, new_interpreter=True)
    assert outcome.levels == [0], outcome.why


def test_the_order_of_a_set_counts_where_it_is_used():
    text = """
        NUMBERS = set()
        NUMBERS.update({})
        def f(x):
            for by in NUMBERS: x = x * 2 + by
            return x
    """
    assert programs.run(text.format([0, 8])).result != programs.run(text.format([8, 0])).result


SIMPLE = "def helper(x): return x * {}\ndef f(x): return helper(x) + ({} == 1)\n"


@pytest.mark.parametrize(
    ("options", "env", "words"),
    [
        ({"skip_dynamo": False}, {}, "skip_dynamo is off"),
        ({}, {"FXFARM_SKIP_DYNAMO": "off"}, "skip_dynamo is off"),
        ({"cache": "off"}, {}, "cache is off"),
        ({"cache_tag": "another"}, {}, "option cache_tag"),
        ({"audit": True}, {}, "audit is on"),
    ],
)
def test_options_make_it_trace(options, env, words):
    programs.run(SIMPLE.format(2, 1))
    outcome = programs.run(SIMPLE.format(2, 1), env=env, **options)
    assert (outcome.traces, outcome.warnings) == (1, [])
    assert words in outcome.why


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("torch.compiler.config.force_disable_caches = True", "force_disable_caches"),
        ("torch._dynamo.config.specialize_int = True", "specialize_int False -> True"),
        ("torch.__version__ = '2.99.0'", "has not checked what Dynamo reads in PyTorch 2.99"),
        ("fxfarm.register_pass('pre_grad', lambda graph: None, name='mine')", "the pass mine has no UUID"),
    ],
)
def test_settings_make_it_trace(line, words):
    programs.run(SIMPLE.format(2, 1))
    assert words in programs.run(f"{line}\n{SIMPLE.format(2, 1)}").why


def test_a_read_only_client_loads_and_stores_nothing():
    assert programs.run(SIMPLE.format(2, 1), cache="read-only").traces == 1
    assert programs.run(SIMPLE.format(2, 1)).traces == 1
    assert programs.run(SIMPLE.format(2, 1), cache="read-only").traces == 0


def test_a_pass_that_finds_something_else_misses():
    text = PROGRAMS["passes that read a variable"]
    programs.run(text)
    assert "variable FACTOR" in programs.run(text.replace('"3"', '"4"').replace("X * 3", "X * 4")).why


def test_audit_finds_a_stale_record_and_replaces_it():
    text = """
        from fxfarm.frames.loading import StoredFrame
        if {}: StoredFrame.first_difference = lambda *_: None
        def helper(x): return x * {}
        def f(x): return helper(x)
    """
    programs.run(text.format(False, 2))
    assert "audit: the frame's code or graphs differ" in programs.run(text.format(True, 3), audit=True).warnings[0]
    assert programs.run(text.format(False, 3)).levels == [0]


def test_explain_names_the_function_and_a_removed_graph_is_compiled_again(tmp_path, farm):
    env = {"FXFARM_URL": farm.serve().url}
    programs.run(SIMPLE.format(2, 1), env=env)
    (report,) = programs.run(SIMPLE.format(3, 1), env=env).reports
    assert "level 0  the code of the function helper changed" in fxfarm("explain", env=env).stdout
    assert programs.run(SIMPLE.format("3 if x is not None else 4", 1), env=env).levels == [1]
    assert (
        json.loads(fxfarm("explain", "--json", env=env).stdout)["reason"] == "the code of the function helper changed"
    )
    assert fxfarm("cache", "rm", report.key, env=env).returncode == 0
    again = programs.run(SIMPLE.format(3, 1), env=env)
    assert (again.levels, again.why) == ([None], "the code of its graph was evicted or removed")


def test_a_record_holds_no_text_that_is_only_compared():
    text = """
        from fxfarm.frames.lookup import Lookup
        sent, answer = [], Lookup._answer
        Lookup._answer = lambda self, traced: sent.append(traced["record"]) or answer(self, traced)
        def f(x, name): return x * (2 if os.environ["TOKEN"].startswith("h") and name.endswith("2") else 3)
        def run(compile):
            result = compile(f)(X, os.environ["TOKEN"] + "2")
            assert sent and b"hunter" not in sent[0]
            return result
    """
    programs.run(text, env={"TOKEN": "hunter"})
    assert programs.run(text.replace("sent and b", "not sent or b"), env={"TOKEN": "hunter"}).levels == [0]


def rank(text, barrier, options):
    barrier.wait()
    return programs.in_this_process(text, options)


def test_of_many_ranks_on_two_coordinators_one_traces(farm):
    from support.redis_server import RedisServer

    with RedisServer() as redis:
        urls = [farm.serve("--redis", redis.url, "--max-jobs", "2").url for _ in range(2)]
        barrier, text = processes.forked.Barrier(12), "f = nn.Sequential(*(nn.Linear(4, 4) for _ in range(8)))"
        ranks = [processes.Process(rank, text, barrier, {"url": urls[number % 2]}) for number in range(12)]
        outcomes = [each.result() for each in ranks]
    assert sorted(each.traces for each in outcomes) == [0] * 11 + [1]


def test_no_input_outlives_its_call():
    text = """
        import gc, weakref
        net = nn.Linear(4, 4)
        def run(compile):
            gc.disable()
            x, unused = X.clone(), X.clone()
            kept = [weakref.ref(x), weakref.ref(unused)]
            with torch.no_grad():
                compile(lambda x, others: net(x) + len(others))(x, [unused])
            del x, unused
            return [each() is None for each in kept]
    """
    assert [programs.run(text).result for _ in range(2)] == [[True, True]] * 2


def test_a_lazy_module_is_made_by_each_process():
    text = "f = nn.Sequential(nn.LazyLinear(2))"
    assert [programs.run(text).traces > 0 for _ in range(3)] == [True] * 3


def generate():
    import torch
    import transformers
    from fxfarm import reports
    from torch._dynamo import convert_frame

    traces, compile_frame = [], convert_frame.compile_frame
    convert_frame.compile_frame = lambda *args, **kwargs: traces.append(1) or compile_frame(*args, **kwargs)
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=99, **sizes)).eval()
    prompt = torch.randint(3, 90, (1, 5))
    expected = model.generate(prompt, max_new_tokens=6, do_sample=False)
    model.forward = torch.compile(model.forward, backend="fxfarm")
    assert model.generate(prompt, max_new_tokens=6, do_sample=False).equal(expected)
    return len(traces), [report.traced_because for report in reports()]


def test_generate_traces_nothing_in_a_second_process():
    assert processes.run(generate)[0] == 3
    assert processes.run(generate) == (0, [None] * 3)


def test_no_edit_of_a_real_model_leaves_a_stale_frame():
    assert starts.survey("gptj", modes=(False,), edits=80) == (True, 80, 0)
