"""Prints the accuracy table of docs/measuring.md: how far quern and llama.cpp are from F32 on the same quantized file.

The reference is transformers, llama-quantize makes the files, and both engines run with their defaults. The files and
llama.cpp's scores are kept, so a second run repeats only quern's part. It fails if a ratio is over the limit.
"""

import argparse
import hashlib
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import llama_cpp
import numpy as np
import real_models
import texts
import torch
from programs import QUERN, run
from quantization_table import Comparison
from tiny_models.case import Array
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

MODELS = [real_models.COMPLETION.model, real_models.CHAT.model]
TYPES = ["BF16", "Q8_0", "Q6_K", "Q5_K_M", "Q4_K_M", "Q4_0", "IQ4_NL", "IQ4_XS", "IQ3_S", "Q3_K_M", "Q2_K"]
LIMIT = 1.05
CHUNK = 512
# Neighbouring tokens err alike, so the standard error takes runs of this many as its independent samples.
RUN = 32


def divergences(reference: Any, logits: Array) -> Array:
    """KL(reference || logits) for each token, in nats. `reference` holds log probabilities in F64."""
    found = []
    for first in range(0, len(logits), RUN):  # a few rows at a time stay in the cache
        expected = reference[first : first + RUN]
        actual = torch.tensor(logits[first : first + RUN], dtype=torch.float64).log_softmax(-1)
        found.append((expected.exp() * (expected - actual)).sum(-1).numpy())
    return np.concatenate(found)


def paired_ratio(ours: Array, theirs: Array) -> tuple[float, float]:
    """The ratio of the means, and its standard error. Pairing cancels what the file itself does to each token."""
    ratio = ours.mean() / theirs.mean()
    residuals = (ours - ratio * theirs).reshape(-1, RUN).mean(axis=1)
    return float(ratio), float(residuals.std(ddof=1) / len(residuals) ** 0.5 / theirs.mean())


@dataclass(frozen=True)
class Engines:
    programs: Path
    folder: Path
    threads: int

    def quantized(self, model: str, kind: str) -> Path:
        source = self.folder / f"{Path(model).name}-{digest(model.encode())}.gguf"
        if not source.exists():
            lossless = "BF16" if AutoConfig.from_pretrained(model).dtype == torch.bfloat16 else "F32"
            run(QUERN, "quantize", model, source, lossless, "-t", self.threads)
        return Comparison(source, self.folder, 0, self.threads, self.programs).theirs(kind, guided=False)

    def ours(self, file: Path, ids: list[int], reference: Any) -> Array:
        with tempfile.TemporaryDirectory() as scratch:
            output = Path(scratch) / "logits.npy"
            run(QUERN, "logits", file, "--ids", ",".join(map(str, ids)), "-o", output, "-t", self.threads)
            return divergences(reference, np.load(output, mmap_mode="r"))

    def theirs(self, file: Path, ids: list[int], reference: Any) -> Array:
        kept = file.with_name(f"{file.stem}-{digest(str(ids).encode())}.npy")
        if not kept.exists():
            logits = llama_cpp.usual_logits(self.programs / "libllama.so", file, ids, self.threads)
            np.save(kept, divergences(reference, logits))
        return np.load(kept)


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def score(engines: Engines, model: str, kinds: list[str], chunks: int) -> dict[str, tuple[Array, Array]]:
    """For each type, every token's divergence in quern and in llama.cpp."""
    tokens = AutoTokenizer.from_pretrained(model).encode(texts.EVALUATE.path().read_text(), verbose=False)
    if chunks * CHUNK > len(tokens):
        sys.exit(f"the text has only {len(tokens) // CHUNK} chunks; ask for fewer")
    exact = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    pairs: dict[str, list[Array]] = {kind: [] for kind in kinds}
    for first in range(0, chunks * CHUNK, CHUNK):
        ids = tokens[first : first + CHUNK]
        with torch.no_grad():
            reference = exact(torch.tensor([ids])).logits[0].double().log_softmax(-1)
        for kind in kinds:
            file = engines.quantized(model, kind)
            pairs[kind].append([engines.ours(file, ids, reference), engines.theirs(file, ids, reference)])
    return {kind: tuple(np.concatenate(parts, axis=1)) for kind, parts in pairs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", metavar="BIN", type=Path, help="holds llama-quantize and libllama.so; no BLAS")
    parser.add_argument("--models", nargs="+", default=MODELS, help="Hugging Face repositories or folders")
    parser.add_argument("--types", nargs="+", default=TYPES)
    parser.add_argument("--chunks", type=int, default=4, help=f"of {CHUNK} tokens, all of which are scored")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--folder", type=Path, default=llama_cpp.CACHE / "accuracy")
    options = parser.parse_args()
    if not (options.programs / "libllama.so").exists():
        parser.error(f"{options.programs} has no libllama.so; name the build/bin folder of llama.cpp")
    # Each build of llama.cpp has its own files and scores.
    libraries = [options.programs / "libllama.so", *sorted(options.programs.glob("libggml*.so"))]
    build = digest(b"".join(library.read_bytes() for library in libraries))
    engines = Engines(options.programs, options.folder / build, options.threads)
    engines.folder.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(options.threads)

    misses = []
    for model in options.models:
        print(f"\n{model}\n\n| Type | KL | llama.cpp's | Ratio |\n|---|---|---|---|", flush=True)
        for kind, (ours, theirs) in score(engines, model, options.types, options.chunks).items():
            ratio, error = paired_ratio(ours, theirs)
            print(f"| {kind} | {ours.mean():.4g} | {theirs.mean():.4g} | {ratio:.3f} ± {error:.3f} |", flush=True)
            if not ratio <= LIMIT:
                misses.append(f"{model} {kind}")
    if misses:
        sys.exit(f"over {LIMIT} times llama.cpp's divergence: {', '.join(misses)}")


if __name__ == "__main__":
    main()
