"""Falcon, MPT, Phi-2 and Arctic."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import llama_cpp
import llama_cpp_converter

from .case import Case, Config, Expected, Random
from .files import write_safetensors
from .published import SMALL, WIDE, Published, named


@dataclass(frozen=True)
class Arctic(Case):
    """transformers lacks it, so the reference is llama.cpp, on what its converter makes of the folder."""

    def write(self, folder: Path, seed: int) -> Expected:
        random = Random(seed)
        vocabulary, width, hidden = (self.config[key] for key in ("vocab_size", "hidden_size", "intermediate_size"))
        keys = width // self.config["num_attention_heads"] * self.config["num_key_value_heads"]
        experts = self.config["num_local_experts"]
        matrices = {
            f"self_attn.{name}_proj": (rows, width)
            for name, rows in zip("qkvo", (width, keys, keys, width), strict=True)
        }
        matrices |= {f"residual_mlp.w{i}": (width, width) for i in (1, 2, 3)}
        matrices["block_sparse_moe.gate"] = (experts, width)
        for name, shape in {"w1": (hidden, width), "w2": (width, hidden), "w3": (hidden, width)}.items():
            matrices |= {f"block_sparse_moe.experts.{i}.{name}": shape for i in range(experts)}

        tensors = {name: random.matrix(vocabulary, width) for name in ("model.embed_tokens", "lm_head")}
        tensors["model.norm"] = random.gain(width)
        for layer in range(self.config["num_hidden_layers"]):
            tensors |= {f"model.layers.{layer}.{name}": random.matrix(*shape) for name, shape in matrices.items()}
            for name in ("input", "residual", "post_attention"):
                tensors[f"model.layers.{layer}.{name}_layernorm"] = random.gain(width)
        write_safetensors(folder, {f"{name}.weight": values for name, values in tensors.items()})
        llama_cpp_converter.convert(folder, folder / "model.gguf")
        ids = random.ids(vocabulary)
        with tempfile.TemporaryDirectory() as scratch:
            llama_cpp_converter.convert(folder, exact := Path(scratch) / "f32.gguf", "ALL_F32")
            return Expected(ids, llama_cpp.logits(exact, ids))


FALCON: Config = named("falcon", "FalconForCausalLM") | {"vocab_size": 23, "hidden_size": 24, "num_hidden_layers": 2}
FALCON |= {"num_attention_heads": 4, "layer_norm_epsilon": 1e-3, "parallel_attn": True, "bias": False}
MPT: Config = named("mpt", "MPTForCausalLM") | {"vocab_size": 23, "d_model": 24, "n_layers": 2, "max_seq_len": 512}

CASES: dict[str, Case] = {
    "falcon": Published(FALCON | {"multi_query": True, "new_decoder_architecture": False}),
    "falcon_grouped": Published(
        FALCON | {"new_decoder_architecture": True, "num_kv_heads": 2}, wide={"hidden_size": 256}
    ),
    "mpt": Published(
        MPT | {"n_heads": 6, "no_bias": True, "attn_config": {"alibi": True, "alibi_bias_max": 8, "clip_qkv": 1.5}},
        wide={"d_model": 256, "n_heads": 4},
    ),
    "phi2": Published(
        {key: value for key, value in SMALL.items() if key != "rms_norm_eps"}
        | named("phi", "PhiForCausalLM")
        | {"hidden_size": 32, "intermediate_size": 128, "num_key_value_heads": 4, "layer_norm_eps": 1e-3}
        | {"partial_rotary_factor": 0.5, "hidden_act": "gelu_new"},
        wide={"hidden_size": 256, "intermediate_size": 256},
    ),
    "arctic": Arctic(
        SMALL
        | named("arctic", "ArcticForCausalLM")
        | {"num_local_experts": 5, "num_experts_per_tok": 2, "intermediate_size": 14, "rope_theta": 600.0}
        | {"use_residual": True, "parallel_attn_mlp_res": True, "moe_layer_frequency": 1},
        wide=WIDE | {"num_local_experts": 3},
    ),
}
