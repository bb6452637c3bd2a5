"""Small tokenizers in the styles of published ones, trained on the spot, and text to try them on."""

import json
import math
import random
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import sentencepiece
from sentencepiece import sentencepiece_model_pb2
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

SENTENCES = [
    "The mill stood where the river narrows, and its wheel turned all night.",
    "She'll say it's theirs, but WE'VE seen the miller's book and I'm sure they'd lose.",
    "In 1867 the stones ground 1234567 sacks at 3.50 each: ½ rye, ²⁄₃ oats, ٣٤٥ of wheat.",
    "Die Mühle am Fluß mahlt größere Körner. L'été, le meunier déjeune près de l'écluse.",
    "Cafe\u0301 A\u030a \u212b q\u0307\u0323 ﬁne İstanbul ΟΔΟΣ \u1112\u1161\u11ab \uac00\u11a7 ǅ Ｆｕｌｌ",
    "Мельница стоит у реки. Ο μύλος γυρίζει. الطاحونة تدور ليلاً. הטחנה מסתובבת.",
    "水车整夜转动，磨出面粉。水車はカタカタとまわる、々。물레방아가 밤새 돈다.",
    "चक्की रात भर चलती है। โรงสีหมุนทั้งคืน ஆலை சுழல்கிறது",
    "def grindGrain(HTTPHopper, rate=0x1F):\n\tif rate >= 10:  # fast\n        return [g**2 for g in x]\r\n",
    'for (int i = 0; i < n; ++i) {\n    total += a[i] ^ ~b->c;  // $5 | `x`\n}\n\n\nfetch("https://a.b/c/");\n/x',
    "🌾🍞 👩\u200d🌾 👍🏽 🇳🇱 ❤️ \U0001fa77!\U0001fae9 a\U0002ebf0b \U00011f04\U00011f50 ... !!! --- ___",
    "two  spaces   three \n \n\ttab\u00a0nbsp\u3000wide\u180emongol\u2028line\x85next \x00\x1a\x7f  ",
]
BLOCKS = [(0x20, 0x7F), (0xA0, 0x250), (0x300, 0x350), (0x370, 0x530), (0x5D0, 0x700), (0x900, 0x9FE), (0xE00, 0xE60)]
BLOCKS += [(0x1E00, 0x2070), (0x3000, 0x3100), (0x4E00, 0xA000), (0xAC00, 0xD7A4), (0x1F300, 0x1FB00)]


def mixed_text(size: int, extra: list[str]) -> str:
    """At least `size` bytes of sentences, their fragments, random characters and the `extra` strings."""
    rng = random.Random(2)
    parts: list[str] = []
    while size > 0:
        sentence = rng.choice(SENTENCES)
        start = rng.randrange(len(sentence))
        block = rng.choice(BLOCKS)
        noise = "".join(chr(rng.randrange(*block)) for _ in range(rng.randint(1, 12)))
        run = rng.choice(" \n\t0a=") * rng.randint(1, 40)
        choices = [sentence, sentence[start : start + rng.randint(1, 30)], noise, run, rng.choice(extra)]
        parts.append(rng.choices(choices, [2, 6, 4, 1, 1])[0] + rng.choice(["", " ", " ", "\n"]))
        size -= len(parts[-1].encode())
    return "".join(parts)


# Published patterns, as their files spell them.
CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"|\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA3 = CONTRACTION + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*" + SPACES
QWEN2 = LLAMA3.replace("{1,3}", "")
QWEN35 = CONTRACTION + r"|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*" + SPACES
SEED = CONTRACTION + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1}| ?[^\s\p{L}\p{N}\r\n]+" + SPACES
O200K = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|"
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|"
    r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*" + SPACES
)
TEKKEN = O200K.replace(CONTRACTION + "?", "").replace("{1,3}", "")
TEKKEN_NUM3 = TEKKEN.replace(r"|\p{N}|", r"|\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))|\p{N}{1,2}|")
KIMI = r"[\p{Han}]+|" + O200K.replace(r"\p{M}]", r"\p{M}&&[^\p{Han}]]").replace(r"[\r\n/]", r"[\r\n]")
DEEPSEEK_V3 = [
    r"\p{N}{1,3}",
    "[一-龥぀-ゟ゠-ヿ]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*"""
    + SPACES,
]
DEEPSEEK_CODER = ["[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[一-龥ࠀ-一가-퟿]+", r"\p{N}"]


def split_bytes(*patterns: str) -> Any:
    splits = [pre.Split(Regex(pattern), "isolated") for pattern in patterns]
    return pre.Sequence([*splits, pre.ByteLevel(add_prefix_space=False, use_regex=False)])


GPT2 = pre.ByteLevel(add_prefix_space=False)
STARCODER = pre.Sequence([pre.Digits(individual_digits=True), GPT2])
FALCON = pre.Sequence([pre.Punctuation("contiguous"), GPT2, pre.Digits(), pre.Split(Regex("[0-9]{3}"), "isolated")])

# By their names in tokenizer.ggml.pre.
PRESETS = {
    "gpt-2": GPT2,
    "smollm": STARCODER,
    "falcon": FALCON,
    "llama-bpe": split_bytes(LLAMA3),
    "qwen2": split_bytes(QWEN2),
    "qwen35": split_bytes(QWEN35),
    "seed-coder": split_bytes(SEED),
    "gpt-4o": split_bytes(O200K),
    "tekken": split_bytes(TEKKEN),
    "tekken-num3": split_bytes(TEKKEN_NUM3),
    "kimi-k2": split_bytes(KIMI),
    "deepseek-coder": split_bytes(*DEEPSEEK_CODER),
    "deepseek-v3": split_bytes(*DEEPSEEK_V3),
}

MARK_SPACES = normalizers.Replace(" ", "▁")
UNMARK_SPACES = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
UNMARK_AND_STRIP = decoders.Sequence([*UNMARK_SPACES, decoders.Strip(" ", left=1)])
CONTROL_TOKENS = ["<unk>", "<s>", "</s>", "<|im_end|>"]
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
FLAGGED_TOKENS = [
    AddedToken("<|user|>", special=True, rstrip=True),
    AddedToken("<mask>", special=True, lstrip=True),
    AddedToken("<soft>", special=True, normalized=True),
    AddedToken("whee", single_word=True),
    AddedToken("<think>", normalized=False),
    AddedToken("<think>>", normalized=False),
    AddedToken("Й!", normalized=True),
]
ADDED_TEXTS = CONTROL_TOKENS + [token.content for token in FLAGGED_TOKENS]


@dataclass
class Style:
    normalizer: Any = None
    pre_tokenizer: Any = None
    decoder: Any = field(default_factory=decoders.ByteLevel)
    template: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    added: list[Any] = field(default_factory=list)
    model: str = "BPE"
    pair: str | None = None


def character_map(rules: dict[str, str]) -> bytes:
    """The rules as SentencePiece compiles them."""

    def points(text: str) -> str:
        return " ".join(f"{ord(character):X}" for character in text)

    with tempfile.TemporaryDirectory() as scratch:
        table = Path(scratch) / "rules.tsv"
        table.write_text("".join(f"{points(old)}\t{points(new)}\n" for old, new in rules.items()))
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(["ab"]),
            model_prefix=f"{scratch}/model",
            model_type="char",
            normalization_rule_tsv=table,
            minloglevel=2,
        )
        trained = sentencepiece_model_pb2.ModelProto.FromString((Path(scratch) / "model.model").read_bytes())
    return bytes(trained.normalizer_spec.precompiled_charsmap)


def bert_style(lowercase: bool) -> Style:
    stages = normalizers.BertNormalizer(lowercase=lowercase), pre.BertPreTokenizer(), decoders.WordPiece()
    return Style(*stages, "<s> $A </s>", model="WordPiece", pair="<s> $A </s> $B:1 </s>:1")


RULES = dict.fromkeys("\n\r\t\u00a0\u3000\u2028", " ") | {"ﬁ": "fi", "½": "1/2", "e\u0301": "é", "Ｆ": "F", "\x7f": ""}
T5_NORMALIZER = normalizers.Sequence(
    [
        normalizers.Precompiled(character_map(RULES)),
        normalizers.Replace(Regex(" {2,}"), " "),
        normalizers.Strip(),
    ]
)

FALLBACK = {"byte_fallback": True, "fuse_unk": True, "unk_token": "<unk>"}
STYLES = {
    "llama3": Style(None, PRESETS["llama-bpe"], template="<s> $A", options={"ignore_merges": True}),
    "qwen2": Style(normalizers.NFC(), PRESETS["qwen2"]),
    "prefixed": Style(normalizers.NFC(), pre.ByteLevel(), template="<s> <unk> $A </s>", added=FLAGGED_TOKENS),
    "llama2": Style(
        normalizers.Sequence([normalizers.Prepend("▁"), MARK_SPACES]), None, UNMARK_AND_STRIP, "<s> $A", FALLBACK
    ),
    "mistral": Style(
        None, pre.Metaspace(prepend_scheme="first", split=False), UNMARK_AND_STRIP, "<s> $A", FALLBACK, FLAGGED_TOKENS
    ),
    "gemma": Style(
        MARK_SPACES, pre.Split(" ", "merged_with_previous"), decoders.Sequence(UNMARK_SPACES), "<s> $A", FALLBACK
    ),
    "lossy": Style(
        normalizers.Sequence([normalizers.NFKC(), normalizers.Lowercase()]),
        pre.Metaspace(),
        decoders.Metaspace(),
        options={"unk_token": "<unk>", "fuse_unk": True},
        added=FLAGGED_TOKENS,
    ),
    "bert": bert_style(lowercase=True),
    "bert_cased": bert_style(lowercase=False),
    "t5": Style(
        T5_NORMALIZER, pre.Metaspace(), decoders.Metaspace(), "$A </s>", model="Unigram", pair="$A </s> $B </s>"
    ),
}


def common_pieces(style: Style, count: int) -> dict[str, int]:
    """The commonest characters and short runs, with their counts. The library's trainers vary from run to run."""
    mark = "##" if style.model == "WordPiece" else ""
    counts: Counter[str] = Counter()
    for word, _ in style.pre_tokenizer.pre_tokenize_str(style.normalizer.normalize_str(mixed_text(20_000, ["the"]))):
        for start in range(len(word)):
            counts.update(
                mark * (start > 0) + word[start:end] for end in range(start + 1, min(start + 5, len(word)) + 1)
            )
    letters = {prefix + chr(code): 1 for code in range(33, 127) for prefix in ("", mark)}
    kept = {piece: 1 for piece in letters if style.normalizer.normalize_str(piece) == piece and piece != "###"}
    return kept | dict(counts.most_common(count))


def learn_model(style: Style, merge_count: int) -> Any:
    if style.model == "BPE":
        return learn_merges(style, merge_count)
    pieces = common_pieces(style, merge_count)
    if style.model == "WordPiece":
        return models.WordPiece({piece: i for i, piece in enumerate([*CONTROL_TOKENS, *pieces])}, unk_token="<unk>")
    # Sixty-fourths add up exactly, so that ties are real ones.
    scores = [(piece, round(64 * math.log(count / sum(pieces.values()))) / 64) for piece, count in pieces.items()]
    return models.Unigram([*((token, 0.0) for token in CONTROL_TOKENS), *scores], unk_id=0)


def learn_merges(style: Style, merge_count: int) -> Any:
    byte_level = isinstance(style.decoder, decoders.ByteLevel)
    learner = Tokenizer(models.BPE())
    learner.normalizer = style.normalizer
    learner.pre_tokenizer = style.pre_tokenizer if byte_level else pre.Metaspace()
    alphabet = pre.ByteLevel.alphabet() if byte_level else [*map(chr, range(33, 127)), *"▁éü水车ельница"]
    trainer = trainers.BpeTrainer(
        vocab_size=len(alphabet) + merge_count,
        initial_alphabet=alphabet,
        limit_alphabet=len(alphabet),
        show_progress=False,
    )
    learner.train_from_iterator([*SENTENCES, mixed_text(20_000, ["the"])], trainer)
    learned = json.loads(learner.to_str())["model"]
    merges = [tuple(pair) for pair in learned["merges"]]
    # No merge leads to the first, so only ignore_merges finds it. Training never joins two marked spaces.
    unlearned = ["Ġunlearned"] if byte_level else ["▁▁", "▁▁▁▁"]
    fallback = BYTE_TOKENS if style.options.get("byte_fallback") else []
    spellings = [*CONTROL_TOKENS, *fallback, *learned["vocab"], *unlearned]
    vocab = {spelling: index for index, spelling in enumerate(spellings)}
    if fallback:
        # As in a converted SentencePiece model, every way to split a token is a merge, and early tokens go first.
        words = [*learned["vocab"], *unlearned]
        merges = [(w[:i], w[i:]) for w in words for i in range(1, len(w)) if w[:i] in vocab and w[i:] in vocab]
    return models.BPE(vocab, merges, **style.options)


def write_folder(style: Style, folder: Path, merge_count: int) -> Any:
    """Trains a tokenizer, saves it as a Hugging Face folder, and returns it."""
    tokenizer = Tokenizer(learn_model(style, merge_count))
    tokenizer.normalizer = style.normalizer
    tokenizer.pre_tokenizer = style.pre_tokenizer
    tokenizer.decoder = style.decoder
    tokenizer.add_special_tokens(CONTROL_TOKENS)
    tokenizer.add_tokens(style.added)
    if style.template:
        ids = [(text, index) for index, text in enumerate(CONTROL_TOKENS)]
        template = processors.TemplateProcessing(style.template, style.pair, special_tokens=ids)
        tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": "</s>"}
    if style.model == "WordPiece":
        config |= {"cls_token": "<s>", "sep_token": "</s>", "unk_token": "<unk>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config) + "\n")
    return tokenizer
