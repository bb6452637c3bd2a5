"""--draft, --memory and --mlock."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from conftest import TEMPLATE, with_chat_settings, with_vocabulary
from serving import CHAT, user

# The models choose among three letters, so that even a random drafter is often right.
FEW = {"logit_bias": dict.fromkeys(map(ord, "abc"), 100), "temperature": 2, "seed": 5, "frequency_penalty": 2}
FEW_FLAGS = [*(flag for c in "abc" for flag in ("-l", f"{ord(c)}+9000")), "--temp", "50", "--seed", "5"]


@pytest.fixture
def predicting_model(tiny, tmp_path):
    """A hybrid with a prediction layer, whose tokens are bytes."""
    folder = tmp_path / "predicting"
    return with_chat_settings(folder, with_vocabulary(tiny.parent / "predictors/qwen3_5", folder, 260), TEMPLATE)


def test_run_prints_the_same_with_every_drafter(quern, predicting_model, chat_model, tmp_path):
    def run(*flags):
        text = quern("run", predicting_model, "Hi", "-n", 300, *FEW_FLAGS, "--stats", tmp_path / "stats", *flags)
        return text, json.loads((tmp_path / "stats").read_text())

    for stop in ([], ["--stop", "abca"]):
        text, plain = run("--draft", "none", *stop)
        assert (plain["draft_tokens"], plain["draft_accepted"]) == (0, 0)
        assert 10 < plain["generated_tokens"] < (300 if stop else 301)
        for flags in (["--draft", "ngram"], ["--draft", "mtp"], ["-md", chat_model], []):
            drafted, stats = run(*flags, "--draft-min", 4, *stop)
            assert (drafted, stats["generated_tokens"]) == (text, plain["generated_tokens"])
            assert 0 < stats["draft_accepted"] < stats["draft_tokens"]
    assert run("--draft-max", 0)[1]["draft_tokens"] == 0


@pytest.mark.parametrize("draft", ["ngram", "mtp", "model"])
def test_the_server_answers_the_same_with_grammars_and_stop_strings(serve, predicting_model, chat_model, draft):
    schema = {"type": "array", "items": {"type": "string", "pattern": "^[abc]{9}$"}, "minItems": 6, "maxItems": 6}
    extras = [{}, {"stop": ["abca"]}, {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}]
    bodies = [{"messages": [user("Hi")], "max_tokens": 200, "logprobs": True, "n": 2} | FEW | more for more in extras]
    plain = serve(predicting_model, "--draft", "none")
    drafting = serve(predicting_model, "--draft", chat_model if draft == "model" else draft, "--draft-min", 2)
    with ThreadPoolExecutor() as clients:
        replies = list(clients.map(lambda body: drafting(CHAT, body), bodies))
    for body, reply in zip(bodies, replies, strict=True):
        expected = plain(CHAT, body)
        assert reply["choices"] == expected["choices"]
        assert reply["usage"]["completion_tokens"] == expected["usage"]["completion_tokens"]
        assert "draft_n" not in expected["timings"]
    assert len(json.loads(replies[2]["choices"][0]["message"]["content"])) == 6
    for key, metric in (("draft_n", "draft_tokens_total"), ("draft_n_accepted", "draft_accepted_total")):
        assert sum(reply["timings"].get(key, 0) for reply in replies) == drafting.metric(metric) > 0
    assert drafting.metric("stray_pages") == 0


def test_bench_drafts_only_if_asked(quern, tiny):
    command = ["bench", tiny.parent / "predictors/gemma4", "-p", 0, "-n", 40, "-r", 1, "--no-ceilings", "--json"]
    assert "draft_tokens" not in json.loads(quern(*command, "--draft-min", 2))
    for draft in ("ngram", command[1] / "assistant", command[1] / "assistant-ik.gguf"):
        assert json.loads(quern(*command, "--draft-min", 2, "--draft", draft))["draft_tokens"] > 0


def test_what_cannot_draft_is_refused(quern, tiny, chat_model, tmp_path):
    assistant = tiny.parent / "predictors/gemma4/assistant"
    assert "no prediction layers" in quern.error("run", chat_model, "Hi", "--draft", "mtp")
    assert "--draft-max takes a length" in quern.error("run", chat_model, "Hi", "--draft", 8, status=2)
    assert "raise --draft-max" in quern.error("run", chat_model, "Hi", "--draft-min", 20)
    assert "made for another model" in quern.error("run", chat_model, "Hi", "--draft", assistant)
    assert "only drafts for another model" in quern.error("run", assistant, "Hi")
    assert "one model only" in quern.error("serve", chat_model, tiny / "llama", "--draft", chat_model)
    assert "cannot continue a text" in quern.error("run", chat_model, "Hi", "--draft", tiny.parent / "encoders/bert")

    other = shutil.copytree(chat_model, tmp_path / "other")
    tokenizer = json.loads((other / "tokenizer.json").read_text())
    tokenizer["model"]["vocab"] = {text: 255 - token for text, token in tokenizer["model"]["vocab"].items()}
    (other / "tokenizer.json").write_text(json.dumps(tokenizer))
    assert "256 of 260 token ids another meaning" in quern.error("run", chat_model, "Hi", "--draft", other)


@pytest.fixture
def mixture(tiny, tmp_path):
    """A config for 25 MB of experts."""
    config = json.loads((tiny / "qwen3_moe/wide.json").read_text())
    config |= {"num_hidden_layers": 4, "num_experts": 16, "moe_intermediate_size": 256, "hidden_size": 256}
    (tmp_path / "config.json").write_text(json.dumps(config))
    return ["bench", tmp_path / "config.json", "--random-weights", "-p", 8, "-n", 8, "-r", 1, "--no-ceilings"]


def test_a_budget_leaves_experts_on_disk_or_is_refused(quern, mixture):
    assert "decode_expert_reads" not in json.loads(quern(*mixture, "--json", "--memory", "1GB"))
    assert json.loads(quern(*mixture, "--json", "--memory", "12MB"))["decode_expert_reads"] > 0
    assert "even with its experts on disk, and the budget is 1" in quern.error(*mixture, "--memory", "1MB")


def test_the_budget_counts_what_a_chunk_of_experts_works_in(quern, mixture):
    config = json.loads(mixture[1].read_text())
    config |= {"num_hidden_layers": 2, "num_experts": 32, "num_experts_per_tok": 16, "hidden_size": 2048}
    mixture[1].write_text(json.dumps(config))
    command = [*mixture[:3], "-p", 512, "-n", 0, *mixture[7:]]
    assert "smaller --chunk" in quern.error(*command, "--memory", "80MB")
    assert json.loads(quern(*command, "--json", "--memory", "80MB", "--chunk", 64))["peak_memory_bytes"] < 120e6
    assert "lower --parallel" in quern.error(*command, "--memory", "80MB", "--chunk", 64, "--parallel", 999)


def test_mlock_pins_an_untied_table_too(serve, tiny, quern, tmp_path):
    model = tmp_path / "model"
    with_chat_settings(model, with_vocabulary(tiny / "qwen3_moe", model, 40000), TEMPLATE)
    if quern.run("logits", model, "--ids", 1, "-o", tmp_path / "out.npy", "--mlock").returncode != 0:
        pytest.skip("ulimit -l is too low, so locking is NOT TESTED")
    status = Path(f"/proc/{serve(model, '--mlock').process.pid}/status").read_text()
    assert 1024 * int(re.search(r"VmLck:\s*(\d+)", status)[1]) > 0.95 * (model / "model.safetensors").stat().st_size


def test_mlock_changes_nothing_or_names_the_limit(quern, tiny, tmp_path):
    command = ["logits", tiny / "qwen3_moe", "--ids", "1,2,3", "-o"]
    quern(*command, tmp_path / "plain.npy")
    result = quern.run(*command, tmp_path / "locked.npy", "--mlock")
    if result.returncode == 0:
        assert np.array_equal(np.load(tmp_path / "locked.npy"), np.load(tmp_path / "plain.npy"))
    else:
        assert b"ulimit -l" in result.stderr
