"""Public architectures with tiny configurations and seeded random weights."""

import copy
import functools
import itertools

import fxfarm
import torch
import transformers
from support.conformance.device import DEVICE, on_device
from support.conformance.verdicts import judge, worst
from support.eager import compare

BLOCK = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4, "intermediate_size": 48}
TEXT = BLOCK | {"vocab_size": 99}
TOKENS = {"use_cache": False, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
DECODER = TEXT | TOKENS | {"num_key_value_heads": 2}
TWO_STACKS = TOKENS | {
    "vocab_size": 99,
    "d_model": 32,
    "decoder_start_token_id": 1,
    **{
        f"{side}_{size}": value
        for side in ("encoder", "decoder")
        for size, value in (("layers", 1), ("attention_heads", 4), ("ffn_dim", 48))
    },
}
WAVES = TEXT | {
    "conv_dim": (16, 16),
    "conv_stride": (4, 2),
    "conv_kernel": (8, 3),
    "mask_time_prob": 0.0,
    "layerdrop": 0.0,
    "num_conv_pos_embeddings": 8,
    "num_conv_pos_embedding_groups": 2,
}


def text(batch, length):
    mask = torch.ones(batch, length, dtype=torch.long)
    mask[0, -2:] = 0
    return {"input_ids": torch.randint(3, 90, (batch, length)), "attention_mask": mask}


def labelled_text(batch, length):
    return text(batch, length) | {"labels": torch.randint(3, 90, (batch, length))}


def images(batch, _length):
    return {"pixel_values": torch.randn(batch, 3, 32, 32)}


def waves(batch, length):
    return {"input_values": torch.randn(batch, 20 * length)}


def speech(batch, length):
    return {"input_features": torch.randn(batch, 8, 20), "decoder_input_ids": torch.randint(3, 90, (batch, length))}


#: The class, its configuration, and what makes its inputs.
ARCHITECTURES = {
    # Encoders
    "roberta": ("RobertaForMaskedLM", TEXT, labelled_text),
    "distilbert": (
        "DistilBertModel",
        {"vocab_size": 99, "dim": 32, "n_layers": 1, "n_heads": 4, "hidden_dim": 48},
        text,
    ),
    "albert": ("AlbertModel", TEXT | {"embedding_size": 16}, text),
    "deberta_v2": (
        "DebertaV2Model",
        TEXT | {"relative_attention": True, "position_buckets": 8, "pos_att_type": ["p2c", "c2p"]},
        text,
    ),
    # Decoders
    "mistral": ("MistralForCausalLM", DECODER | {"sliding_window": 4}, labelled_text),
    "qwen3": ("Qwen3ForCausalLM", DECODER | {"head_dim": 8}, labelled_text),
    "gemma2": ("Gemma2ForCausalLM", DECODER | {"head_dim": 8}, labelled_text),
    "phi": ("PhiForCausalLM", DECODER, labelled_text),
    "gpt_neox": ("GPTNeoXForCausalLM", TEXT | TOKENS, labelled_text),
    "bloom": (
        "BloomForCausalLM",
        {"vocab_size": 99, "hidden_size": 32, "n_layer": 1, "n_head": 4} | TOKENS,
        labelled_text,
    ),
    # Encoder-decoders
    "t5": (
        "T5ForConditionalGeneration",
        TOKENS
        | {
            "vocab_size": 99,
            "d_model": 32,
            "d_kv": 8,
            "d_ff": 48,
            "num_layers": 1,
            "num_heads": 4,
            "decoder_start_token_id": 0,
        },
        labelled_text,
    ),
    "bart": ("BartForConditionalGeneration", TWO_STACKS, labelled_text),
    # Mixtures of experts
    "mixtral": ("MixtralForCausalLM", DECODER | {"num_local_experts": 4}, labelled_text),
    "olmoe": ("OlmoeForCausalLM", DECODER | {"num_experts": 4, "num_experts_per_tok": 2}, labelled_text),
    # Vision
    "vit": ("ViTModel", BLOCK | {"image_size": 32, "patch_size": 8}, images),
    "swin": (
        "SwinModel",
        {"image_size": 32, "patch_size": 4, "embed_dim": 8, "depths": [2], "num_heads": [2], "window_size": 4},
        images,
    ),
    "convnext": ("ConvNextModel", {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1]}, images),
    "regnet": (
        "RegNetModel",
        {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1], "groups_width": 4},
        images,
    ),
    # Audio
    "wav2vec2": ("Wav2Vec2Model", WAVES, waves),
    "whisper": ("WhisperModel", TWO_STACKS | {"num_mel_bins": 8, "max_source_positions": 10}, speech),
}


def _forward(model, inputs):
    outputs = model(**inputs)
    return [outputs[name] for name in ("loss", "logits", "last_hidden_state") if name in outputs]


def check_model(name, training, dynamic, dtype, backend="fxfarm"):
    """Dropout stays on in training. With `dynamic`, a second call has other sizes."""
    class_name, config, make_inputs = ARCHITECTURES[name]
    model_class = getattr(transformers, class_name)
    torch.compiler.reset()
    torch.manual_seed(0)
    model = model_class(model_class.config_class(**config)).to(DEVICE, dtype).train(training)
    compiled = torch.compile(_forward, backend=backend, dynamic=dynamic)
    known = len(fxfarm.reports())
    for batch, length in ((2, 10), (3, 13)) if dynamic else ((2, 10),):
        inputs = on_device(make_inputs(batch, length))
        inputs = {key: value.to(dtype) if value.is_floating_point() else value for key, value in inputs.items()}
        with torch.set_grad_enabled(training):
            compare(compiled, _forward, functools.partial(copy.deepcopy, (model, inputs)), gradients=training)
    assert backend != "fxfarm" or len(fxfarm.reports()) > known, "Dynamo found no graph"


def judge_model(name):
    return worst(
        judge(functools.partial(check_model, name, training, dynamic, dtype), f"{training=} {dynamic=} {dtype}")
        for training, dynamic, dtype in itertools.product((False, True), (False, True), (torch.float32, torch.bfloat16))
    )
