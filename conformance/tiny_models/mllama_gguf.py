"""Llama 3.2 Vision in Ollama's two GGUF layouts: one file, and the older pair of a text model and a projector."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from .case import Array, Config, Tensors
from .files import ollama_f16, write_gguf

TEXT_MODULES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "lm_head": "output",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{letter}_proj": f"attn_{letter}" for letter in "qkv"},
    **{f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")},
    **{f"cross_attn.{letter}_proj": f"cross_attn_{letter}_proj" for letter in "qkvo"},
    **{f"cross_attn.{letter}_norm": f"cross_attn_{letter}_norm" for letter in "qk"},
    **{f"cross_attn_{part}_gate": f"cross_attn_{part}_gate" for part in ("attn", "mlp")},
}
TOWER_MODULES = {
    "multi_modal_projector": "mm.0",
    "class_embedding": "v.class_embd",
    "patch_embedding": "v.patch_embd",
    "layernorm_pre": "v.pre_ln",
    "layernorm_post": "v.post_ln",
    "gated_positional_embedding.embedding": "v.position_embd.weight",
    "gated_positional_embedding.tile_embedding": "v.tile_position_embd",
    "gated_positional_embedding.gate": "v.tile_position_embd.gate",
    **{f"{when}_tile_positional_embedding.embedding": f"v.{when}_tile_position_embd" for when in ("pre", "post")},
    **{f"{when}_tile_positional_embedding.gate": f"v.{when}_tile_position_embd.gate" for when in ("pre", "post")},
    **{f"self_attn.{letter}_proj": f"attn_{letter}" for letter in "qkv"},
    "gate_attn": "attn_gate",
    "gate_ffn": "ffn_gate",
}
# The tower's modules that the layouts name differently: in one file, and in the projector.
CHANGED_MODULES = {
    "input_layernorm": ("attn_norm", "ln1"),
    "post_attention_layernorm": ("ffn_norm", "ln2"),
    "self_attn.o_proj": ("attn_output", "attn_out"),
    "mlp.fc1": ("ffn_up", "ffn_down"),
    "mlp.fc2": ("ffn_down", "ffn_up"),
}
STACKS = {"model": "blk", "transformer": "v.blk", "global_transformer": "v.global.blk"}


def gguf_name(name: str, modules: dict[str, str]) -> str:
    pattern = r"(?:language_model\.|vision_model\.)?(?:(\w+)\.layers\.(\d+)\.)?(.+?)(\.weight|\.bias|)"
    parts = re.fullmatch(pattern, name)
    assert parts
    stack, index, module, suffix = parts.groups()
    return (f"{STACKS[stack]}.{index}." if stack else "") + modules[module] + suffix


def converted(tensors: Tensors, modules: dict[str, str], head_size: int) -> Tensors:
    """Ollama reorders every query and key projection for RoPE on pairs, even where there is no RoPE. It leaves the
    gains of the cross-attention's head norms in the old order, so a reader must reorder one or the other.
    """

    def paired(rows: Array) -> Array:
        return rows.reshape(-1, 2, head_size // 2, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)

    return {
        gguf_name(name, modules): paired(values) if re.search(r"\.[qk]_proj\.", name) else values
        for name, values in tensors.items()
    }


def text_tensors(model: Any, tensors: Tensors) -> Tensors:
    config = model.config.text_config
    head_size = config.hidden_size // config.num_attention_heads
    plain = config.rope_parameters["rope_theta"] ** -(np.arange(0, head_size, 2) / head_size)
    divisors = plain / model.model.language_model.rotary_emb.inv_freq.numpy()
    text = {name: values for name, values in tensors.items() if name.startswith("language_model.")}
    return {"rope_freqs.weight": divisors.astype(np.float32)} | converted(text, TEXT_MODULES, head_size)


def tower_tensors(config: Any, tensors: Tensors, split: bool) -> Tensors:
    modules = TOWER_MODULES | {module: names[split] for module, names in CHANGED_MODULES.items()}
    tower = {name: values for name, values in tensors.items() if not name.startswith("language_model.")}
    tower = converted(tower, modules, config.hidden_size // config.attention_heads)
    tower |= {name: np.tanh(values) for name, values in tower.items() if name.endswith("gate")}
    return tower | {"v.position_embd.gate": 1 - tower["v.tile_position_embd.gate"]}


def text_settings(config: Any) -> Config:
    return {
        "vocab_size": config.vocab_size,
        "block_count": config.num_hidden_layers,
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": config.num_key_value_heads,
        "attention.layer_norm_rms_epsilon": config.rms_norm_eps,
        "attention.cross_attention_layers": config.cross_attention_layers,
        "rope.dimension_count": config.hidden_size // config.num_attention_heads,
        "rope.freq_base": config.rope_parameters["rope_theta"],
    }


def tower_settings(config: Any) -> Config:
    return {
        "vision.block_count": config.num_hidden_layers,
        "vision.global.block_count": config.num_global_layers,
        "vision.intermediate_layers_indices": config.intermediate_layers_indices,
        "vision.embedding_length": config.hidden_size,
        "vision.feed_forward_length": config.intermediate_size,
        "vision.attention.head_count": config.attention_heads,
        "vision.attention.layer_norm_epsilon": config.norm_eps,
        "vision.image_size": config.image_size,
        "vision.patch_size": config.patch_size,
        "vision.max_num_tiles": config.max_num_tiles,
    }


def write_both_layouts(folder: Path, model: Any, tensors: Tensors) -> None:
    """`tensors` has the names of the published folder."""
    text, vision = model.config.text_config, model.config.vision_config
    files = {
        "model.gguf": (
            text_settings(text) | tower_settings(vision) | {"vision.num_channels": vision.num_channels},
            tower_tensors(vision, tensors, split=False) | text_tensors(model, tensors),
        ),
        "model-split.gguf": (text_settings(text), text_tensors(model, tensors)),
        "mmproj-split.gguf": (
            {"general.type": "projector"} | tower_settings(vision) | {"vision.projection_dim": text.hidden_size},
            tower_tensors(vision, tensors, split=True),
        ),
    }
    for name, (settings, content) in files.items():
        write_gguf(folder / name, "mllama", settings, content, ollama_f16)
