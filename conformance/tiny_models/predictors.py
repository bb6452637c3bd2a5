"""Models with a predictor. Row p of `guesses` is the predictor's logits after the prompt's token p + 1. `chained` is
what it gives when it then goes on from the prompt's end by itself, over the prompt's first few tokens.
"""

import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import llama_cpp_converter
import numpy as np
import torch
from safetensors.torch import save_file
from transformers import Gemma4AssistantConfig, Gemma4AssistantForCausalLM
from transformers.cache_utils import MtpCache
from transformers.modeling_layers import MtpModel

from . import experts, gemma_and_phi, hybrids, latent
from .case import Case, Config, Expected, Random, Tensors
from .files import write_gguf, write_json, write_safetensors
from .published import Published, named
from .torch_models import randomize

LENGTH = 70  # past a page, and any window
CHAINED = 3

# By transformers' name for it, each part of the layer beside its block.
AFTER_LAYERS = {"enorm": "enorm", "hnorm": "hnorm", "eh_proj": "eh_proj", "post_norm": "shared_head.norm"}
APART = {"enorm": "pre_fc_norm_embedding", "hnorm": "pre_fc_norm_hidden", "eh_proj": "fc", "post_norm": "norm"}


@dataclass(frozen=True)
class NextTokenLayer(Case):
    """The reference is transformers' MtpModel."""

    family: Published
    has_gguf: bool = True

    def write(self, folder: Path, seed: int) -> Expected:
        random = Random(seed)
        layers = self.config["num_hidden_layers"]
        deeper = self.config | {"num_hidden_layers": layers + 1}
        if "layer_types" in deeper:
            deeper["layer_types"] = [*deeper["layer_types"], "full_attention"]
        model = replace(self.family, config=deeper).random_model(random)
        tensors = Published.folder_tensors(Published(deeper), model, random)
        block = model.model.layers.pop(layers)
        model.config.num_hidden_layers = layers
        model.config.num_mtp_layers = 1
        if "layer_types" in deeper:
            model.config.layer_types = self.config["layer_types"]
            model.config.mtp_layer_types = ["full_attention"]

        predictor = MtpModel(model, 1).eval()
        predictor.layers[0].mtp_block.load_state_dict(block.state_dict())
        last = f"model.layers.{layers}."
        is_apart = "mtp_num_hidden_layers" in self.config
        if is_apart:
            tensors = {name.replace(last, "mtp.layers.0."): values for name, values in tensors.items()}
        for own, published in (APART if is_apart else AFTER_LAYERS).items():
            part = torch.nn.ModuleDict({own: getattr(predictor.layers[0], own)})
            [values] = randomize(part, random, self.family.special).values()
            tensors[f"{'mtp.' if is_apart else last}{published}.weight"] = values
        write_safetensors(folder, tensors)
        if self.has_gguf:
            llama_cpp_converter.convert(folder, folder / "model.gguf")
        with torch.no_grad():
            return self.expected(model, predictor, random.ids(model.config.vocab_size, LENGTH))

    @staticmethod
    def expected(model: Any, predictor: Any, ids: list[int]) -> Expected:
        features = model.model(torch.tensor([ids]), use_cache=False).last_hidden_state
        cache = MtpCache(config=model.config.get_mtp_config())

        def predict(earlier: Any, tokens: list[int], position: int) -> Any:
            positions = torch.arange(position, position + len(tokens))[None]
            return predictor.forward_layer(0, earlier, positions, cache, input_ids=torch.tensor([tokens]))

        guessed = [predict(features[:, :-1], ids[1:], 1)]
        for step, token in enumerate(ids[:CHAINED]):
            guessed.append(predict(guessed[-1][:, -1:], [token], LENGTH + step))
        logits = model.lm_head(torch.cat(guessed, dim=1))[0].numpy()
        extras = {"guesses": logits[:-CHAINED], "chained": logits[-CHAINED:]}
        return Expected(ids, model.lm_head(features)[0].numpy(), extras=extras)


GGUF_NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.q_norm": "attn_q_norm",
    "self_attn.o_proj": "attn_output",
    "post_attention_layernorm": "post_attention_norm",
    "pre_feedforward_layernorm": "ffn_norm",
    "post_feedforward_layernorm": "post_ffw_norm",
    "layer_scalar": "layer_output_scale.weight",
    **{f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")},
}


def renamed(tensors: Tensors, names: dict[str, str]) -> Tensors:
    for old, new in names.items():
        tensors = {name.replace(old, new): values for name, values in tensors.items()}
    return tensors


@dataclass(frozen=True)
class Assisted(Case):
    """Gemma 4 and its assistant. Mainline's file drops the centroids, so `dense_` logits are the whole head's."""

    family: Published
    assistant: Config

    def write(self, folder: Path, seed: int) -> Expected:
        expected = self.family.write(folder, seed)
        random = Random(seed)
        model = self.family.random_model(random)
        config = copy.deepcopy({key: value for key, value in self.assistant.items() if key != "model_type"})
        assistant = Gemma4AssistantForCausalLM._from_config(
            Gemma4AssistantConfig(**config), attn_implementation="eager"
        )
        tensors = randomize(assistant, random, self.family.special)
        for name, buffer in assistant.named_buffers():
            if name.endswith("layer_scalar"):
                tensors[name] = random.uniform(1, low=0.5, high=1)
                buffer.copy_(torch.tensor(tensors[name]))
        order = random.generator.permutation(model.config.vocab_size)
        assistant.masked_embedding.token_ordering.copy_(torch.tensor(order))
        self.write_assistant(folder, tensors, order)

        ids = expected.ids[:LENGTH]
        extras: dict[str, Any] = {}
        for prefix, has_centroids in (("", True), ("dense_", False)):
            assistant.config.use_ordered_embeddings = has_centroids
            with torch.no_grad():
                logits = self.guess(model, assistant, ids)
            # transformers gives the tokens that it does not score a logit just below the others.
            if has_centroids:
                logits[logits == logits.min(axis=1, keepdims=True)] = -np.inf
            extras |= {f"{prefix}guesses": logits[:-CHAINED], f"{prefix}chained": logits[-CHAINED:]}
        return Expected(ids, expected.logits[:LENGTH], extras=extras)

    @staticmethod
    def guess(model: Any, assistant: Any, ids: list[int]) -> Any:
        whole = model.model(torch.tensor([ids]), use_cache=True, return_shared_kv_states=True)

        def predict(earlier: Any, token: int, position: int) -> Any:
            starts = {"full_attention": 0, "sliding_attention": max(position - model.config.sliding_window, 0)}
            seen = {
                kind: tuple(part[:, :, starts[kind] : position] for part in pair)
                for kind, pair in whole.shared_kv_states.items()
            }
            both = torch.cat([model.get_input_embeddings()(torch.tensor([[token]])), earlier], dim=-1)
            return assistant(inputs_embeds=both, position_ids=torch.tensor([[position]]), shared_kv_states=seen)

        outputs = [predict(whole.last_hidden_state[:, p - 1 : p], ids[p], p) for p in range(1, LENGTH)]
        for token in ids[:CHAINED]:
            outputs.append(predict(outputs[-1].last_hidden_state, token, LENGTH - 1))
        return np.concatenate([output.logits[0].numpy() for output in outputs])

    def write_assistant(self, folder: Path, tensors: Tensors, order: Any) -> None:
        (folder / "assistant").mkdir(exist_ok=True)
        write_json(folder / "assistant" / "config.json", self.assistant)
        stored = {name: torch.tensor(values).bfloat16() for name, values in tensors.items()}
        stored["masked_embedding.token_ordering"] = torch.tensor(order)
        save_file(stored, folder / "assistant" / "model.safetensors")

        text, centroids = self.assistant["text_config"], self.assistant["num_centroids"]
        settings = {"block_count": text["num_hidden_layers"], "embedding_length": text["hidden_size"]}
        settings |= {"feed_forward_length": text["intermediate_size"]}
        settings |= {"attention.head_count": text["num_attention_heads"]}
        settings |= {"attention.layer_norm_rms_epsilon": text["rms_norm_eps"]}
        settings |= {"attention.sliding_window": text["sliding_window"]}
        settings |= {"attention.sliding_window_pattern": [kind == "sliding_attention" for kind in text["layer_types"]]}
        width = self.assistant["backbone_hidden_size"]
        tensors = renamed(tensors, GGUF_NAMES)
        write_gguf(
            folder / "assistant.gguf",
            "gemma4-assistant",
            settings | {"embedding_length_out": width, "nextn_predict_layers": text["num_hidden_layers"]},
            renamed(
                {name: values for name, values in tensors.items() if "masked_embedding" not in name},
                {"pre_projection": "nextn.pre_projection", "post_projection": "nextn.post_projection"},
            ),
        )
        settings |= {"backbone_embedding_length": width, "use_ordered_embeddings": True, "centroid_count": centroids}
        tensors["mtp_token_ordering.weight"] = (np.argsort(order) // (len(order) // centroids)).astype(np.float32)
        write_gguf(
            folder / "assistant-ik.gguf",
            "gemma4_mtp",
            settings | {"centroid_top_k": self.assistant["centroid_intermediate_top_k"]},
            renamed(
                tensors,
                {
                    "pre_projection": "mtp_pre_proj",
                    "post_projection": "mtp_post_proj",
                    "masked_embedding.centroids": "mtp_centroids",
                },
            ),
        )


def with_layer(family: Case, has_gguf: bool = True, **changes: Any) -> NextTokenLayer:
    assert isinstance(family, Published)
    return NextTokenLayer(family.config | changes, family, has_gguf)


QWEN: Config = {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"]}
QWEN |= {"mtp_num_hidden_layers": 1}
GEMMA: Config = gemma_and_phi.SMALL_GEMMA4 | gemma_and_phi.layers("sfsf") | named("gemma4_text", "Gemma4ForCausalLM")
GEMMA |= {"vocab_size": 24, "vocab_size_per_layer_input": 24}
ASSISTANT: Config = {"model_type": "gemma4_assistant", "backbone_hidden_size": GEMMA["hidden_size"]}
ASSISTANT |= {"use_ordered_embeddings": True, "num_centroids": 6, "centroid_intermediate_top_k": 2}
ASSISTANT["text_config"] = (
    gemma_and_phi.GEMMA4
    | gemma_and_phi.layers("ssf")
    | {"vocab_size": 24, "vocab_size_per_layer_input": 0, "num_kv_shared_layers": 3}
    | {"hidden_size": 10, "intermediate_size": 14, "num_attention_heads": 2, "final_logit_softcapping": None}
)

CASES: dict[str, Case] = {
    "glm4_moe": with_layer(experts.CASES["glm4_moe"]),
    # llama.cpp's converter drops this one's layer.
    "deepseek_v3": with_layer(latent.CASES["deepseek_v3"], has_gguf=False),
    "qwen3_5": with_layer(
        hybrids.DeltaNets(hybrids.QWEN3_5 | named("qwen3_5_text", "Qwen3_5ForCausalLM")),
        **QWEN,
    ),
    "qwen3_5_moe": with_layer(hybrids.CASES["qwen3_5_moe"], **QWEN),
    "gemma4": Assisted(GEMMA, gemma_and_phi.Gemma(GEMMA, ggufs={}, stored_less=0), ASSISTANT),
}
