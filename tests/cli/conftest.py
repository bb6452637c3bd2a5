"""End-to-end tests of build/quern. They reach no network and none of the user's files, unless they say so."""

import json
import os
import signal
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
from serving import Server

ROOT = Path(__file__).resolve().parents[2]
CONTROL_TOKENS = ["<s>", "<|user|>", "<|bot|>", "<|end|>"]
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{{ '<|bot|>' if m.role == 'assistant' else '<|user|>' }}"
    "{{ m.content }}<|end|>{% endfor %}{% if add_generation_prompt %}<|bot|>{% endif %}"
)


def skip_unless_in_ci(reason):
    (pytest.fail if os.environ.get("QUERN_CI") else pytest.skip)(reason)


class Quern:
    program = os.environ.get("QUERN", str(ROOT / "build" / "quern"))

    def __init__(self, home):
        self.environment = {"HOME": str(home), "HF_HUB_OFFLINE": "1", "OLLAMA_MODELS": str(home / "ollama")}
        self.environment["CUDA_VISIBLE_DEVICES"] = ""  # most tests count on the CPU's exactness

    def start(self, *arguments, **options):
        return subprocess.Popen([self.program, *map(str, arguments)], env=self.environment, **options)

    def run(self, *arguments, stdin=b""):
        command = [self.program, *map(str, arguments)]
        return subprocess.run(command, input=stdin, capture_output=True, env=self.environment, check=False)

    def __call__(self, *arguments, stdin=b""):
        """The output of a command that succeeds, and says nothing else."""
        result = self.run(*arguments, stdin=stdin)
        assert (result.returncode, result.stderr) == (0, b""), result.stderr.decode(errors="replace")
        return result.stdout.decode()

    def error(self, *arguments, stdin=b"", status=1):
        """The one line of a command that fails: a cause, then a remedy."""
        result = self.run(*arguments, stdin=stdin)
        assert (result.returncode, result.stdout) == (status, b"")
        [line] = result.stderr.decode().splitlines()
        assert line.startswith("quern: ") and "; " in line
        return line


@pytest.fixture(autouse=True, scope="session")
def heed_ctrl_c():
    """In a script's background job it starts out ignored, which the programs under test would inherit."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def quern(tmp_path):
    return Quern(tmp_path)


@pytest.fixture
def serve(quern):
    """Starts servers, which must all end cleanly."""
    servers = []

    def start(*arguments):
        servers.append(Server(quern, *arguments))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


@pytest.fixture
def tiny():
    return ROOT / "tests" / "data" / "models"


def write_safetensors(path, tensors):
    """NumPy has no FP8, so signed bytes stand for it."""
    header, data = {}, b""
    for name, values in tensors.items():
        dtype = {"float32": "F32", "uint8": "U8", "int8": "F8_E4M3"}[values.dtype.name]
        header[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": [len(data), len(data) + values.nbytes]}
        data += values.tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def read_safetensors(path):
    """The fixtures' tensors, which are F32, F16 or BF16, as F32."""
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    tensors = {}
    for name, entry in json.loads(data[8:start]).items():
        if name != "__metadata__":
            begin, end = entry["data_offsets"]
            values = np.frombuffer(
                data[start + begin : start + end], {"F32": "f4", "F16": "f2"}.get(entry["dtype"], "u2")
            )
            values = (values.astype("u4") << 16).view("f4") if entry["dtype"] == "BF16" else values.astype("f4")
            tensors[name] = values.reshape(entry["shape"])
    return tensors


def with_vocabulary(case, folder, size):
    """A copy of a tiny model, with random rows for a larger vocabulary. Returns its config, which is not written."""
    folder.mkdir()
    config = json.loads((case / "config.json").read_text())
    text = config.get("text_config", config)
    tensors = read_safetensors(case / "model.safetensors")
    for name, values in tensors.items():
        is_by_token = name.endswith(("embed_tokens.weight", "embeddings.weight", "shared.weight", "lm_head.weight"))
        if is_by_token and "position" not in name and "token_type" not in name:
            shape = (len(values) + size - text["vocab_size"], values.shape[1])
            tensors[name] = np.random.default_rng(0).uniform(-1, 1, shape).astype("f4")
    write_safetensors(folder / "model.safetensors", tensors)
    text["vocab_size"] = size
    return config


def byte_tokenizer(*more_controls):
    """Token n is the byte n, and the control tokens follow."""
    shown = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [byte for byte in range(256) if byte not in shown]
    vocabulary = {chr(byte if byte in shown else 256 + hidden.index(byte)): byte for byte in range(256)}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False) | {"special": True}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    bos_first = [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    return {
        "added_tokens": [
            {"id": 256 + i, "content": text} | flags for i, text in enumerate([*CONTROL_TOKENS, *more_controls])
        ],
        "pre_tokenizer": byte_level,
        "post_processor": {
            "type": "TemplateProcessing",
            "single": bos_first,
            "pair": bos_first,
            "special_tokens": {"<s>": {"id": "<s>", "ids": [256], "tokens": ["<s>"]}},
        },
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }


def with_chat_settings(folder, config, template, *more_controls):
    files = {
        "config": config,
        "tokenizer": byte_tokenizer(*more_controls),
        "tokenizer_config": {"bos_token": "<s>", "eos_token": "<|end|>", "chat_template": template},
    }
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


@pytest.fixture
def chat_model(tmp_path):
    """A random one-layer model whose tokens are bytes, in a folder with an awkward name."""
    folder = tmp_path / "modèle de test"
    folder.mkdir()
    width, vocabulary = 32, 256 + len(CONTROL_TOKENS)
    shapes = {"embed_tokens": (vocabulary, width), "norm": (width,)}
    shapes |= {f"layers.0.{name}_layernorm": (width,) for name in ("input", "post_attention")}
    shapes |= {f"layers.0.self_attn.{name}_proj": (width, width) for name in "qkvo"}
    shapes |= {f"layers.0.mlp.{name}_proj": (width, width) for name in ("gate", "up", "down")}
    random = np.random.default_rng(0)
    tensors = {f"model.{name}.weight": random.uniform(-1, 1, shape).astype("f4") for name, shape in shapes.items()}
    write_safetensors(folder / "model.safetensors", tensors)

    sizes = {"hidden_size": width, "intermediate_size": width, "num_attention_heads": 2, "num_hidden_layers": 1}
    config = sizes | {"model_type": "llama", "vocab_size": vocabulary, "max_position_embeddings": 1_000_000}
    return with_chat_settings(folder, config, TEMPLATE)


@pytest.fixture
def chat_lora(tmp_path):
    """A random adapter for the values of `chat_model`."""
    folder, random = tmp_path / "lora", np.random.default_rng(1)
    folder.mkdir()
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": 2, "lora_alpha": 2}))
    tensors = {
        f"base_model.model.model.layers.0.self_attn.v_proj.lora_{half}.weight": random.uniform(-1, 1, shape).astype(
            "f4"
        )
        for half, shape in {"A": (2, 32), "B": (32, 2)}.items()
    }
    write_safetensors(folder / "adapter_model.safetensors", tensors)
    return folder


@pytest.fixture
def vision_model(tiny, tmp_path):
    """The tiny Llama 3.2 Vision, with the tokens and template of `chat_model`."""
    folder, size = tmp_path / "vision", 256 + len(CONTROL_TOKENS)
    parts = "{% if m.content is string %}{{ m.content }}{% else %}{% for p in m.content %}"
    parts += "{{ '<|image|>' if p.type == 'image' else p.text }}{% endfor %}{% endif %}"
    config = with_vocabulary(tiny / "mllama", folder, size) | {"image_token_index": size}
    return with_chat_settings(folder, config, TEMPLATE.replace("{{ m.content }}", parts), "<|image|>")


@pytest.fixture
def chat_model_of(tiny, tmp_path):
    """Any tiny text model, with the tokens and template of `chat_model`."""

    def make(case, template=TEMPLATE):
        config = with_vocabulary(tiny / case, tmp_path / case, 256 + len(CONTROL_TOKENS))
        return with_chat_settings(tmp_path / case, config, template)

    return make


@pytest.fixture
def world_model(tiny, tmp_path):
    """The tiny RWKV-7 with a World vocabulary: token n is the byte n - 1, and 257 is a blank line."""
    folder = tmp_path / "world"
    config = with_vocabulary(tiny / "rwkv7", folder, 258)
    (folder / "config.json").write_text(json.dumps(config))
    tokens = [bytes([byte]) for byte in range(256)] + [b"\n\n"]
    lines = [f"{index} {token!r} {len(token)}\n" for index, token in enumerate(tokens, 1)]
    (folder / "rwkv_vocab_v20230424.txt").write_text("".join(lines))
    return folder


@pytest.fixture
def only():
    """Flags that make the model choose among some characters, evenly enough to look random."""
    return lambda characters: [flag for c in characters for flag in ("-l", f"{ord(c)}+9000")] + ["--temp", "50"]
