"""Prints the tables of docs/quantization.md: size and KL divergence for each type, beside llama-quantize's.

Each MODEL is a GGUF file in floats. Both quantizers get the same importance matrix, which llama-imatrix gathers from
another book than the one that is scored. llama.cpp's files and all scores are kept, so a second run repeats only what
has changed.
"""

import argparse
import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path

import llama_cpp
import texts
from programs import QUERN, run

TYPES = ["Q8_0", "Q6_K", "Q5_1", "Q5_K_M", "Q5_0", "Q4_1", "Q4_K_M", "Q4_0", "IQ4_NL", "IQ4_XS", "Q3_K_M", "Q2_K"]
CALIBRATION_CHUNKS = 8


@dataclass(frozen=True)
class Comparison:
    model: Path
    folder: Path
    chunks: int
    threads: int
    programs: Path = llama_cpp.PROGRAMS

    def kept(self, name: str) -> Path:
        return self.folder / f"{self.model.stem}-{name}"

    def imatrix(self) -> Path:
        path, part = self.kept("imatrix.gguf"), self.kept("imatrix-part.gguf")
        if not path.exists():
            text = ["-f", texts.CALIBRATE.path(), "-c", 512, "-b", 512, "--chunks", CALIBRATION_CHUNKS]
            run(self.programs / "llama-imatrix", "-m", self.model, *text, "--no-ppl", "-t", self.threads, "-o", part)
            part.rename(path)
        return path

    def flags(self, guided: bool) -> list[object]:
        return ["--imatrix", self.imatrix()] if guided else []

    def theirs(self, kind: str, guided: bool) -> Path:
        path, part = self.kept(f"{kind}{'-i' * guided}.gguf"), self.kept("part.gguf")
        if not path.exists():
            run(self.programs / "llama-quantize", *self.flags(guided), self.model, part, kind, self.threads)
            part.rename(path)
        return path

    def ours(self, kind: str, guided: bool) -> Path:
        path = self.kept("quern.gguf")
        run(QUERN, "quantize", *self.flags(guided), self.model, path, kind, "-t", self.threads)
        return path

    def divergence(self, file: Path) -> float:
        score = self.kept(f"{hashlib.sha256(file.read_bytes()).hexdigest()[:16]}-{self.chunks}.json")
        if not score.exists():
            text = ["-f", texts.EVALUATE.path(), "--chunks", self.chunks]
            score.write_text(
                run(QUERN, "perplexity", file, "--against", self.model, *text, "-t", self.threads, "--json")
            )
        return float(json.loads(score.read_text())["kl"])

    def cells(self, kind: str, guided: bool) -> list[str]:
        ours, theirs = self.ours(kind, guided), self.theirs(kind, guided)
        size = ours.stat().st_size
        assert abs(size - theirs.stat().st_size) < 1000, f"the sizes of {kind} differ"
        own, other = self.divergence(ours), self.divergence(theirs)
        ratio = f"{own / other:.2f}" if own <= other else f"**{own / other:.3f}**"
        return [f"{size / 1e6:.1f}", f"{own:.4f}", f"{other:.4f}", ratio]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", metavar="MODEL", type=Path, nargs="+")
    parser.add_argument("--types", nargs="+", default=TYPES)
    parser.add_argument("--chunks", type=int, default=4, help="of 512 tokens, whose second halves are scored")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--folder", type=Path, default=llama_cpp.CACHE / "quantization")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for model in options.models:
        comparison = Comparison(model, options.folder, options.chunks, options.threads)
        print(
            f"\n{model.stem}\n\n| Type | MB | KL | llama.cpp's | Ratio | MB with imatrix | KL | llama.cpp's | Ratio |"
        )
        print("|---" * 9 + "|")
        for kind in options.types:
            cells = [kind, *comparison.cells(kind, guided=False), *comparison.cells(kind, guided=True)]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
