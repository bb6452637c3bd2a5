"""Text files as editors and shells save them give the clean file's result, or a message that names the cause."""

import base64
import json
import shutil

import pytest
from conftest import TEMPLATE
from serving import CHAT, user

PROSE = "L'été, le meunier\ndéjeune près\n\nde l'écluse.\n" * 3
SEEDED = ["-n", 24, "--seed", 1, "--temp", 2]

READ_ALIKE = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "BOM and CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
}
UTF16 = {
    f"{encoding}{' with a mark' if mark else ''}": lambda text, mark=mark, encoding=encoding: (mark + text).encode(
        encoding
    )
    for encoding in ("utf-16-le", "utf-16-be")
    for mark in ("\ufeff", "")
}


def lines_of(value):
    return json.dumps(value, indent=1, ensure_ascii=False) + "\n"


@pytest.fixture
def place(tmp_path):
    folder = tmp_path / "Mes données (1)"
    folder.mkdir()
    return folder


@pytest.fixture
def check(quern):
    """Runs a command on each form of `text`, which is in `file` or else piped. Gives the clean form's output."""

    def run(text, file, *command):
        def stdin_for(data):
            if file is None:
                return data
            file.write_bytes(data)
            return b""

        expected = quern(*command, stdin=stdin_for(text.encode()))
        for name, form in READ_ALIKE.items():
            assert quern(*command, stdin=stdin_for(form(text))) == expected, name
        for name, form in UTF16.items():
            message = quern.error(*command, stdin=stdin_for(form(text)))
            assert f"{file or 'the input'} is UTF-16; save it as UTF-8" in message, name
        return expected

    return run


@pytest.mark.parametrize("flags", [[], ["--raw"]])
def test_a_piped_prompt(check, quern, chat_model, flags):
    command = ["run", chat_model, *SEEDED, *flags]
    assert check(PROSE, None, *command) == quern(*command, PROSE) != quern(*command, PROSE.replace("\n", "\r\n"))


def test_texts_to_embed(check, quern, chat_model):
    expected = quern("embed", chat_model, "été", "b c")
    assert check("été\nb c\n", None, "embed", chat_model) == expected
    assert quern("embed", chat_model, stdin="été\rb c".encode()) == expected


def test_a_text_to_score(check, chat_model, place):
    check(PROSE, place / "été.txt", "perplexity", chat_model, "-f", place / "été.txt", "-c", 32)


def test_a_text_for_an_importance_matrix(quern, chat_model, place):
    text, output = place / "été.txt", place / "résultat 1.gguf"
    command = ["imatrix", chat_model, "-f", text, "-c", 32, "-o", output]
    matrices = set()
    for form in (str.encode, *READ_ALIKE.values()):
        text.write_bytes(form(PROSE))
        assert quern.run(*command).returncode == 0
        matrices.add(output.read_bytes())
    assert len(matrices) == 1
    text.write_text(PROSE, "utf-16")
    assert "été.txt is UTF-16" in quern.error(*command)


def test_text_in_a_legacy_encoding_is_read_with_a_warning(quern, chat_model, place):
    data, file = f"plain\r\n{PROSE}".encode("cp1252"), place / "été.txt"
    file.write_bytes(data)
    for name, command in [
        ("the input", ["run", chat_model, "-n", 1]),
        ("the input", ["embed", chat_model]),
        (file, ["perplexity", chat_model, "-f", file, "-c", 32]),
    ]:
        result = quern.run(*command, stdin=data)
        assert result.returncode == 0 and result.stdout
        assert result.stderr.decode().startswith(f"quern: line 2 of {name} is not UTF-8")


def test_a_template_and_its_variables(check, quern, chat_model, place):
    file, template = place / "modèle.jinja", "{% for m in messages %}\né: {{ m.content }}\n{% endfor %}\n"
    check(template, file, "run", chat_model, "hi", "--chat-template", file, *SEEDED)
    file.write_text(template)
    assert check(lines_of({"messages": [user("à")]}), None, "template", file) == "é: à\n"


@pytest.mark.parametrize(
    ("flag", "text"),
    [
        ("--json-schema-file", lines_of({"enum": ["été"]})),
        ("--grammar-file", '# a\nroot ::= (\n"\\"" b)\nb ::= "été\\""\n'),
    ],
)
def test_a_constraint(check, chat_model, place, flag, text):
    assert (
        json.loads(check(text, place / "règle", "run", chat_model, "hi", flag, place / "règle", "--temp", 0)) == "été"
    )


@pytest.mark.parametrize("flag", ["--json-schema-file", "--grammar-file", "--chat-template"])
def test_a_constraint_or_template_in_a_legacy_encoding_is_refused(quern, chat_model, place, flag):
    text = {"--json-schema-file": '{"const": "é"}', "--grammar-file": 'root ::= "é"', "--chat-template": "é{{ 1 }}"}
    (place / "règle").write_text(text[flag], "cp1252")
    message = quern.error("run", chat_model, "hi", "-n", 1, flag, place / "règle")
    assert "règle" in message and "UTF-8" in message


FOLDER_FILES = {
    "config.json": None,
    "tokenizer.json": None,
    "tokenizer_config.json": None,
    "generation_config.json": lines_of({"do_sample": True, "top_k": 3}),
    "special_tokens_map.json": lines_of({"bos_token": "<|bot|>"}),
    "chat_template.json": lines_of({"chat_template": "é" + TEMPLATE}),
    "chat_template.jinja": f"é\n{TEMPLATE}\n",
}


@pytest.mark.parametrize("name", FOLDER_FILES)
def test_a_file_of_a_model_folder(check, quern, chat_model, name):
    file, command = chat_model / name, ["run", chat_model, "hi", *SEEDED]
    without = quern(*command)
    text = FOLDER_FILES[name] or lines_of(json.loads(file.read_text()))
    assert (check(text, file, *command) == without) == (FOLDER_FILES[name] is None)


@pytest.mark.parametrize(
    ("case", "name"),
    [
        ("models/llama", "model.safetensors.index.json"),
        ("encoders/bert", "modules.json"),
        ("encoders/bert", "1_Pooling/config.json"),
    ],
)
def test_a_file_that_only_some_folders_have(check, tiny, place, case, name):
    folder = shutil.copytree(tiny.parent / case, place / "modèle")
    check(lines_of(json.loads((folder / name).read_text())), folder / name, "show", folder)


def test_a_preprocessors_config(check, vision_model, tiny):
    text = lines_of(json.loads((tiny / "mllama/preprocessor_config.json").read_text()))
    command = ["run", vision_model, "hi", *SEEDED, "--image", tiny / "mllama/image0.png"]
    check(text, vision_model / "preprocessor_config.json", *command)


def test_a_world_vocabulary(check, world_model):
    file = world_model / "rwkv_vocab_v20230424.txt"
    check(file.read_text(), file, "run", world_model, "hi", *SEEDED)


def test_an_adapters_config(check, quern, chat_model, chat_lora, place):
    file, command = chat_lora.rename(place / "réglé") / "adapter_config.json", ["run", chat_model, "hi", *SEEDED]
    assert check(lines_of(json.loads(file.read_text())), file, *command, "--lora", file.parent) != quern(*command)


def test_api_keys(serve, quern, chat_model, place):
    file = place / "clés"
    for form in READ_ALIKE.values():
        file.write_bytes(form("first\nsecond\n"))
        server = serve(chat_model, "--api-key-file", file)
        replies = [server.request("/props", headers={"X-Api-Key": key}) for key in ("first", "second", "third")]
        assert [reply.status for reply in replies] == [200, 200, 401]
    for form in UTF16.values():
        file.write_bytes(form("first\n"))
        assert "clés is UTF-16" in quern.error("serve", chat_model, "--port", 0, "--api-key-file", file)


def test_a_request_body(serve, chat_model):
    server, text = serve(chat_model), lines_of({"messages": [user("été")], "seed": 1, "max_tokens": 8})
    expected = server(CHAT, text.encode())["choices"]
    for form in READ_ALIKE.values():
        assert server(CHAT, form(text))["choices"] == expected
    for cause, data in [*(("UTF-16", form(text)) for form in UTF16.values()), ("UTF-8", text.encode("cp1252"))]:
        reply = server.request(CHAT, data)
        assert reply.status == 400 and cause in reply.text


def test_an_image_in_wrapped_base64(serve, vision_model, tiny):
    server, image = serve(vision_model), (tiny / "mllama/image0.png").read_bytes()

    def answer(encoded):
        options = {"seed": 1, "num_predict": 8}
        body = {"prompt": "a", "images": [encoded.decode()], "stream": False, "options": options}
        return server("/api/generate", body)["response"]

    assert answer(base64.encodebytes(image).replace(b"\n", b"\r\n")) == answer(base64.b64encode(image))


def test_other_paths_with_spaces_and_accents(quern, vision_model, chat_model, tiny, place):
    plain = tiny / "mllama/image0.png"
    command = ["run", vision_model, "hi", *SEEDED, "--image"]
    assert quern(*command, shutil.copy(plain, place / "l'été, 1.png")) == quern(*command, plain)

    file, stats = place / "modèle 1.gguf", place / "mesurées 1.json"
    assert quern.run("quantize", chat_model, file, "F32").returncode == 0
    assert quern("run", file, "hi", *SEEDED, "--stats", stats) == quern("run", chat_model, "hi", *SEEDED)
    assert json.loads(stats.read_text())["generated_tokens"] > 0
    assert "Mes données (1)/absenté.txt" in quern.error("perplexity", file, "-f", place / "absenté.txt")
