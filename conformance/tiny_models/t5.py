"""T5, with its decoder."""

from dataclasses import dataclass
from pathlib import Path

import llama_cpp_converter
import torch
from transformers import T5Config, T5ForConditionalGeneration

from .case import Array, Case, Config, Expected, Random
from .files import write_safetensors
from .published import named
from .torch_models import randomize, stable_logits

SOURCE_LENGTH = 140  # past the farthest distance that has a bucket of its own


def unscaled_scores(random: Random, name: str, shape: tuple[int, ...]) -> Array | None:
    """T5 leaves it to the queries' weights to scale the scores."""
    if name.endswith("relative_attention_bias.weight"):
        return random.normal(*shape, std=1)
    return random.matrix(*shape, scale=0.5) if name.endswith(".q.weight") else None


@dataclass(frozen=True)
class T5(Case):
    def random_model(self, random: Random) -> torch.nn.Module:
        model = T5ForConditionalGeneration._from_config(T5Config(**self.config), attn_implementation="eager")
        # transformers ties the head of every new model, and unties it only when it loads one that has its own.
        if not self.config["tie_word_embeddings"]:
            model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
        randomize(model, random, unscaled_scores)
        return model

    def write(self, folder: Path, seed: int) -> Expected:
        random = Random(seed)
        model = self.random_model(random)
        source, ids = (
            random.ids(self.config["vocab_size"], SOURCE_LENGTH),
            [0, *random.ids(self.config["vocab_size"])[1:]],
        )
        inputs = {"input_ids": torch.tensor([source]), "decoder_input_ids": torch.tensor([ids])}
        logits = stable_logits(model, lambda variant: variant(**inputs, use_cache=False))
        write_safetensors(folder, {name: values.detach().numpy() for name, values in model.named_parameters()})
        llama_cpp_converter.convert(folder, folder / "model.gguf")
        return Expected(ids, logits, source=source)


SIZES: Config = {"vocab_size": 23, "d_model": 24, "d_kv": 7, "d_ff": 28, "num_heads": 3, "num_layers": 2}
SIZES |= {"layer_norm_epsilon": 1e-3, "n_positions": 512, "relative_attention_num_buckets": 32}
WIDE: Config = {"d_model": 256, "d_ff": 256, "d_kv": 64, "num_heads": 4}
WITH_DECODER = SIZES | named("t5", "T5ForConditionalGeneration")
WITH_DECODER |= {"is_encoder_decoder": True, "decoder_start_token_id": 0}

CASES: dict[str, Case] = {
    "t5": T5(WITH_DECODER | {"tie_word_embeddings": True}),
    "t5_gated": T5(
        WITH_DECODER
        | {"tie_word_embeddings": False, "feed_forward_proj": "gated-gelu"}
        | {"num_layers": 3, "num_decoder_layers": 2, "relative_attention_num_buckets": 12},
        wide=WIDE,
    ),
}
