"""The families whose novelty is their mixtures of experts."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import llama_cpp_converter
import torch
from safetensors.torch import save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from .case import Array, Case, Config, Expected, Random, Tensors
from .published import SMALL, WIDE, WIDE_EXPERTS, Published, named, special_values, with_towers


@dataclass(frozen=True)
class WithPredictor(Published):
    """The folder has one more layer, for predicting further tokens, which transformers does not load."""

    def folder_tensors(self, model: Any, random: Random) -> Tensors:
        tensors = super().folder_tensors(model, random)
        layers, width = self.config["num_hidden_layers"], self.config["hidden_size"]
        last, extra = f"model.layers.{layers - 1}.", f"model.layers.{layers}."
        tensors |= {name.replace(last, extra): values for name, values in tensors.items() if name.startswith(last)}
        tensors |= {f"{extra}{name}.weight": random.gain(width) for name in ("enorm", "hnorm", "shared_head.norm")}
        return tensors | {f"{extra}eh_proj.weight": random.matrix(width, 2 * width)}


@dataclass(frozen=True)
class GptOss(Published):
    """Its stacks are {inputs, outputs}, and large enough to meet the clamps."""

    def special(self, random: Random, name: str, shape: tuple[int, ...]) -> Array | None:
        if name.endswith("gate_up_proj"):
            return random.normal(*shape, std=4 / shape[1] ** 0.5)
        if name.endswith("down_proj"):
            return random.normal(*shape, std=0.1 / shape[1] ** 0.5)
        return special_values(random, name, shape)


@dataclass(frozen=True)
class PackedGptOss(GptOss):
    """With its experts in MXFP4, as it is published."""

    def write(self, folder: Path, seed: int) -> Expected:
        random = Random(seed)
        model = self.random_model(random)
        tensors = {}
        for name, parameter in model.named_parameters():
            if parameter.ndim < 3:
                tensors[name] = parameter.data.bfloat16()
                continue
            experts, inputs, outputs = parameter.shape
            blocks = torch.tensor(random.generator.integers(256, size=(experts, outputs, inputs // 32, 16))).byte()
            scales = torch.tensor(random.generator.integers(121, 124, size=blocks.shape[:-1])).byte()
            parameter.data = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
            tensors |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        save_file(tensors, folder / "model.safetensors")
        llama_cpp_converter.convert(folder, folder / "model.gguf")
        ids = random.ids(model.config.vocab_size, 30)
        with torch.no_grad():
            return Expected(ids, model(torch.tensor([ids])).logits[0].numpy())


GPT_OSS: Config = SMALL | named("gpt_oss", "GptOssForCausalLM")
GPT_OSS |= {"num_local_experts": 5, "num_experts_per_tok": 2, "intermediate_size": 14, "head_dim": 16}
GPT_OSS |= {"sliding_window": 11, "rope_theta": 900.0, "layer_types": ["sliding_attention", "full_attention"]}
GPT_OSS["rope_scaling"] = {
    "rope_type": "yarn",
    "factor": 4.0,
    "original_max_position_embeddings": 128,
    "beta_fast": 32.0,
    "beta_slow": 1.0,
    "truncate": False,
}

LLAMA4: Config = SMALL | {"model_type": "llama4_text", "num_hidden_layers": 4, "head_dim": 8, "rope_theta": 700.0}
LLAMA4 |= {"intermediate_size": 14, "intermediate_size_mlp": 20, "num_local_experts": 3, "num_experts_per_tok": 1}
LLAMA4 |= {"interleave_moe_layer_step": 2}
WIDE_LLAMA4: Config = WIDE | {"intermediate_size_mlp": 256, "num_hidden_layers": 2, "no_rope_layer_interval": 2}

CASES: dict[str, Case] = {
    "mixtral": Published(
        SMALL
        | named("mixtral", "MixtralForCausalLM")
        | {"num_local_experts": 5, "num_experts_per_tok": 2, "intermediate_size": 14, "rope_theta": 600.0},
        wide=WIDE,
    ),
    "qwen2_moe": Published(
        SMALL
        | named("qwen2_moe", "Qwen2MoeForCausalLM")
        | {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 10, "rope_theta": 600.0}
        | {"shared_expert_intermediate_size": 18, "norm_topk_prob": False},
        wide=WIDE_EXPERTS | {"shared_expert_intermediate_size": 256, "num_experts": 3},
    ),
    "glm4_moe": WithPredictor(
        SMALL
        | named("glm4_moe", "Glm4MoeForCausalLM")
        | {"n_routed_experts": 9, "num_experts_per_tok": 3, "moe_intermediate_size": 10, "n_shared_experts": 1}
        | {"n_group": 3, "topk_group": 2, "routed_scaling_factor": 1.5, "norm_topk_prob": True}
        | {"first_k_dense_replace": 1, "use_qk_norm": True, "attention_bias": True, "head_dim": 12}
        | {"partial_rotary_factor": 0.5, "rope_theta": 600.0, "num_nextn_predict_layers": 1},
        wide=WIDE_EXPERTS,
    ),
    "ernie4_5_moe": Published(
        SMALL
        | named("ernie4_5_moe", "Ernie4_5_MoeForCausalLM")
        | {"moe_num_experts": 5, "moe_k": 2, "moe_intermediate_size": 10, "moe_num_shared_experts": 2}
        | {"moe_layer_start_index": 1, "moe_layer_interval": 1, "rope_theta": 600.0, "tie_word_embeddings": True}
        | {"intermediate_size": 40},
        wide=WIDE_EXPERTS,
    ),
    "minimax_m2": Published(
        SMALL
        | named("minimax_m2", "MiniMaxM2ForCausalLM")
        | {"num_local_experts": 5, "num_experts_per_tok": 2, "intermediate_size": 14, "scoring_func": "sigmoid"}
        | {"head_dim": 12, "rotary_dim": 8, "rope_theta": 600.0},
        wide=WIDE | {"num_local_experts": 3},
    ),
    "gpt_oss": GptOss(GPT_OSS, wide=WIDE | {"num_local_experts": 3}),
    "llama4": Published(
        with_towers("llama4", "Llama4ForConditionalGeneration", LLAMA4),
        prefixes=("", "language_model."),
    ),
    "llama4_chunks": Published(
        LLAMA4 | {"attention_chunk_size": 50, "floor_scale": 30, "attn_scale": 0.4, "use_qk_norm": False},
        ggufs={},
        wide=WIDE_LLAMA4,
    ),
}

QUANTIZED_CASES: dict[str, Case] = {
    "gpt_oss": PackedGptOss(
        GPT_OSS | {"hidden_size": 32, "intermediate_size": 64, "quantization_config": {"quant_method": "mxfp4"}}
    )
}
