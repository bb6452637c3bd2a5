"""llama.cpp's logits for token ids, from the library that `./dev conformance` installs.

The library runs in a child process: it brings its own C++ runtime and MKL, which clash with torch's, and it aborts on a
file that it dislikes.
"""

import ctypes
import json
import os
import subprocess
import sys
from ctypes import POINTER, Structure, c_float, c_int8, c_int32, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

# The structures below mirror llama.h of this build. `dev` reads the number from this line.
BUILD = 9222

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "quern"
LIBRARY = CACHE / f"llama.cpp-{BUILD}" / "lib" / "libllama.so"
PROGRAMS = LIBRARY.parents[1] / "bin"

# From 32 rows on, ggml hands products to MKL or a GPU, whose rounding differs from machine to machine.
ROWS_A_STEP = 16


class NotInstalled(Exception):
    pass


def require() -> None:
    if not LIBRARY.exists():
        raise NotInstalled(f"llama.cpp is not in {LIBRARY.parent}; ./dev conformance installs it with micromamba")


def logits(model: Path, ids: list[int], lora: Path | None = None, directions: Any = ()) -> Any:
    """[tokens, vocabulary], with an F32 cache. Only F32 weights keep llama.cpp from rounding its activations.

    `directions` is a control vector's rows, from layer 1 on.
    """
    require()
    request = {"path": str(model), "ids": ids, "lora": lora and str(lora), "directions": np.array(directions).tolist()}
    return ask_child(request)


def usual_logits(library: Path, model: Path, ids: list[int], threads: int) -> Any:
    """The same from any recent build, with its default settings. Those allow 512 tokens, which run as one batch."""
    return ask_child({"path": str(model), "ids": ids, "other_library": str(library), "threads": threads})


def ask_child(request: dict[str, Any]) -> Any:
    child = subprocess.run([sys.executable, __file__], input=json.dumps(request).encode(), capture_output=True)
    if child.returncode != 0:
        raise RuntimeError(f"llama.cpp failed on {request['path']}:\n{child.stderr.decode(errors='replace')[-2000:]}")
    return np.frombuffer(child.stdout, np.float32).reshape(len(request["ids"]), -1)


# Ends each structure of settings, so that it can carry the defaults of a build that has more of them.
REST = ("rest", c_void_p * 64)


class ModelParams(Structure):
    _fields_ = [("devices", POINTER(c_void_p)), REST]


class ContextParams(Structure):
    _fields_ = [
        ("n_ctx", c_int32),
        ("n_batch", c_int32),
        ("n_ubatch", c_int32),
        ("sequences", c_int32 * 2),
        ("threads", c_int32 * 2),
        ("kinds", c_int32 * 4),
        ("flash_attn_type", c_int32),
        ("rope_and_defragmentation", c_int32 * 8),
        ("evaluation_callback", c_void_p * 2),
        ("type_k", c_int32),
        ("type_v", c_int32),
        REST,
    ]


class Batch(Structure):
    _fields_ = [
        ("n_tokens", c_int32),
        ("token", POINTER(c_int32)),
        ("optional", c_void_p * 4),
        ("logits", POINTER(c_int8)),
    ]


def evaluate(
    path: str,
    ids: list[int],
    lora: str | None = None,
    directions: list[list[float]] | None = None,
    other_library: str | None = None,
    threads: int = 1,
) -> bytes:
    library = ctypes.CDLL(other_library or str(LIBRARY))

    def call(name: str, result: Any, *arguments: Any) -> Any:
        function = library[f"llama_{name}"]
        function.restype = result
        return function(*arguments)

    call("backend_init", None)
    loading = call("model_default_params", ModelParams)
    loading.devices = (c_void_p * 1)()  # an empty list: no GPU
    model = c_void_p(call("model_load_from_file", c_void_p, os.fsencode(path), loading))
    if not model:
        sys.exit("cannot load the model")

    running = call("context_default_params", ContextParams)
    if not other_library:
        running.n_ctx = running.n_batch = len(ids) + ROWS_A_STEP
        running.n_ubatch = ROWS_A_STEP
        running.flash_attn_type = 0  # off
        running.type_k = running.type_v = 0  # F32
    context = c_void_p(call("init_from_model", c_void_p, model, running))
    if not context:
        sys.exit("cannot make a context")
    call("set_n_threads", None, context, threads, threads)
    if lora:
        adapter = call("adapter_lora_init", c_void_p, model, os.fsencode(lora))
        if not adapter:
            sys.exit("cannot load the adapter")
        call("set_adapters_lora", c_int32, context, (c_void_p * 1)(adapter), c_size_t(1), (c_float * 1)(1))
    if directions:
        flat = [value for row in directions for value in row]
        values = (c_float * len(flat))(*flat)
        call("set_adapter_cvec", c_int32, context, values, c_size_t(len(flat)), len(directions[0]), 1, len(directions))
    batch = Batch(len(ids), (c_int32 * len(ids))(*ids), logits=(c_int8 * len(ids))(*[1] * len(ids)))
    if call("decode", c_int32, context, batch) != 0:
        sys.exit("cannot run the model")

    vocabulary = call("vocab_n_tokens", c_int32, c_void_p(call("model_get_vocab", c_void_p, model)))
    rows = (call("get_logits_ith", c_void_p, context, row) for row in range(len(ids)))
    return b"".join(ctypes.string_at(row, vocabulary * ctypes.sizeof(c_float)) for row in rows)


if __name__ == "__main__":
    sys.stdout.buffer.write(evaluate(**json.load(sys.stdin)))
