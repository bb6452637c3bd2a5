"""The installed tree, the examples, and the Python layer. tests/capi has the rest of the C API's tests."""

import json
import math
import os
import re
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT, Quern, read_safetensors

BUILD = Path(Quern.program).parent
os.environ["QUERN_LIBRARY"] = str(BUILD / "libquern.so")
os.environ["CUDA_VISIBLE_DEVICES"] = ""
import quern as library  # noqa: E402

HI = [library.Message("user", "Hi")]
LETTERS = {"logit_bias": dict.fromkeys(map(ord, "abc"), 1000), "temperature": 20, "seed": 5}


def output_of(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, **options).stdout.decode()


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """It has been moved since it was installed."""
    folder = tmp_path_factory.mktemp("installed")
    output_of("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "second")


def test_the_examples_build_against_the_installed_tree(quern, prefix, chat_model, tmp_path):
    strict = "-Wall -Wextra -Wpedantic -Werror"
    flags = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_C_FLAGS=-std=c99 {strict}", f"-DCMAKE_CXX_FLAGS={strict}"]
    output_of("cmake", "-G", "Ninja", "-S", ROOT / "examples", "-B", tmp_path / "out", *flags)
    output_of("ninja", "-C", tmp_path / "out")
    environment = os.environ | {"PKG_CONFIG_PATH": str(next(prefix.glob("**/pkgconfig")))}
    flags = output_of("pkg-config", "--cflags", "--libs", "quern", env=environment).split()
    folder = next(prefix.glob("**/libquern.so")).parent
    output_of("cc", ROOT / "examples/answer.c", *flags, f"-Wl,-rpath,{folder}", "-o", tmp_path / "answer")

    expected = quern("run", chat_model, "Hi", "--temp", 0, "-n", 100).rstrip("\n")
    assert output_of(tmp_path / "out/answer", chat_model, "Hi").rstrip("\n") == expected
    assert output_of(tmp_path / "answer", chat_model, "Hi").rstrip("\n") == expected
    assert output_of(tmp_path / "out/chat", chat_model, input=b"Hi\n").rstrip("\n") == expected
    failed = subprocess.run([tmp_path / "answer", "./absent.gguf", "Hi"], capture_output=True, text=True)
    assert (failed.returncode, failed.stdout, len(failed.stderr.splitlines())) == (1, "", 1)


def test_only_the_headers_functions_are_exported():
    declared = set(re.findall(r"QUERN_API [^(]*\b(quern_\w+)\(", (ROOT / "include/quern/quern.h").read_text()))
    assert set(output_of("nm", "-D", "--defined-only", "-j", BUILD / "libquern.so").split()) == declared
    assert {f"quern_{name}" for name in library._c.SIGNATURES} == declared


def complete_in_bash(share, line, **where):
    script = 'source "$1"; shift; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _quern "$1"; echo "${COMPREPLY[*]}"'
    return output_of("bash", "-c", script, "-", share / "bash-completion/completions/quern", *line.split(), **where)


def complete_in_fish(share, line, **where):
    script = "source $argv[1]; complete --do-complete $argv[2] | cut -f 1"
    return output_of("fish", "--no-config", "-c", script, share / "fish/vendor_completions.d/quern.fish", line, **where)


def complete_in_zsh(share, line, **where):
    """It completes only at a terminal. The completed line runs a stand-in, which notes its last word."""
    script = r"""zmodload zsh/zpty; zpty shell zsh -fi
        zpty -w shell 'fpath=('${(q)1}' $fpath); autoload compinit; compinit -uD'
        zpty -w shell 'quern() { [[ $1 == list ]] || print -r -- $@[-1] >completed }'
        zpty -w shell $2$'\t'; zpty -w shell exit; zpty -r shell >/dev/null; cat completed"""
    return output_of("zsh", "-fc", script, "-", share / "zsh/vendor-completions", line, **where)


@pytest.mark.parametrize("complete", [complete_in_bash, complete_in_fish, complete_in_zsh])
def test_each_shell_completes_commands_flags_and_files(quern, prefix, tmp_path, complete):
    (tmp_path / "a model.gguf").touch()
    environment = quern.environment | {"HOME": str(tmp_path), "PATH": f"{prefix}/bin:{os.environ['PATH']}"}
    for typed, word in [("qu", "quantize"), ("run model --draft-mi", "--draft-min"), ("run a", "a model.gguf")]:
        assert complete(prefix / "share", f"quern {typed}", cwd=tmp_path, env=environment) == word + "\n"


def test_the_man_page_knows_the_flags(prefix):
    assert r"\-\-cache\-dir" in (prefix / "share/man/man1/quern.1").read_text()


def test_chat_gives_what_the_command_does_and_reuses_its_state(quern, chat_model):
    sequence = library.Model(chat_model).sequence()
    reply = sequence.chat(HI, max_tokens=40, **LETTERS)
    biases = [flag for letter in "abc" for flag in ("-l", f"{ord(letter)}+1000")]
    assert reply.text + "\n" == quern("run", chat_model, "Hi", "-n", 40, "--temp", 20, "--seed", 5, *biases)
    assert (reply.finish, reply.cached_tokens, bytes(reply.tokens).decode()) == ("max_tokens", 0, reply.text)
    turns = [*HI, library.Message("assistant", reply.text), library.Message("user", "More")]
    restored = library.Model(chat_model).restore(sequence.save())
    second = sequence.chat(turns, max_tokens=9, **LETTERS)
    assert second.cached_tokens == reply.prompt_tokens + 39
    assert restored.chat(turns, max_tokens=9, **LETTERS) == second


def test_text_and_tokens(chat_model):
    model = library.Model(chat_model)
    assert model.tokenize("é\0<|end|>", add_specials=False) == [0xC3, 0xA9, 0, 259]
    assert model.tokenize("<s>", add_specials=False, plain_text=True) == list(b"<s>")
    assert model.detokenize([0xC3, 0xA9, 0, 259, 0xC3]) == "é\0<|end|>\ufffd"
    assert model.tokenize("", add_specials=False) == []
    with pytest.raises(library.Error, match="outside the vocabulary"):
        model.detokenize([260])


def test_stops_and_constraints(chat_model):
    sequence = library.Model(chat_model).sequence()
    whole = sequence.generate("Hi", max_tokens=60, **LETTERS).text
    stopped = sequence.generate("Hi", max_tokens=60, stop=whole[20:24], **LETTERS)
    assert (stopped.text, stopped.finish) == (whole[: whole.index(whole[20:24])], "stop")
    assert json.loads(sequence.chat(HI, json_schema={"enum": [[1], "two"]}).text) in ([1], "two")
    assert sequence.chat(HI, grammar='root ::= "yes" | "no"').text in ("yes", "no")
    digits = sequence.generate("Hi", regex=r"\d{5}")
    assert (len(digits.text), digits.text.isdigit(), digits.finish) == (5, True, "end")
    with pytest.raises(library.Error, match="both constrain") as error:
        sequence.chat(HI, regex="a", grammar='root ::= "a"')
    assert error.value.code == "argument"
    with pytest.raises(TypeError, match="temprature"):
        sequence.chat(HI, temprature=1)


def test_streams_can_be_cancelled_in_every_way(chat_model):
    sequence = library.Model(chat_model, draft="none").sequence()
    expected = sequence.chat(HI, max_tokens=30, **LETTERS).text
    assert "".join(sequence.stream(HI, max_tokens=30, **LETTERS)) == expected
    endless = sequence.stream(HI, **LETTERS)
    assert next(endless) == expected[0]
    with pytest.raises(library.Error, match="in another call"):
        sequence.save()
    endless.close()

    reply = sequence.chat(HI, on_event=lambda event: event.kind != "text", **LETTERS)
    assert (reply.text, reply.finish) == (expected[0], "cancelled")
    started = threading.Event()
    threading.Thread(target=lambda: started.wait() and sequence.cancel()).start()
    assert sequence.chat(HI, on_event=lambda _: started.set(), **LETTERS).finish == "cancelled"
    with pytest.raises(ZeroDivisionError):
        sequence.chat(HI, on_event=lambda _: 1 / 0, **LETTERS)
    assert sequence.chat(HI, max_tokens=30, **LETTERS).text == expected


def test_a_prompt_of_embeddings_is_continued_as_its_tokens_are(chat_model):
    model = library.Model(chat_model, chunk=4)
    tokens = model.tokenize("A longer prompt")
    rows = read_safetensors(chat_model / "model.safetensors")["model.embed_tokens.weight"][tokens]
    expected = model.sequence().generate(tokens, max_tokens=30, **LETTERS)
    assert model.sequence().generate(embeddings=rows, max_tokens=30, **LETTERS) == expected
    assert model.sequence().evaluate(embeddings=rows, rows="all") == model.sequence().evaluate(tokens, rows="all")


def test_embeddings_and_ranks_are_the_commands(quern, chat_model):
    model = library.Model(chat_model, sequences=4)
    texts = [f"Text {'x' * i}" for i in range(7)]
    expected = [json.loads(line) for line in quern("embed", chat_model, *texts).splitlines()]
    assert np.array_equal(np.float32(model.embed(texts)), np.float32(expected))
    scores = list(map(float, quern("embed", chat_model, *texts, "--query", "Which?").split()))
    assert np.array_equal(np.float32(model.rank("Which?", texts)), np.float32(scores))
    [features] = model.sequence().evaluate(model.tokenize(texts[0]), output="features")
    assert len(features) == 32 and all(map(math.isfinite, features))


def test_images_go_with_their_messages(quern, vision_model, tiny):
    model = library.Model(vision_model)
    file = tiny / "mllama/image0.png"
    reply = model.sequence().chat(
        [library.Message("user", "Hi", [model.decode_image(file.read_bytes())])], max_tokens=12, temperature=0
    )
    assert reply.text.rstrip("\n") == quern("run", vision_model, "Hi", "--image", file, "-n", 12, "--temp", 0).rstrip(
        "\n"
    )


def test_loading_reports_and_prints_nothing(chat_model, capfd):
    seen = []
    model = library.Model(chat_model, quant="Q8_0", on_progress=lambda *report: seen.append(report))
    assert seen[-1] == ("loading", model.info.weight_bytes, model.info.weight_bytes)
    for options, code in [({"on_progress": lambda *_: False}, "cancelled"), ({"quant": "Q9"}, "argument")]:
        with pytest.raises(library.Error) as error:
            library.Model(chat_model, **options)
        assert error.value.code == code
    assert capfd.readouterr() == ("", "")
