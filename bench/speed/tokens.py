"""Tokens a second of a Llama in each format that it is published in, beside llama.cpp where that is installed."""

import functools
import importlib.util
import json
import shutil
import statistics
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import meters
import torch
import transformers as hf
from workloads import OneToken

PROMPT = 128
ROUNDS = 3
#: Quantised activations turn the last digit of a sum into a whole step, so logits are compared by their angle.
LEAST_COSINE = 0.99
SIZES = {
    "135m": {
        "hidden_size": 576,
        "intermediate_size": 1536,
        "num_hidden_layers": 30,
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
    },
    "1b": {
        "hidden_size": 2048,
        "intermediate_size": 8192,
        "num_hidden_layers": 16,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
    },
}
#: Each with the type of llama.cpp that has weights of that width.
FORMATS = {"float32": "F32", "bfloat16": "BF16", "int8": "Q8_0", "int4": "Q4_0"}


def _in_format(model: Any, form: str) -> Any:
    if form in ("float32", "bfloat16"):
        return model.to(getattr(torch, form))
    from torchao import quantization

    if form == "int8":
        config = quantization.Int8DynamicActivationInt8WeightConfig()
    else:
        config = quantization.Int8DynamicActivationIntxWeightConfig(torch.int4, quantization.PerGroup(32))
    quantization.quantize_(model, config)
    return model


def _has_llama_cpp() -> bool:
    return bool(shutil.which("llama-bench") and shutil.which("llama-quantize") and importlib.util.find_spec("gguf"))


def _save_for_llama_cpp(model: Any, form: str, path: Path) -> None:
    import gguf

    source, config = path.with_suffix(".float32"), model.config
    writer = gguf.GGUFWriter(source, "llama")
    for key, value in {
        "context_length": 2 * PROMPT,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "block_count": config.num_hidden_layers,
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": config.num_key_value_heads,
        "vocab_size": config.vocab_size,
    }.items():
        writer.add_uint32(f"llama.{key}", value)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_tokenizer_model("none")
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        writer.add_tensor(f"{names[name.removesuffix('.weight')]}.weight", weight.detach().numpy())
    for write in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file):
        write()
    writer.close()
    subprocess.run(["llama-quantize", "--pure", source, path, FORMATS[form]], check=True, capture_output=True)
    source.unlink()


def _rate_of_llama_cpp(path: Path, job: str) -> float:
    counts = {"decode": f"-p 0 -n 16 -d {PROMPT}", "prompt": f"-p {PROMPT} -n 0"}[job]
    flags = f"{counts} -t {torch.get_num_threads()} -r 1 -o json".split()
    done = subprocess.run(["llama-bench", "-m", path, *flags], check=True, capture_output=True)
    return float(json.loads(done.stdout)[0]["avg_ts"])


def _rate(step: Callable[[], object], tokens: int) -> float:
    step()
    times: list[float] = []
    while sum(times) < 0.3:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return tokens / statistics.median(times)


def _bytes_a_token(model: Any) -> int:
    """All weights but the embedding's, of which a token reads one row."""

    def bytes_of(tensor: Any) -> int:
        if not hasattr(tensor, "__tensor_flatten__"):
            return int(tensor.nbytes)
        return sum(bytes_of(getattr(tensor, name)) for name in tensor.__tensor_flatten__()[0])

    return sum(bytes_of(each) for each in model.parameters() if each is not model.get_input_embeddings().weight)


def measure(size: str, form: str) -> dict[str, dict[str, float]]:
    """For decoding and for the prompt: each peer's tokens a second, and other figures."""
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    model = hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=49152, **SIZES[size])).eval()
    text = torch.randint(model.config.vocab_size, (1, PROMPT))
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "model.gguf")
        if _has_llama_cpp():
            _save_for_llama_cpp(model, form, saved)
        model = _in_format(model, form)
        one_token = OneToken(model, prompt=PROMPT, capacity=2 * PROMPT)
        jobs = {
            "decode": (lambda: one_token(text[:, :1]), 1),
            "prompt": (lambda: model(text, use_cache=False, logits_to_keep=1).logits, PROMPT),
        }
        return {job: _measure_job(job, *jobs[job], saved, _bytes_a_token(model)) for job in jobs}


def _measure_job(job: str, step: Callable[[], Any], tokens: int, saved: Path, weights: int) -> dict[str, float]:
    compiled = torch.compile(step, backend="fxfarm", fullgraph=True, dynamic=False, options={"strict": True})
    result = compiled().float().flatten()
    start = time.perf_counter()
    expected = step().float().flatten()
    figures = {"eager": tokens / (time.perf_counter() - start)}
    if not (cosine := torch.cosine_similarity(result, expected, 0)) > LEAST_COSINE:
        raise RuntimeError(f"the logits of {job} have a cosine of {cosine:.3f} to eager's")
    peers = {"fxfarm": functools.partial(_rate, compiled, tokens)}
    if saved.exists():
        peers["llama.cpp"] = functools.partial(_rate_of_llama_cpp, saved, job)
    if job == "decode":
        # Eight streams a thread, as the products have. One would find less bandwidth.
        streams = torch.ones(8, 16 << 20)
        add_up = torch.compile(lambda: sum(streams.unbind()).sum(), backend="fxfarm", options={"strict": True})
        peers["memory's limit"] = lambda: _rate(add_up, 1) * streams.nbytes / weights
    rounds = [{name: rate() for name, rate in peers.items()} for _ in range(ROUNDS)]
    figures |= {name: statistics.median(each[name] for each in rounds) for name in peers}
    if job == "decode":
        figures |= {"eager's MB": meters.peak_megabytes(step), "fxfarm's MB": meters.peak_megabytes(compiled)}
    return figures
