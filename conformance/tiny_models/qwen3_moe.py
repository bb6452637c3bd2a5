"""Qwen3 MoE, with transformers as its reference. llama.cpp must agree with it on each GGUF file."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from .case import Case, Config, Expected, Random, Tensors, check_agreement
from .decoders import DECODER, WIDE_DECODER
from .files import all_f32, write_gguf, write_safetensors
from .torch_models import randomize, stable_logits

MIXTURE: Config = DECODER | {"model_type": "qwen3_moe", "moe_intermediate_size": 14, "num_experts_per_tok": 3}


@dataclass(frozen=True)
class Qwen3Moe(Case):
    stacks_experts: bool = False  # as transformers 5 holds them; published folders have a tensor for each
    has_gguf: bool = False

    def write(self, folder: Path, seed: int) -> Expected:
        random = Random(seed)
        model = AutoModelForCausalLM.from_config(
            AutoConfig.from_pretrained(folder), attn_implementation="eager", experts_implementation="eager"
        )
        tensors = randomize(model, random, lambda _, name, shape: random.matrix(*shape) if len(shape) == 3 else None)
        ids = random.ids(self.config["vocab_size"])
        logits = stable_logits(model, lambda variant: variant(torch.tensor([ids])))
        if self.stacks_experts:
            write_safetensors(folder, tensors)
        else:
            write_safetensors(folder, one_for_each_expert(with_gates_apart(tensors)))
        if self.has_gguf:
            content = "qwen3moe", gguf_settings(model.config), gguf_tensors(model.config, with_gates_apart(tensors))
            write_gguf(folder / "model.gguf", *content)
            with tempfile.TemporaryDirectory() as scratch:
                write_gguf(exact := Path(scratch) / "f32.gguf", *content, all_f32)
                check_agreement(llama_cpp.logits(exact, ids), logits, "llama.cpp and transformers")
        return Expected(ids, logits)


CASES = {
    "qwen3_moe": Qwen3Moe(
        MIXTURE | {"num_experts": 7, "norm_topk_prob": True, "head_dim": 18, "rope_theta": 800.0},
        has_gguf=True,
        wide=WIDE_DECODER | {"moe_intermediate_size": 256, "num_experts": 5},
    ),
    # Only layers 1 and 5 have experts. With norm_topk_prob left out, their weights are not renormalised.
    "qwen3_moe_options": Qwen3Moe(
        MIXTURE
        | {"num_local_experts": 6, "num_hidden_layers": 6, "decoder_sparse_step": 2, "mlp_only_layers": [3]}
        | {"intermediate_size": 22, "hidden_act": "gelu", "attention_bias": True, "tie_word_embeddings": True}
        | {"use_sliding_window": True, "sliding_window": 17},
        stacks_experts=True,
    ),
}


def with_gates_apart(tensors: Tensors) -> Tensors:
    apart = {}
    for name, values in tensors.items():
        if name.endswith("gate_up_proj"):
            hidden = values.shape[1] // 2
            apart[name.replace("gate_up", "gate")] = values[:, :hidden]
            apart[name.replace("gate_up", "up")] = values[:, hidden:]
        else:
            apart[name] = values
    return apart


def one_for_each_expert(tensors: Tensors) -> Tensors:
    separate: Tensors = {}
    for name, values in tensors.items():
        if ".experts." in name:
            separate |= {name.replace(".experts.", f".experts.{i}.") + ".weight": each for i, each in enumerate(values)}
        else:
            separate[name] = values
    return separate


def gguf_settings(config: Any) -> Config:
    return {
        "vocab_size": config.vocab_size,
        "block_count": config.num_hidden_layers,
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "expert_count": config.num_experts,
        "expert_used_count": config.num_experts_per_tok,
        "expert_feed_forward_length": config.moe_intermediate_size,
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": config.num_key_value_heads,
        "attention.key_length": config.head_dim,
        "attention.value_length": config.head_dim,
        "attention.layer_norm_rms_epsilon": config.rms_norm_eps,
        "rope.freq_base": config.rope_parameters["rope_theta"],
    }


def gguf_tensors(config: Any, tensors: Tensors) -> Tensors:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3MOE, config.num_hidden_layers)
    return {f"{names.get_name(name.removesuffix('.weight'))}.weight": values for name, values in tensors.items()}
