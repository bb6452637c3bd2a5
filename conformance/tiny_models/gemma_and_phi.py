"""Gemma 2 to 4, and Phi-3."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch

from .case import Array, Case, Config, Expected, Random
from .published import SMALL, WIDE, Published, named, special_values, with_towers


@dataclass(frozen=True)
class Gemma(Published):
    """Gains of one on the scores and on every branch would magnify rounding errors from layer to layer."""

    stored_less: float = 1

    def special(self, random: Random, name: str, shape: tuple[int, ...]) -> Array | None:
        if "norm" not in name:
            return special_values(random, name, shape)
        is_small = "q_norm" in name or ".post_" in name
        return random.normal(*shape, std=0.12, mean=(0.5 if is_small else 1) - self.stored_less)


@dataclass(frozen=True)
class LongRope(Published):
    """Also gives the logits of as much of the prompt as fits the original context."""

    def write(self, folder: Path, seed: int) -> Expected:
        expected = super().write(folder, seed)
        start = torch.tensor([expected.ids[: self.config["original_max_position_embeddings"]]])
        with torch.no_grad():
            return replace(expected, extras={"short_logits": self.random_model(Random(seed))(start).logits[0].numpy()})


def layers(kinds: str) -> Config:
    """`kinds` has an s for each sliding layer and an f for each full one."""
    types = [{"s": "sliding_attention", "f": "full_attention"}[kind] for kind in kinds]
    return {"num_hidden_layers": len(kinds), "layer_types": types}


GEMMA: Config = SMALL | {"head_dim": 8, "sliding_window": 13, "tie_word_embeddings": True, "pad_token_id": 0}
GEMMA2: Config = GEMMA | named("gemma2", "Gemma2ForCausalLM")
GEMMA2 |= {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0, "query_pre_attn_scalar": 8}
GEMMA3: Config = GEMMA | {"model_type": "gemma3_text", "num_hidden_layers": 6, "query_pre_attn_scalar": 8}
GEMMA3 |= {"rope_theta": 3000.0, "rope_local_base_freq": 90.0, "rope_scaling": {"rope_type": "linear", "factor": 8.0}}
GEMMA4: Config = GEMMA | {"model_type": "gemma4_text", "global_head_dim": 16, "final_logit_softcapping": 4.0}
GEMMA4 |= {"hidden_size_per_layer_input": 0, "vocab_size_per_layer_input": 23, "num_kv_shared_layers": 0}
GEMMA4 |= {"moe_intermediate_size": None}
GEMMA4["rope_parameters"] = {
    "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 2000.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 70.0},
}
SMALL_GEMMA4: Config = GEMMA4 | layers("sfsfsf") | {"hidden_size_per_layer_input": 6, "num_kv_shared_layers": 2}
SMALL_GEMMA4 |= {"use_double_wide_mlp": True}
PHI3: Config = SMALL | named("phi3", "Phi3ForCausalLM") | {"hidden_size": 32, "rope_theta": 300.0}

CASES: dict[str, Case] = {
    "gemma2": Gemma(GEMMA2, wide=WIDE),
    "gemma3": Gemma(
        with_towers("gemma3", "Gemma3ForConditionalGeneration", GEMMA3),
        prefixes=("model.", "language_model.model."),
        wide={"text_config": GEMMA3 | WIDE | layers("sf")},
    ),
    # As in the largest model, the scale is not that of the head.
    "gemma3_options": Gemma(GEMMA3 | layers("fs") | {"query_pre_attn_scalar": 5, "rope_scaling": None}, ggufs={}),
    "gemma4_small": Gemma(
        with_towers("gemma4", "Gemma4ForConditionalGeneration", SMALL_GEMMA4),
        prefixes=("model.", "model.language_model."),
        stored_less=0,
    ),
    "gemma4_experts": Gemma(
        GEMMA4
        | layers("ssf")
        | {"architectures": ["Gemma4ForCausalLM"], "attention_k_eq_v": True, "num_global_key_value_heads": 1}
        | {"enable_moe_block": True, "num_experts": 5, "top_k_experts": 2, "moe_intermediate_size": 10},
        stored_less=0,
        wide=WIDE | layers("sf") | {"global_head_dim": 128, "moe_intermediate_size": 256, "num_experts": 3},
    ),
    "phi3": Published(
        PHI3 | {"sliding_window": 17, "original_max_position_embeddings": 512},
        wide={"hidden_size": 256, "intermediate_size": 256},
    ),
    # The prompt, and any context that holds it, are longer than the original context.
    "phi3_long": LongRope(
        PHI3
        | {"partial_rotary_factor": 0.75, "original_max_position_embeddings": 16}
        | {"rope_scaling": {"type": "longrope", "short_factor": [1.0, 1.25, 1.5], "long_factor": [1.5, 4.0, 9.0]}}
    ),
}
