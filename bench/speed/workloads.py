"""Public architectures with seeded random weights, at sizes that are mostly no multiples of a tile."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import transformers as hf
from torch import nn


@dataclass
class Workload:
    model: nn.Module
    inputs: tuple[torch.Tensor, ...]


class Hidden(nn.Module):
    """A transformers model that returns only its first result."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.model(x)[0]


def on_text(model: nn.Module, batch: int, length: int) -> Workload:
    return Workload(Hidden(model), (torch.randint(5, 1000, (batch, length)),))


def on_images(model: nn.Module, batch: int, side: int) -> Workload:
    return Workload(Hidden(model), (torch.randn(batch, 3, side, side),))


def distilbert() -> Workload:
    config = hf.DistilBertConfig(n_layers=4, vocab_size=8000, dropout=0, attention_dropout=0)
    return on_text(hf.DistilBertModel(config), 3, 77)


def qwen_config() -> hf.Qwen3Config:
    sizes = {"hidden_size": 896, "intermediate_size": 2432, "num_attention_heads": 14, "num_key_value_heads": 2}
    return hf.Qwen3Config(num_hidden_layers=4, head_dim=64, vocab_size=8000, use_cache=False, **sizes)


def t5() -> Workload:
    return on_text(hf.T5EncoderModel(hf.T5Config(num_layers=4, vocab_size=8000, dropout_rate=0)), 2, 300)


def vit() -> Workload:
    config = hf.ViTConfig(hidden_size=384, intermediate_size=1536, num_attention_heads=6, num_hidden_layers=4)
    return on_images(hf.ViTModel(config, add_pooling_layer=False), 2, 224)


def resnet18() -> Workload:
    config = hf.ResNetConfig(layer_type="basic", depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512])
    return on_images(hf.ResNetModel(config), 4, 160)


def mobilenetv2() -> Workload:
    """With the usual weights, its results would vanish."""
    return on_images(hf.MobileNetV2Model(hf.MobileNetV2Config(initializer_range=0.2)), 2, 224)


def convnext() -> Workload:
    return on_images(hf.ConvNextModel(hf.ConvNextConfig(depths=[1, 1, 3, 1])), 2, 192)


def small_mlp() -> Workload:
    """The cost of a call dominates."""
    model = nn.Sequential(nn.Linear(30, 100), nn.SiLU(), nn.Linear(100, 100), nn.LayerNorm(100), nn.Linear(100, 10))
    return Workload(model, (torch.randn(5, 30),))


class OneToken(nn.Module):
    """A step of decoding that writes the same place of a static KV cache each time."""

    def __init__(self, model: hf.PreTrainedModel, prompt: int, capacity: int) -> None:
        super().__init__()
        self.model = model
        self.cache = hf.StaticCache(model.config, max_cache_len=capacity)
        self.prompt = prompt
        with torch.no_grad():
            model(torch.randint(5, 1000, (1, prompt)), past_key_values=self.cache)

    def forward(self, token: torch.Tensor) -> torch.Tensor:
        for layer in self.cache.layers:
            layer.cumulative_length.fill_(self.prompt)
        return self.model(token, past_key_values=self.cache).logits


def llama_decode() -> Workload:
    sizes = {"hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9, "num_key_value_heads": 3}
    model = hf.LlamaForCausalLM(hf.LlamaConfig(num_hidden_layers=12, vocab_size=16000, **sizes))
    return Workload(OneToken(model.eval(), prompt=100, capacity=256), (torch.tensor([[7]]),))


TRAINABLE: dict[str, Callable[[], Workload]] = {
    "distilbert": distilbert,
    "qwen3": lambda: on_text(hf.Qwen3Model(qwen_config()), 1, 45),
    "t5": t5,
    "vit": vit,
    "resnet18": resnet18,
    "convnext": convnext,
    "small mlp": small_mlp,
}
WORKLOADS = TRAINABLE | {
    "resnet50": lambda: on_images(hf.ResNetModel(hf.ResNetConfig()), 1, 224),
    "mobilenetv2": mobilenetv2,
    "llama decode": llama_decode,
}
