"""Rewrites the models and expected values in tests/data, so that the ordinary tests need no torch."""

import argparse
import json
import shutil
from dataclasses import asdict
from pathlib import Path

import llama_cpp
import numpy as np
import real_models
import tiny_models
import torch
import transformers
from tiny_models.files import write_expected

DATA = Path(__file__).resolve().parent.parent / "tests" / "data"
KINDS = {
    "models": tiny_models.CASES,
    "quantized_models": tiny_models.QUANTIZED_CASES,
    "encoders": tiny_models.ENCODER_CASES,
    "predictors": tiny_models.PREDICTOR_CASES,
}
NAMES = list(dict.fromkeys(name for cases in KINDS.values() for name in cases))


def write_tiny_model(name: str) -> None:
    for kind, cases in KINDS.items():
        if name in cases:
            folder = DATA / kind / name
            shutil.rmtree(folder, ignore_errors=True)
            write_expected(folder / "expected.gguf", tiny_models.write_case(folder, name, cases=cases))


def write_sampling(path: Path) -> None:
    """Probabilities after transformers' logits processors."""
    random = np.random.default_rng(0)
    logits = (2 * random.standard_normal(40)).astype(np.float32)
    history = random.integers(40, size=12).tolist()
    cases = []
    for temperature, top_k, top_p, min_p, penalty in [
        (1.0, 40, 1.0, 0.0, 1.0),
        (0.6, 5, 1.0, 0.0, 1.0),
        (1.7, 40, 0.8, 0.0, 1.0),
        (1.3, 40, 1.0, 0.1, 1.0),
        (1.0, 40, 1.0, 0.0, 1.8),
        (1.5, 15, 0.9, 0.15, 1.3),
    ]:
        processors = transformers.LogitsProcessorList(
            [
                transformers.RepetitionPenaltyLogitsProcessor(penalty),
                transformers.TemperatureLogitsWarper(temperature),
                transformers.TopKLogitsWarper(top_k),
                transformers.TopPLogitsWarper(top_p),
                transformers.MinPLogitsWarper(min_p),
            ]
        )
        scores = processors(torch.tensor([history]), torch.tensor(logits)[None])
        settings = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "min_p": min_p, "penalty": penalty}
        cases.append(settings | {"probabilities": scores.softmax(-1)[0].tolist()})
    path.write_text(json.dumps({"logits": logits.tolist(), "history": history, "cases": cases}) + "\n")


def write_everything() -> None:
    llama_cpp.require()
    for folder in (DATA / name for name in ("numeric", *KINDS)):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
    for name in NAMES:
        write_tiny_model(name)
    write_sampling(DATA / "numeric" / "sampling.json")
    outcome = real_models.generate(real_models.CHAT)
    expected = asdict(real_models.CHAT) | {"prompt_tokens": len(outcome.prompt), "text": outcome.text}
    (DATA / "numeric" / "greedy_chat.json").write_text(json.dumps(expected, indent=1) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="rewrite only these tiny models (default: everything)")
    cases = parser.parse_args().cases
    if unknown := [name for name in cases if name not in NAMES]:
        parser.error(f"no such case: {', '.join(unknown)}")
    if not cases:
        write_everything()
    for name in cases:
        write_tiny_model(name)


if __name__ == "__main__":
    main()
