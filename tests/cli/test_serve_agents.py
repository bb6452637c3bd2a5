"""Tools, forms and reasoning over HTTP. The model is random, so any order in its replies is the server's."""

import json
import re

import jsonschema
import pytest
from conftest import TEMPLATE, with_chat_settings
from schemas import varied_schemas
from serving import user

CHAT = "/v1/chat/completions"
PAINT = {
    "type": "object",
    "properties": {
        "colour": {"enum": ["red", "grün"]},
        "coats": {"type": "integer", "minimum": 1, "maximum": 40, "multipleOf": 4},
    },
    "required": ["colour", "coats"],
    "additionalProperties": False,
}
FUNCTIONS = [{"name": "paint", "description": "Paints.", "parameters": PAINT}, {"name": "rest"}]
TOOLS = [{"type": "function", "function": function} for function in FUNCTIONS]
OPENING = '<tool_call>\n{"name": "paint", "arguments": '
THINKING = TEMPLATE.replace(
    "<|bot|>{% endif %}", "<|bot|><think>{{ '</think>' if enable_thinking is false }}{% endif %}"
)
ENDS_SOON = {"259": 30}  # the end token


class Api:
    """One protocol's request, and its reply as (reasoning, text, calls, finish reason)."""

    def __init__(self, server, streams):
        self.server, self.streams = server, streams

    def send(self, path, body):
        reply = self.server.request(path, body | {"stream": self.streams})
        assert reply.status == 200, reply.text
        return reply.events if self.streams else reply.json

    def openai(self, messages, tools=False, choice=None, schema=None, **more):
        body = {"messages": messages, "tools": TOOLS if tools else None, **more}
        if choice:
            body["tool_choice"] = {"type": "function", "function": {"name": choice}}
        if schema:
            body["response_format"] = {"type": "json_schema", "json_schema": {"name": "s", "schema": schema}}
        found = self.send(CHAT, body)
        choices = [event["choices"][0] for event in found] if self.streams else found["choices"]
        parts = [choice.get("delta", choice.get("message")) for choice in choices]
        calls = []
        for call in (call for part in parts for call in part.get("tool_calls", [])):
            if "id" in call:
                calls.append([call["function"]["name"], ""])
            calls[call.get("index", -1)][1] += call["function"]["arguments"]
        reasoning, text = ("".join(part.get(key) or "" for part in parts) for key in ("reasoning_content", "content"))
        return reasoning, text, calls, choices[-1]["finish_reason"]

    def responses(self, messages, tools=False, choice=None, schema=None, max_tokens=None, **more):
        body = {"input": messages, "max_output_tokens": max_tokens, **more}
        body["tools"] = [{"type": "function", **function} for function in FUNCTIONS] if tools else None
        body["tool_choice"] = choice and {"type": "function", "name": choice}
        body["text"] = schema and {"format": {"type": "json_schema", "name": "s", "schema": schema}}
        found = self.send("/v1/responses", body)
        response = found[-1]["response"] if self.streams else found
        texts = [
            item["arguments"] if "arguments" in item else item["content"][0]["text"] for item in response["output"]
        ]
        for index, text in enumerate(texts if self.streams else []):
            assert "".join(event.get("delta", "") for event in found if event.get("output_index") == index) == text
        items = list(zip(response["output"], texts, strict=True))
        reasoning, text = (
            "".join(text for item, text in items if item["type"] == kind) for kind in ("reasoning", "message")
        )
        return reasoning, text, [[item["name"], text] for item, text in items if "name" in item], response["status"]

    def anthropic(self, messages, tools=False, choice=None, schema=None, max_tokens=900, **more):
        body = {"messages": messages, "max_tokens": max_tokens, **more}
        body["tools"] = (
            [
                {"name": f["name"], "input_schema": f.get("parameters", {"type": "object", "properties": {}})}
                for f in FUNCTIONS
            ]
            if tools
            else None
        )
        body["tool_choice"] = choice and {"type": "tool", "name": choice}
        body["output_config"] = schema and {"format": {"type": "json_schema", "schema": schema}}
        found = self.send("/v1/messages", body)
        if self.streams:
            blocks = [event["content_block"] for event in found if event["type"] == "content_block_start"]
            assert [event["index"] for event in found if event["type"] == "content_block_stop"] == list(
                range(len(blocks))
            )
            for event in (event for event in found if event["type"] == "content_block_delta"):
                [key] = event["delta"].keys() - {"type"}
                blocks[event["index"]][key] = blocks[event["index"]].get(key, "") + event["delta"][key]
            found = {"content": blocks, **found[-2]["delta"]}
        reasoning, text = ("".join(block.get(key, "") for block in found["content"]) for key in ("thinking", "text"))
        calls = [
            [b["name"], b.get("partial_json", json.dumps(b["input"]))]
            for b in found["content"]
            if b["type"] == "tool_use"
        ]
        return reasoning, text, calls, found["stop_reason"]

    def ollama(
        self, messages, tools=False, choice=None, schema=None, max_tokens=None, seed=None, logit_bias=None, **more
    ):
        body = {"messages": messages, "tools": TOOLS if tools else None, "format": schema, **more}
        body["tool_choice"] = choice and {"type": "function", "function": {"name": choice}}
        found = self.send(
            "/api/chat", body | {"options": {"num_predict": max_tokens, "seed": seed, "logit_bias": logit_bias}}
        )
        parts = found if self.streams else [found]
        reasoning, text = ("".join(part["message"].get(key, "") for part in parts) for key in ("thinking", "content"))
        calls = [call["function"] for part in parts for call in part["message"].get("tool_calls", [])]
        return (
            reasoning,
            text,
            [[call["name"], json.dumps(call["arguments"])] for call in calls],
            parts[-1]["done_reason"],
        )


# For a call, an ordinary end, and a limit.
REASONS = {
    "openai": ("tool_calls", "stop", "length"),
    "responses": ("completed", "completed", "incomplete"),
    "anthropic": ("tool_use", "end_turn", "max_tokens"),
    "ollama": ("stop", "stop", "length"),
}


@pytest.fixture
def server(serve, chat_model):
    return serve(chat_model, "--temp", 1.5, "-n", 900)


@pytest.fixture
def thinker(serve, chat_model):
    return serve(chat_model, "--temp", 1.5, "-n", 900, "--chat-template", THINKING)


def whole_and_streamed(server, api, *arguments, **options):
    """They must agree, but for how a protocol spaces the JSON of a call."""
    whole, streamed = (getattr(Api(server, streams), api)(*arguments, **options) for streams in (False, True))
    for reply in (whole, streamed):
        reply[2][:] = [[name, json.loads(arguments)] for name, arguments in reply[2]]
    assert whole == streamed
    return whole


@pytest.mark.parametrize("api", REASONS)
def test_a_named_tool_is_called_once_with_valid_arguments(server, api):
    for seed in range(4):
        _, text, [[name, arguments]], reason = whole_and_streamed(server, api, [user("go")], True, "paint", seed=seed)
        assert (text, name, reason) == ("", "paint", REASONS[api][0])
        jsonschema.validate(arguments, PAINT)


@pytest.mark.parametrize("api", REASONS)
def test_a_schema_binds_the_answer_and_a_budget_the_reasoning(thinker, api):
    reasoning, text, calls, reason = whole_and_streamed(
        thinker, api, [user("go")], schema=PAINT, seed=1, thinking_budget_tokens=20
    )
    assert 10 < len(reasoning) <= 20 and (calls, reason) == ([], REASONS[api][1])
    jsonschema.validate(json.loads(text), PAINT)


@pytest.mark.parametrize("api", REASONS)
def test_a_call_opens_by_itself_after_reasoning_and_text(thinker, api):
    begun = {"role": "assistant", "content": "Hm.</think>Now. <tool_call>"}
    _, text, calls, reason = whole_and_streamed(thinker, api, [user("go"), begun], True, seed=3, logit_bias=ENDS_SOON)
    assert (text, len(calls), reason) == ("", 1, REASONS[api][0])


@pytest.mark.parametrize("api", REASONS)
def test_a_call_that_is_cut_off_is_not_passed_as_whole(server, api):
    for streams in (False, True):
        _, _, calls, reason = getattr(Api(server, streams), api)(
            [user("go")], True, "paint", seed=1, max_tokens=len(OPENING) + 5
        )
        assert reason == REASONS[api][2]
        # What has been streamed cannot be taken back, and the Responses API marks its item as incomplete.
        assert len(calls) == (api == "responses" or (streams and api != "ollama"))


def test_whatever_is_sampled_hot_fits_its_schema(server):
    # A random model would seldom close anything.
    body = {"messages": [user("go")], "top_k": 0, "top_p": 1, "min_p": 0, "n": 3, "seed": 1}
    body["logit_bias"] = ENDS_SOON | {str(ord(closing)): 4 for closing in '"]}'}
    formats = jsonschema.Draft202012Validator.FORMAT_CHECKER
    finished = 0
    for schema, _ in varied_schemas():
        choices = server(CHAT, body | {"json_schema": schema})["choices"]
        answers = [choice["message"]["content"] for choice in choices if choice["finish_reason"] == "stop"]
        for answer in answers:
            jsonschema.validate(json.loads(answer), schema, format_checker=formats)
        finished += bool(answers)
    assert finished >= 300


def test_required_none_and_parallel_calls(server):
    api = Api(server, False)
    counts = {len(api.openai([user("go")], True, tool_choice="required", seed=seed)[2]) for seed in range(12)}
    assert 0 not in counts and max(counts) > 1
    for seed in range(6):
        assert len(api.openai([user("go")], True, tool_choice="required", parallel_tool_calls=False, seed=seed)[2]) == 1
    only = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [TOOLS[1]]}}
    assert {name for name, _ in api.openai([user("go")], True, tool_choice=only)[2]} == {"rest"}

    almost = [user("go"), {"role": "assistant", "content": "<tool_call"}]
    wants_to = {str(ord(">")): 100}
    assert api.openai(almost, True, logit_bias=wants_to)[2]
    _, text, calls, _ = api.openai(almost, True, tool_choice="none", logit_bias=wants_to, max_tokens=3)
    assert not calls and text[0] != ">"


def test_each_api_switches_reasoning_its_own_way(thinker):
    api = Api(thinker, False)
    go = [user("go")]
    for reply in (
        api.openai(go, reasoning_effort="none", max_tokens=9, seed=1),
        api.openai(go, chat_template_kwargs={"enable_thinking": False}, max_tokens=9, seed=1),
        api.responses(go, reasoning={"effort": "none"}, max_tokens=9, seed=1),
        api.anthropic(go, thinking={"type": "disabled"}, max_tokens=9, seed=1),
        api.ollama(go, think=False, max_tokens=9, seed=1),
    ):
        assert reply[0] == "" and reply[1] != ""
    reasoning, text, _, _ = api.anthropic(go, thinking={"type": "enabled", "budget_tokens": 5}, max_tokens=40, seed=1)
    assert 0 < len(reasoning) <= 5 and text
    usage = thinker(CHAT, {"messages": go, "thinking_budget_tokens": 5, "max_tokens": 40, "ignore_eos": True})["usage"]
    assert usage["completion_tokens_details"]["reasoning_tokens"] == 5 + len("</think>")
    assert "thinking" in thinker("/api/show", {})["capabilities"]


def test_reasoning_is_switched_off_even_if_the_template_has_no_switch(serve, chat_model):
    server = serve(chat_model, "--chat-template", TEMPLATE + "<think>", "--reasoning", "off")
    reasoning, text, _, _ = Api(server, False).openai([user("go")], max_tokens=20, ignore_eos=True)
    assert reasoning == "" and text


def test_a_stop_string_ends_the_answer_but_not_the_reasoning(thinker):
    only_a = {str(ord("a")): 100}
    found = Api(thinker, True).openai([user("go")], stop="aaa", logit_bias=only_a, thinking_budget_tokens=6)
    assert found == ("aaaaaa", "", [], "stop")


def test_markers_may_be_control_tokens(serve, chat_model_of):
    folder = chat_model_of("qwen3")
    config = json.loads((folder / "config.json").read_text())
    call = "[TOOL_CALLS]{{ c.function.name }}[ARGS]{{ c.function.arguments | tojson }}"
    calls = "{% for c in m.tool_calls or [] %}" + call + "{% endfor %}"
    with_chat_settings(folder, config, TEMPLATE.replace("<|end|>", calls + "<|end|>"))
    tokenizer = folder / "tokenizer.json"
    tokenizer.write_text(tokenizer.read_text().replace("<|user|>", "[TOOL_CALLS]"))
    body = {
        "messages": [user("go")],
        "tools": TOOLS,
        "logit_bias": {"257": 100},
        "parallel_tool_calls": False,
        "logprobs": True,
    }
    [choice] = serve(folder, "-c", 2000)(CHAT, body)["choices"]
    assert choice["logprobs"]["content"][0]["id"] == 257 and len(choice["message"]["tool_calls"]) == 1


def test_every_api_gives_the_same_prompt_for_a_round_trip(server):
    arguments = {"colour": "red", "coats": 4}
    call = {"id": "c1", "type": "function", "function": {"name": "paint", "arguments": json.dumps(arguments)}}
    openai = [
        user("go"),
        {"role": "assistant", "content": "So.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "wet"},
    ]
    prompt = server("/apply-template", {"messages": openai, "tools": TOOLS[:1]})["prompt"]
    assert f"So.\n{OPENING}{json.dumps(arguments)}}}\n</tool_call><|end|><|user|><tool_response>\nwet" in prompt
    assert "Paints." in prompt
    tokens = server(CHAT, {"messages": openai, "tools": TOOLS[:1], "max_tokens": 0})["usage"]["prompt_tokens"]

    use = {"type": "tool_use", "id": "c1", "name": "paint", "input": arguments}
    result = {"type": "tool_result", "tool_use_id": "c1", "content": [{"type": "text", "text": "wet"}]}
    body = {
        "messages": [
            user("go"),
            {"role": "assistant", "content": [{"type": "text", "text": "So."}, use]},
            user([result]),
        ],
        "max_tokens": 0,
    }
    body["tools"] = [{"name": "paint", "description": "Paints.", "input_schema": PAINT}]
    assert server("/v1/messages", body)["usage"]["cache_read_input_tokens"] == tokens - 1

    items = [
        user("go"),
        {"role": "assistant", "content": "So."},
        {"type": "function_call", "call_id": "c1", **call["function"]},
    ]
    items.append({"type": "function_call_output", "call_id": "c1", "output": "wet"})
    body = {"input": items, "tools": [{"type": "function", **FUNCTIONS[0]}], "max_output_tokens": 0}
    assert server("/v1/responses", body)["usage"]["input_tokens_details"]["cached_tokens"] == tokens - 1

    openai[1]["tool_calls"] = [{"function": {"name": "paint", "arguments": arguments}}]
    openai[2] = {"role": "tool", "tool_name": "paint", "content": "wet"}
    body = {"messages": openai, "tools": TOOLS[:1], "stream": False, "options": {"num_predict": 0}}
    assert server("/api/chat", body)["prompt_eval_cached_count"] == tokens - 1


def test_a_billing_line_does_not_defeat_the_cache(server):
    def usage(system):
        return server("/v1/messages", {"system": system, "messages": [user("go")], "max_tokens": 1})["usage"]

    rules = {"type": "text", "text": "You are a coding agent. " * 9}
    usage([{"type": "text", "text": "x-anthropic-billing-header: cc_version=2; cch=a1b2c;"}, rules])
    assert (
        usage([{"type": "text", "text": "x-anthropic-billing-header: cc_version=2; cch=99999;"}, rules])["input_tokens"]
        == 1
    )
    assert usage("x-anthropic-billing-header: cch=7;\n" + rules["text"])["input_tokens"] == 1


def test_grammars_and_patterns_on_plain_completions(server):
    for seed in range(5):
        found = server("/completion", {"prompt": "a", "grammar": 'root ::= ("yes" | "nö") [0-9]{2,3}', "seed": seed})
        assert re.fullmatch("(yes|nö)[0-9]{2,3}", found["content"]) and found["stop_type"] == "eos"
        choices = server("/v1/completions", {"prompt": "a", "regex": " [α-ω]{3}", "n": 3, "seed": seed})["choices"]
        assert all(re.fullmatch(" [α-ω]{3}", choice["text"]) for choice in choices)
        body = {"prompt": "a", "raw": seed % 2 == 0, "format": PAINT, "stream": False}
        jsonschema.validate(json.loads(server("/api/generate", body)["response"]), PAINT)


def test_what_cannot_be_enforced_is_refused_with_its_path(server, serve, chat_model):
    odd = {
        "type": "object",
        "properties": {"a": {"type": "array", "unevaluatedItems": False, "contains": {"const": 1}}},
    }
    tool = {"type": "function", "function": {"name": "f", "parameters": odd}}
    for fields, place in [
        ({"tools": [TOOLS[0], tool]}, "tools[1].function.parameters.properties.a."),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"schema": odd}}},
            "response_format.json_schema.schema.properties.a.",
        ),
        ({"tools": [TOOLS[0], TOOLS[0]]}, "tools[1]"),
        ({"tools": [{"type": "web_search"}]}, "tools[0].type"),
        (
            {"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "other"}}},
            "tool_choice.function.name",
        ),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"regex": "a", "json_schema": {}}, "regex"),
    ]:
        reply = server.request(CHAT, {"messages": [user("go")]} | fields)
        assert reply.status == 400 and reply.json["error"]["param"].startswith(place), reply.text
    for fields in ({"grammar": "root ::= missing"}, {"regex": "(?=a)"}, {"regex": "a", "ignore_eos": True}):
        assert server.request(CHAT, {"messages": [user("go")]} | fields).status == 400
    serve(chat_model, "--loose-tools")(CHAT, {"messages": [user("go")], "tools": [tool], "max_tokens": 1})
    tool["function"]["strict"] = False
    server(CHAT, {"messages": [user("go")], "tools": [tool], "max_tokens": 1})


def test_a_request_that_has_no_way_on_ends_alone(server):
    other = server.begin(CHAT, {"messages": [user("go")], "max_tokens": 300, "ignore_eos": True})
    stuck = server.request(CHAT, {"messages": [user("go")], "regex": "ab", "logit_bias": [[ord("b"), False]]})
    assert stuck.status == 400 and "banned" in stuck.text
    assert server.finish(other).json["usage"]["completion_tokens"] == 300
