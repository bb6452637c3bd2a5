"""Writes tests/data/tokenizers: small tokenizers, and what tokenizers and transformers make of sample texts."""

import json
import tempfile
from pathlib import Path
from typing import Any

from tokenizer_styles import BYTE_TOKENS, CONTROL_TOKENS, PRESETS, RULES, SENTENCES, STYLES, character_map, write_folder
from tokenizers import Regex, Tokenizer, models, normalizers
from tokenizers import pre_tokenizers as pre
from transformers import AutoTokenizer

ROOT = Path(__file__).parent.parent / "tests/data/tokenizers"
TEXTS = [
    *SENTENCES,
    "",
    " ",
    "  the unlearned mill",
    "<s>the</s> mill <|im_end|>\n<|im_end<s><s>",
    "a <|user|> \n the \t<mask> <Soft> <soft><think>><think> whee wheel _whee (whee) Й! И\u0306! й!",
]
STAGE_TEXT = " -It's  a--b_c\u0301 1234567 ½.\nİ ﬁ\u212b 中。々\u061d\U00011f43 \n"
BEHAVIORS = ["isolated", "removed", "merged_with_previous", "merged_with_next", "contiguous"]
PATTERNS = [
    r"\s+$",
    r"^.",
    r"\w+",
    r"[\w.]+",
    r"\W+",
    r"\b",
    r"\d*",
    r"(?=(\d{3})+(?!\d))",
    r"\p{Han}+",
    r"[^\s[.\-_]]+",
]
PATTERNS += [r"[\u0061-\u0063\x{4E2D}]", r"[\p{L}&&[^a-z]]+"]
STAGES = [
    *(("normalizer", make()) for make in [normalizers.NFC, normalizers.NFD, normalizers.NFKC, normalizers.NFKD]),
    ("normalizer", normalizers.Lowercase()),
    ("normalizer", normalizers.Strip(left=True, right=False)),
    ("normalizer", normalizers.Strip(left=False, right=True)),
    ("normalizer", normalizers.Replace(Regex(" {2,}"), " ")),
    ("normalizer", normalizers.BertNormalizer(strip_accents=True, lowercase=False)),
    ("normalizer", normalizers.BertNormalizer(clean_text=False, handle_chinese_chars=False, strip_accents=False)),
    ("pre_tokenizer", pre.BertPreTokenizer()),
    *(("pre_tokenizer", pre.Split("-", behavior, invert)) for behavior in BEHAVIORS for invert in [False, True]),
    *(("pre_tokenizer", pre.Split(Regex(pattern), "isolated")) for pattern in PATTERNS),
    *(("pre_tokenizer", make()) for make in [pre.Whitespace, pre.WhitespaceSplit, pre.Punctuation, pre.Digits]),
    *(
        ("pre_tokenizer", pre.Sequence([pre.Digits(), pre.Metaspace("_", scheme)]))
        for scheme in ["always", "first", "never"]
    ),
]
# For each style that GGUF can hold: the keys that say so.
GGUF_KEYS: dict[str, dict[str, Any]] = {
    "llama3": {"model": "gpt2", "pre": "llama-bpe"},
    "qwen2": {"model": "gpt2", "pre": "qwen2"},
    "llama2": {"model": "llama"},
    "gemma": {"model": "gemma4"},
    "bert": {"model": "bert", "unknown_token_id": 0, "seperator_token_id": 2},
    "bert_cased": {"model": "bert", "unknown_token_id": 0, "seperator_token_id": 2},
    "t5": {
        "model": "t5",
        "unknown_token_id": 0,
        "remove_extra_whitespaces": True,
        "precompiled_charsmap": list(character_map(RULES)),
    },
}
# Laid over the qwen2 style.
SETTINGS: list[dict[str, Any]] = [
    {"tokenizer_config.json": {"bos_token": "<s>", "eos_token": None, "add_bos_token": True}},
    {
        "tokenizer_config.json": {"bos_token": "<s>", "eos_token": "</s>"},
        "special_tokens_map.json": {"eos_token": {"content": "<|im_end|>"}, "pad_token": "he"},
    },
    {
        "tokenizer_config.json": {
            "eos_token": {"__type": "AddedToken", "content": "</s>"},
            "extra_special_tokens": {"image_token": "<unk>"},
            "added_tokens_decoder": {
                "2": {"content": "</s>", "special": True, "rstrip": True, "normalized": False},
                "460": {"content": "<think>", "special": False},
            },
        },
        "special_tokens_map.json": {"eos_token": "<|im_end|>"},
    },
]


def write_rows(path: Path, rows: list[Any]) -> None:
    lines = [json.dumps(row, ensure_ascii=False, separators=(",", ":")) for row in rows]
    path.write_text("[\n" + ",\n".join(lines) + "\n]\n")


def for_typed_text(tokenizer: Any) -> Any:
    """A copy that forms no control token. The library's Unigram would still find them among its pieces."""
    settings = json.loads(tokenizer.to_str())
    if settings["model"]["type"] == "Unigram":
        settings["added_tokens"] = []
        for piece in settings["model"]["vocab"][: len(CONTROL_TOKENS)]:
            piece[0] += "\U0010fffd"
    copy = Tokenizer.from_str(json.dumps(settings))
    copy.encode_special_tokens = True
    return copy


def expected_row(tokenizer: Any, text: str) -> dict[str, Any]:
    ids = tokenizer.encode(text, add_special_tokens=False).ids
    row = {"ids": ids}
    if (decoded := tokenizer.decode(ids)) != text:
        row["decoded"] = decoded
    if (typed := for_typed_text(tokenizer).encode(text, add_special_tokens=False).ids) != ids:
        row["ids_as_input"] = typed
    if len(ids) < 10:
        row["with_specials"] = tokenizer.encode(text).ids
    return row


def gguf_metadata(tokenizer: Any, keys: dict[str, Any]) -> dict[str, Any]:
    model = json.loads(tokenizer.to_str())["model"]
    tokens = [token for token, _ in model["vocab"]] if keys["model"] == "t5" else list(model["vocab"])
    types = [3 if token in CONTROL_TOKENS else 6 if token in BYTE_TOKENS else 1 for token in tokens]
    keys = keys | {"tokens": tokens, "token_type": types, "bos_token_id": 1, "eos_token_id": 2}
    if keys["model"] == "llama":
        keys["scores"] = [-index for index in range(len(tokens))]
    elif keys["model"] == "t5":
        keys["scores"] = [score for _, score in model["vocab"]]
    elif keys["model"] == "bert":
        words = tokens[len(CONTROL_TOKENS) :]
        keys["tokens"] = CONTROL_TOKENS + [word[2:] if word.startswith("##") else "▁" + word for word in words]
    else:
        keys["merges"] = [" ".join(pair) for pair in model["merges"]]
    return {"tokenizer": {"ggml": keys}}


def words_of(pre_tokenizer: Any, text: str) -> list[str]:
    return [word for word, _ in pre_tokenizer.pre_tokenize_str(text)]


def preset_row(name: str) -> dict[str, Any]:
    return {"name": name, "sizes": [[len(word) for word in words_of(PRESETS[name], text)] for text in SENTENCES]}


def stage_row(role: str, component: Any) -> dict[str, Any]:
    holder = Tokenizer(models.BPE())
    setattr(holder, role, component)
    words = [component.normalize_str(STAGE_TEXT)] if role == "normalizer" else words_of(component, STAGE_TEXT)
    return {"settings": {role: json.loads(holder.to_str())[role]}, "text": STAGE_TEXT, "words": words}


def settings_row(files: dict[str, Any]) -> dict[str, Any]:
    text = "<s>the</s>  <think><|im_end|>"
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "tokenizer.json").write_bytes((ROOT / "qwen2/tokenizer.json").read_bytes())
        for name, content in files.items():
            (folder / name).write_text(json.dumps(content))
        tokenizer = AutoTokenizer.from_pretrained(folder)
        return {"files": files, "text": text, "ids": tokenizer.encode(text), "named": tokenizer.special_tokens_map}


def main() -> None:
    pairs = []
    for name, style in STYLES.items():
        tokenizer = write_folder(style, ROOT / name, merge_count=199)
        if style.pair:
            pairs.append({"style": name, "ids": tokenizer.encode("the", "mill").ids})
        write_rows(ROOT / name / "expected.json", [expected_row(tokenizer, text) for text in TEXTS])
        if name in GGUF_KEYS:
            write_rows(ROOT / name / "gguf.json", [gguf_metadata(tokenizer, GGUF_KEYS[name])])
    write_rows(ROOT / "pairs.json", pairs)
    write_rows(ROOT / "texts.json", TEXTS)
    write_rows(ROOT / "presets.json", [preset_row(name) for name in PRESETS])
    write_rows(ROOT / "stages.json", [stage_row(*stage) for stage in STAGES])
    write_rows(ROOT / "settings.json", [settings_row(files) for files in SETTINGS])


if __name__ == "__main__":
    main()
