"""Prints which tracer takes each of many transformers architectures, for inference and for training.

Each result is judged against eager's as in `sweep.py`, and the exit status is 1 if any has a fault or does not run.
"""

import argparse
import copy
import functools
import itertools
import sys
import warnings

import fxfarm
import torch
import transformers
from support.conformance import device, models, scripts
from support.conformance.models import BLOCK, DECODER, TEXT, TOKENS, TWO_STACKS, WAVES, images, labelled_text, waves
from support.conformance.verdicts import FAULTS, NOT_RUN, judge
from support.eager import compare

GPT = TOKENS | {"vocab_size": 99, "n_embd": 32, "n_layer": 1, "n_head": 4}
T5 = models.ARCHITECTURES["t5"][1]
PATCHES = BLOCK | {"image_size": 32, "patch_size": 8}
MOONSHINE = TOKENS | {
    "vocab_size": 99,
    "hidden_size": 32,
    "encoder_num_hidden_layers": 1,
    "decoder_num_hidden_layers": 1,
}


def text_and_images(batch, length):
    return models.text(batch, length) | images(batch, length)


def spectra(batch, _length):
    return {"input_values": torch.randn(batch, 32, 16)}


def waves_and_text(batch, length):
    return waves(batch, 10 * length) | {"decoder_input_ids": torch.randint(3, 90, (batch, length))}


def videos(batch, _length):
    return {"pixel_values": torch.randn(batch, 2, 3, 32, 32)}


#: Those of the conformance suite, and more.
ARCHITECTURES = models.ARCHITECTURES | {
    # Encoders
    "longformer": ("LongformerModel", TEXT | {"attention_window": 4}, models.text),
    "funnel": (
        "FunnelModel",
        {
            "vocab_size": 99,
            "block_sizes": [1, 1],
            "num_decoder_layers": 1,
            "d_model": 32,
            "n_head": 4,
            "d_head": 8,
            "d_inner": 48,
        },
        models.text,
    ),
    "squeezebert": ("SqueezeBertModel", TEXT | {"embedding_size": 32}, models.text),
    "esm": ("EsmModel", TEXT | {"pad_token_id": 0, "position_embedding_type": "rotary"}, models.text),
    "electra": ("ElectraForMaskedLM", TEXT | {"embedding_size": 16}, labelled_text),
    "modernbert": ("ModernBertForMaskedLM", TEXT | TOKENS | {"cls_token_id": 1, "sep_token_id": 2}, labelled_text),
    "mpnet": ("MPNetForMaskedLM", TEXT, labelled_text),
    "convbert": ("ConvBertForMaskedLM", TEXT | {"embedding_size": 32}, labelled_text),
    "roformer": ("RoFormerForMaskedLM", TEXT, labelled_text),
    "xlnet": ("XLNetModel", {"vocab_size": 99, "d_model": 32, "n_layer": 1, "n_head": 4, "d_inner": 48}, models.text),
    # Decoders
    "gemma3": ("Gemma3ForCausalLM", DECODER | {"head_dim": 8}, labelled_text),
    "gpt_bigcode": ("GPTBigCodeForCausalLM", GPT, labelled_text),
    "codegen": ("CodeGenForCausalLM", GPT | {"rotary_dim": 4}, labelled_text),
    "mamba2": (
        "Mamba2ForCausalLM",
        TEXT | TOKENS | {"num_heads": 4, "head_dim": 16, "n_groups": 1, "state_size": 4, "chunk_size": 4},
        labelled_text,
    ),
    "opt": ("OPTForCausalLM", TEXT | TOKENS | {"ffn_dim": 48, "word_embed_proj_dim": 32}, labelled_text),
    "gptj": ("GPTJForCausalLM", GPT | {"rotary_dim": 4}, labelled_text),
    "falcon": ("FalconForCausalLM", TEXT | TOKENS | {"alibi": True}, labelled_text),
    "phi3": ("Phi3ForCausalLM", DECODER, labelled_text),
    "cohere": ("CohereForCausalLM", DECODER, labelled_text),
    "mpt": ("MptForCausalLM", TOKENS | {"vocab_size": 99, "d_model": 32, "n_layers": 1, "n_heads": 4}, labelled_text),
    "mamba": ("MambaForCausalLM", TEXT | TOKENS | {"state_size": 4}, labelled_text),
    # Encoder-decoders
    "pegasus_x": (
        "PegasusXForConditionalGeneration",
        TWO_STACKS | {"block_size": 4, "num_global_tokens": 2},
        labelled_text,
    ),
    "longt5": ("LongT5ForConditionalGeneration", T5 | {"local_radius": 3}, labelled_text),
    "m2m100": (
        "M2M100ForConditionalGeneration",
        TWO_STACKS | {"encoder_layerdrop": 0.0, "decoder_layerdrop": 0.0},
        labelled_text,
    ),
    # Mixtures of experts
    "gpt_oss_bfloat16": ("GptOssForCausalLM", DECODER | {"head_dim": 8, "num_local_experts": 4}, labelled_text),
    "mixtral_bfloat16": models.ARCHITECTURES["mixtral"],
    # Vision
    "cvt": ("CvtModel", {"embed_dim": [8], "num_heads": [2], "depth": [1], "cls_token": [True]}, images),
    "focalnet": ("FocalNetModel", {"image_size": 32, "embed_dim": 8, "depths": [1]}, images),
    "videomae": ("VideoMAEModel", PATCHES | {"num_frames": 2}, videos),
    "yolos": ("YolosForObjectDetection", PATCHES | {"image_size": [16, 16], "num_detection_tokens": 3}, images),
    "beit": ("BeitModel", PATCHES | {"use_relative_position_bias": True}, images),
    "dinov2": ("Dinov2Model", PATCHES | {"image_size": 16}, images),
    "vit_mae": (
        "ViTMAEForPreTraining",
        PATCHES | {f"decoder_{name}": value for name, value in BLOCK.items()},
        images,
    ),
    "swinv2": ("Swinv2Model", *models.ARCHITECTURES["swin"][1:]),
    "segformer": (
        "SegformerForSemanticSegmentation",
        {"num_encoder_blocks": 2, "depths": [1, 1], "hidden_sizes": [8, 16], "decoder_hidden_size": 8},
        images,
    ),
    "poolformer": ("PoolFormerModel", {"num_encoder_blocks": 2, "depths": [1, 1], "hidden_sizes": [8, 16]}, images),
    "bit": ("BitModel", {"embedding_size": 8, "hidden_sizes": [32], "depths": [1], "num_groups": 2}, images),
    "clip": ("CLIPModel", {"text_config": TEXT | TOKENS, "vision_config": PATCHES}, text_and_images),
    "siglip": ("SiglipVisionModel", PATCHES, images),
    # Audio
    "ast": ("ASTModel", BLOCK | {"num_mel_bins": 16, "max_length": 32}, spectra),
    "moonshine": ("MoonshineModel", MOONSHINE, waves_and_text),
    "wavlm": ("WavLMModel", WAVES, waves),
    "conformer": ("Wav2Vec2ConformerModel", WAVES, waves),
    "sew": ("SEWModel", WAVES, waves),
}


def forward(model, inputs):
    return [value for value in model(**inputs).values() if isinstance(value, torch.Tensor)]


def check(name, training, dynamic, backend):
    class_name, config, make_inputs = ARCHITECTURES[name]
    model_class = getattr(transformers, class_name)
    torch.compiler.reset()
    torch.manual_seed(0)
    model = model_class(model_class.config_class(**config)).train(training)
    args = device.on_device((model.bfloat16() if name.endswith("bfloat16") else model, make_inputs(2, 10)))
    compiled = torch.compile(forward, backend=backend, dynamic=dynamic)
    with torch.set_grad_enabled(training):
        compare(compiled, forward, functools.partial(copy.deepcopy, args), gradients=training)


@scripts.with_large_stack
def survey(names, dynamic):
    native, faulty = set(names), set()
    for name, training in itertools.product(names, (False, True)):
        known = len(fxfarm.reports())
        verdict = judge(functools.partial(check, name, training, dynamic), name)
        reports = fxfarm.reports()[known:]
        tracers = {f"client ({report.declined})" if report.declined else report.tracer for report in reports}
        if tracers - {None} != {"native"}:
            native.discard(name)
        if verdict.status in FAULTS + NOT_RUN or not reports:
            faulty.add(name)
        print(
            f"{name}, {'training' if training else 'inference'}:",
            *sorted(tracers - {None}),
            *verdict.causes,
            flush=True,
        )
    print(f"{len(names)} architectures: {len(native)} native in both modes, {len(faulty)} with a fault")
    return bool(faulty)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(ARCHITECTURES), help="architectures; by default all")
    parser.add_argument("--dynamic", action="store_true", help="trace with symbolic sizes")
    scripts.add_farm_arguments(parser)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    scripts.cheapen_compiles()
    with scripts.farm_of(args, "auto"):
        return survey(args.names, args.dynamic)


if __name__ == "__main__":
    sys.exit(main())
