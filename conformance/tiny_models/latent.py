"""The families with latent attention."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from .case import Case, Config, Expected, Random, Tensors
from .experts import WithPredictor
from .files import write_gguf
from .published import SMALL, Published, named, with_towers


def read_gguf(path: Path) -> tuple[Config, Tensors]:
    reader = gguf.GGUFReader(path)
    prefix = reader.fields["general.architecture"].contents() + "."
    settings = {key.removeprefix(prefix): f.contents() for key, f in reader.fields.items() if key.startswith(prefix)}
    return settings, {t.name: gguf.quants.dequantize(t.data, t.tensor_type) for t in reader.tensors}


@dataclass(frozen=True)
class EveryLayout(Published):
    """Also rewrites the converter's file as older converters and ik_llama.cpp's lay it out."""

    def write(self, folder: Path, seed: int) -> Expected:
        expected = super().write(folder, seed)
        settings, tensors = read_gguf(folder / "model.gguf")
        settings["attention.head_count_kv"] = settings["attention.head_count"]
        for size in ("attention.key_length", "attention.value_length"):
            settings[size] = settings.pop(f"{size}_mla")
        flat_copies = {}
        for layer in range(settings["block_count"]):
            keys, values = (tensors.pop(f"blk.{layer}.attn_{part}_b.weight") for part in "kv")
            both = np.concatenate([keys.swapaxes(1, 2), values], axis=1)
            tensors[f"blk.{layer}.attn_kv_b.weight"] = both.reshape(-1, both.shape[-1])
            for part, stack in (("k", keys), ("v", values)):
                flat_copies[f"blk.{layer}.attn_{part}_b.weight"] = stack.reshape(-1, stack.shape[-1])
        write_gguf(folder / "model-old.gguf", "deepseek2", settings, tensors)
        write_gguf(folder / "model-ik.gguf", "deepseek2", settings, tensors | flat_copies)
        return expected


@dataclass(frozen=True)
class Stacked(Published):
    """Its published folders have the experts as transformers holds them."""

    def folder_tensors(self, model: Any, random: Random) -> Tensors:
        tensors = {
            name: values for name, values in super().folder_tensors(model, random).items() if ".experts." not in name
        }
        stacks = {name: values.numpy() for name, values in model.state_dict().items() if ".experts." in name}
        return tensors | {self.prefixes[1] + name: values for name, values in stacks.items()}


def yarn(**more: float) -> Config:
    return {
        "type": "yarn",
        "factor": 4.0,
        "original_max_position_embeddings": 100,
        "beta_fast": 32.0,
        "beta_slow": 1.0,
    } | more


LATENT: Config = SMALL | {"num_key_value_heads": 4, "rms_norm_eps": 1e-6, "rope_theta": 500.0}
LATENT |= {"q_lora_rank": 14, "kv_lora_rank": 12, "qk_nope_head_dim": 6, "qk_rope_head_dim": 8, "v_head_dim": 7}
LATENT |= {"n_routed_experts": 9, "num_experts_per_tok": 3, "moe_intermediate_size": 6, "n_shared_experts": 2}
LATENT |= {
    "first_k_dense_replace": 1,
    "n_group": 3,
    "topk_group": 2,
    "routed_scaling_factor": 1.5,
    "norm_topk_prob": True,
}
V2: Config = (
    LATENT | named("deepseek_v2", "DeepseekV2ForCausalLM") | {"norm_topk_prob": False, "scoring_func": "softmax"}
)
DSA: Config = LATENT | named("glm_moe_dsa", "GlmMoeDsaForCausalLM") | {"n_group": 1, "topk_group": 1}
# With so many heads, hardly a position scores exactly zero, and ties with another.
DSA |= {"index_n_heads": 24, "index_head_dim": 10, "index_topk": 40, "scoring_func": "sigmoid"}
MISTRAL4: Config = {key: value for key, value in LATENT.items() if key != "rope_theta"}
MISTRAL4 |= {"model_type": "mistral4", "first_k_dense_replace": 0, "n_group": 1, "topk_group": 1}
MISTRAL4["rope_parameters"] = yarn(rope_theta=500.0, mscale=1.0, mscale_all_dim=1.0, llama_4_scaling_beta=0.1)

WIDE: Config = {"hidden_size": 256, "intermediate_size": 256, "moe_intermediate_size": 256, "n_shared_experts": 1}
WIDE |= {"kv_lora_rank": 256, "qk_nope_head_dim": 32, "qk_rope_head_dim": 32, "v_head_dim": 64, "q_lora_rank": 256}
WIDE |= {"n_routed_experts": 6}

CASES: dict[str, Case] = {
    "deepseek_v2": Published(
        V2 | {"topk_method": "group_limited_greedy", "rope_scaling": yarn(mscale=0.707, mscale_all_dim=0.707)}
    ),
    "deepseek_v2_lite": EveryLayout(
        V2 | {"q_lora_rank": None, "topk_method": "greedy", "n_group": 1, "topk_group": 1},
        wide=WIDE | {"q_lora_rank": None},
    ),
    "deepseek_v3": WithPredictor(
        LATENT
        | named("deepseek_v3", "DeepseekV3ForCausalLM")
        | {
            "scoring_func": "sigmoid",
            "num_nextn_predict_layers": 1,
            "rope_scaling": yarn(mscale=1.0, mscale_all_dim=1.0),
        },
        wide=WIDE,
    ),
    "mistral4": Stacked(
        with_towers("mistral3", "Mistral3ForConditionalGeneration", MISTRAL4),
        prefixes=("", "language_model."),
        wide={"text_config": MISTRAL4 | WIDE | {"num_hidden_layers": 1}},
    ),
    "glm_dsa": Published(DSA, wide=WIDE | {"index_n_heads": 4, "index_head_dim": 64, "index_topk": 20}),
    "glm_dsa_shared": Published(
        DSA | {"num_hidden_layers": 3, "indexer_types": ["full", "full", "shared"], "n_routed_experts": 4}
    ),
}
