"""Mamba, and the families that mix delta nets with attention."""

from dataclasses import dataclass

from .case import Array, Case, Config, Random
from .published import SMALL, WIDE, WIDE_EXPERTS, Published, named, special_values, with_towers


@dataclass(frozen=True)
class DeltaNets(Published):
    def special(self, random: Random, name: str, shape: tuple[int, ...]) -> Array | None:
        if name.endswith("norm.weight") and not name.endswith("linear_attn.norm.weight"):
            return random.bias(*shape)  # these are stored less one
        return special_values(random, name, shape)


HYBRID: Config = SMALL | {"num_hidden_layers": 3, "full_attention_interval": 2, "head_dim": 16, "rope_theta": 400.0}
HYBRID |= {"linear_num_key_heads": 2, "linear_num_value_heads": 6, "linear_conv_kernel_dim": 4}
HYBRID |= {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "partial_rotary_factor": 0.25}
EXPERTS: Config = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 6}
EXPERTS |= {"shared_expert_intermediate_size": 10, "norm_topk_prob": True}
SECTIONS: Config = {"rope_parameters": {"rope_type": "default", "mrope_section": [1, 1, 0], "mrope_interleaved": True}}
QWEN3_5: Config = HYBRID | SECTIONS | {"model_type": "qwen3_5_text"}
WIDE_HYBRID: Config = {"linear_key_head_dim": 64, "linear_value_head_dim": 64, "linear_num_value_heads": 4}
WIDE_HYBRID |= {"num_hidden_layers": 2, "shared_expert_intermediate_size": 256}

CASES: dict[str, Case] = {
    "mamba": Published(
        named("mamba", "MambaForCausalLM")
        | {"vocab_size": 23, "hidden_size": 22, "num_hidden_layers": 2, "state_size": 5, "time_step_rank": 3}
        | {"conv_kernel": 4, "expand": 2, "layer_norm_epsilon": 1e-3},
        wide={"hidden_size": 256, "state_size": 16, "time_step_rank": 32},
    ),
    "qwen3_next": DeltaNets(
        HYBRID | EXPERTS | named("qwen3_next", "Qwen3NextForCausalLM"), wide=WIDE_EXPERTS | WIDE_HYBRID
    ),
    "qwen3_5": DeltaNets(
        with_towers("qwen3_5", "Qwen3_5ForConditionalGeneration", QWEN3_5),
        prefixes=("model.", "model.language_model."),
        wide={"text_config": QWEN3_5 | WIDE | WIDE_HYBRID},
    ),
    "qwen3_5_moe": DeltaNets(
        HYBRID | SECTIONS | EXPERTS | named("qwen3_5_moe_text", "Qwen3_5MoeForCausalLM"),
        ggufs={"model.gguf": {}, "model-fused.gguf": {"fuse_gate_up_exps": True}},
        wide=WIDE_EXPERTS | WIDE_HYBRID,
    ),
}
