"""The official clients, against a real model. This is the one file that uses the network and the user's hub cache.

The clients overlook missing and mistyped fields unless they are told not to, so these tell them.
"""

import asyncio
import json
import os
import re
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anthropic
import ollama
import openai
import pydantic
import pytest
from conftest import Quern, skip_unless_in_ci
from serving import Server, user

MODEL = "real"
QUESTION = [user("What is the capital of France?")]
# What transformers generates greedily from either model, end token included.
ANSWER, OUTPUT_TOKENS = "The capital of France is Paris.", 8
KEY = "open sesame"
GPT2_TEMPLATE = (
    "{% for m in messages %}{{ {'user': 'Q: ', 'assistant': 'A: '}[m.role] }}{{ m.content }}\n{% endfor %}A:"
)


def smollm2(folder, _):
    return [folder], 37, ANSWER


def gpt2(folder, scratch):
    """Stands in where SmolLM2 cannot be downloaded. It answers questions if a newline ends its turn."""
    for file in folder.iterdir():
        if file.name != "generation_config.json":
            (scratch / file.name).symlink_to(file)
    (scratch / "generation_config.json").write_text('{"eos_token_id": 198}')
    return [scratch, "--chat-template", GPT2_TEMPLATE], 12, " " + ANSWER


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    quern = Quern(tmp_path_factory.mktemp("home"))
    quern.environment = dict(os.environ)
    for name, prepare in [("HuggingFaceTB/SmolLM2-135M-Instruct", smollm2), ("openai-community/gpt2", gpt2)]:
        if found := re.match(r"path\s+(.*)", quern.run("show", name).stdout.decode()):
            arguments, prompt_tokens, answer = prepare(Path(found[1]), tmp_path_factory.mktemp("model"))
            break
        warnings.warn(f"{name} cannot be downloaded", stacklevel=1)
    else:
        skip_unless_in_ci("the official clients are NOT TESTED: no real model can be downloaded")
    server = Server(quern, *arguments, "--alias", MODEL, "--temp", 0, "-n", 50, "--api-key", KEY)
    server.prompt_tokens, server.answer = prompt_tokens, answer
    yield server
    server.stop()


def client_ports(server):
    """Of the connections that the server has open."""
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    return {row[2] for row in rows if row[1].endswith(f":{server.port:04X}") and row[3] == "01"}


@pytest.fixture
def one_connection(server):
    """Call it between requests, to check that they all take the same connection."""
    others, seen = client_ports(server), set()

    def check():
        seen.update(now := client_ports(server) - others)
        assert len(now) == len(seen) == 1

    return check


@pytest.fixture
def open_ai(server):
    with openai.OpenAI(
        base_url=server.url + "/v1", api_key=KEY, max_retries=0, _strict_response_validation=True
    ) as client:
        yield client


@pytest.fixture
def claude(server):
    with anthropic.Anthropic(
        base_url=server.url, api_key=KEY, max_retries=0, _strict_response_validation=True
    ) as client:
        yield client


def test_openai_chat(server, open_ai, one_connection):
    assert [model.id for model in open_ai.models.list()] == [open_ai.models.retrieve(MODEL).id] == [MODEL]
    one_connection()
    reply = open_ai.chat.completions.create(model="gpt-4o", messages=QUESTION, logprobs=True, top_logprobs=2)
    [choice] = reply.choices
    assert (choice.message.content, choice.finish_reason) == (server.answer, "stop")
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (server.prompt_tokens, OUTPUT_TOKENS)
    assert "".join(token.top_logprobs[0].token for token in choice.logprobs.content) == server.answer
    one_connection()
    with pytest.raises(openai.BadRequestError) as refusal:
        open_ai.chat.completions.create(model=MODEL, messages=[user("word " * 9000)], stream=True)
    assert refusal.value.code == "context_length_exceeded"
    one_connection()
    history = [*QUESTION, choice.message, user("And of Italy?")]
    assert "capital" in open_ai.chat.completions.create(model=MODEL, messages=history).choices[0].message.content
    one_connection()

    # This client closes a stream's connection at [DONE]. The next test has the one that does not.
    options = {"model": MODEL, "messages": QUESTION, "logprobs": True, "top_logprobs": 2, "n": 2}
    with open_ai.chat.completions.stream(**options, stream_options={"include_usage": True}) as stream:
        streamed = stream.get_final_completion()
    assert [(each.message.content, each.logprobs) for each in streamed.choices] == [
        (server.answer, choice.logprobs)
    ] * 2
    assert streamed.usage.prompt_tokens_details.cached_tokens == server.prompt_tokens - 1


def test_openai_chat_streams_share_a_connection(server, one_connection):
    async def converse():
        async with openai.AsyncOpenAI(base_url=server.url + "/v1", api_key=KEY, max_retries=0) as client:
            for _ in range(2):
                stream = await client.chat.completions.create(model=MODEL, messages=QUESTION, stream=True)
                assert "".join([chunk.choices[0].delta.content or "" async for chunk in stream]) == server.answer
                one_connection()

    asyncio.run(converse())


@pytest.mark.filterwarnings("ignore:deprecated")
def test_openai_completions(open_ai):
    options = {"model": MODEL, "prompt": "One, two, three,", "max_tokens": 3}
    assert open_ai.completions.create(**options, logprobs=1).choices[0].text == " four, five"
    # The protocol leaves nulls in streams and echoes where the client's types allow none.
    lenient = openai.OpenAI(base_url=open_ai.base_url, api_key=KEY)
    chunks = lenient.completions.create(**options, echo=True, logprobs=0, stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == "One, two, three, four, five"
    with pytest.raises(openai.AuthenticationError):
        lenient.with_options(api_key="wrong").completions.create(**options)


def test_openai_responses(server, open_ai, one_connection):
    reply = open_ai.responses.create(model=MODEL, input=QUESTION[0]["content"])
    assert (reply.output_text, reply.status, reply.usage.input_tokens) == (
        server.answer,
        "completed",
        server.prompt_tokens,
    )
    one_connection()
    with open_ai.responses.stream(model=MODEL, input=QUESTION) as stream:
        events = list(stream)
        assert stream.get_final_response().output_text == server.answer
    assert "".join(event.delta for event in events if event.type == "response.output_text.delta") == server.answer
    assert [event.sequence_number for event in events] == list(range(len(events)))
    one_connection()
    history = [*QUESTION, *reply.output, user("And of Italy?")]
    assert "capital" in open_ai.responses.create(model=MODEL, input=history, instructions="Be brief.").output_text
    assert open_ai.responses.input_tokens.count(model=MODEL, input=QUESTION).input_tokens == server.prompt_tokens
    one_connection()


def test_anthropic(server, claude, one_connection):
    options = {"model": "any", "messages": QUESTION, "max_tokens": 50}
    reply = claude.messages.create(**options)
    assert (reply.content[0].text, reply.stop_reason, reply.usage.output_tokens) == (
        server.answer,
        "end_turn",
        OUTPUT_TOKENS,
    )
    one_connection()
    with claude.messages.stream(**options, stop_sequences=[" is P"]) as stream:
        assert "".join(stream.text_stream) == server.answer.removesuffix(" is Paris.")
        streamed = stream.get_final_message()
    assert (streamed.stop_reason, streamed.stop_sequence) == ("stop_sequence", " is P")
    assert (streamed.usage.input_tokens, streamed.usage.cache_read_input_tokens) == (1, server.prompt_tokens - 1)
    one_connection()
    begun = [*QUESTION, {"role": "assistant", "content": server.answer.removesuffix(" France is Paris.")}]
    assert claude.messages.create(**options | {"messages": begun}).content[0].text == " France is Paris."
    assert claude.messages.count_tokens(model="any", messages=QUESTION).input_tokens == server.prompt_tokens
    assert [model.id for model in claude.models.list()] == [claude.models.retrieve(MODEL).id] == [MODEL]
    with pytest.raises(anthropic.BadRequestError, match="max_tokens"):
        claude.messages.create(**options | {"max_tokens": -1})
    one_connection()


def test_ollama(server, one_connection):
    client = ollama.Client(host=server.url, headers={"Authorization": f"Bearer {KEY}"})
    reply = client.chat(MODEL, QUESTION, logprobs=True)
    assert (reply.message.content, reply.done_reason) == (server.answer, "stop")
    assert (reply.prompt_eval_count, reply.eval_count) == (server.prompt_tokens, OUTPUT_TOKENS)
    assert "".join(token.token for token in reply.logprobs) == server.answer
    one_connection()
    parts = list(client.chat(MODEL, QUESTION, stream=True, keep_alive="1h", options={"num_ctx": 2048}))
    assert "".join(part.message.content for part in parts) == server.answer
    assert [part.done for part in parts] == [False] * (len(parts) - 1) + [True]
    one_connection()
    assert client.generate(MODEL, QUESTION[0]["content"]).response == server.answer
    parts = list(client.generate(MODEL, "One, two, three,", raw=True, stream=True, options={"num_predict": 3}))
    assert ("".join(part.response for part in parts), parts[-1].done_reason) == (" four, five", "length")
    assert [model.model for model in client.list().models] == [model.model for model in client.ps().models] == [MODEL]
    assert client.show(MODEL).details.format == "safetensors"
    with pytest.raises(ollama.ResponseError, match="options.top_p"):
        client.chat(MODEL, QUESTION, options={"top_p": 3})
    one_connection()


def test_real_logprobs_are_identical_among_sixteen_others(open_ai):
    def ask(seed, **more):
        messages = [user(f"Tell me about the number {seed}." + " Go on." * seed)]
        options = {"seed": seed, "temperature": 1, "max_tokens": 16, "logprobs": True, "top_logprobs": 3}
        return open_ai.chat.completions.create(model=MODEL, messages=messages, **options, **more).choices

    alone = ask(8, extra_body={"cache_prompt": False})
    with ThreadPoolExecutor(17) as clients:
        together = list(clients.map(lambda seed: ask(seed, extra_body={"cache_prompt": False}), range(17)))
    assert together[8] == ask(8) == alone


CITY = {
    "type": "object",
    "properties": {"city": {"type": "string", "description": "Its name", "maxLength": 20}},
    "required": ["city"],
    "additionalProperties": False,
}
WEATHER = {"name": "get_weather", "description": "Gets the weather in a city"}
RAIN = [user("What is the weather in Paris?")]
FORECAST = "It is snowing in Paris."


@pytest.mark.parametrize("streams", [False, True])
def test_openai_tool_round_trip(open_ai, streams):
    def ask(messages, choice):
        options = {"model": MODEL, "messages": messages, "tool_choice": choice}
        options["tools"] = [{"type": "function", "function": WEATHER | {"parameters": CITY, "strict": True}}]
        if not streams:
            return open_ai.chat.completions.create(**options).choices[0]
        with open_ai.chat.completions.stream(**options) as stream:
            return stream.get_final_completion().choices[0]

    first = ask(RAIN, {"type": "function", "function": {"name": "get_weather"}})
    [call] = first.message.tool_calls
    assert (first.finish_reason, json.loads(call.function.arguments)) == ("tool_calls", {"city": "Paris"})
    result = {"role": "tool", "tool_call_id": call.id, "content": FORECAST}
    assert "snowing" in ask([*RAIN, first.message, result], "auto").message.content


@pytest.mark.parametrize("streams", [False, True])
def test_responses_tool_round_trip(open_ai, streams):
    def ask(items, choice):
        options = {"model": MODEL, "input": items, "tool_choice": choice, "parallel_tool_calls": False}
        options["tools"] = [{"type": "function", "parameters": CITY, "strict": True} | WEATHER]
        if not streams:
            return open_ai.responses.create(**options)
        with open_ai.responses.stream(**options) as stream:
            return stream.until_done().get_final_response()

    [call] = ask(RAIN, "required").output
    assert (call.name, json.loads(call.arguments)) == ("get_weather", {"city": "Paris"})
    result = {"type": "function_call_output", "call_id": call.call_id, "output": FORECAST}
    assert "snowing" in ask([*RAIN, call, result], "auto").output_text


@pytest.mark.parametrize("streams", [False, True])
def test_anthropic_tool_round_trip(claude, streams):
    def ask(messages, choice):
        options = {"model": MODEL, "messages": messages, "max_tokens": 50, "tool_choice": choice}
        options["tools"] = [WEATHER | {"input_schema": CITY}]
        if not streams:
            return claude.messages.create(**options)
        with claude.messages.stream(**options) as stream:
            return stream.get_final_message()

    first = ask(RAIN, {"type": "tool", "name": "get_weather"})
    [call] = first.content
    assert (first.stop_reason, call.input) == ("tool_use", {"city": "Paris"})
    result = user([{"type": "tool_result", "tool_use_id": call.id, "content": FORECAST}])
    second = ask([*RAIN, {"role": "assistant", "content": first.content}, result], {"type": "auto"})
    assert "snowing" in second.content[0].text


@pytest.mark.parametrize("streams", [False, True])
def test_ollama_tool_round_trip(server, streams):
    client = ollama.Client(server.url, headers={"Authorization": f"Bearer {KEY}"})

    def ask(messages):
        found = client.chat(
            MODEL, messages, tools=[{"type": "function", "function": WEATHER | {"parameters": CITY}}], stream=streams
        )
        parts = [part.message for part in (found if streams else [found])]
        return "".join(part.content for part in parts), [call for part in parts for call in part.tool_calls or []]

    def exchange(city, call, forecast):
        return [
            user(f"What is the weather in {city}?"),
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_name": "get_weather", "content": forecast},
        ]

    # This client cannot demand a call, and so small a model makes one only by example.
    history = []
    for city in ("Rome", "Oslo"):
        history += exchange(
            city, {"function": {"name": "get_weather", "arguments": {"city": city}}}, f"It is hot in {city}."
        )
        history.append({"role": "assistant", "content": f"It is hot in {city}."})
    _, [call] = ask(history + RAIN)
    assert (call.function.name, call.function.arguments) == ("get_weather", {"city": "Paris"})
    assert "snowing" in ask(history + exchange("Paris", call, FORECAST))[0]


def test_ollama_describes_a_python_function(server):
    def paint(coats: int | str):
        """Paints."""

    client = ollama.Client(server.url, headers={"Authorization": f"Bearer {KEY}"})
    assert client.chat(MODEL, RAIN, tools=[paint], options={"num_predict": 1}).done_reason == "length"


def test_openai_parses_a_pydantic_model(open_ai):
    class Capital(pydantic.BaseModel):
        name: str = pydantic.Field(pattern="^[A-Z][a-z]{2,9}$")
        districts: int = pydantic.Field(gt=0, le=40, multiple_of=4)

    reply = open_ai.chat.completions.parse(model=MODEL, messages=QUESTION, response_format=Capital)
    assert reply.choices[0].message.parsed.districts % 4 == 0
