"""The installed tree, the examples, and the Python layer. tests/capi has the rest of the C API's tests."""

import gc
import json
import math
import os
import re
import subprocess
import sys
import textwrap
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
    script = "source $argv[1]; complete --do-complete $argv[2] | head -n 1 | cut -f 1"  # looser matches may follow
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
    stream = sequence.stream(HI, max_tokens=30, **LETTERS)
    assert ("".join(stream), stream.reply.finish) == (expected, "max_tokens")
    endless = sequence.stream(HI, **LETTERS)
    assert next(endless) == expected[0]
    for other in (sequence.save, lambda: next(sequence.stream(HI))):
        with pytest.raises(library.Error, match="in another call"):
            other()
    assert "".join(next(endless) for _ in range(9)) == expected[1:10]
    endless.close()
    assert bytes(sequence.tokens()[-9:]).decode() == expected[:9]  # it went no further than it was read
    for _ in sequence.stream(HI, **LETTERS):
        break

    reply = sequence.chat(HI, on_event=lambda event: event.kind != "text", **LETTERS)
    assert (reply.text, reply.finish) == (expected[0], "cancelled")
    cancel = threading.Event()
    reply = sequence.chat(HI, on_event=lambda _: cancel.set(), cancel=cancel, **LETTERS)
    assert (len(reply.tokens), reply.finish) == (1, "cancelled")
    reply = sequence.chat(HI, cancel=cancel, **LETTERS)
    assert (reply.tokens, reply.finish) == ([], "cancelled")
    for call in (lambda: sequence.evaluate([1], cancel=cancel), lambda: sequence.model.embed("a", cancel=cancel)):
        with pytest.raises(library.Error, match="cancelled"):
            call()
    with pytest.raises(ZeroDivisionError):
        sequence.chat(HI, on_event=lambda _: 1 / 0, **LETTERS)
    assert sequence.chat(HI, max_tokens=30, **LETTERS).text == expected


def run_python(script, *arguments):
    environment = os.environ | {"PYTHONPATH": str(ROOT / "python")}
    command = [sys.executable, "-c", textwrap.dedent(script), *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("call", ["sequence.generate([1] * 20_000)", "sequence.evaluate([1] * 20_000)"])
def test_ctrl_c_ends_a_call_and_is_raised(chat_model, call):
    script = f"""
        import os, signal, sys, threading, time, quern
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sequence = quern.Model(sys.argv[1], context=30_000, chunk=1, threads=1).sequence()
        def interrupt():
            while len(sequence) == 0:
                time.sleep(0.001)
            os.kill(os.getpid(), signal.SIGINT)
        threading.Thread(target=interrupt).start()
        try:
            {call}
        except KeyboardInterrupt:
            print(len(sequence.tokens()) < 20_000)
    """
    ended = run_python(script, chat_model)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "True\n", "")


def test_an_open_stream_does_not_hold_up_the_exit(chat_model):
    script = f"""
        import sys, quern
        stream = quern.Model(sys.argv[1]).sequence().stream("Hi", **{LETTERS})
        next(stream)
        sys.exit(3)
    """
    ended = run_python(script, chat_model)
    assert (ended.returncode, ended.stderr) == (3, "")


def test_a_forked_child_is_refused_and_ends_cleanly(chat_model):
    script = f"""
        import os, sys, warnings, quern
        warnings.simplefilter("ignore")  # of forking with threads
        with quern.Model(sys.argv[1], threads=2) as model:
            stream = model.sequence().stream("Hi", **{LETTERS})
            next(stream)
            if os.fork() == 0:
                for call in (model.sequence, lambda: next(stream)):
                    try:
                        call()
                    except quern.Error as error:
                        print("forked" in str(error))
            else:
                print(os.wait()[1], len(next(stream)))
    """
    ended = run_python(script, chat_model)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "True\nTrue\n0 1\n", "")


def test_a_failed_call_holds_no_state(chat_model):
    model = library.Model(chat_model, context=256, sequences=1, chunk=16)
    gc.disable()
    try:
        held = []
        with pytest.raises(library.Error, match="state is full"):
            while True:
                held.append(model.sequence())
                held[-1].evaluate([1] * 64)
        del held[-3:]  # which leaves room for two pages
        try:
            model.sequence().evaluate([1] * 250)
        except library.Error as error:
            assert error.code == "full"
        else:
            raise AssertionError("four pages fitted")
        assert len(model.sequence().evaluate([1] * 128)) == 1
    finally:
        gc.enable()


def test_texts_are_embedded_in_as_much_room_as_there_is(chat_model):
    texts = [letter * 100 for letter in "abcdefgh"]
    model = library.Model(chat_model, context=128, sequences=8)
    expected = model.embed(texts)
    held = []
    with pytest.raises(library.Error, match="state is full"):
        while True:
            held.append(model.sequence())
            held[-1].evaluate([1] * 100)
    del held[-2:]
    assert model.embed(texts) == expected


def test_embedding_is_cancelled_within_a_text(chat_model):
    model = library.Model(chat_model, context=30_000, chunk=1, threads=1)
    cancel = threading.Event()
    threading.Timer(0.02, cancel.set).start()
    with pytest.raises(library.Error, match="cancelled"):
        model.embed("a" * 29_000, cancel=cancel)


def test_the_deepest_template_fits_the_stack_that_the_header_asks_for(chat_model):
    script = """
        import sys, threading, quern
        threading.stack_size(2 << 20)
        endless = "{% macro f(n) %}{{ f(n + 1) }}{% endmacro %}{{ f(0) }}"
        quern.Model(sys.argv[1], chat_template=endless).sequence().chat([quern.Message("user", "Hi")])
    """
    ended = run_python(script, chat_model)
    assert ended.returncode == 1 and re.search(r"Error: .*1,?024", ended.stderr), ended.stderr


def test_a_caller_can_sample_for_itself(quern, chat_model):
    model = library.Model(chat_model)
    tokens, sequence, text = model.chat_prompt([{"role": "user", "content": "Hi"}]), model.sequence(), b""
    variables = json.dumps({"messages": [{"role": "user", "content": "Hi"}], "add_generation_prompt": True})
    assert model.detokenize(tokens) == quern("template", chat_model, stdin=variables.encode())
    assert 259 in model.end_tokens() and model.token_bytes(0xC3) == b"\xc3"
    for _ in range(8):
        [logits] = sequence.evaluate(tokens[len(sequence) :])
        tokens.append(max(b"abc", key=logits.__getitem__))
        text += model.token_bytes(tokens[-1])
    assert text.decode() == model.sequence().chat(HI, max_tokens=8, **LETTERS | {"temperature": 0}).text
    assert model.restore(bytearray(sequence.save())).tokens() == tokens[:-1]


def test_the_assistants_last_message_is_continued(chat_model):
    sequence = library.Model(chat_model).sequence()
    whole = sequence.chat(HI, max_tokens=20, **LETTERS).text
    assert sequence.chat([*HI, library.Message("assistant", whole[:8])], max_tokens=12, **LETTERS).text == whole[8:]


def test_a_templates_text_may_have_a_byte_order_mark(chat_model):
    assert library.Model(chat_model, chat_template="\ufeff{{ messages[0].content }}").chat_prompt(HI) == list(b"Hi")


def test_wrong_values_are_refused_and_not_misread(chat_model):
    with library.Model(chat_model) as model:
        sequence = model.sequence()
        for call, cause in [
            (lambda: library.Model(chat_model, context=2**32 + 64), "out of range"),
            (lambda: library.Model(chat_model, memory=-1), "out of range"),
            (lambda: sequence.chat(HI, max_tokens=2**32 + 2), "out of range"),
            (lambda: sequence.chat(HI, logit_bias={2**32 + 5: 1}), "out of range"),
            (lambda: sequence.chat(HI, top_p=2), "top-p"),
            (lambda: sequence.chat(HI, reasoning="on"), "reasoning"),
            (lambda: sequence.chat([library.Message("usr", "Hi")]), "usr"),
            (lambda: sequence.chat([]), "no messages"),
            (lambda: model.token_bytes(2**40), "out of range"),
        ]:
            with pytest.raises(library.Error, match=cause) as error:
                call()
            assert error.value.code == "argument"
        with pytest.raises(TypeError, match="not bytes"):
            sequence.generate(b"Hello")
        with pytest.raises(TypeError, match="temprature"):
            sequence.stream(HI, temprature=1)
        assert len(sequence.chat(HI, max_tokens=3, stop=None, **LETTERS | {"seed": None}).text) == 3
        stream = sequence.stream(HI, **LETTERS)
        next(stream)
        assert sequence and model.rank("a", "doc") == model.rank("a", ["doc"])
    assert list(stream) == []
    with pytest.raises(library.Error, match="sequence is closed"):
        sequence.save()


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
        [library.Message("user", "Hi", [model.decode_image(file)])], max_tokens=12, temperature=0
    )
    assert reply.text.rstrip("\n") == quern("run", vision_model, "Hi", "--image", file, "-n", 12, "--temp", 0).rstrip(
        "\n"
    )


def test_loading_reports_and_prints_nothing(chat_model, capfd):
    seen = []
    model = library.Model(chat_model, quant="Q8_0", on_progress=lambda *report: seen.append(report))
    assert seen[-1] == ("loading", model.info.weight_bytes, model.info.weight_bytes)
    at_the_end = {"on_progress": lambda _, done, total: done < total}
    for options, code in [(at_the_end, "cancelled"), ({"quant": "Q9"}, "argument")]:
        with pytest.raises(library.Error) as error:
            library.Model(chat_model, **options)
        assert error.value.code == code
    assert capfd.readouterr() == ("", "")
