"""RWKV-7 under both sets of names that it is published with, and ARWKV, which puts its time mix into Qwen2's block."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from . import rwkv
from .case import Array, Case, Config, Expected, Random, Tensors
from .files import write_gguf, write_safetensors
from .formulas import confirmed_by_llama_cpp, linear, sigmoid

# For each low-rank pair: its key in a GGUF, in flash-linear-attention's config, and ARWKV's fixed rank.
RANKS = {
    "w": ("decay", "decay_low_rank_dim", 64),
    "a": ("iclr", "a_low_rank_dim", 64),
    "v": ("value_residual_mix", "v_low_rank_dim", 32),
    "g": ("gate", "gate_low_rank_dim", 128),
}
# What the model's code and the converter both make of a null rank, at sizes this small.
SMALLEST_RANK = 32
PROJECTIONS = {"receptance": "r_proj", "key": "k_proj", "value": "v_proj", "output": "o_proj"}


def time_mix_weights(random: Random, size: int, ranks: dict[str, int], normalized: bool) -> Tensors:
    weights = rwkv.lerps(random, "time_mix", "rwkvag", size)
    for name in PROJECTIONS:
        # Without the group norm, nothing else keeps a sum over the head and over time small.
        weights[f"time_mix_{name}"] = random.matrix(size, size, scale=1 if normalized else 0.5)
    for letter, rank in ranks.items():
        weights[f"time_mix_{letter}1"] = random.matrix(rank, size)
        weights[f"time_mix_{letter}2"] = random.matrix(size, rank)
    weights |= {
        "time_mix_w0": random.uniform(size, low=-6, high=2),  # memories from two tokens to hundreds
        "time_mix_a0": random.bias(size),
        "time_mix_v0": random.bias(size),
        "time_mix_k_k": random.gain(size),
        "time_mix_k_a": random.gain(size),
        "time_mix_r_k": random.bias(size),
    }
    return weights | (rwkv.layer_norm_weights(random, "time_mix_ln", size) if normalized else {})


@dataclass
class TimeMix:
    """Takes the layers in order."""

    head_size: int
    group_norm_epsilon: float
    first_values: Array | None = None

    def __call__(self, layer: Tensors, x: Array) -> Array:
        def project(name: str, letter: str) -> Array:
            return linear(layer, f"time_mix_{name}", x + rwkv.step_back(x) * layer[f"time_mix_lerp_{letter}"])

        def fraction(letter: str, low_rank: Array) -> Array:
            return sigmoid(layer[f"time_mix_{letter}0"] + linear(layer, f"time_mix_{letter}2", low_rank))

        def heads(rows: Array) -> Array:
            return rows.reshape(len(x), -1, self.head_size)

        r, k, v = project("receptance", "r"), project("key", "k"), project("value", "v")
        decay = np.exp(-np.exp(-0.5) * fraction("w", np.tanh(project("w1", "w"))))
        rate = fraction("a", project("a1", "a"))
        if self.first_values is None:
            self.first_values = v
        else:
            v = v + (self.first_values - v) * fraction("v", project("v1", "v"))
        erased = heads(k * layer["time_mix_k_k"])
        erased /= np.linalg.norm(erased, axis=-1, keepdims=True)
        k = k * (1 + (rate - 1) * layer["time_mix_k_a"])
        bonus = heads(v) * heads(r * k * layer["time_mix_r_k"]).sum(-1, keepdims=True)

        r, k, v, decay, rate = map(heads, (r, k, v, decay, rate))
        state = np.zeros((r.shape[1], self.head_size, self.head_size))  # [head, value, key]
        read = np.empty_like(v)
        for t in range(len(x)):
            forgotten = np.einsum("hvj,hj,hk->hvk", state, erased[t], erased[t] * rate[t])
            state = state * decay[t, :, None] - forgotten + np.einsum("hv,hk->hvk", v[t], k[t])
            read[t] = np.einsum("hvk,hk->hv", state, r[t])

        y = rwkv.group_norm(layer, read, self.group_norm_epsilon) + bonus.reshape(x.shape)
        if "time_mix_g1" in layer:
            y *= linear(layer, "time_mix_g2", sigmoid(project("g1", "g")))
        return linear(layer, "time_mix_output", y)


def converted(weights: rwkv.Weights) -> Tensors:
    """As llama.cpp's converter leaves them. It fills the first layer's unused `v` tensors with copies of `a`."""
    layers = [rwkv.with_fused_lerps(layer, "rwkvag" if "time_mix_g1" in layer else "rwkva") for layer in weights.layers]
    layers[0] |= {f"time_mix_v{part}": layers[0][f"time_mix_a{part}"] for part in "012"}
    for layer in layers:
        layer.pop("time_mix_lerp_g", None)
    return rwkv.Weights(weights.outer, layers).flat()


def rank_settings(ranks: dict[str, int]) -> Config:
    return {f"attention.{key}_lora_rank": ranks.get(letter, 0) for letter, (key, _, _) in RANKS.items()}


def original_time_mix(layer: Tensors, prefix: str, head_size: int) -> Tensors:
    """The names and shapes of the authors' code, in which even the first layer has `v` tensors."""
    modules = {f"time_mix_{name}": name for name in PROJECTIONS} | {"time_mix_ln": "ln_x"}
    tensors = rwkv.renamed(layer, modules, prefix)
    for name, values in layer.items():
        if not name.startswith("time_mix_") or name.removesuffix(".bias") in modules:
            continue
        short = name.removeprefix("time_mix_").replace("lerp_", "x_")
        if short == "r_k":
            tensors[prefix + short] = values.reshape(-1, head_size)
        else:
            tensors[prefix + short] = values.T if values.ndim == 2 else values[None, None]
    return tensors


def blocks_folder(weights: rwkv.Weights, head_size: int) -> Tensors:
    outer = {"token_embd": "model.embeddings", "token_embd_norm": "model.pre_ln", "output_norm": "model.ln_out"}
    inner = {"attn_norm": "ln1", "attn_norm_2": "ln2"}
    inner |= {"channel_mix_key": "feed_forward.key", "channel_mix_value": "feed_forward.value"}
    tensors = rwkv.renamed(weights.outer, outer | {"output": "head"})
    for index, layer in enumerate(weights.layers):
        prefix = f"model.blocks.{index}."
        tensors |= rwkv.renamed(layer, inner, prefix) | original_time_mix(layer, f"{prefix}attention.", head_size)
        tensors[f"{prefix}feed_forward.x_k"] = layer["channel_mix_lerp_k"][None, None]
    return tensors


def fla_folder(weights: rwkv.Weights, head_size: int, stacked: bool) -> Tensors:
    """The names and shapes of flash-linear-attention, whose early versions stacked the lerps."""
    outer = {"token_embd": "model.embeddings", "token_embd_norm": "model.layers.0.pre_norm"}
    inner = {"attn_norm": "attn_norm", "attn_norm_2": "ffn_norm", "time_mix_ln": "attn.g_norm"}
    inner |= {"channel_mix_key": "ffn.key", "channel_mix_value": "ffn.value"}
    inner |= {f"time_mix_{name}": f"attn.{short}" for name, short in PROJECTIONS.items()}
    tensors = rwkv.renamed(weights.outer, outer | {"output_norm": "model.norm", "output": "lm_head"})
    for index, layer in enumerate(weights.layers):
        lerps = {f"attn.x_{letter}": layer[f"time_mix_lerp_{letter}"][None, None] for letter in "rwkvag"}
        own = {"attn.x_x": np.vstack([lerp[0] for lerp in lerps.values()])} if stacked else lerps
        own |= rwkv.renamed(layer, inner) | {
            "attn.k_k": layer["time_mix_k_k"],
            "attn.k_a": layer["time_mix_k_a"],
            "attn.r_k": layer["time_mix_r_k"].reshape(-1, head_size),
            "ffn.x_k": layer["channel_mix_lerp_k"],
        }
        for letter in "wavg" if index > 0 else "wag":
            for part, name in {"1": "0.weight", "2": "2.weight", "0": "2.bias"}.items():
                if f"time_mix_{letter}{part}" in layer:
                    own[f"attn.{letter}_lora.lora.{name}"] = layer[f"time_mix_{letter}{part}"]
        tensors |= {f"model.layers.{index}.{name}": values for name, values in own.items()}
    return tensors


@dataclass(frozen=True)
class Rwkv7(Case):
    stacked: bool = False
    # llama.cpp needs heads that fill its vectors, and a group norm with its epsilon.
    fits_llama_cpp: bool = True

    def write(self, folder: Path, seed: int) -> Expected:
        config, random = self.config, Random(seed)
        fla = "head_dim" in config
        head_size = config["head_dim" if fla else "head_size"]
        epsilon = config["norm_eps" if fla else "layer_norm_epsilon"]
        ranks = {
            letter: config[fla_key if fla else f"lora_rank_{key}"] or SMALLEST_RANK
            for letter, (key, fla_key, _) in RANKS.items()
        }
        weights = rwkv.own_blocks(random, config, config["intermediate_size"], epsilon)
        for layer in weights.layers:
            layer |= time_mix_weights(random, config["hidden_size"], ranks, normalized=True)
        named = fla_folder(weights, head_size, self.stacked) if fla else blocks_folder(weights, head_size)
        write_safetensors(folder, named)

        ids = random.ids(config["vocab_size"])
        logits = rwkv.forward(weights, ids, epsilon, TimeMix(head_size, head_size * epsilon))
        if not self.fits_llama_cpp:
            return Expected(ids, logits)
        settings = rwkv.settings_of(config, head_size, config["intermediate_size"]) | rank_settings(ranks)
        settings["attention.layer_norm_epsilon"] = epsilon
        write_gguf(folder / "model.gguf", "rwkv7", settings, converted(weights))
        return Expected(ids, confirmed_by_llama_cpp(logits, "rwkv7", settings, converted(weights), ids))


@dataclass(frozen=True)
class Arwkv7(Case):
    """The folder has `x_g` even without a gate, as the first version of the model's code saves it."""

    def write(self, folder: Path, seed: int) -> Expected:
        config, random = self.config, Random(seed)
        head_size, epsilon = config["head_size"], config["rms_norm_eps"]
        ranks = {letter: rank for letter, (_, _, rank) in RANKS.items() if letter != "g" or config["wkv_has_gate"]}
        weights = rwkv.qwen2_blocks(random, config)
        named = rwkv.renamed(weights.outer, rwkv.QWEN2_NAMES)
        for index, layer in enumerate(weights.layers):
            layer |= time_mix_weights(random, config["hidden_size"], ranks, config["wkv_has_group_norm"])
            named |= rwkv.renamed(layer, rwkv.QWEN2_NAMES, f"model.layers.{index}.")
            named |= original_time_mix(layer, f"model.layers.{index}.self_attn.time_mixer.", head_size)
        write_safetensors(folder, named)

        settings = rwkv.settings_of(config, head_size, config["intermediate_size"]) | rank_settings(ranks)
        settings |= {"attention.layer_norm_rms_epsilon": epsilon, "token_shift_count": 1}
        write_gguf(folder / "model.gguf", "arwkv7", settings, converted(weights))
        ids = random.ids(config["vocab_size"])
        logits = rwkv.forward(weights, ids, epsilon, TimeMix(head_size, 1e-5 * config["head_size_divisor"] ** 2))
        return Expected(ids, confirmed_by_llama_cpp(logits, "arwkv7", settings, converted(weights), ids))


SIZES: Config = {"vocab_size": 37, "hidden_size": 64, "num_hidden_layers": 2, "tie_word_embeddings": False}
FLA: Config = {
    "model_type": "rwkv7",
    "architectures": ["RWKV7ForCausalLM"],
    **SIZES,
    "intermediate_size": 44,
    "head_dim": 32,
    "num_heads": None,
    "hidden_act": "sqrelu",
    "norm_eps": 2e-5,  # times the head size, llama.cpp's epsilon for the group norm
    "norm_bias": True,
    "norm_first": True,
    "attn": None,
    "decay_low_rank_dim": 12,
    "a_low_rank_dim": 10,
    "v_low_rank_dim": 6,
    "gate_low_rank_dim": 18,
}
BLOCKS: Config = {
    "model_type": "rwkv7",
    "architectures": ["Rwkv7ForCausalLM"],
    **SIZES,
    "intermediate_size": 52,
    "head_size": 32,
    "layer_norm_epsilon": 2e-5,
    "lora_rank_decay": 14,
    "lora_rank_iclr": 8,
    "lora_rank_value_residual_mix": 5,
    "lora_rank_gate": 20,
}
ARWKV: Config = {
    "model_type": "rwkv_hybrid",
    "architectures": ["RwkvHybridForCausalLM"],
    **SIZES,
    "intermediate_size": 20,
    "hidden_act": "silu",
    "rms_norm_eps": 1e-3,
    # Those of the Qwen2 model that it was distilled from. The time mix uses neither.
    "num_attention_heads": 4,
    "num_key_value_heads": 1,
    "head_size": 32,
    "head_size_divisor": 8,
    "num_wkv_heads": 2,
    "wkv_version": 7,
    "wkv_layers": [0, 1],
    "wkv_use_vfirst": True,
}
WIDE: Config = {"hidden_size": 256, "intermediate_size": 512}

CASES = {
    "rwkv7": Rwkv7(
        FLA | {"num_hidden_layers": 3}, wide=WIDE | {"head_dim": 64} | {key: 256 for _, key, _ in RANKS.values()}
    ),
    "rwkv7_stacked": Rwkv7(FLA | {key: None for _, key, _ in RANKS.values()}, stacked=True),
    "rwkv7_blocks": Rwkv7(BLOCKS),
    "rwkv7_small_heads": Rwkv7(FLA | {"hidden_size": 42, "head_dim": 14, "norm_eps": 1e-3}, fits_llama_cpp=False),
    "arwkv7": Arwkv7(
        ARWKV | {"wkv_has_gate": True, "wkv_has_group_norm": False}, wide=WIDE | {"head_size": 64, "num_wkv_heads": 4}
    ),
    "arwkv7_group_norm": Arwkv7(ARWKV | {"wkv_has_gate": False, "wkv_has_group_norm": True}),
}
