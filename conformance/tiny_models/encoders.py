"""Models that read a text whole. The expected rows are each token's features, or a ranking model's one score."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import llama_cpp_converter
import torch
import transformers

from . import t5
from .case import Case, Config, Expected, Random, check_agreement
from .files import write_json, write_safetensors
from .published import named
from .torch_models import randomize

SECOND_TEXT = 31


def write_pooling(folder: Path, mode: str, normalizes: bool) -> None:
    """As sentence-transformers saves it."""
    kinds = {"": "Transformer", "1_Pooling": "Pooling"} | ({"2_Normalize": "Normalize"} if normalizes else {})
    modules = [{"path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in kinds.items()]
    write_json(folder / "modules.json", modules)
    (folder / "1_Pooling").mkdir(exist_ok=True)
    switches = {f"pooling_mode_{name}": name == mode for name in ("cls_token", "mean_tokens", "max_tokens")}
    write_json(folder / "1_Pooling" / "config.json", switches)


@dataclass(frozen=True)
class Encoder(Case):
    pooling: tuple[str, bool] | None = None  # the mode, and whether it normalises
    converts: bool = True

    def write(self, folder: Path, seed: int) -> Expected:
        random = Random(seed)
        kind = getattr(transformers, self.config["architectures"][0])
        model = kind._from_config(transformers.AutoConfig.for_model(**self.config), attn_implementation="eager")
        tensors = randomize(model, random, t5.unscaled_scores)
        # RoBERTa gives its padding token no position.
        ids = [2 + token for token in random.ids(self.config["vocab_size"] - 2)]
        ranks = kind.__name__.endswith("Classification")
        second_text = SECOND_TEXT if ranks and self.config["type_vocab_size"] > 1 else 0
        texts = {"token_type_ids": (torch.arange(len(ids)) >= second_text).long()[None]} if second_text else {}

        def rows(variant: Any) -> Any:
            output = variant(torch.tensor([ids]), output_hidden_states=True, **texts)
            return (output.logits if ranks else output.hidden_states[-1][0]).detach().numpy()

        expected = rows(model)
        check_agreement(expected, rows(model.double()), "F32 and F64")
        write_safetensors(folder, tensors)
        if self.pooling:
            write_pooling(folder, *self.pooling)
        if self.converts:
            llama_cpp_converter.convert(folder, folder / "model.gguf")
        return Expected(ids, expected, second_text=second_text)


BERT: Config = {"vocab_size": 23, "hidden_size": 24, "intermediate_size": 28, "num_hidden_layers": 2}
BERT |= {"num_attention_heads": 4, "max_position_embeddings": 280, "layer_norm_eps": 1e-3, "type_vocab_size": 2}
ROBERTA: Config = BERT | {"type_vocab_size": 1, "pad_token_id": 1}
ONE_LABEL: Config = {"id2label": {"0": "LABEL_0"}}
WIDE: Config = {"hidden_size": 256, "intermediate_size": 256}

CASES: dict[str, Case] = {
    "bert": Encoder(BERT | named("bert", "BertModel"), pooling=("mean_tokens", True), wide=WIDE),
    "bert_masked": Encoder(BERT | named("bert", "BertForMaskedLM")),
    # llama.cpp's converter drops the pooler, which is a part of this head.
    "bert_ranker": Encoder(BERT | ONE_LABEL | named("bert", "BertForSequenceClassification"), converts=False),
    "roberta": Encoder(ROBERTA | named("roberta", "RobertaModel"), pooling=("cls_token", False), wide=WIDE),
    "xlm_roberta_ranker": Encoder(
        ROBERTA | ONE_LABEL | named("xlm-roberta", "XLMRobertaForSequenceClassification"), wide=WIDE
    ),
    "t5_encoder": Encoder(t5.SIZES | named("t5", "T5EncoderModel"), wide=t5.WIDE),
}
