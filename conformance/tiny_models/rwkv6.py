"""RWKV-6, and RWKV6-Qwen2, which puts a variant of its time mix into Qwen2's block."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from . import rwkv
from .case import Array, Case, Config, Expected, Random, Tensors
from .files import write_gguf, write_safetensors
from .formulas import confirmed_by_llama_cpp, linear, sigmoid, silu

# The order of the five mixes in a GGUF.
MIXES = "wkvrg"
# Where the config does not say, for hidden sizes below 4096.
MIX_RANK = 32
DECAY_RANK = 64


def time_mix_weights(
    random: Random, size: int, kv_size: int, mix_rank: int, decay_rank: int, fastest: float
) -> Tensors:
    """`fastest` bounds the constant part of ln(-ln w)."""
    return rwkv.lerps(random, "time_mix", "x" + MIXES, size) | {
        "time_mix_w1": random.matrix(5 * mix_rank, size),
        "time_mix_w2": random.matrix(5, size, mix_rank, scale=0.5),
        "time_mix_decay": random.uniform(size, low=-5, high=fastest),
        "time_mix_decay_w1": random.matrix(decay_rank, size),
        "time_mix_decay_w2": random.matrix(size, decay_rank, scale=0.6),
        "time_mix_receptance": random.matrix(size, size),
        "time_mix_key": random.matrix(kv_size, size),
        "time_mix_value": random.matrix(kv_size, size),
        "time_mix_gate": random.matrix(size, size),
        "time_mix_output": random.matrix(size, size),
    }


def time_mix(layer: Tensors, x: Array, head_size: int) -> Array:
    """RWKV-6's if the layer has a bonus for the current token, and otherwise RWKV6-Qwen2's."""
    back = rwkv.step_back(x)
    low_rank = np.tanh(linear(layer, "time_mix_w1", x + back * layer["time_mix_lerp_x"])).reshape(len(x), 5, -1)
    offsets = dict(zip(MIXES, np.einsum("tmr,mdr->mtd", low_rank, layer["time_mix_w2"]), strict=True))

    def project(name: str, letter: str) -> Array:
        return linear(layer, f"time_mix_{name}", x + back * (layer[f"time_mix_lerp_{letter}"] + offsets[letter]))

    def heads(rows: Array) -> Array:
        return rows.reshape(len(x), -1, head_size).repeat(x.shape[1] // rows.shape[1], axis=1)

    r, k, v = heads(project("receptance", "r")), heads(project("key", "k")), heads(project("value", "v"))
    speed = layer["time_mix_decay"] + linear(layer, "time_mix_decay_w2", np.tanh(project("decay_w1", "w")))
    log_decay = heads(-np.exp(speed))
    bonus = layer.get("time_mix_first")
    if bonus is None:
        log_decay = log_decay.clip(min=-5)  # in the model's own code, but not in llama.cpp
        k = k * -np.expm1(log_decay)

    state = np.zeros((r.shape[1], head_size, head_size))  # [head, value, key]
    read = np.empty_like(v)
    for t in range(len(x)):
        written = np.einsum("hv,hk->hvk", v[t], k[t])
        updated = state * np.exp(log_decay[t, :, None]) + written
        visible = updated / head_size**0.5 if bonus is None else state + written * bonus[:, None]
        read[t] = np.einsum("hvk,hk->hv", visible, r[t])
        state = updated
    gate = (sigmoid if bonus is None else silu)(project("gate", "g"))
    return linear(layer, "time_mix_output", gate * rwkv.group_norm(layer, read, rwkv.GROUP_NORM_EPSILON))


def bare_parameters(layer: Tensors, prefix: str, order: str) -> Tensors:
    """The time mix's tensors that belong to no torch module, with the five mixes in `order`."""
    mixes = [MIXES.index(letter) for letter in order]
    size = len(layer["time_mix_decay"])
    tensors = {f"time_maa_{letter}": layer[f"time_mix_lerp_{letter}"][None, None] for letter in "x" + MIXES} | {
        "time_maa_w1": layer["time_mix_w1"].reshape(5, -1, size)[mixes].reshape(-1, size).T,
        "time_maa_w2": layer["time_mix_w2"][mixes].swapaxes(1, 2),
        "time_decay": layer["time_mix_decay"][None, None],
        "time_decay_w1": layer["time_mix_decay_w1"].T,
        "time_decay_w2": layer["time_mix_decay_w2"].T,
    }
    return {prefix + name: values for name, values in tensors.items()}


def fused(weights: rwkv.Weights) -> Tensors:
    return rwkv.Weights(weights.outer, [rwkv.with_fused_lerps(layer, MIXES) for layer in weights.layers]).flat()


def rwkv6_folder(weights: rwkv.Weights) -> Tensors:
    outer = {"token_embd": "rwkv.embeddings", "token_embd_norm": "rwkv.blocks.0.pre_ln", "output_norm": "rwkv.ln_out"}
    inner = {"attn_norm": "ln1", "attn_norm_2": "ln2", "time_mix_ln": "attention.ln_x"}
    inner |= {f"time_mix_{name}": f"attention.{name}" for name in ("receptance", "key", "value", "gate", "output")}
    inner |= {f"channel_mix_{name}": f"feed_forward.{name}" for name in ("receptance", "key", "value")}
    tensors = rwkv.renamed(weights.outer, outer | {"output": "head"})
    for index, layer in enumerate(weights.layers):
        prefix = f"rwkv.blocks.{index}."
        tensors |= rwkv.renamed(layer, inner, prefix) | bare_parameters(layer, f"{prefix}attention.", MIXES)
        tensors[f"{prefix}attention.time_faaaa"] = layer["time_mix_first"]
        for letter in "kr":
            tensors[f"{prefix}feed_forward.time_maa_{letter}"] = layer[f"channel_mix_lerp_{letter}"][None, None]
    return tensors


def rescaled(weights: rwkv.Weights, period: int) -> rwkv.Weights:
    """For a residual stream that is halved after every `period` layers."""
    layers = [
        layer | {name: layer[name] / 2 ** (index // period) for name in ("time_mix_output", "channel_mix_value")}
        for index, layer in enumerate(weights.layers)
    ]
    return rwkv.Weights(weights.outer, layers)


@dataclass(frozen=True)
class Rwkv6(Case):
    """model-lerps.gguf has the five lerps apart, as files from before 2025 do."""

    def write(self, folder: Path, seed: int) -> Expected:
        config, random = self.config, Random(seed)
        size, head_size, epsilon = config["hidden_size"], config["head_size"], config["layer_norm_epsilon"]
        inner = config["intermediate_size"] or int(3.5 * size) // 32 * 32
        weights = rwkv.own_blocks(random, config, inner, epsilon)
        for layer in weights.layers:
            layer |= time_mix_weights(random, size, size, MIX_RANK, DECAY_RANK, fastest=2)
            layer |= rwkv.layer_norm_weights(random, "time_mix_ln", size) | rwkv.lerps(random, "channel_mix", "r", size)
            layer["time_mix_first"] = random.normal(size // head_size, head_size, std=1)
            layer["channel_mix_receptance"] = random.matrix(size, size)
        write_safetensors(folder, rwkv6_folder(weights))

        settings = rwkv.settings_of(config, head_size, inner) | {
            "attention.layer_norm_epsilon": epsilon,
            "rescale_every_n_layers": config["rescale_every"],
            "time_mix_extra_dim": MIX_RANK,
            "time_decay_extra_dim": DECAY_RANK,
        }
        ids = random.ids(config["vocab_size"])
        logits = rwkv.forward(weights, ids, epsilon, partial(time_mix, head_size=head_size))
        stored = rescaled(weights, config["rescale_every"])
        for name, tensors in {"model-lerps.gguf": stored.flat(), "model.gguf": fused(stored)}.items():
            write_gguf(folder / name, "rwkv6", settings, tensors)
            logits = confirmed_by_llama_cpp(logits, "rwkv6", settings, tensors, ids)
        return Expected(ids, logits)


@dataclass(frozen=True)
class Rwkv6Qwen2(Case):
    clamped: bool = False  # whether ln w reaches the floor that llama.cpp lacks

    def write(self, folder: Path, seed: int) -> Expected:
        config, random = self.config, Random(seed)
        size, epsilon = config["hidden_size"], config["rms_norm_eps"]
        head_size = size // config["num_attention_heads"]
        kv_size = head_size * config["num_key_value_heads"]
        ranks = config.get("lora_rank_tokenshift", MIX_RANK), config.get("lora_rank_decay", DECAY_RANK)
        modules = {"receptance": "q_proj", "key": "k_proj", "value": "v_proj", "gate": "gate", "output": "o_proj"}
        names = rwkv.QWEN2_NAMES | {f"time_mix_{name}": f"self_attn.{module}" for name, module in modules.items()}

        weights = rwkv.qwen2_blocks(random, config)
        named = rwkv.renamed(weights.outer, names)
        for index, layer in enumerate(weights.layers):
            layer |= time_mix_weights(random, size, kv_size, *ranks, fastest=4 if self.clamped else -0.5)
            for name in ("time_mix_receptance", "time_mix_key", "time_mix_value"):
                layer[f"{name}.bias"] = random.bias(len(layer[name]))
            named |= rwkv.renamed(layer, names, f"model.layers.{index}.")
            named |= bare_parameters(layer, f"model.layers.{index}.self_attn.", "rkvwg")
        write_safetensors(folder, named)

        ids = random.ids(config["vocab_size"])
        logits = rwkv.forward(weights, ids, epsilon, partial(time_mix, head_size=head_size))
        if self.clamped:
            return Expected(ids, logits)
        settings = rwkv.settings_of(config, head_size, config["intermediate_size"]) | {
            "attention.layer_norm_rms_epsilon": epsilon,
            "attention.head_count_kv": config["num_key_value_heads"],
            "token_shift_count": 1,
            "time_mix_extra_dim": ranks[0],
            "time_decay_extra_dim": ranks[1],
        }
        write_gguf(folder / "model.gguf", "rwkv6qwen2", settings, fused(weights))
        return Expected(ids, confirmed_by_llama_cpp(logits, "rwkv6qwen2", settings, fused(weights), ids))


RWKV6: Config = {
    "model_type": "rwkv6",
    "architectures": ["Rwkv6ForCausalLM"],
    "vocab_size": 37,
    "hidden_size": 24,
    "attention_hidden_size": 24,
    "intermediate_size": None,
    "num_hidden_layers": 3,
    "head_size": 12,
    "head_size_divisor": 8,
    "layer_norm_epsilon": 2e-6,  # small, or halving the residual stream would change the result
    "rescale_every": 2,
    "tie_word_embeddings": False,
}
QWEN2: Config = {
    "model_type": "rwkv6qwen2",
    "architectures": ["RWKV6Qwen2ForCausalLM"],
    "vocab_size": 37,
    "hidden_size": 60,
    "intermediate_size": 44,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "hidden_act": "silu",
    "rms_norm_eps": 1e-3,
    "attention_bias": True,
    "attention_output_bias": False,
    "tie_word_embeddings": False,
}
WIDE: Config = {"hidden_size": 256, "intermediate_size": 512}

CASES = {
    "rwkv6": Rwkv6(RWKV6, wide=WIDE | {"attention_hidden_size": 256, "head_size": 64}),
    "rwkv6qwen2": Rwkv6Qwen2(
        QWEN2 | {"lora_rank_tokenshift": 7, "lora_rank_decay": 18},
        wide=WIDE | {"num_attention_heads": 4, "lora_rank_tokenshift": 32, "lora_rank_decay": 256},
    ),
    "rwkv6qwen2_clamp": Rwkv6Qwen2(QWEN2 | {"hidden_size": 36}, clamped=True),
}
