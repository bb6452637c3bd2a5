"""llama.cpp's own converter, from the source package that `./dev conformance` installs."""

import functools
import importlib
import json
import logging
import sys
from pathlib import Path
from typing import Any

from llama_cpp import CACHE, NotInstalled

# Of llama-cpp-python, whose source package holds llama.cpp's. `dev` reads the number from this line.
VERSION = "0.3.24"

SOURCE = CACHE / f"llama_cpp_python-{VERSION}" / "vendor" / "llama.cpp"


@functools.cache
def load() -> tuple[Any, Any]:
    """The converter's package, and the `gguf` that comes with it. That is newer than the one that others import."""
    if not SOURCE.exists():
        raise NotInstalled(f"llama.cpp's converter is not in {SOURCE}; ./dev conformance installs it")
    installed = {name: sys.modules.pop(name) for name in list(sys.modules) if name.split(".")[0] == "gguf"}
    path = sys.path
    sys.path = [str(SOURCE), str(SOURCE / "gguf-py"), *path]
    try:
        importlib.import_module("conversion.base")
        return sys.modules["conversion"], sys.modules["gguf"]
    finally:
        sys.path = path
        sys.modules.update(installed)


def convert(folder: Path, file: Path, outtype: str = "MOSTLY_BF16", **options: Any) -> None:
    """For a folder without a tokenizer. `options` are those of the converter's model classes."""
    conversion, gguf = load()
    logging.getLogger("hf-to-gguf").setLevel(logging.ERROR)
    config = json.loads((folder / "config.json").read_text())
    kind = conversion.get_model_class(config["architectures"][0])
    converter = kind(
        folder, gguf.LlamaFileType[outtype], file, hparams=config, eager=True, model_name="tiny", **options
    )
    converter = getattr(converter, "impl", converter)
    vocabulary = converter.hparams["vocab_size"]

    def without_tokenizer() -> None:
        converter.gguf_writer.add_tokenizer_model("none")
        converter.gguf_writer.add_vocab_size(vocabulary)

    converter.set_vocab = without_tokenizer
    # Gemma 3's converter counts the tokens in this file.
    tokenizer = folder / "tokenizer.json"
    tokenizer.write_text(json.dumps({"model": {"vocab": [""] * vocabulary}, "added_tokens": []}))
    try:
        converter.write()
    finally:
        tokenizer.unlink()
