"""A file from `aot_compile` holds a real model, loads without a farm, and is refused once it is stale."""

import pytest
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
    import torch

    (folder / "saver").mkdir()
    program = programs.load(text, folder / "saver")
    saved = torch.compile(program.f, backend="fxfarm", fullgraph=True).aot_compile((program.ARGS, {}))
    torch.testing.assert_close(saved(*program.ARGS), program.f(*program.ARGS))
    saved.save_compiled_function(str(folder / "saved.bin"))


def load(text, folder):
    import torch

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
    import torch

    program = programs.load(text, folder)
    with open(folder / "saved.bin", "rb") as file:
        return torch.compiler.load_compiled_function(file)(program.X, getattr(program, argument))


def test_a_server_that_lacks_a_global_still_checks_the_arguments(tmp_path):
    processes.run(save, "def act(x): return x * 2\ndef f(x, last): return last(act(x))\nARGS = (X, act)", tmp_path)
    with pytest.raises(RuntimeError, match="compile it again"):
        processes.run(load_with, "def other(x): return x * 100", tmp_path, "other")
