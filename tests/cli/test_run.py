import json
import os
import re
import signal
import subprocess

import jsonschema
import pytest

FRAME = 4  # the tokens around one message: <s><|user|> ... <|end|><|bot|>


@pytest.fixture
def prompt_tokens(quern, chat_model, tmp_path):
    def count(*arguments, stdin=b""):
        quern("run", chat_model, *arguments, "-n", 1, "--stats", tmp_path / "stats.json", stdin=stdin)
        return json.loads((tmp_path / "stats.json").read_text())["prompt_tokens"]

    return count


def test_piped_text_follows_the_prompt_and_empty_input_adds_nothing(prompt_tokens):
    assert prompt_tokens("abc") == FRAME + 3
    assert prompt_tokens(stdin=b"12345") == FRAME + 5
    assert prompt_tokens("abc", stdin=b"12345") == FRAME + 3 + len("\n\n") + 5
    assert prompt_tokens(stdin=b"\xef\xbb\xbf12345") == FRAME + 5


def test_bos_appears_once_with_a_template_or_without(prompt_tokens):
    assert prompt_tokens("abc", "-sys", "-de") == FRAME + 3 + 3 + 2
    assert prompt_tokens("abc", "--raw") == 1 + 3


def test_a_control_token_in_a_message_stays_text(prompt_tokens):
    assert prompt_tokens("<|end|>") == FRAME + len("<|end|>")
    assert prompt_tokens("<|end|>", "--raw") == 1 + 1


def test_a_seed_repeats_on_any_number_of_threads(quern, chat_model, only):
    def reply(*flags):
        return quern("run", chat_model, "hi", "-n", 80, *only("abcd"), *flags)

    first = reply("--seed", 5, "-t", 1)
    assert len(first) == 81 and set(first) == set("abcd\n")
    assert reply("--seed", 5, "-t", 3, "--chunk", 1) == first
    assert reply("--seed", 6) != first
    assert reply() != reply()


def test_a_reply_ends_before_a_stop_string(quern, chat_model, only):
    arguments = ["run", chat_model, "hi", "-n", 200, "--seed", 1, *only("ab")]
    whole = quern(*arguments)
    assert quern(*arguments, "--stop", "zz", "--stop", "abba") == whole[: whole.index("abba")] + "\n"


def test_generation_config_sets_defaults_and_end_tokens(quern, chat_model):
    arguments = ["run", chat_model, "hi", "-n", 30]
    greedy = quern(*arguments, "--temp", 0)
    (chat_model / "generation_config.json").write_text('{"do_sample": true, "temperature": 50, "top_k": 1}')
    assert quern(*arguments) == greedy
    assert quern(*arguments, "--top-k", 0) != greedy
    (chat_model / "generation_config.json").write_text('{"eos_token_id": [259, 120]}')
    assert quern(*arguments, "-l", "120+9000") == "\n"


def test_generation_settings_that_are_not_applied_are_named(quern, chat_model):
    (chat_model / "generation_config.json").write_text('{"typical_p": 0.5, "num_beams": 1}')
    result = quern.run("run", chat_model, "hi", "-n", 1)
    assert (result.returncode, result.stderr) == (
        0,
        b"quern: this model's generation settings typical_p are not applied\n",
    )


def test_a_closed_output_is_a_failure(quern, chat_model, tmp_path):
    arguments = ["run", chat_model, "hi", "-n", 1, "--stats", tmp_path / "stats.json"]
    assert quern.start(*arguments, stdin=subprocess.DEVNULL, preexec_fn=lambda: os.close(1)).wait() == 1
    assert not (tmp_path / "stats.json").exists()


def test_random_bytes_come_out_as_valid_utf8(quern, chat_model):
    assert "\ufffd" in quern("run", chat_model, "hi", "-n", 500, "--temp", 1000, "--top-k", 0, "-l", "259-inf")


def test_a_full_context_is_reported(quern, chat_model, only):
    result = quern.run("run", chat_model, "hi", "-c", 10, *only("x"))
    assert (result.returncode, result.stdout) == (0, b"xxxxx\n")
    assert b"context of 10 tokens is full" in result.stderr


def test_ctrl_c_ends_a_single_reply(quern, chat_model, only):
    with quern.start("run", chat_model, "hi", *only("x"), stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        assert process.stdout.read(1) == b"x"
        process.send_signal(signal.SIGINT)
        assert process.stdout.read().endswith(b"\n")
    assert process.returncode == -signal.SIGINT


def test_a_background_job_goes_on_after_ctrl_c(quern, chat_model, only):
    def ignore_ctrl_c():
        signal.signal(signal.SIGINT, signal.SIG_IGN)

    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "preexec_fn": ignore_ctrl_c}
    with quern.start("run", chat_model, "hi", "-n", 4000, *only("x"), **options) as process:
        assert process.stdout.read(1) == b"x"
        process.send_signal(signal.SIGINT)
        assert process.stdout.read() == b"x" * 3999 + b"\n"
    assert process.returncode == 0


def test_a_published_model_answers_as_transformers_does(quern, tiny, tmp_path):
    """Downloads 270 MB into the user's own hub cache, once."""
    expected = json.loads((tiny.parent / "numeric" / "greedy_chat.json").read_text())
    quern.environment = dict(os.environ)
    shown = quern.run("show", expected["model"])
    if shown.returncode != 0:
        pytest.skip(f"NOT RUN, since the model cannot be had: {shown.stderr.decode()}")
    flags = ["-n", 64, "--temp", 0, "--kv-type", "f32", "--stats", tmp_path / "stats.json"]
    assert quern("run", expected["model"], expected["prompt"], *flags) == expected["text"] + "\n"
    assert json.loads((tmp_path / "stats.json").read_text())["prompt_tokens"] == expected["prompt_tokens"]


def test_a_schema_a_grammar_or_a_pattern_binds_the_reply(quern, chat_model, tmp_path):
    schema = {
        "type": "array",
        "items": {"type": "integer", "multipleOf": 4, "minimum": 1, "maximum": 99},
        "minItems": 2,
        "maxItems": 3,
    }
    (tmp_path / "schema.json").write_text("\ufeff" + json.dumps(schema) + "\r\n")
    (tmp_path / "grammar.gbnf").write_text('# one word\r\nroot ::= "é" [a-c]{4}\r\n')
    for seed in range(3):
        run = ["run", chat_model, "hi", "--temp", 1.5, "-s", seed]
        for flags in (["-j", json.dumps(schema)], ["--raw", "-jf", tmp_path / "schema.json"]):
            jsonschema.validate(json.loads(quern(*run, *flags)), schema)
        assert re.fullmatch("é[a-c]{4}\n", quern(*run, "--grammar-file", tmp_path / "grammar.gbnf"))
        assert re.fullmatch("-no[0-9]\n", quern(*run, "--regex", "-no[0-9]"))
    assert "schema.contains" in quern.error(*run, "-j", '{"contains": {"const": 1}}')
    assert "both constrain" in quern.error(*run, "-j", "{}", "--regex", "a", status=2)
    assert b"cut short" in quern.run(*run, "--regex", "abc", "-n", 2).stderr


def test_reasoning_goes_to_standard_error(quern, chat_model):
    template = "{{ messages[-1].content }}<think>{{ '</think>' if enable_thinking is false }}"
    run = ["run", chat_model, "hi", "--chat-template", template, "-l", f"{ord('a')}+100", "--regex", "b"]
    result = quern.run(*run, "--reasoning-budget", 4)
    assert (result.stderr, result.stdout) == (b"aaaa\n\n", b"b\n")
    assert quern(*run, "--reasoning", "off") == "b\n"
