import json

import numpy as np
import pytest

COMMANDS = ["serve", "run", "pull", "list", "show", "rm", "bench", "quantize", "logits", "tokenize", "template"]
COMMANDS += ["embed"]


@pytest.mark.parametrize("command", [[], *([command] for command in COMMANDS)], ids=str)
def test_help_fits_a_screen(quern, command):
    lines = quern(*command, "--help").splitlines()
    assert 3 < len(lines) <= 24
    assert max(map(len, lines)) <= 80


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["chat"], "chat"),
        (["run"], "MODEL"),
        (["run", "m", "--frobnicate"], "--frobnicate"),
        (["run", "m", "one", "two\nlines"], "two lines"),
        (["run", "m", "-nkvo"], "-nkvo"),
        (["run", "m", "--stop", ""], "--stop"),
        (["run", "m", "--stats"], "--stats needs a value"),
        (["run", "m", "--temp", "0,7"], "--temp takes a number"),
        (["run", "m", "-t", "-3"], "-t takes a whole number"),
        (["run", "m", "--kv-type", "q3"], "f16|f32"),
        (["run", "m", "--raw", "--system", "s"], "--raw"),
        (["run", "m", "-l", "12"], "ID+BIAS"),
        (["logits", "m", "-o", "x", "--ids", "1,,2"], "--ids"),
        (["logits", "m", "--ids", "1"], "--output"),
    ],
)
def test_wrong_usage_exits_2(quern, arguments, cause):
    assert cause in quern.error(*arguments, status=2)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("run m hi -fa on", "unknown flag -fa"),
        ("run m hi --fa on -rtr", "unknown flag --fa"),
        ("run m hi more -rtr --frobnicate", "unknown flag -rtr"),
        ("run -m m", "unknown flag -m"),
        ("list -ngl 9", "unknown flag -ngl"),
        ("run m -ngl", "-ngl needs a value"),
        ("run m one two three", "unexpected argument 'two'"),
        ("run m one -3", "unexpected argument '-3'"),
    ],
)
def test_the_first_wrong_word_is_named_as_it_was_typed(quern, arguments, cause):
    command, *rest = arguments.split()
    assert quern.error(command, *rest, status=2) == f"quern: {cause}; see 'quern {command} --help'"


def test_jinja_changes_nothing(quern, chat_model):
    arguments = ["run", chat_model, "Hi", "-n", 5, "--temp", 0, "-l", "97+1000"]
    assert quern(*arguments, "--jinja") == quern(*arguments) == "aaaaa\n"


@pytest.mark.parametrize("command", ["pull", "run", "show"])
def test_a_model_that_ollama_lacks_is_to_be_pulled_there(quern, command):
    assert "run `ollama pull llama3.2:1b` first" in quern.error(command, "llama3.2:1b")


def test_the_man_page_lists_hidden_flags_under_their_commands(quern):
    page = quern("--man-page").replace("\\-", "-")
    sections = dict(section.split("\n", 1) for section in page.split("\n.SS ")[1:])
    for flag in ("--json-schema-file", "--draft-max", "--cpu-moe"):
        assert flag in sections["run"].partition("Other flags:")[2]
        assert flag not in sections["pull"]
    assert "Other flags" not in sections["list"]
    assert "command-line.md" in page


def test_logits_are_the_reference_ones_whatever_the_chunks(quern, tiny, tmp_path):
    # The expected values are the last thing in their file, which is padded to 32 bytes. The ids come before them.
    stored = (tiny / "qwen3" / "expected.gguf").read_bytes()
    ids = np.frombuffer(stored, "<i4", 270, stored.index(b"ids") + 3 + 4 + 4 + 8)
    expected = np.frombuffer(stored, "<f4", 270 * 37, len(stored) - (270 * 37 * 4 + 31) // 32 * 32).reshape(270, 37)

    def logits(model, *flags):
        quern("logits", model, "--ids", ",".join(map(str, ids)), "-o", tmp_path / "o.npy", "--kv-type", "f32", *flags)
        return np.load(tmp_path / "o.npy")

    for model in (tiny / "qwen3", tiny / "qwen3" / "model.gguf"):
        whole = logits(model)
        assert whole.dtype == np.float32
        assert np.max(np.linalg.norm(whole - expected, axis=1) / np.linalg.norm(expected, axis=1)) < 1e-4
        assert whole.tobytes() == logits(model, "--chunk", 7, "-t", 3).tobytes()


def test_instruction_set_can_be_chosen(quern, tiny, tmp_path):
    arguments = ["logits", tiny / "qwen3", "--ids", "1", "-o", tmp_path / "o.npy"]
    quern.environment["QUERN_ISA"] = "portable"
    quern(*arguments)
    quern.environment["QUERN_ISA"] = "mmx"
    assert "portable" in quern.error(*arguments)


def test_tokenize_reads_bytes_and_needs_no_weights(quern, chat_model):
    (chat_model / "model.safetensors").unlink()
    (chat_model / "config.json").unlink()
    assert json.loads(quern("tokenize", chat_model, stdin=b"a\r\n\0<|end|>")) == [97, 13, 10, 0, 259]
    assert json.loads(quern("tokenize", chat_model, "--bos", stdin=b"")) == [256]


def test_template_adds_nothing(quern, chat_model, tmp_path):
    variables = json.dumps({"messages": [{"role": "user", "content": "hé"}], "add_generation_prompt": True}).encode()
    assert quern("template", chat_model, stdin=variables) == "<s><|user|>hé<|end|><|bot|>"
    (tmp_path / "t.jinja").write_text("[{{ messages[0].content }}]")
    assert quern("template", tmp_path / "t.jinja", stdin=variables) == "[hé]"
    assert quern("template", chat_model, "--chat-template", tmp_path / "t.jinja", stdin=variables) == "[hé]"
    assert quern("template", (tmp_path / "t.jinja").rename(tmp_path / "T.JINJA"), stdin=variables) == "[hé]"
    assert "not valid JSON" in quern.error("template", chat_model, stdin=b"{")


def test_bench_computes_every_token_that_it_times(quern, tiny, tmp_path):
    stats = tmp_path / "stats.json"
    arguments = ["-p", 20, "-n", 10, "-d", 30, "--parallel", 3, "-r", 2, "--json", "--stats", stats]
    report = json.loads(quern("bench", tiny / "llama" / "model.gguf", *arguments))
    assert report["prefill_tps"] > 0 and report["decode_tps"] > 0
    assert len(report["prefill_runs"]) == len(report["decode_runs"]) == 2
    # Three sequences, in a warm-up and two runs of each phase. Only the depth is reused.
    counts = json.loads(stats.read_text())
    assert counts["cached_tokens"] == 3 * 6 * 30
    assert counts["prompt_tokens"] - counts["cached_tokens"] == 3 * (3 * 20 + 3 * 1)
    assert counts["generated_tokens"] == 3 * (3 * 1 + 8 + 2 * 10)


def test_show_describes_what_is_there_and_what_is_not(quern, chat_model, tiny):
    shown = quern("show", chat_model)
    assert "llama, context 1000000, vocabulary 260" in shown and "260 tokens" in shown and "11 F32" in shown
    assert "no tokenizer" in quern("show", tiny / "gpt2" / "model.gguf")


def test_a_cached_model_is_listed_opened_and_removed_by_name(quern, chat_model, tmp_path):
    repository = tmp_path / ".cache/huggingface/hub/models--acme--toy"
    (repository / "snapshots").mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("a" * 40)
    chat_model.rename(repository / "snapshots" / ("a" * 40))

    assert quern("list").split()[0] == "acme/toy"
    assert quern("run", "acme/toy", "hi", "-n", 2, "-l", "120+9000") == "xx\n"
    assert quern.run("rm", "acme/toy").returncode == 0
    assert not repository.exists()
    assert quern.run("list").stdout == b""
