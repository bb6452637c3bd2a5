"""Rewrites tests/data/adapters: random adapters for the tiny models, with the logits that PEFT or llama.cpp gives."""

import json
import shutil
import tempfile
import zlib
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import numpy as np
import peft
import torch
from tiny_models import mllama
from tiny_models.case import Array, Config, Expected, Random, Tensors
from tiny_models.files import finish, write_expected, write_json
from transformers import AutoModelForCausalLM, MllamaForConditionalGeneration

DATA = Path(__file__).resolve().parent.parent / "tests" / "data"
TOKENS = 30
RANK = 3

PROJECTIONS = [f"{name}_proj" for name in ("q", "k", "v", "o", "gate", "up", "down")]

# For each model, its adapters' settings. The tests give the first a strength of 1, and the second one of -0.5.
STRENGTHS = [1.0, -0.5]
PEFT_CASES: dict[str, list[Config]] = {
    "llama": [
        {"target_modules": [*PROJECTIONS, "embed_tokens", "lm_head"]},
        {
            "target_modules": ["q_proj", "k_proj", "down_proj"],
            "use_rslora": True,
            "rank_pattern": {"k_proj": 5},
            "alpha_pattern": {r"layers\.1\.self_attn\.[qk]_proj": 9, "down_proj": 1},
        },
    ],
    "llama3": [{"target_modules": ["lm_head"]}],  # tied to the embedding, which stays as it is
    "gpt2": [{"target_modules": ["c_attn", "c_proj", "c_fc", "wpe"], "fan_in_fan_out": True}],
    "gemma3n": [{"target_modules": [*PROJECTIONS, "linear_left", "per_layer_input_gate", "altup_projections.1"]}],
    "mllama": [{"target_modules": [*PROJECTIONS, "fc1", "multi_modal_projector", "lm_head"]}],
}

# The tensors that llama.cpp applies an adapter to.
DENSE = ["attn_q", "attn_k", "attn_v", "attn_output", "output"]
TIME_MIX = [f"time_mix_{name}" for name in ("receptance", "key", "value", "output")]
GGUF_CASES = {
    "llama": [*DENSE, "ffn_gate", "ffn_up", "ffn_down", "token_embd"],
    "smallthinker": [*DENSE, "ffn_gate_inp", "ffn_gate_exps", "ffn_up_exps", "ffn_down_exps"],
    "rwkv6": [*TIME_MIX, "time_mix_gate", "channel_mix_key", "channel_mix_value", "channel_mix_receptance"],
    "rwkv7": [*TIME_MIX, "channel_mix_key", "channel_mix_value"],
}
# llama.cpp rounds GELU to F16 and fixes Gemma 3n's sizes, so transformers stands in for it there, with these layers.
HOOKED = {"gpt2": "transformer.h", "gemma3n": "model.layers"}
CONTROLLED = ["llama", "smallthinker", "rwkv6", *HOOKED]
CONTROL_STRENGTH = 0.75


def random_for(name: str) -> Random:
    return Random(zlib.crc32(name.encode()))


def ids_of(case: str) -> list[int]:
    ids: list[int] = gguf.GGUFReader(DATA / "models" / case / "expected.gguf").fields["ids"].contents()
    return ids[:TOKENS]


def load(case: str, ids: list[int]) -> tuple[Any, dict[str, Any]]:
    """The model, and its inputs other than the ids."""
    folder = DATA / "models" / case
    options = {"dtype": torch.float32, "attn_implementation": "eager"}
    if case != "mllama":
        return AutoModelForCausalLM.from_pretrained(folder, **options), {}
    model = MllamaForConditionalGeneration.from_pretrained(folder, **options)
    mllama.follow_meta(model)
    return model, mllama.image_inputs(folder, ids, model.config.image_token_index)


def write_peft(case: str, folder: Path) -> None:
    random, ids = random_for(case), ids_of(case)
    base, inputs = load(case, ids)
    names = [f"lora{index}" for index in range(len(PEFT_CASES[case]))]
    configs = [peft.LoraConfig(r=RANK, lora_alpha=5, **settings) for settings in PEFT_CASES[case]]
    model = peft.get_peft_model(base, configs[0], names[0])
    for name, config in zip(names[1:], configs[1:], strict=True):
        model.add_adapter(name, config)
    for name, parameter in model.named_parameters():
        if "lora_" in name:
            parameter.data = torch.tensor(random.normal(*parameter.shape, std=0.12))

    with tempfile.TemporaryDirectory() as saved:
        model.save_pretrained(saved)
        for name in names:
            shutil.copytree(Path(saved) / name, folder / name)
            settings = json.loads((folder / name / "adapter_config.json").read_text())
            settings |= {"base_model_name_or_path": case, "target_modules": sorted(settings["target_modules"])}
            write_json(folder / name / "adapter_config.json", settings)

    model.base_model.set_adapter(names)
    for module in model.modules():
        for name, strength in zip(names, STRENGTHS, strict=False):
            if isinstance(module, peft.tuners.lora.LoraLayer):
                module.set_scale(name, strength)
    with torch.no_grad():
        logits = model.eval()(input_ids=torch.tensor([ids]), **inputs).logits[0].numpy()
    write_expected(folder / "expected.gguf", Expected(ids, logits))


def write_tensors(writer: gguf.GGUFWriter, tensors: Tensors) -> None:
    for name, values in tensors.items():
        writer.add_tensor(name, values)
    finish(writer)


def f32_copy(case: str, scratch: Path) -> tuple[Path, gguf.GGUFReader]:
    """Only F32 weights keep llama.cpp from rounding its activations."""
    reader = gguf.GGUFReader(DATA / "models" / case / "model.gguf")
    writer = gguf.GGUFWriter(scratch / "model.gguf", reader.fields["general.architecture"].contents())
    for key, field in reader.fields.items():
        if not key.startswith(("GGUF.", "general.architecture")):
            writer.add_key_value(key, field.contents(), field.types[0])
    write_tensors(writer, {each.name: gguf.dequantize(each.data, each.tensor_type) for each in reader.tensors})
    return scratch / "model.gguf", reader


def write_gguf_lora(case: str, folder: Path, scratch: Path) -> None:
    random, ids = random_for(case), ids_of(case)
    model, reader = f32_copy(case, scratch)
    tensors = {}
    for tensor in reader.tensors:
        if tensor.name.endswith(".weight") and tensor.name.split(".")[-2] in GGUF_CASES[case]:
            *stack, rows, columns = map(int, reversed(tensor.shape))
            is_table = tensor.name == "token_embd.weight"
            down, up = ((rows, RANK), (columns, RANK)) if is_table else ((RANK, columns), (rows, RANK))
            tensors[f"{tensor.name}.lora_a"] = random.normal(*stack, *down, std=0.12)
            tensors[f"{tensor.name}.lora_b"] = random.normal(*stack, *up, std=0.12)
    writer = gguf.GGUFWriter(folder / "lora0", reader.fields["general.architecture"].contents())
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", 5)
    write_tensors(writer, tensors)
    write_expected(folder / "expected.gguf", Expected(ids, llama_cpp.logits(model, ids, lora=folder / "lora0")))


def hooked_logits(case: str, ids: list[int], directions: Array) -> Array:
    model, _ = load(case, ids)
    for layer, direction in zip(model.get_submodule(HOOKED[case])[1:], torch.tensor(directions), strict=False):
        layer.register_forward_hook(lambda module, inputs, output, added=direction: output + added)
    with torch.no_grad():
        return model(torch.tensor([ids])).logits[0].numpy()


def write_control_vector(case: str, folder: Path, scratch: Path) -> None:
    """It has a direction for every layer but the first, and the logits are for those from layer 1 to 2."""
    random, ids = random_for(case), ids_of(case)
    model, reader = f32_copy(case, scratch)
    architecture = reader.fields["general.architecture"].contents()
    layers, width = (reader.fields[f"{architecture}.{key}"].contents() for key in ("block_count", "embedding_length"))
    directions: Array = random.normal(layers - 1, width, std=0.5)
    writer = gguf.GGUFWriter(folder / "control.gguf", "controlvector")
    writer.add_string("controlvector.model_hint", architecture)
    write_tensors(writer, {f"direction.{index + 1}": row for index, row in enumerate(directions)})
    applied = np.float32(CONTROL_STRENGTH) * directions[:2]
    logits = hooked_logits(case, ids, applied) if case in HOOKED else llama_cpp.logits(model, ids, directions=applied)
    write_expected(folder / "expected.gguf", Expected(ids, logits))


def main() -> None:
    llama_cpp.require()
    shutil.rmtree(DATA / "adapters", ignore_errors=True)

    def folder_for(case: str, kind: str) -> Path:
        (DATA / "adapters" / f"{kind}_{case}").mkdir(parents=True)
        return DATA / "adapters" / f"{kind}_{case}"

    for case in PEFT_CASES:
        write_peft(case, folder_for(case, "peft"))
    with tempfile.TemporaryDirectory() as scratch:
        for case in GGUF_CASES:
            write_gguf_lora(case, folder_for(case, "gguf"), Path(scratch))
        for case in CONTROLLED:
            write_control_vector(case, folder_for(case, "control"), Path(scratch))


if __name__ == "__main__":
    main()
