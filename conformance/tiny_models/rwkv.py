"""What surrounds the time mix in every RWKV family: RWKV's own block, or Qwen2's.

Weights go by their GGUF names and in GGUF's orientation, with each lerp a tensor of its own.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .case import Array, Config, Random, Tensors
from .formulas import in_layer, linear, norm, sigmoid, silu, standardized, with_suffixes

# llama.cpp's, whatever the head size.
GROUP_NORM_EPSILON = 64e-5

QWEN2_NAMES = {
    "token_embd": "model.embed_tokens",
    "output_norm": "model.norm",
    "output": "lm_head",
    "attn_norm": "input_layernorm",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
}


@dataclass(frozen=True)
class Weights:
    outer: Tensors
    layers: list[Tensors]

    def flat(self) -> Tensors:
        tensors = with_suffixes(self.outer)
        for index, layer in enumerate(self.layers):
            tensors |= in_layer(index, layer)
        return tensors


def layer_norm_weights(random: Random, name: str, size: int) -> Tensors:
    return {name: random.gain(size), f"{name}.bias": random.bias(size)}


def lerps(random: Random, mix: str, letters: str, size: int) -> Tensors:
    return {f"{mix}_lerp_{letter}": random.uniform(size, low=0, high=1) for letter in letters}


def own_blocks(random: Random, config: Config, inner: int, epsilon: float) -> Weights:
    size, vocabulary = config["hidden_size"], config["vocab_size"]
    outer = {
        # So small that the epsilon of the norm after it matters.
        "token_embd": random.normal(vocabulary, size, std=5 * epsilon**0.5),
        **layer_norm_weights(random, "token_embd_norm", size),
        **layer_norm_weights(random, "output_norm", size),
        "output": random.matrix(vocabulary, size),
    }
    layers = [
        {
            **layer_norm_weights(random, "attn_norm", size),
            **layer_norm_weights(random, "attn_norm_2", size),
            **lerps(random, "channel_mix", "k", size),
            "channel_mix_key": random.matrix(inner, size),
            "channel_mix_value": random.matrix(size, inner),
        }
        for _ in range(config["num_hidden_layers"])
    ]
    return Weights(outer, layers)


def qwen2_blocks(random: Random, config: Config) -> Weights:
    size, inner, vocabulary = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    outer = {
        "token_embd": random.normal(vocabulary, size, std=0.5),
        "output_norm": random.gain(size),
        "output": random.matrix(vocabulary, size),
    }
    layers = [
        {
            "attn_norm": random.gain(size),
            "ffn_norm": random.gain(size),
            "ffn_gate": random.matrix(inner, size),
            "ffn_up": random.matrix(inner, size),
            "ffn_down": random.matrix(size, inner),
        }
        for _ in range(config["num_hidden_layers"])
    ]
    return Weights(outer, layers)


def settings_of(config: Config, head_size: int, inner: int) -> Config:
    return {
        "vocab_size": config["vocab_size"],
        "context_length": 1 << 20,
        "embedding_length": config["hidden_size"],
        "block_count": config["num_hidden_layers"],
        "feed_forward_length": inner,
        "wkv.head_size": head_size,
        "attention.head_count": 0,
    }


def with_fused_lerps(layer: Tensors, order: str) -> Tensors:
    names = [f"time_mix_lerp_{letter}" for letter in order]
    others = {name: values for name, values in layer.items() if name not in names}
    return others | {"time_mix_lerp_fused": np.stack([layer[name] for name in names])[:, None, None]}


def renamed(tensors: Tensors, names: dict[str, str], prefix: str = "") -> Tensors:
    """The tensors that belong to the torch modules in `names`, as a state dict has them."""
    result = {}
    for name, values in tensors.items():
        module, _, kind = name.partition(".")
        if module in names:
            result[f"{prefix}{names[module]}.{kind or 'weight'}"] = values
    return result


def step_back(x: Array) -> Array:
    """Each row's predecessor less the row."""
    return -np.diff(x, axis=0, prepend=0)


def group_norm(layer: Tensors, heads: Array, epsilon: float) -> Array:
    """[tokens, heads, head size] to [tokens, hidden size]; normalized if the layer has the weights for it."""
    if "time_mix_ln" not in layer:
        return heads.reshape(len(heads), -1)
    return standardized(heads, epsilon).reshape(len(heads), -1) * layer["time_mix_ln"] + layer["time_mix_ln.bias"]


def channel_mix(layer: Tensors, x: Array) -> Array:
    def project(name: str, letter: str) -> Array:
        return linear(layer, f"channel_mix_{name}", x + step_back(x) * layer[f"channel_mix_lerp_{letter}"])

    mixed = linear(layer, "channel_mix_value", project("key", "k").clip(min=0) ** 2)
    return mixed * sigmoid(project("receptance", "r")) if "channel_mix_receptance" in layer else mixed


def forward(weights: Weights, ids: list[int], epsilon: float, time_mix: Callable[[Tensors, Array], Array]) -> Array:
    hidden = weights.outer["token_embd"][ids].astype(np.float64)
    if "token_embd_norm" in weights.outer:
        hidden = norm(weights.outer, "token_embd_norm", hidden, epsilon)
    for layer in weights.layers:
        hidden += time_mix(layer, norm(layer, "attn_norm", hidden, epsilon))
        if "ffn_norm" in layer:
            x = norm(layer, "ffn_norm", hidden, epsilon)
            hidden += linear(layer, "ffn_down", silu(linear(layer, "ffn_gate", x)) * linear(layer, "ffn_up", x))
        else:
            hidden += channel_mix(layer, norm(layer, "attn_norm_2", hidden, epsilon))
    return linear(weights.outer, "output", norm(weights.outer, "output_norm", hidden, epsilon))
