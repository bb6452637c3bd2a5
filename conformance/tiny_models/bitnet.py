"""Both BitNets, with transformers' BitNet as the reference. With SiLU and other names, that is the first model too.

The reference rounds each token's activations to int8. The tiny cases have rows too short for the ternary kernels, so
quern rounds nothing there, and their reference does not either. `RoundingBitNet` covers the kernels.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import llama_cpp_converter
import numpy as np
import torch
from safetensors.torch import save_file
from transformers import BitNetConfig, BitNetForCausalLM
from transformers.integrations.bitnet import ActQuant, WeightQuant, pack_weights

from .case import Array, Case, Config, Expected, Random, Tensors, rounded
from .files import all_f32, write_gguf, write_safetensors
from .published import SMALL, WIDE, named
from .torch_models import randomize, stable_logits


class Reference:
    def __init__(self, config: Config, random: Random) -> None:
        own = {key: value for key, value in config.items() if key not in ("model_type", "quantization_config")}
        self.model = BitNetForCausalLM(BitNetConfig(**own, attn_implementation="eager"))
        self.trained = randomize(self.model, random, lambda *_: None)
        self.linears = {name: m for name, m in self.model.named_modules() if name.endswith("_proj")}
        for linear in self.linears.values():
            linear.weight.data = WeightQuant.apply(linear.weight.data)

    def pack(self, scales_divide: bool) -> dict[str, Any]:
        """The folder's tensors. Scales are stored as BF16, so the model's are rounded to match."""
        tensors = {name: torch.tensor(values).bfloat16() for name, values in self.trained.items()}
        for name, linear in self.linears.items():
            signs, scale = linear.weight.data.sign(), float(linear.weight.data.abs().max())
            stored = torch.tensor(rounded(np.array([1 / scale if scales_divide else scale])))
            linear.weight.data = signs / stored if scales_divide else signs * stored
            tensors[f"{name}.weight"] = pack_weights(signs.to(torch.int8))
            tensors[f"{name}.weight_scale"] = stored.bfloat16()
        return tensors

    def logits(self, ids: list[int]) -> Array:
        return stable_logits(self.model, lambda variant: variant(torch.tensor([ids])))

    def logits_with_rounding(self, ids: list[int]) -> Array:
        for linear in self.linears.values():
            linear.register_forward_pre_hook(lambda _, inputs: ActQuant.apply(inputs[0]))
        with torch.no_grad():
            return self.model(torch.tensor([ids])).logits[0].numpy()


def write_folder(folder: Path, config: Config, reference: Reference) -> None:
    scheme = config.get("quantization_config", {})
    if scheme.get("quantization_mode") == "offline":
        save_file(reference.pack(scheme["linear_class"] == "bitlinear"), folder / "model.safetensors")
        return
    tensors: Tensors = reference.trained
    if not scheme:
        for new, old in (("attn_sub_norm", "inner_attn_ln"), ("ffn_sub_norm", "ffn_layernorm")):
            tensors = {name.replace(new, old): values for name, values in tensors.items()}
    write_safetensors(folder, tensors)


def write_2b_gguf(path: Path, config: Config, reference: Reference) -> None:
    """llama.cpp's converter knows only the first model. These are the names and keys that ik_llama.cpp reads."""
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BITNET, config["num_hidden_layers"])
    tensors = {}
    for name, values in reference.model.named_parameters():
        older = name.replace("attn_sub_norm", "inner_attn_ln").replace("ffn_sub_norm", "ffn_layernorm")
        tensors[str(names.get_name(older, [".weight"]))] = values.detach().numpy()
    keys = {"vocab_size": "vocab_size", "context_length": "max_position_embeddings", "block_count": "num_hidden_layers"}
    keys |= {"embedding_length": "hidden_size", "feed_forward_length": "intermediate_size"}
    keys |= {"attention.head_count": "num_attention_heads", "attention.head_count_kv": "num_key_value_heads"}
    keys |= {"attention.layer_norm_rms_epsilon": "rms_norm_eps", "rope.freq_base": "rope_theta"}
    write_gguf(path, "bitnet-b1.58", {key: config[own] for key, own in keys.items()}, tensors, all_f32)


@dataclass(frozen=True)
class BitNet(Case):
    def write(self, folder: Path, seed: int) -> Expected:
        random = Random(seed)
        reference = Reference(self.config, random)
        write_folder(folder, self.config, reference)
        if self.config["model_type"] == "llama":
            llama_cpp_converter.convert(folder, folder / "model.gguf", "ALL_F32")
        elif self.config["quantization_config"]["quantization_mode"] == "online":
            write_2b_gguf(folder / "model.gguf", self.config, reference)
        ids = random.ids(self.config["vocab_size"])
        return Expected(ids, reference.logits(ids))


@dataclass(frozen=True)
class RoundingBitNet(Case):
    """Also gives the logits without rounding."""

    def write(self, folder: Path, seed: int) -> Expected:
        random = Random(seed)
        reference = Reference(self.config, random)
        write_folder(folder, self.config, reference)
        ids = random.ids(self.config["vocab_size"], 100)
        unrounded = reference.logits(ids)
        return Expected(ids, reference.logits_with_rounding(ids), extras={"unrounded": unrounded})


def scheme(linear_class: str, mode: str) -> Config:
    return {"quantization_config": {"quant_method": "bitnet", "linear_class": linear_class, "quantization_mode": mode}}


COMMON: Config = SMALL | {"hidden_size": 32, "tie_word_embeddings": True, "rope_theta": 600.0}
FIRST: Config = COMMON | named("llama", "BitnetForCausalLM") | {"hidden_act": "silu"}
SECOND: Config = COMMON | named("bitnet", "BitNetForCausalLM") | {"hidden_act": "relu2"}

CASES: dict[str, Case] = {
    "bitnet": BitNet(FIRST, wide=WIDE),
    "bitnet_2b": BitNet(SECOND | scheme("autobitlinear", "online"), wide=WIDE),
    "bitnet_2b_packed": BitNet(SECOND | scheme("bitlinear", "offline")),
}

WHOLE_BLOCKS: Config = {"hidden_size": 64, "intermediate_size": 128}
QUANTIZED_CASES: dict[str, Case] = {
    "bitnet": RoundingBitNet(FIRST | WHOLE_BLOCKS),
    "bitnet_2b": RoundingBitNet(SECOND | WHOLE_BLOCKS | scheme("autobitlinear", "offline")),
}
