"""Tiny random models with a reference's logits for them. A family joins every shared test by an entry in CASES.

Every parameter is random, since default initialisation leaves gains at one and gates and biases at zero. Sizes differ
from each other, and the prompt is longer than any window and than one attention span.
"""

import zlib
from pathlib import Path

from . import (
    bitnet,
    decoders,
    encoders,
    experts,
    gemma3n,
    gemma_and_phi,
    hybrids,
    latent,
    mllama,
    older,
    predictors,
    qwen3_moe,
    rwkv6,
    rwkv7,
    smallthinker,
    t5,
)
from .case import Case, Expected
from .files import write_json

CASES: dict[str, Case] = {
    **bitnet.CASES,
    **decoders.CASES,
    **experts.CASES,
    **gemma3n.CASES,
    **gemma_and_phi.CASES,
    **hybrids.CASES,
    **latent.CASES,
    **mllama.CASES,
    **older.CASES,
    **qwen3_moe.CASES,
    **rwkv6.CASES,
    **rwkv7.CASES,
    **smallthinker.CASES,
    **t5.CASES,
}
# These take a text whole, so they have a suite of their own.
ENCODER_CASES: dict[str, Case] = encoders.CASES
# These round their activations, so they have tests of their own.
QUANTIZED_CASES: dict[str, Case] = {**bitnet.QUANTIZED_CASES, **experts.QUANTIZED_CASES}
# These have logits for their predictors too.
PREDICTOR_CASES: dict[str, Case] = predictors.CASES


def seed_of(name: str) -> int:
    return zlib.crc32(name.encode())


def write_case(folder: Path, name: str, salt: int = 0, cases: dict[str, Case] = CASES) -> Expected:
    """Writes a case in every format that can hold it. Each salt gives other weights and another prompt."""
    case = cases[name]
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / "config.json", case.config)
    if case.wide:
        write_json(folder / "wide.json", case.config | case.wide)
    return case.write(folder, seed_of(name) + salt)
