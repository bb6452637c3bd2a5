"""What the server turns away, and how it says so."""

import base64
import copy
import socket

import pytest
from serving import CHAT, user

HELLO = {"messages": [user("hello")]}


@pytest.fixture
def server(serve, chat_model):
    return serve(chat_model, "-c", 100, "-n", 2)


def message_of(reply):
    error = reply.json["error"]
    return error if isinstance(error, str) else error["message"]


def test_a_wrong_type_or_range_is_a_400_that_names_the_field(server):
    for path, body, field in [
        (CHAT, {}, "messages"),
        (CHAT, {"messages": []}, "messages"),
        (CHAT, {"messages": [user(5)]}, "messages[0].content"),
        (CHAT, {"messages": [{"role": "king", "content": ""}]}, "messages[0].role"),
        (CHAT, {"messages": [user([{"type": "input_audio"}])]}, "messages[0].content[0].type"),
        (CHAT, HELLO | {"temperature": "hot"}, "temperature"),
        (CHAT, HELLO | {"temperature": -1}, "temperature"),
        (CHAT, HELLO | {"top_p": 1.5}, "top_p"),
        (CHAT, HELLO | {"n": 0}, "n"),
        (CHAT, HELLO | {"max_tokens": 1.5}, "max_tokens"),
        (CHAT, HELLO | {"max_completion_tokens": 2**40}, "max_completion_tokens"),
        (CHAT, HELLO | {"seed": "1"}, "seed"),
        (CHAT, HELLO | {"stop": [1]}, "stop[0]"),
        (CHAT, HELLO | {"stop": ["a"] * 65}, "stop"),
        (CHAT, HELLO | {"stream": "yes"}, "stream"),
        (CHAT, HELLO | {"top_logprobs": 2}, "top_logprobs"),
        (CHAT, HELLO | {"logit_bias": {"260": 1}}, "logit_bias['260']"),
        (CHAT, HELLO | {"tools": [{"type": "function"}]}, "tools[0].name"),
        (CHAT, HELLO | {"response_format": {"type": "yaml"}}, "response_format.type"),
        (CHAT, HELLO | {"chat_template_kwargs": {"messages": []}}, "chat_template_kwargs['messages']"),
        ("/v1/completions", {"prompt": [1, 260]}, "prompt[1]"),
        ("/v1/responses", {"input": "a", "previous_response_id": "resp_1"}, "previous_response_id"),
        ("/v1/messages", HELLO, "max_tokens"),
        ("/v1/messages", HELLO | {"max_tokens": 1, "thinking": {"type": "deep"}}, "thinking.type"),
        ("/v1/messages", HELLO | {"max_tokens": 1, "mcp_servers": [{}]}, "mcp_servers"),
        (CHAT, {"messages": [{"role": "assistant", "function_call": {"name": "f"}}]}, "messages[0].function_call"),
        ("/completion", {"prompt": "a", "min_keep": 5}, "min_keep"),
        ("/api/generate", {"keep_alive": "0s"}, "keep_alive"),
        ("/api/chat", HELLO | {"options": {"top_k": "many"}}, "options.top_k"),
        ("/api/chat", HELLO | {"options": {"mirostat": 2}}, "options.mirostat"),
        ("/api/generate", {"prompt": "a", "format": "yaml"}, "format"),
        ("/completion", {"prompt": "a", "grammar": 5}, "grammar"),
        ("/detokenize", {"tokens": [-1]}, "tokens[0]"),
    ]:
        reply = server.request(path, body)
        assert reply.status == 400 and message_of(reply).startswith(field + " "), (path, body, reply.text)
    assert server.request(CHAT, HELLO | {"top_p": 2}).json["error"]["param"] == "top_p"


def test_settings_that_ask_for_nothing_are_accepted(server):
    neutral = {"tools": [], "response_format": {"type": "text"}, "mirostat": 0, "typical_p": 1.0, "grammar": ""}
    server(CHAT, HELLO | neutral | {"stop": None, "max_tokens": 2.0, "top_k": -1, "seed": -1, "user": "me"})


def places_in(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places_in(value[key], (*path, key))


def test_no_value_in_any_field_gives_a_500(serve, vision_model, tiny):
    server = serve(vision_model, "-c", 600, "-n", 1)
    image = base64.b64encode((tiny / "mllama/image0.png").read_bytes()).decode()
    settings = {"seed": 1, "stop": ["x"], "top_k": 3, "logit_bias": [[1, 1]], "lora": [], "repeat_last_n": 3}
    settings |= {"temperature": 1, "repeat_penalty": 1.1, "response_format": {"type": "text"}}
    common = {"model": "m", "stream": False, "tool_choice": {"type": "auto"}, "chat_template_kwargs": {"a": 1}}
    text = {"type": "text", "text": "a"}
    reply = {"role": "assistant", "content": "b", "reasoning_content": "c", "thinking": "c", "name": "d"}
    begun = {"role": "assistant", "content": "e"}
    schema = {"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"]}
    function = {"name": "f", "description": "d", "parameters": schema, "strict": True}
    call = {"id": "c", "function": {"name": "f", "arguments": "{}"}}
    use = {"type": "tool_use", "id": "c", "name": "f", "input": {}}
    with_tools = [
        (
            CHAT,
            {
                "messages": [
                    {"role": "assistant", "tool_calls": [call]},
                    {"role": "tool", "tool_call_id": "c", "content": "r"},
                ],
                "tools": [{"type": "function", "function": function}],
                "tool_choice": {"type": "function", "function": {"name": "f"}},
                "response_format": {"type": "json_schema", "json_schema": {"schema": schema}},
                "thinking_budget_tokens": 1,
            },
        ),
        (
            "/v1/responses",
            {
                "input": [
                    {"type": "reasoning", "content": [{"text": "t"}]},
                    {"type": "function_call", "call_id": "c", **call["function"]},
                    {"type": "function_call_output", "call_id": "c", "output": "r"},
                ],
                "regex": "a",
            },
        ),
        (
            "/v1/messages",
            {
                "messages": [
                    {"role": "assistant", "content": [use]},
                    user([{"type": "tool_result", "tool_use_id": "c", "content": [text]}]),
                ],
                "tools": [{"name": "f", "input_schema": {}}],
                "max_tokens": 1,
            },
        ),
    ]
    bodies = {
        CHAT: settings
        | {
            "messages": [user([text, {"type": "image_url", "image_url": {"url": image}}]), reply, begun],
            "n": 1,
            "logprobs": True,
            "top_logprobs": 1,
            "stream_options": {"include_usage": True},
        },
        "/v1/completions": {"prompt": [[1, "a"], "b"], "echo": True, "logprobs": 1, "max_tokens": 1},
        "/v1/responses": {
            "input": [user([{"type": "input_text", "text": "a"}])],
            "instructions": "b",
            "include": ["c"],
            "metadata": {},
            "reasoning": {"effort": "low"},
            "text": {"format": {"type": "text"}},
        },
        "/v1/messages": {
            "system": [text],
            "messages": [user([{"type": "image", "source": {"type": "base64", "data": image}}])],
            "max_tokens": 1,
            "thinking": {"type": "enabled"},
        },
        "/api/chat": {
            "messages": [user("a") | {"images": [image]}, reply, begun],
            "think": True,
            "options": {"num_predict": 1},
        },
        "/api/generate": {"prompt": "a", "system": "b", "images": [image], "context": [1], "raw": False},
        "/api/show": {},
        "/completion": {"prompt": {"prompt_string": "<__media__>", "multimodal_data": [image]}, "n_probs": 1},
        "/tokenize": {"content": "a", "with_pieces": True, "parse_special": False},
        "/detokenize": {"tokens": [1]},
    }
    for path, fields in [*bodies.items(), *with_tools]:
        body = common | fields
        server(path, body)
        for *way, last in filter(None, places_in(body)):
            for value in [None, True, 0, -1, 0.5, 260, 2**63, 1e300, "", "\0é", [], [[]], [None], {}, {"type": 1}]:
                changed = place = copy.deepcopy(body)
                for key in way:
                    place = place[key]
                place[last] = value
                answer = server.request(path, changed)
                assert answer.status in (200, 400), (path, changed, answer.text)


def test_each_api_has_its_own_shape_for_an_overlong_prompt(server):
    body = {"messages": [user("x" * 97)], "max_tokens": 1, "prompt": "x" * 100, "stream": True}
    replies = {path: server.request(path, body) for path in (CHAT, "/v1/messages", "/api/chat", "/completion")}
    assert all(reply.status == 400 and "101" in reply.text and "100" in reply.text for reply in replies.values())
    assert replies[CHAT].json["error"]["code"] == "context_length_exceeded"
    assert replies["/v1/messages"].json == {
        "type": "error",
        "error": {"type": "invalid_request_error", "message": "prompt is too long: 101 tokens > 100 maximum"},
    }
    assert isinstance(replies["/api/chat"].json["error"], str)
    assert replies["/completion"].json["error"].items() >= {"code": 400, "n_prompt_tokens": 101, "n_ctx": 100}.items()
    full = server(CHAT, {"messages": [user("x" * 96)], "max_tokens": 50, "ignore_eos": True})
    assert (full["choices"][0]["finish_reason"], full["usage"]["completion_tokens"]) == ("length", 1)


def test_a_failure_in_a_stream_is_its_last_event(server):
    hopeless = {"logit_bias": [[token, False] for token in range(260)], "max_tokens": 1}
    assert "every token is banned" in message_of(server.request(CHAT, HELLO | hopeless))
    streamed = HELLO | hopeless | {"stream": True, "input": "a"}
    assert "banned" in server.request(CHAT, streamed).events[-1]["error"]["message"]
    assert "event: error\n" in server.request("/v1/messages", streamed).text
    assert server.request("/v1/responses", streamed).events[-1]["type"] == "response.failed"


def test_an_image_is_never_fetched_or_read_from_a_path(serve, vision_model, tiny, server):
    def refusal(to, url):
        reply = to.request(CHAT, {"messages": [user([{"type": "image_url", "image_url": {"url": url}}])]})
        assert reply.status == 400 and message_of(reply).startswith("messages[0].content[0].image_url.url ")
        return message_of(reply)

    sighted, file = serve(vision_model), tiny / "mllama/image0.png"
    with socket.create_server(("127.0.0.1", 0)) as own_listener:
        for url in (f"http://127.0.0.1:{own_listener.getsockname()[1]}/a.png", file.as_uri(), str(file)):
            assert "fetches no URL and reads no path" in refusal(sighted, url)
        own_listener.setblocking(False)
        pytest.raises(BlockingIOError, own_listener.accept)
    assert "not an image" in refusal(sighted, "data:image/png;base64,aGVsbG8=")
    assert "no vision tower" in refusal(server, base64.b64encode(file.read_bytes()).decode())


def test_limits_on_bodies(serve, chat_model, server):
    for body, words in [
        (b"", "not valid JSON"),
        (b'{"a": "\xff"}', "not valid JSON"),
        (b"null", "JSON object"),
        (b"[" * 129, "deeper than 128"),
        ({str(key): 0 for key in range(1025)}, "more than 1024 keys"),
        ({"a": [0] * 2_000_000}, "more than 2000000 values"),
    ]:
        reply = server.request("/tokenize", body)
        assert reply.status == 400 and words in reply.text
    small = serve(chat_model, "--max-body", "1000")
    assert small.request("/tokenize", b"{}".ljust(1000)).status == 200
    assert small.request("/tokenize", b"{}".ljust(1001)).status == 413
    assert small.request("/v1/messages", b" " * 5_000_000).json["error"]["type"] == "request_too_large"
    head = b"POST /tokenize HTTP/1.1\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n"
    chunk = b"1f4\r\n" + b" " * 500 + b"\r\n"
    assert small.raw(head + chunk + b"2\r\n{}\r\n0\r\n\r\n").startswith(b"HTTP/1.1 200")
    assert small.raw(head + chunk * 3).startswith(b"HTTP/1.1 413")
    assert small.raw(head + b"1;" + b"a" * 100_000).startswith(b"HTTP/1.1 431")


def test_http_itself(serve, chat_model):
    server = serve(chat_model, "--timeout", 0.5, "-n", 2)
    assert server.raw(b"") == b"", "an idle connection is closed"
    assert server.raw(b"GET /health HTTP/1.1\r\nHo").startswith(b"HTTP/1.1 408")
    assert server.raw(b"POST /tokenize HTTP/1.1\r\nContent-Length: 9\r\n\r\n{").startswith(b"HTTP/1.1 408")
    assert server.raw(b"\x16\x03\x01 not HTTP\r\n\r\n").startswith(b"HTTP/1.1 400")
    assert server.raw(b"POST /tokenize HTTP/1.1\r\nContent-Length: -1\r\n\r\n").startswith(b"HTTP/1.1 400")
    assert server.request("/health", headers={"X": "a" * 40_000}).status == 431
    assert server.raw(b"GET /health HTTP/1.1\r\n\r\n" * 3).count(b"HTTP/1.1 200") == 3
    expecting = b"POST /tokenize HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n{}"
    assert server.raw(expecting).startswith(b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200")
    body = b'{"prompt": "a", "stream": true}'
    old = server.raw(b"POST /v1/completions HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
    assert b"chunked" not in old and old.endswith(b"data: [DONE]\n\n")
    assert (server.request("/nowhere").status, server.request(CHAT).status) == (404, 405)
    assert isinstance(server.request("/api/pull", {}).json["error"], str)


def test_a_foreign_host_or_origin_is_403_unless_allowed(serve, chat_model, server):
    assert server.url.startswith("http://127.0.0.1:")
    allowing = serve(chat_model, "--allow-host", "Mill.example", "--allow-origin", "https://app.example/")

    def statuses(**headers):
        return [each.request("/v1/models", headers=headers).status for each in (server, allowing)]

    for host in ("localhost:1", "LOCALHOST", "[::1]:80", "127.0.0.1"):
        assert statuses(Host=host) == [200, 200]
    for host in ("other.example", "localhost.other.example", "127.0.0.1.other.example", "192.0.2.1", ""):
        assert statuses(Host=host) == [403, 403]
    assert statuses(Host="mill.example:80", Origin="http://mill.example:80") == [403, 200]
    assert statuses(Origin=server.url) == statuses(Origin="http://localhost:3000") == [200, 200]
    for origin in ("null", "http://app.example", "http://localhost.other.example", "http://localhost:1@other.example"):
        assert statuses(Origin=origin) == [403, 403]
    assert statuses(Origin="https://app.example") == [403, 200]

    asked = {"Origin": "https://app.example", "Access-Control-Request-Headers": "authorization"}
    preflight = allowing.request(CHAT, headers=asked, method="OPTIONS")
    assert (preflight.status, preflight.headers["Access-Control-Allow-Origin"]) == (204, "https://app.example")
    assert preflight.headers["Access-Control-Allow-Headers"] == "authorization"
    assert "Access-Control-Allow-Origin" not in server.request(CHAT, headers=asked, method="OPTIONS").headers


@pytest.mark.parametrize("source", ["flag", "file", "variable"])
def test_an_api_key_guards_all_but_health_and_the_page(serve, quern, chat_model, tmp_path, source):
    (tmp_path / "keys").write_bytes(b"\xef\xbb\xbfsecret\r\n\r\nother\r\n")
    flags = {"flag": ["--api-key", "other,secret"], "file": ["--api-key-file", tmp_path / "keys"], "variable": []}
    quern.environment["QUERN_API_KEY"] = "secret" if source == "variable" else "unused"
    server = serve(chat_model, *flags[source])
    for path in ("/v1/models", "/api/tags", "/props", "/metrics", "/nowhere"):
        assert server.request(path).status == 401
    for wrong in ("Bearer secre", "Bearer secrets", "Bearer ", "secret", "Bearer unused"):
        assert server.request("/props", headers={"Authorization": wrong}).status == 401
    for right in ({"Authorization": "Bearer secret"}, {"x-api-key": "secret"}):
        assert server.request("/props", headers=right).status == 200
    assert server.request("/v1/messages", HELLO).json["error"]["type"] == "authentication_error"
    assert server.request("/health").status == server.request("/").status == 200


def test_mistakes_on_the_command_line(quern, chat_model, server):
    assert "--port" in quern.error("serve", chat_model, "--port", server.port)
    assert "--memory" in quern.error("serve", chat_model, "--port", 0, "--memory", "10k")
    assert "--alias" in quern.error("serve", chat_model, chat_model)
    assert "512M" in quern.error("serve", chat_model, "--memory", "lots", status=2)
    assert "--api-key" in quern.error("serve", chat_model, "--api-key", "", status=2)
    assert "MODEL" in quern.error("serve", status=2)
