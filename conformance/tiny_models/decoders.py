"""The dense decoders, with transformers as their reference."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM

from .case import PROMPT_LENGTH, Case, Config, Expected
from .files import finish, write_json

DECODER: Config = {
    "vocab_size": 37,
    "hidden_size": 40,
    "intermediate_size": 56,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-3,
    "tie_word_embeddings": False,
}
GPT2: Config = {
    "vocab_size": 37,
    "n_embd": 40,
    "n_head": 4,
    "n_layer": 2,
    "n_positions": 300,
    "layer_norm_epsilon": 1e-3,
}

# Sizes at which every quantized type divides the rows.
WIDE_DECODER: Config = {"hidden_size": 256, "intermediate_size": 512, "head_dim": 64}
WIDE_GPT2: Config = {"n_embd": 256, "n_inner": 512}


@dataclass(frozen=True)
class Decoder(Case):
    dtype: torch.dtype = torch.bfloat16
    architecture: str | None = None  # of the GGUF; None where GGUF cannot hold the settings
    sharded: bool = False
    strip_prefix: str = ""

    def write(self, folder: Path, seed: int) -> Expected:
        model = random_model(folder, self, seed)
        write_safetensors(folder, self, model)
        if self.architecture:
            write_gguf(folder / "model.gguf", self, model)
        ids = np.random.default_rng(seed).integers(self.config["vocab_size"], size=PROMPT_LENGTH).tolist()
        with torch.no_grad():
            return Expected(ids, model(torch.tensor([ids])).logits[0].numpy())


def decoder(model_type: str, config: Config, **options: Any) -> Decoder:
    return Decoder({"model_type": model_type} | config, **options)


CASES = {
    "llama": decoder(
        "llama",
        DECODER | {"head_dim": 12, "rope_theta": 500.0, "attention_bias": True, "mlp_bias": True},
        dtype=torch.float32,
        architecture="llama",
        wide=WIDE_DECODER,
        sharded=True,
    ),
    "llama_linear": decoder(
        "llama", DECODER | {"rope_scaling": {"type": "linear", "factor": 3.0}}, architecture="llama"
    ),
    "llama3": decoder(
        "llama",
        DECODER
        | {
            "head_dim": 20,
            "tie_word_embeddings": True,
            "rope_theta": 2000.0,
            "rope_scaling": {
                "rope_type": "llama3",
                "factor": 8.0,
                "low_freq_factor": 1.0,
                "high_freq_factor": 4.0,
                "original_max_position_embeddings": 100,
            },
        },
        architecture="llama",
        wide=WIDE_DECODER,
    ),
    "llama_yarn": decoder(
        "llama",
        DECODER
        | {
            "head_dim": 20,
            "rope_parameters": {
                "rope_type": "yarn",
                "rope_theta": 300.0,
                "factor": 4.0,
                "original_max_position_embeddings": 128,
            },
        },
        architecture="llama",
    ),
    "mistral": decoder(
        "mistral", DECODER | {"head_dim": 12, "sliding_window": 11}, dtype=torch.float16, wide=WIDE_DECODER
    ),
    "qwen2": decoder(
        "qwen2", DECODER | {"rope_theta": 700.0, "sliding_window": 9}, architecture="qwen2", wide=WIDE_DECODER
    ),
    "qwen2_window_yarn": decoder(
        "qwen2",
        DECODER
        | {
            "use_sliding_window": True,
            "sliding_window": 70,
            "max_window_layers": 1,
            "rope_scaling": {
                "type": "yarn",
                "factor": 4.0,
                "original_max_position_embeddings": 128,
                "beta_fast": 8,
                "beta_slow": 2,
                "mscale": 1.5,
                "mscale_all_dim": 0.5,
                "truncate": False,
            },
        },
    ),
    "qwen3": decoder(
        "qwen3", DECODER | {"head_dim": 18, "tie_word_embeddings": True}, architecture="qwen3", wide=WIDE_DECODER
    ),
    "seed_oss": decoder(
        "seed_oss", DECODER | {"head_dim": 16, "rope_theta": 900.0}, architecture="seed_oss", wide=WIDE_DECODER
    ),
    "seed_oss_biases": decoder(
        "seed_oss", DECODER | {"head_dim": 6, "attention_bias": False, "attention_out_bias": True, "mlp_bias": True}
    ),
    "smollm3": decoder(
        "smollm3",
        DECODER | {"head_dim": 16, "num_hidden_layers": 5, "tie_word_embeddings": True, "pad_token_id": None},
        architecture="smollm3",
        wide=WIDE_DECODER | {"num_hidden_layers": 2, "no_rope_layer_interval": 2},
    ),
    "smollm3_window": decoder(
        "smollm3",
        DECODER | {"no_rope_layers": [0, 1], "use_sliding_window": True, "sliding_window": 13, "pad_token_id": None},
    ),
    "gpt2": decoder(
        "gpt2", GPT2, dtype=torch.float16, architecture="gpt2", wide=WIDE_GPT2, strip_prefix="transformer."
    ),
    "gpt2_options": decoder(
        "gpt2", GPT2 | {"n_inner": 52, "activation_function": "gelu", "scale_attn_by_inverse_layer_idx": True}
    ),
}


def random_model(folder: Path, case: Decoder, seed: int) -> Any:
    """The model that folder/config.json describes, in F32, with values that the case's type holds exactly."""
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder), attn_implementation="eager")
    generator = torch.Generator().manual_seed(seed)
    for name, parameter in model.named_parameters():
        values = torch.randn(parameter.shape, generator=generator)
        if parameter.ndim == 1:
            values = 0.3 * values + float(name.endswith("weight"))
        else:
            values *= 0.2
        parameter.data = values.to(case.dtype).float()
    return model.eval()


def write_safetensors(folder: Path, case: Decoder, model: Any) -> None:
    tensors = {name.removeprefix(case.strip_prefix): p.data.to(case.dtype) for name, p in model.named_parameters()}
    if not case.sharded:
        save_file(tensors, folder / "model.safetensors")
        return
    shard_of = {name: f"model-0000{i % 2 + 1}-of-00002.safetensors" for i, name in enumerate(tensors)}
    for shard in set(shard_of.values()):
        save_file({name: t for name, t in tensors.items() if shard_of[name] == shard}, folder / shard)
    write_json(folder / "model.safetensors.index.json", {"metadata": {}, "weight_map": shard_of})


def add_settings(writer: gguf.GGUFWriter, model: Any) -> None:
    config = model.config
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_head_count(config.num_attention_heads)
    if config.model_type == "gpt2":
        writer.add_feed_forward_length(config.n_inner or 4 * config.n_embd)
        writer.add_layer_norm_eps(config.layer_norm_epsilon)
        return
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    head_size = model.model.layers[0].self_attn.head_dim
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)

    rope = config.rope_parameters
    writer.add_rope_freq_base(rope["rope_theta"])
    if rope["rope_type"] in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(rope["rope_type"]))
        writer.add_rope_scaling_factor(rope["factor"])
    if rope["rope_type"] == "yarn":
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
    if rope["rope_type"] == "llama3":
        plain = rope["rope_theta"] ** -(np.arange(0, head_size, 2) / head_size)
        writer.add_tensor("rope_freqs.weight", (plain / model.model.rotary_emb.inv_freq.numpy()).astype(np.float32))


def write_gguf(path: Path, case: Decoder, model: Any) -> None:
    """llama.cpp's dialect, as the gguf package names it."""
    writer = gguf.GGUFWriter(path, case.architecture)
    add_settings(writer, model)
    architecture = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == case.architecture)
    names = gguf.get_tensor_name_map(architecture, model.config.num_hidden_layers)
    matrix_type = gguf.GGMLQuantizationType[
        {torch.float32: "F32", torch.float16: "F16", torch.bfloat16: "BF16"}[case.dtype]
    ]
    for name, parameter in model.named_parameters():
        values = parameter.data.numpy()
        if case.architecture in ("llama", "smollm3") and re.search(r"\.[qk]_proj\.", name):
            half = model.config.head_dim // 2
            rows = np.arange(len(values))
            values = values[rows // (2 * half) * 2 * half + rows % (2 * half) // 2 + rows % 2 * half]
        if case.architecture == "gpt2" and re.search(r"\.c_\w+\.weight", name):
            values = values.T
        stored = matrix_type if values.ndim == 2 else gguf.GGMLQuantizationType.F32
        data = gguf.quants.quantize(np.ascontiguousarray(values), stored)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight", ".bias")), data, raw_dtype=stored)
    finish(writer)
