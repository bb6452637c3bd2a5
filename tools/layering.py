"""Checks that includes between the folders of src/ point only down the list of layers."""

import re
from collections.abc import Iterator
from pathlib import Path

# From the top down. Folders on one line do not know of each other.
LAYERS = [
    {"cli"},
    {"server", "capi"},
    {"convert", "measure", "scheduler"},
    {"engine"},
    {"adapters", "chat", "hub", "quantize"},
    {"grammar", "models"},
    {"layers"},
    {"backend"},
    {"state"},
    {"graph"},
    {"tokenizer", "jinja", "image"},
    {"checkpoint"},
    {"quant"},
    {"base"},
]
DEPTH = {folder: depth for depth, layer in enumerate(LAYERS) for folder in layer}

# A model says what to compute, never where it runs or where its state is kept.
HIDDEN_FROM = {"models": {"backend", "state"}, "layers": {"backend", "state"}}

INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def includes(path: Path) -> Iterator[tuple[int, str]]:
    """Yields the line number and target of each #include."""
    for number, line in enumerate(path.read_text(errors="replace").splitlines(), 1):
        if match := INCLUDE.match(line):
            yield number, match[1]


def may_include(folder: str, target: str) -> bool:
    return target == folder or (DEPTH[target] > DEPTH[folder] and target not in HIDDEN_FROM.get(folder, ()))


def violations(root: Path, file: Path) -> Iterator[str]:
    """Yields a line for each fault in `file`, which is relative to `root`."""
    if file.parts[0] != "src":
        return
    folder = file.parts[1]
    if folder not in DEPTH:
        yield f"{file}: src/{folder} is in no layer; add it to tools/layering.py"
        return
    for line, included in includes(root / file):
        parts = Path(included).parts
        if ".." in parts:
            yield f"{file}:{line}: write {included} as a path from src/"
        elif len(parts) > 1 and parts[0] in DEPTH and not may_include(folder, parts[0]):
            yield f"{file}:{line}: src/{folder} may not include {included}"
