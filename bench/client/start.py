"""What a new process waits for its first result: from `torch.compile` to the end of the first call, less a later call.

The model is built before the clock starts. All that a compiler imports or starts counts. Use a quiet machine.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time

#: The class, its configuration, and the number of tokens or None for an image. The Llama has the shape of SmolLM2-135M.
MODELS = {
    "BERT-base": ("BertModel", {}, 128),
    "Llama, 30 layers": (
        "LlamaModel",
        {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30, "num_attention_heads": 9}
        | {"num_key_value_heads": 3, "vocab_size": 49152, "use_cache": False},
        16,
    ),
    "ResNet-50": ("ResNetModel", {}, None),
}
#: In order, on one pair of caches: the backend, what the process does, and its variables.
STARTS = {
    "Inductor, cold": ("inductor", "compile", {}),
    "Inductor, warm": ("inductor", "compile", {}),
    "fxfarm, cold": ("fxfarm", "compile", {}),
    "fxfarm, warm": ("fxfarm", "compile", {}),
    "fxfarm, warm, with skip_dynamo off": ("fxfarm", "compile", {"FXFARM_SKIP_DYNAMO": "off"}),
    None: ("fxfarm", "save", {}),
    "fxfarm, a file from aot_compile": ("fxfarm", "load", {}),
    "Inductor through fxfarm, cold": ("fxfarm", "compile", {"FXFARM_COMPILER": "inductor"}),
    "Inductor through fxfarm, warm": ("fxfarm", "compile", {"FXFARM_COMPILER": "inductor"}),
    "The same, with skip_dynamo off": (
        "fxfarm",
        "compile",
        {"FXFARM_COMPILER": "inductor", "FXFARM_SKIP_DYNAMO": "off"},
    ),
}


def forward(model, ids):
    return model(ids)[0]


def step(function, model, ids):
    result = function(model, ids)
    if result.requires_grad:
        model.zero_grad()
        result.square().sum().backward()
    return result.detach()


def seconds_of_start(name: str, backend: str, action: str, file: str) -> float:
    import torch
    import transformers

    torch.set_grad_enabled(action == "train")
    class_name, config, length = MODELS[name]
    model_class = getattr(transformers, class_name)
    example = torch.randint(5, 1000, (1, length)) if length else torch.randn(1, 3, 224, 224)
    arguments = (model_class(model_class.config_class(**config)).eval(), example)
    expected = forward(*arguments).detach()
    start = time.perf_counter()
    if action == "load":
        with open(file, "rb") as saved:
            function = torch.compiler.load_compiled_function(saved)
    elif backend == "none":
        function = forward
    else:
        function = torch.compile(forward, backend=backend, fullgraph=True)
    if action == "save":
        function.aot_compile((arguments, {})).save_compiled_function(file)
        return 0
    result = step(function, *arguments)
    first = time.perf_counter()
    step(function, *arguments)
    seconds = (first - start) - (time.perf_counter() - first)
    # No norm bounds the results of an untrained ResNet.
    atol = 1e-3 if length else 2e-4 * expected.abs().max().item()
    torch.testing.assert_close(result, expected, atol=atol, rtol=1e-3)
    return seconds


def inductor_folders(folder: str) -> dict[str, str]:
    """Inductor keeps its precompiled headers among the temporary files."""
    return {"TORCHINDUCTOR_CACHE_DIR": folder, "TMPDIR": folder}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS)[:2])
    parser.add_argument("--child", nargs=4, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        print(seconds_of_start(*args.child))
        return
    for name in args.models:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            home = {"FXFARM_HOME": f"{folder}/fxfarm"}
            for title, (backend, action, variables) in STARTS.items():
                command = [sys.executable, __file__, "--child", name, backend, action, f"{folder}/saved"]
                # What fxfarm shares of Inductor's work must need nothing of its folder.
                own = inductor_folders(tempfile.mkdtemp(dir=folder) if backend == "fxfarm" else folder)
                output = subprocess.check_output(
                    command, env=os.environ | home | own | variables | {"FXFARM_STRICT": "1"}
                )
                if title:
                    print(f"{name:18} {title:36} {float(output.split()[-1]):6.2f} s", flush=True)
            subprocess.run(["fxfarm", "stop"], env=os.environ | home, capture_output=True, check=False)


if __name__ == "__main__":
    main()
