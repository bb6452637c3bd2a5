"""SmallThinker: experts that are chosen before attention, and layers that differ in window and in RoPE."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .case import PROMPT_LENGTH, Array, Case, Config, Expected, Random, Tensors
from .files import write_gguf, write_safetensors
from .formulas import confirmed_by_llama_cpp, in_layer, linear, norm, sigmoid, softmax, with_suffixes

# The least gap between the router logits of the last expert chosen and the first one left out.
MARGIN = 3e-3
# llama.cpp has this window or none, whatever the file says.
LLAMA_CPP_WINDOW = 4096

OUTER_NAMES = {"token_embd": "model.embed_tokens", "output_norm": "model.norm", "output": "lm_head"}
LAYER_NAMES = {
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate_inp": "block_sparse_moe.primary_router",
}


class Model:
    """Random weights under their GGUF names, and a forward pass that takes one token at a time."""

    def __init__(self, config: Config, random: Random, length: int) -> None:
        self.config = config
        size, head_size, vocabulary = config["hidden_size"], config["head_dim"], config["vocab_size"]
        heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
        experts, inner = config["moe_num_primary_experts"], config["moe_ffn_hidden_size"]
        self.outer = {"token_embd": random.normal(vocabulary, size, std=0.6), "output_norm": random.gain(size)}
        if not config["tie_word_embeddings"]:
            self.outer["output"] = random.matrix(vocabulary, size)
        self.layers = [
            {
                "attn_norm": random.gain(size),
                "attn_q": random.matrix(heads * head_size, size),
                "attn_k": random.matrix(kv_heads * head_size, size),
                "attn_v": random.matrix(kv_heads * head_size, size),
                "attn_output": random.matrix(size, heads * head_size),
                "ffn_norm": random.gain(size),
                "ffn_gate_inp": random.matrix(experts, size, scale=1.5),
                "ffn_gate_exps": random.matrix(experts, inner, size),
                "ffn_up_exps": random.matrix(experts, inner, size),
                "ffn_down_exps": random.matrix(experts, size, inner),
            }
            for _ in range(config["num_hidden_layers"])
        ]
        self.keys, self.values = np.zeros((2, len(self.layers), kv_heads, length, head_size))

    def rotated(self, heads: Array, position: int) -> Array:
        half = heads.shape[-1] // 2
        angles = position * self.config["rope_theta"] ** (-np.arange(half) / half)
        turned = (heads[..., :half] + 1j * heads[..., half:]) * np.exp(1j * angles)
        return np.concatenate([turned.real, turned.imag], axis=-1)

    def attention(self, index: int, x: Array, position: int) -> Array:
        config, layer = self.config, self.layers[index]
        shape = config["num_key_value_heads"], -1, config["head_dim"]
        q, k, v = (linear(layer, f"attn_{letter}", x).reshape(shape) for letter in "qkv")
        if config["rope_layout"][index]:
            q, k = self.rotated(q, position), self.rotated(k, position)
        end = position + 1
        self.keys[index, :, position:end], self.values[index, :, position:end] = k, v
        start = max(0, end - config["sliding_window_size"]) if config["sliding_window_layout"][index] else 0
        shares = softmax(q @ self.keys[index, :, start:end].mT / config["head_dim"] ** 0.5)
        return linear(layer, "attn_output", (shares @ self.values[index, :, start:end]).ravel())

    def step(self, token: int, position: int) -> Array | None:
        """The logits, or None if a router's choice is nearly a tie. Another token may then take the position."""
        active, epsilon = self.config["moe_num_active_primary_experts"], self.config["rms_norm_eps"]
        hidden = self.outer["token_embd"][token].astype(np.float64)
        for index, layer in enumerate(self.layers):
            scores = linear(layer, "ffn_gate_inp", hidden)
            ranking = np.argsort(-scores)
            if scores[ranking[active - 1]] - scores[ranking[active]] < MARGIN:
                return None
            chosen = ranking[:active]
            shares = (np.exp if self.config["moe_primary_router_apply_softmax"] else sigmoid)(scores[chosen])

            hidden += self.attention(index, norm(layer, "attn_norm", hidden, epsilon), position)
            x = norm(layer, "ffn_norm", hidden, epsilon)
            inner = (layer["ffn_gate_exps"][chosen] @ x).clip(min=0) * (layer["ffn_up_exps"][chosen] @ x)
            hidden += np.einsum("e,edi,ei->d", shares / shares.sum(), layer["ffn_down_exps"][chosen], inner)
        head = "output" if "output" in self.outer else "token_embd"
        return linear(self.outer, head, norm(self.outer, "output_norm", hidden, epsilon))

    def folder_tensors(self) -> Tensors:
        tensors = {OUTER_NAMES[name]: values for name, values in self.outer.items()}
        for index, layer in enumerate(self.layers):
            prefix = f"model.layers.{index}."
            tensors |= {prefix + module: layer[name] for name, module in LAYER_NAMES.items()}
            for part in ("gate", "up", "down"):
                for expert, values in enumerate(layer[f"ffn_{part}_exps"]):
                    tensors[f"{prefix}block_sparse_moe.experts.{expert}.{part}"] = values
        return with_suffixes(tensors)

    def gguf_tensors(self) -> Tensors:
        tensors = with_suffixes(self.outer)
        for index, layer in enumerate(self.layers):
            tensors |= in_layer(index, layer)
        return tensors


def settings_of(config: Config) -> Config:
    window = {"attention.sliding_window": config["sliding_window_size"]} if any(config["sliding_window_layout"]) else {}
    return window | {
        "vocab_size": config["vocab_size"],
        "block_count": config["num_hidden_layers"],
        "context_length": config["max_position_embeddings"],
        "embedding_length": config["hidden_size"],
        "attention.head_count": config["num_attention_heads"],
        "attention.head_count_kv": config["num_key_value_heads"],
        "attention.key_length": config["head_dim"],
        "attention.value_length": config["head_dim"],
        "attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
        "rope.freq_base": config["rope_theta"],
        "expert_count": config["moe_num_primary_experts"],
        "expert_used_count": config["moe_num_active_primary_experts"],
        "expert_feed_forward_length": config["moe_ffn_hidden_size"],
        "feed_forward_length": config["moe_ffn_hidden_size"],
        "expert_gating_func": 1 if config["moe_primary_router_apply_softmax"] else 2,
    }


def layouts(layers: int, window: int | None) -> Config:
    """The two published layouts, which are all that a GGUF can state."""
    local = [int(window is not None and index % 4 != 0) for index in range(layers)]
    return {
        "num_hidden_layers": layers,
        "rope_layout": local if window else [1] * layers,
        "sliding_window_layout": local,
        "sliding_window_size": window or 9,  # which no layer then uses
    }


@dataclass(frozen=True)
class SmallThinker(Case):
    length: int = PROMPT_LENGTH
    fits_gguf: bool = True

    def write(self, folder: Path, seed: int) -> Expected:
        random = Random(seed)
        model = Model(self.config, random, self.length)
        write_safetensors(folder, model.folder_tensors())

        ids: list[int] = []
        rows = []
        while len(ids) < self.length:
            [token] = random.ids(self.config["vocab_size"], 1)
            if (row := model.step(token, len(ids))) is not None:
                ids.append(token)
                rows.append(row)
        logits = np.stack(rows)

        if self.fits_gguf:
            settings, tensors = settings_of(self.config), model.gguf_tensors()
            write_gguf(folder / "model.gguf", "smallthinker", settings, tensors)
            if settings.get("attention.sliding_window") in (None, LLAMA_CPP_WINDOW):
                logits = confirmed_by_llama_cpp(logits, "smallthinker", settings, tensors, ids)
        if self.length == PROMPT_LENGTH:
            return Expected(ids, logits)
        spread = range(24, self.length - 100, 61)
        edge = range(LLAMA_CPP_WINDOW - 4, LLAMA_CPP_WINDOW + 4)
        return Expected(ids, logits, sorted({*range(24), *spread, *edge, *range(self.length - 100, self.length)}))


BASE: Config = {
    "model_type": "smallthinker",
    "architectures": ["SmallThinkerForCausalLM"],
    "vocab_size": 37,
    "hidden_size": 36,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 10,
    "max_position_embeddings": 8192,
    "rope_theta": 800.0,
    "rms_norm_eps": 1e-3,
    "moe_num_primary_experts": 7,
    "moe_num_active_primary_experts": 3,
    "moe_ffn_hidden_size": 14,
    "moe_primary_router_apply_softmax": False,
    "tie_word_embeddings": True,
}
SOFTMAX: Config = BASE | {"moe_primary_router_apply_softmax": True, "tie_word_embeddings": False}
WIDE: Config = {"hidden_size": 256, "head_dim": 64, "moe_ffn_hidden_size": 256, "moe_num_primary_experts": 5}

CASES = {
    "smallthinker": SmallThinker(BASE | layouts(3, None), wide=WIDE | layouts(2, 21)),
    "smallthinker_long": SmallThinker(SOFTMAX | layouts(5, LLAMA_CPP_WINDOW), length=4200),
    "smallthinker_window": SmallThinker(BASE | layouts(6, 19)),
    "smallthinker_layouts": SmallThinker(
        SOFTMAX | layouts(4, 11) | {"rope_layout": [1, 0, 0, 1], "sliding_window_layout": [1, 1, 0, 0]}, fits_gguf=False
    ),
}
