"""Published encoders with their real weights, against transformers, and in llama.cpp as quern converts them."""

import json
import subprocess

import llama_cpp
import numpy as np
import pytest
import torch
from programs import QUERN
from tokenizer_styles import SENTENCES
from transformers import AutoModel, AutoModelForSeq2SeqLM, AutoModelForSequenceClassification, AutoTokenizer

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
LIMIT = 512
TEXTS = [*(text for text in SENTENCES if "\0" not in text), "a", " ".join(SENTENCES[:3] * 20)]
QUERY = "Where does the mill stand?"
TASKS = [
    "translate English to German: The mill stands by the river, and its wheel turns all night.",
    "summarize: " + " ".join(SENTENCES[:3] * 3),
    "Answer step by step. Can a miller grind wheat without water?",
    "The <extra_id_0> walks in <extra_id_1> park",
]


def quern(*arguments):
    command = [QUERN, *map(str, arguments)]
    return subprocess.run(command, check=True, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True).stdout


def embed(model, texts, *flags):
    return np.array([json.loads(line) for line in quern("embed", model, "--truncate", *flags, *texts).splitlines()])


def converted(model, folder):
    quern("quantize", model, folder / "model.gguf", "F32")
    return folder / "model.gguf"


def least_cosine(a, b):
    return float(((a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)).min())


@pytest.mark.parametrize(
    ("name", "normalizes"),
    [
        (EMBEDDER, True),
        ("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", False),
        ("FacebookAI/roberta-base", True),
    ],
)
@torch.no_grad()
def test_embeddings(name, normalizes, tmp_path):
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name, dtype=torch.float32)
    inputs = [tokenizer(text, truncation=True, max_length=LIMIT, return_tensors="pt") for text in TEXTS]
    assert inputs[-1].input_ids.shape[1] == LIMIT
    expected = np.array([model(**one).last_hidden_state[0].mean(0).numpy() for one in inputs])
    lengths = np.ones(len(TEXTS)) if normalizes else np.linalg.norm(expected, axis=1)
    for form in (name, converted(name, tmp_path)):
        found = embed(form, TEXTS)
        print(f"{form}: least cosine {least_cosine(found, expected):.8f}")
        assert least_cosine(found, expected) > 0.9999
        assert np.allclose(np.linalg.norm(found, axis=1), lengths, rtol=1e-3)


@torch.no_grad()
def test_scores(tmp_path):
    tokenizer, model = AutoTokenizer.from_pretrained(RANKER), AutoModelForSequenceClassification.from_pretrained(RANKER)
    inputs = [tokenizer(QUERY, text, truncation=True, max_length=LIMIT, return_tensors="pt") for text in TEXTS]
    expected = np.array([model(**one).logits.item() for one in inputs])
    for form in (RANKER, converted(RANKER, tmp_path)):
        error = np.abs(embed(form, TEXTS, "--query", QUERY, "--kv-type", "f32") - expected).max()
        print(f"{form}: scores of {expected.min():.1f} to {expected.max():.1f} differ by at most {error:.1e}")
        assert error < 1e-4 * np.abs(expected).max()


def greedy_texts(name):
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForSeq2SeqLM.from_pretrained(name)
    outputs = (model.generate(**tokenizer(task, return_tensors="pt"), max_new_tokens=48) for task in TASKS)
    hidden = {tokenizer.pad_token_id, tokenizer.eos_token_id, tokenizer.unk_token_id}  # but not the sentinels
    shown = ([token for token in ids[0].tolist() if token not in hidden] for ids in outputs)
    return [tokenizer.decode(ids, clean_up_tokenization_spaces=False) for ids in shown]


@pytest.mark.parametrize("name", ["google/flan-t5-small", "google-t5/t5-small"])
def test_greedy_text(name, tmp_path):
    expected = greedy_texts(name)
    assert all(expected)
    for form in (name, converted(name, tmp_path)):
        assert [quern("run", form, task, "-n", 48, "--temp", 0).removesuffix("\n") for task in TASKS] == expected


def run_llama_cpp(program, file, *flags):
    command = [llama_cpp.PROGRAMS / program, "-m", file, *flags]
    return subprocess.run(command, check=True, stdin=subprocess.DEVNULL, capture_output=True, text=True).stdout


@pytest.mark.usefixtures("needs_llama_cpp")
@pytest.mark.parametrize("name", [EMBEDDER, "FacebookAI/roberta-base"])
def test_llama_cpp_embeds_with_a_written_file(name, tmp_path):
    file = converted(name, tmp_path)
    flags = ["--pooling", "mean", "--embd-output-format", "array", "-p", TEXTS[0]]
    found = np.array(json.loads(run_llama_cpp("llama-embedding", file, *flags)))
    assert least_cosine(found, embed(name, TEXTS[:1])) > 0.9999


@pytest.mark.usefixtures("needs_llama_cpp")
def test_llama_cpp_generates_with_a_written_file(tmp_path):
    name = "google/flan-t5-small"
    flags = ["-p", TASKS[0], "-n", "48", "--temp", "0", "-no-cnv", "--no-display-prompt"]
    text = run_llama_cpp("llama-completion", converted(name, tmp_path), *flags)
    assert text.replace("[end of text]", "").strip() == greedy_texts(name)[0]
