"""What each route answers. test_serve_clients.py has the official clients read the same replies."""

import base64
import json

import numpy as np
import pytest
from serving import CHAT, user

HELLO = [user("hello")]
RENDERED = "<s><|user|>hello<|end|><|bot|>"
TOKENS = [256, 257, *b"hello", 259, 258]


@pytest.fixture
def server(serve, chat_model, only):
    return serve(chat_model, *only("abcd"), "--seed", 5, "-n", 12)


def chat_text(server, **fields):
    return server(CHAT, {"messages": HELLO} | fields)["choices"][0]["message"]["content"]


def test_every_api_streamed_or_not_says_what_run_says(server, quern, chat_model, only):
    expected = quern("run", chat_model, "hello", *only("abcd"), "--seed", 5, "-n", 12).rstrip("\n")
    assert len(expected) == 12 and len(set(expected)) > 1
    routes = [
        (
            CHAT,
            {"messages": HELLO},
            lambda r: r["choices"][0]["message"]["content"],
            lambda e: e["choices"][0]["delta"].get("content", ""),
        ),
        ("/v1/completions", {"prompt": TOKENS}, lambda r: r["choices"][0]["text"], lambda e: e["choices"][0]["text"]),
        (
            "/v1/responses",
            {"input": "hello"},
            lambda r: r["output"][0]["content"][0]["text"],
            lambda e: e.get("delta", ""),
        ),
        (
            "/v1/messages",
            {"messages": HELLO, "max_tokens": 12},
            lambda r: r["content"][0]["text"],
            lambda e: e.get("delta", {}).get("text", ""),
        ),
        ("/api/chat", {"messages": HELLO}, *[lambda r: r["message"]["content"]] * 2),
        ("/api/generate", {"prompt": "hello"}, *[lambda r: r["response"]] * 2),
        ("/api/generate", {"prompt": RENDERED[3:], "raw": True}, *[lambda r: r["response"]] * 2),
        ("/completion", {"prompt": RENDERED[3:]}, *[lambda r: r["content"]] * 2),
    ]
    for path, body, whole, piece in routes:
        assert whole(server(path, body | {"stream": False, "model": "any name"})) == expected, path
        assert "".join(map(piece, server.request(path, body | {"stream": True}).events)) == expected, path


def test_each_api_names_why_a_reply_ended(server):
    text = chat_text(server)
    stop = text[5:8]
    kept = text[: text.index(stop)]
    endings = {"limit": {}, "word": {"stop": [stop], "stop_sequences": [stop]}, "eos": {"logit_bias": {"259": 99999}}}
    for name, openai, anthropic, status in [
        ("limit", "length", "max_tokens", "incomplete"),
        ("word", "stop", "stop_sequence", "completed"),
        ("eos", "stop", "end_turn", "completed"),
    ]:
        body = endings[name] | {"messages": HELLO, "max_tokens": 12}
        choice = server(CHAT, body)["choices"][0]
        assert choice["finish_reason"] == openai
        assert choice["message"]["content"] == {"limit": text, "word": kept, "eos": ""}[name]
        message = server("/v1/messages", body)
        assert (message["stop_reason"], message["stop_sequence"]) == (anthropic, stop if name == "word" else None)
        assert server("/v1/responses", endings[name] | {"input": "hello"})["status"] == status
        assert server("/completion", endings[name] | {"prompt": TOKENS})["stop_type"] == name
        ollama = server("/api/chat", {"messages": HELLO, "stream": False, "options": endings[name]})
        assert ollama["done_reason"] == openai


def test_logprobs_and_echo_are_the_logits_normalised(serve, quern, chat_model, tmp_path):
    server = serve(chat_model)
    body = {"prompt": "héllo", "echo": True, "logprobs": 2, "max_tokens": 3, "seed": 1, "temperature": 9}
    body["logit_bias"] = {str(ord("x")): 9000}
    choice = server("/v1/completions", body)["choices"][0]
    ids = [256, *"hélloxxx".encode()]
    quern("logits", chat_model, "--ids", ",".join(map(str, ids)), "-o", tmp_path / "logits.npy")
    logits = np.load(tmp_path / "logits.npy").astype("f8")
    expected = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))

    scores = choice["logprobs"]
    assert choice["text"] == "hélloxxx"
    assert scores["tokens"] == ["<s>", "h", "bytes:\\xc3", "bytes:\\xa9", *"lloxxx"]
    assert scores["text_offset"] == [0, 0, 1, 2, 2, 3, 4, 5, 6, 7]
    assert scores["token_logprobs"][0] is None and scores["top_logprobs"][0] is None
    assert np.allclose(scores["token_logprobs"][1:], expected[range(len(ids) - 1), ids[1:]], atol=1e-5)
    for row, top in zip(expected, scores["top_logprobs"][1:], strict=False):
        assert np.allclose(list(top.values())[:2], np.sort(row)[:-3:-1], atol=1e-5)

    chunks = [event["choices"][0] for event in server.request("/v1/completions", body | {"stream": True}).events]
    assert {name: sum((chunk["logprobs"][name] for chunk in chunks), []) for name in scores} == scores
    only_scored = server("/v1/completions", body | {"max_tokens": 0})["choices"][0]
    assert only_scored["logprobs"]["token_logprobs"] == scores["token_logprobs"][:-3]
    ended = server("/v1/completions", body | {"logit_bias": {"259": 9000}})["choices"][0]
    assert (ended["text"], ended["logprobs"]["tokens"][-2:]) == ("héllo", ["o", "<|end|>"])


def test_seeds_and_lists_of_samplers(server):
    assert chat_text(server, seed=2**64 - 1) == chat_text(server, seed=2**64 - 1)
    assert chat_text(server, seed=-1, max_tokens=60) != chat_text(server, seed=-1, max_tokens=60)
    assert chat_text(server, top_k=1, samplers=["temperature"]) == chat_text(server, top_k=0, top_p=1, min_p=0)
    assert chat_text(server, top_k=1, samplers=["top_k", "temperature"]) == chat_text(server, temperature=0)


def test_choices_are_what_the_next_seeds_give_and_share_their_prompt(server):
    messages = [user("x" * 300)]
    reply = server(CHAT, {"messages": messages, "n": 3, "seed": 7})
    assert server.metric("computed_tokens_total") == 304 + 2 + 3 * 11
    assert reply["usage"] == {
        "prompt_tokens": 304,
        "completion_tokens": 36,
        "total_tokens": 340,
        "prompt_tokens_details": {"cached_tokens": 0},
        "completion_tokens_details": {"reasoning_tokens": 0},
    }
    texts = [choice["message"]["content"] for choice in reply["choices"]]
    assert texts == [chat_text(server, messages=messages, seed=seed) for seed in (7, 8, 9)]
    assert len(set(texts)) == 3
    several = server("/v1/completions", {"prompt": ["a", [1, 2, 3]], "n": 2})
    assert [choice["index"] for choice in several["choices"]] == [0, 1, 2, 3]
    assert several["usage"]["prompt_tokens"] == 5


def test_each_api_reports_cached_tokens(server):
    chat_text(server)
    events = server.request(CHAT, {"messages": HELLO, "stream": True, "stream_options": {"include_usage": True}}).events
    assert (events[-1]["choices"], events[-1]["usage"]["prompt_tokens_details"]) == ([], {"cached_tokens": 8})
    usage = server("/v1/messages", {"messages": HELLO, "max_tokens": 1})["usage"]
    assert (usage["input_tokens"], usage["cache_read_input_tokens"]) == (1, 8)
    assert server("/v1/responses", {"input": "hello"})["usage"]["input_tokens_details"]["cached_tokens"] == 8
    assert server("/completion", {"prompt": TOKENS})["timings"]["cache_n"] == 8
    assert server("/completion", {"prompt": TOKENS, "cache_prompt": False})["timings"]["cache_n"] == 0


def test_tokens_templates_and_counts(server):
    assert server("/apply-template", {"messages": HELLO}) == {"prompt": RENDERED}
    begun = [*HELLO, {"role": "assistant", "content": "Well,"}]
    assert server("/apply-template", {"messages": begun}) == {"prompt": RENDERED + "Well,"}
    parts = [{"role": "developer", "content": [{"type": "text", "text": text} for text in "ab"]}]
    assert server("/apply-template", {"messages": parts})["prompt"] == "<s><|user|>a\nb<|end|><|bot|>"
    assert server("/tokenize", {"content": RENDERED}) == {"tokens": TOKENS}
    assert server("/tokenize", {"content": "<s>", "parse_special": False, "add_special": True})["tokens"] == [
        256,
        *b"<s>",
    ]
    pieces = server("/tokenize", {"content": "aé", "with_pieces": True})["tokens"]
    assert [token["piece"] for token in pieces] == ["a", [0xC3], [0xA9]]
    assert server("/detokenize", {"tokens": TOKENS}) == {"content": RENDERED}
    assert server("/v1/messages/count_tokens", {"messages": HELLO}) == {"input_tokens": 9}
    typed_control = server("/v1/messages/count_tokens", {"messages": [user("<|end|>")]})
    assert typed_control == {"input_tokens": 4 + len("<|end|>")}


def test_template_options_reach_the_template(serve, chat_model):
    server = serve(chat_model, "--chat-template", "{{ enable_thinking }}{{ mood }}{{ messages[0].content }}")
    options = {"enable_thinking": False, "mood": ["calm"]}
    assert (
        server("/apply-template", {"messages": HELLO, "chat_template_kwargs": options})["prompt"]
        == "False['calm']hello"
    )
    think = server("/api/chat", {"messages": HELLO, "think": True, "stream": False, "options": {"num_predict": 1}})
    assert think["prompt_eval_count"] == len("Truehello")
    assert server("/apply-template", {"messages": HELLO, "reasoning_effort": "none"})["prompt"] == "Falsehello"


def test_ollama_context_continues_a_conversation(server):
    first = server("/api/generate", {"prompt": "hello", "stream": False})
    assert first["context"] == [*TOKENS, *first["response"].encode()]
    second = server("/api/generate", {"prompt": "hello", "context": first["context"], "stream": False})
    assert second["context"][: 21 + 8] == first["context"] + TOKENS[1:]


def test_descriptions(server):
    name = "modèle de test"
    assert server("/health") == {"status": "ok"}
    assert [model["id"] for model in server("/v1/models")["data"]] == [name]
    assert server("/v1/models/mod%C3%A8le%20de%20test")["id"] == name
    assert server("/api/tags")["models"][0]["details"]["family"] == "llama"
    assert server("/api/ps")["models"][0]["name"] == name
    assert server("/api/show", {"model": name})["model_info"]["llama.context_length"] == 1_000_000
    props = server("/props")
    assert (props["default_generation_settings"]["n_ctx"], props["bos_token"]) == (1_000_000, "<s>")
    assert props["chat_template"].startswith("{{ bos_token }}")
    assert server.request("/", method="HEAD").status == 200


def test_an_image_means_the_same_in_every_api(serve, quern, vision_model, tiny, only):
    flags = [*only("abcdefgh")[:-2], "--temp", 1, "--seed", 1, "-n", 30]
    server = serve(vision_model, *flags)
    texts = []
    for file in sorted((tiny / "mllama").glob("image[01].png")):
        expected = quern("run", vision_model, "what?", "--image", file, *flags).rstrip("\n")
        data = base64.b64encode(file.read_bytes()).decode()
        url, text = f"data:image/png;base64,{data}", {"type": "text", "text": "what?"}
        assert chat_text(server, messages=[user([{"type": "image_url", "image_url": {"url": url}}, text])]) == expected
        block = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}
        message = server("/v1/messages", {"messages": [user([block, text])], "max_tokens": 30})
        assert message["content"][0]["text"] == expected
        parts = [{"type": "input_image", "image_url": url}, {"type": "input_text", "text": "what?"}]
        assert server("/v1/responses", {"input": [user(parts)]})["output"][0]["content"][0]["text"] == expected
        ollama = server("/api/chat", {"messages": [user("what?") | {"images": [data]}], "stream": False})
        assert ollama["message"]["content"] == expected
        assert server("/api/generate", {"prompt": "what?", "images": [data], "stream": False})["response"] == expected
        prompt = {"prompt_string": "<|user|><__media__>what?<|end|><|bot|>", "multimodal_data": [data]}
        assert server("/completion", {"prompt": prompt})["content"] == expected
        texts.append(expected)
    assert texts[0] != texts[1]


def test_a_request_chooses_its_adapters(serve, chat_model, chat_lora):
    model, adapter = chat_model, chat_lora

    def scores(server, **fields):
        body = {"prompt": "hello there", "max_tokens": 4, "logprobs": 1, "seed": 1}
        return server("/v1/completions", body | fields)["choices"][0]["logprobs"]

    both = serve(model, "--lora", adapter)
    assert both("/lora-adapters") == [{"id": 0, "path": str(adapter), "scale": 1.0}]
    halved = scores(both, lora=[{"id": 0, "scale": 0.5}])
    assert scores(both, lora=[]) == scores(serve(model)) != halved
    assert halved == scores(serve(model, "--lora-scaled", f"{adapter}:0.5")) != scores(both)
    assert both.metric("model_loads_total") == 1
    assert "lora[0].id" in both.request("/completion", {"prompt": "a", "lora": [{"id": 1}]}).text


def test_a_turn_separator_ends_a_turn_but_not_raw_text(serve, world_model):
    server = serve(world_model, "--chat-template", "{{ messages[0].content }}")
    body = {"logit_bias": {"257": 9000}, "max_tokens": 2}
    message = server("/v1/messages", body | {"messages": HELLO})
    assert (message["content"][0]["text"], message["stop_reason"]) == ("", "end_turn")
    assert server("/v1/completions", body | {"prompt": "a"})["choices"][0]["text"] == "\n" * 4


def test_a_model_with_no_template_still_completes(serve, chat_model):
    (chat_model / "tokenizer_config.json").write_text(json.dumps({"bos_token": "<s>"}))
    server = serve(chat_model, "-n", 2)
    reply = server.request(CHAT, {"messages": HELLO})
    assert reply.status == 400 and "--chat-template" in reply.text and "--raw" not in reply.text
    assert server("/api/generate", {"prompt": "abc", "stream": False})["prompt_eval_count"] == 4


def test_output_that_is_not_utf8_is_still_json(server):
    body = {"messages": HELLO, "logit_bias": {"200": 99999}, "logprobs": True, "max_tokens": 3}
    choice = server(CHAT, body)["choices"][0]
    assert choice["message"]["content"] == "\ufffd" * 3
    assert [token["bytes"] for token in choice["logprobs"]["content"]] == [[200]] * 3
