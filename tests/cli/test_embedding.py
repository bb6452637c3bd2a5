"""Embedding and ranking, on the command line and in the server, and generation after an encoder."""

import base64
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import ollama
import openai
import pytest
from conftest import ROOT, with_vocabulary
from serving import CHAT, user

TEXTS = ["The mill stood where the river narrows.", "a", "L'été, le meunier déjeune près de l'écluse."]
LIMIT = 280  # the tiny encoders' positions
OPENAI, OLLAMA, RERANK = "/v1/embeddings", "/api/embed", "/v1/rerank"


def with_tokenizer(case, style, folder):
    source = ROOT / "tests" / "data" / "tokenizers" / style
    size = len(json.loads((source / "tokenizer.json").read_text())["model"]["vocab"])
    config = with_vocabulary(ROOT / "tests" / "data" / case, folder, size)
    (folder / "config.json").write_text(json.dumps(config))
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(source / name, folder)
    if (modules := ROOT / "tests" / "data" / case / "modules.json").exists():
        shutil.copy(modules, folder)
        shutil.copytree(modules.with_name("1_Pooling"), folder / "1_Pooling")
    return folder


@pytest.fixture
def embedder(tmp_path):
    return with_tokenizer("encoders/bert", "bert", tmp_path / "embedder")


@pytest.fixture
def ranker(tmp_path):
    return with_tokenizer("encoders/bert_ranker", "bert", tmp_path / "ranker")


@pytest.fixture
def t5(tmp_path):
    return with_tokenizer("models/t5_gated", "t5", tmp_path / "t5")


@pytest.fixture
def embed(quern):
    def lines(*arguments, **options):
        return np.array([json.loads(line) for line in quern("embed", *arguments, **options).splitlines()], "f4")

    return lines


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def vectors_of(reply):
    assert [item["index"] for item in reply["data"]] == list(range(len(reply["data"])))
    return np.array([item["embedding"] for item in reply["data"]], "f4")


def test_an_embedding_pools_the_features_of_the_text_with_its_specials(quern, embed, embedder, tmp_path):
    ids = json.loads(quern("tokenize", embedder, "--bos", stdin=TEXTS[0].encode()))
    quern("logits", embedder, "--ids", ",".join(map(str, ids)), "-o", tmp_path / "features.npy")
    features = np.load(tmp_path / "features.npy")
    for flags, expected in [
        ([], unit(features.mean(0))),
        (["--normalize", "off"], features.mean(0)),
        (["--pooling", "cls"], unit(features[0])),
        (["--pooling", "last"], unit(features[-1])),
        (["--dimensions", 5], unit(features.mean(0)[:5])),
    ]:
        assert np.allclose(embed(embedder, TEXTS[0], *flags), [expected], atol=1e-6), flags


def test_each_line_of_input_is_a_text(embed, embedder):
    texts = [*TEXTS, ""] * 20
    alone = np.concatenate([embed(embedder, text) for text in texts[:4]])
    piped = ("\ufeff" + "".join(text + "\r\n" for text in texts)).encode()
    assert (embed(embedder, stdin=piped) == np.tile(alone, (20, 1))).all()


def test_any_text_within_the_limit_is_taken_whatever_the_batch(quern, embed, embedder, serve):
    longest = "a " * (LIMIT - 2)
    expected = embed(embedder, longest, "-b", 16)
    assert f"limit is {LIMIT}" in quern.error("embed", embedder, "b", longest + "a")
    assert (embed(embedder, longest + "b c", "--truncate") == expected).all()

    server = serve(embedder, "-b", 16)
    assert (vectors_of(server(OPENAI, {"input": longest})) == expected).all()
    assert (np.array(server(OLLAMA, {"input": longest + "b"})["embeddings"], "f4") == expected).all()
    for route, options in [(OPENAI, {}), (OLLAMA, {"truncate": False})]:
        reply = server.request(route, {"input": ["a", longest + "b"]} | options)
        assert reply.status == 400 and "input[1]" in reply.text and str(LIMIT) in reply.text


@pytest.mark.parametrize("kind", ["embedder", "chat_model"])
def test_every_route_gives_what_the_command_does(request, quern, embed, serve, kind):
    model = request.getfixturevalue(kind)
    expected = embed(model, *TEXTS)
    server = serve(model, "--alias", "m", "--parallel", 2)
    ids = [json.loads(quern("tokenize", model, "--bos", stdin=text.encode())) for text in TEXTS]
    for inputs in (TEXTS, ids, TEXTS):
        reply = server(OPENAI, {"input": inputs})
        assert (vectors_of(reply) == expected).all()
        assert reply["usage"]["prompt_tokens"] == sum(map(len, ids))
    packed = server(OPENAI, {"input": ids[0], "encoding_format": "base64"})["data"][0]["embedding"]
    assert (np.frombuffer(base64.b64decode(packed), "<f4") == expected[0]).all()
    old = np.array(server("/api/embeddings", {"prompt": TEXTS[0]})["embedding"], "f4")
    assert (old == embed(model, TEXTS[0], "--normalize", "off")).all()

    with openai.OpenAI(base_url=server.url + "/v1", api_key="none") as client:
        short = [item.embedding for item in client.embeddings.create(model="m", input=TEXTS, dimensions=4).data]
    assert np.allclose(short, unit(expected[:, :4]), atol=1e-6)
    assert (np.array(ollama.Client(server.url).embed("m", TEXTS).embeddings, "f4") == expected).all()


def test_a_decoder_embeds_while_it_generates(embed, serve, chat_model):
    server, chat = serve(chat_model), {"messages": [user(TEXTS[0])], "max_tokens": 200, "seed": 1}
    alone, expected = server(CHAT, chat)["choices"], embed(chat_model, *TEXTS)
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(server, [CHAT, OPENAI] * 4, [chat, {"input": TEXTS}] * 4))
    assert all(reply["choices"] == alone for reply in replies[::2])
    assert all((vectors_of(reply) == expected).all() for reply in replies[1::2])


@pytest.mark.parametrize("kind", ["ranker", "embedder", "chat_model"])
def test_documents_come_back_best_first(request, embed, serve, kind):
    model = request.getfixturevalue(kind)
    scores = embed(model, *TEXTS, "--query", "mill")
    if kind != "ranker":
        assert np.allclose(scores, embed(model, *TEXTS) @ embed(model, "mill")[0], atol=1e-6)
    body = {"query": "mill", "documents": [{"text": TEXTS[0]}, *TEXTS[1:]], "top_n": 2, "return_documents": True}
    results = serve(model)(RERANK, body)["results"]
    best = np.argsort(-scores)[:2]
    assert [(r["index"], np.float32(r["relevance_score"]), r["document"]["text"]) for r in results] == [
        (index, scores[index], TEXTS[index]) for index in best
    ]


def test_bad_requests_name_their_field(serve, embedder):
    server = serve(embedder)
    for route, body, field in [
        (OPENAI, {}, "input"),
        (OPENAI, {"input": []}, "input"),
        (OPENAI, {"input": [[]]}, "input[0]"),
        (OPENAI, {"input": [1, 99999]}, "input[1]"),
        (OPENAI, {"input": ["a", None]}, "input[1]"),
        (OPENAI, {"input": "a", "dimensions": 25}, "dimensions"),
        (OPENAI, {"input": "a", "encoding_format": "int8"}, "encoding_format"),
        (RERANK, {"documents": ["a"]}, "query"),
        (RERANK, {"query": "a", "documents": "a"}, "documents"),
    ]:
        reply = server.request(route, body)
        assert reply.status == 400 and field in reply.json["error"]["message"], body
    assert server(RERANK, {"query": "a", "documents": []})["results"] == []


def test_a_decoder_made_for_embedding_pools_as_its_folder_says(quern, embed, chat_model, embedder):
    expected = embed(chat_model, *TEXTS)
    shutil.copy(embedder / "modules.json", chat_model)
    (chat_model / "1_Pooling").mkdir()
    (chat_model / "1_Pooling" / "config.json").write_text('{"pooling_mode_lasttoken": true}')
    assert (embed(chat_model, *TEXTS) == expected).all()
    shown = quern("show", chat_model)
    assert "by the last token, normalised" in shown and "sampling" not in shown


def test_a_model_is_refused_for_what_it_cannot_do(quern, serve, embedder, ranker, t5):
    assert "quern embed" in quern.error("run", embedder, "hi")
    assert "--query" in quern.error("embed", ranker, "hi")
    assert "encoder" in quern.error("embed", t5, "hi")
    for model, route, body in [
        (embedder, CHAT, {"messages": [user("hi")]}),
        (embedder, "/completion", {"prompt": "hi"}),
        (ranker, OPENAI, {"input": "hi"}),
        (t5, OPENAI, {"input": "hi"}),
    ]:
        reply = serve(model).request(route, body)
        assert reply.status == 400 and "this model" in reply.text, route


def test_a_written_file_embeds_and_ranks_as_its_folder(quern, embed, embedder, ranker, tmp_path):
    for folder, flags in [(embedder, []), (ranker, ["--query", "mill"])]:
        file = tmp_path / f"{folder.name}.gguf"
        assert quern.run("quantize", folder, file, "F32").returncode == 0
        assert np.allclose(embed(file, *TEXTS, *flags), embed(folder, *TEXTS, *flags), atol=1e-5)


def test_a_decoder_answers_what_its_encoder_has_read(quern, serve, t5, tmp_path):
    flags = ["-n", 12, "--temp", 0]
    answers = [quern("run", t5, text, *flags) for text in TEXTS]
    assert len(set(answers)) > 1
    assert quern("run", t5, TEXTS[0], "--raw", *flags) == answers[0]
    assert quern.run("quantize", t5, tmp_path / "t5.gguf", "F32").returncode == 0
    assert quern("run", tmp_path / "t5.gguf", TEXTS[0], *flags) == answers[0]

    server = serve(t5, *flags)
    with ThreadPoolExecutor(3) as pool:
        replies = list(pool.map(lambda text: server(CHAT, {"messages": [user(text)]}), TEXTS * 2))
    assert [reply["choices"][0]["message"]["content"] + "\n" for reply in replies] == answers * 2
    ids = json.loads(quern("tokenize", t5, "--bos", stdin=TEXTS[0].encode()))
    assert replies[0]["usage"]["prompt_tokens"] == len(ids)
    begun = {"messages": [user("a"), {"role": "assistant", "content": "b"}]}
    with_tool = {"messages": [user("a")], "tools": [{"type": "function", "function": {"name": "f"}}]}
    assert [server.request(CHAT, body).status for body in (begun, with_tool)] == [400, 400]


def test_t5s_sentinels_can_be_typed_and_are_shown(quern, t5, tmp_path):
    tokenizer = json.loads((t5 / "tokenizer.json").read_text())
    tokenizer["model"]["vocab"][3][0] = tokenizer["added_tokens"][3]["content"] = "<extra_id_0>"
    (t5 / "tokenizer.json").write_text(json.dumps(tokenizer))
    stats = tmp_path / "stats.json"
    assert quern("run", t5, "<extra_id_0>", "-n", 1, "-l", "3+9000", "--stats", stats) == "<extra_id_0>\n"
    assert json.loads(stats.read_text())["prompt_tokens"] == 2


def test_an_importance_matrix_covers_encoders(quern, embedder, t5, tmp_path):
    (tmp_path / "text").write_text(" ".join(TEXTS * 9))
    for model, names in [(embedder, [b"blk.1.ffn_down"]), (t5, [b"enc.blk.1.ffn_down", b"dec.blk.1.cross_attn_k"])]:
        output = tmp_path / f"{model.name}.imatrix"
        assert quern.run("imatrix", model, "-f", tmp_path / "text", "-c", 32, "-o", output).returncode == 0
        assert all(name in output.read_bytes() for name in names)
