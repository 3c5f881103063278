"""A file from `aot_compile` holds a real model, loads without a farm, and is refused once it is stale."""

import pytest
import torch
from support import processes, programs

MODEL = """
    import transformers
    sizes = dict(vocab_size=99, hidden_size=32, intermediate_size=48, num_hidden_layers=1, num_attention_heads=4)
    model = transformers.BertModel(transformers.BertConfig(**sizes)).eval()
    ids = torch.arange(10).reshape(2, 5)
    def finish(y): return y * 2
"""
AS_GLOBAL = MODEL + "    def f(x): return finish(model(x)[0])\n    ARGS = (ids,)\n"
AS_ARGUMENT = MODEL + "    def f(net, x): return finish(net(x)[0])\n    ARGS = (model, ids)\n"


def save(text, folder):
    (folder / "saver").mkdir()
    program = programs.load(text, folder / "saver")
    saved = torch.compile(program.f, backend="fxfarm", fullgraph=True).aot_compile((program.ARGS, {}))
    torch.testing.assert_close(saved(*program.ARGS), program.f(*program.ARGS))
    saved.save_compiled_function(str(folder / "saved.bin"))


def load(text, folder):
    program = programs.load(text, folder)
    with open(folder / "saved.bin", "rb") as file:
        loaded = torch.compiler.load_compiled_function(file)
    for _ in range(2):
        torch.testing.assert_close(loaded(*program.ARGS), program.f(*program.ARGS))


@pytest.mark.parametrize("text", [AS_GLOBAL, AS_ARGUMENT], ids=["global", "argument"])
def test_a_model_is_saved_and_a_stale_file_is_refused(text, tmp_path):
    processes.run(save, text, tmp_path)
    env = {"FXFARM_HOME": tmp_path / "unused"}
    processes.run(load, programs.with_comments(text), tmp_path, env=env)
    assert not env["FXFARM_HOME"].exists()
    edits = {
        "of f has changed": text.replace("[0])", "[0]) + 1"),
        "default argument of f": text.replace("x): return finish", "x, by=2): return finish"),
        "the function finish changed": text.replace("y * 2", "y * 3"),
        "the hooks of": text + "    model.encoder.register_forward_hook(lambda *_: None)\n",
        "LayerNorm.eps": text + "    model.embeddings.LayerNorm.eps = 0.5\n",
    }
    for words, edited in edits.items():
        with pytest.raises(RuntimeError, match=f"{words}.*compile it again"):
            processes.run(load, edited, tmp_path, env=env)


def load_with(text, folder, argument):
    program = programs.load(text, folder)
    with open(folder / "saved.bin", "rb") as file:
        return torch.compiler.load_compiled_function(file)(program.X, getattr(program, argument))


def test_a_server_that_lacks_a_global_still_checks_the_arguments(tmp_path):
    processes.run(save, "def act(x): return x * 2\ndef f(x, last): return last(act(x))\nARGS = (X, act)", tmp_path)
    with pytest.raises(RuntimeError, match="compile it again"):
        processes.run(load_with, "def other(x): return x * 100", tmp_path, "other")


table, shift, last, factor = torch.ones(2), torch.ones(2), torch.ones(2), 2


def served(x):
    global last
    last = x + shift
    return (last + table) * factor


def test_a_server_that_lacks_a_saved_global_still_follows_its_own(tmp_path):
    def load_into(scope):
        with open(tmp_path / "saved.bin", "rb") as file:
            return torch.compiler.load_compiled_function(file, f_globals=scope)

    x = torch.zeros(2)
    saved = torch.compile(served, backend="fxfarm", fullgraph=True).aot_compile(((x,), {}))
    saved.save_compiled_function(str(tmp_path / "saved.bin"))

    scope = {"shift": x + 0, "factor": 2}
    loaded = load_into(scope)
    assert loaded(x).tolist() == [2, 2]
    scope["shift"] = x + 2
    assert (loaded(x).tolist(), scope["last"].tolist(), "table" in scope) == ([6, 6], [2, 2], False)
    scope["table"] = x + 0
    assert loaded(x).tolist() == [4, 4]
    scope["factor"] = 3
    with pytest.raises(RuntimeError, match="factor: 2 -> 3"):
        loaded(x)

    scope = {"shift": x + 0, "table": x + 0}
    loaded = load_into(scope)
    assert loaded(x + 1).tolist() == [2, 2]
    scope["factor"] = 3
    with pytest.raises(RuntimeError, match="factor: 2 -> 3"):
        loaded(x)
