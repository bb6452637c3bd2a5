"""Caching, memory, several models and shutting down, as clients see them. tests/scheduler has the finer points."""

import base64
import json
import shutil
import signal

import pytest
from conftest import TEMPLATE
from serving import CHAT, user, wait_until

ENDLESS = {"prompt": "a", "max_tokens": 1_000_000, "ignore_eos": True}
KINDS = ["qwen3", "mistral", "rwkv7", "mllama"]


@pytest.fixture
def model_and_opening(chat_model_of, request, tiny):
    """A model with one kind of state, and a first message for it."""

    def make(kind):
        text = {"type": "text", "text": "Look at this, and tell me all that you see. " * 2}
        if kind != "mllama":
            return chat_model_of(kind), user([text])
        image = base64.b64encode((tiny / "mllama/image0.png").read_bytes()).decode()
        return request.getfixturevalue("vision_model"), user([{"type": "image_url", "image_url": image}, text])

    return make


def cached(reply):
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


@pytest.mark.parametrize("kind", KINDS)
def test_logprobs_are_identical_among_others_from_cache_and_after_a_restart(serve, model_and_opening, tmp_path, kind):
    model, opening = model_and_opening(kind)
    body = {"messages": [opening], "seed": 3, "max_tokens": 40, "ignore_eos": True, "logprobs": True, "top_logprobs": 5}
    alone = serve(model, "-t", 1)(CHAT, body)["choices"]
    assert len(alone[0]["logprobs"]["content"]) == 40

    server = serve(model, "--cache-dir", tmp_path / "cache", "-c", 100_000)
    others = [server.begin("/v1/completions", ENDLESS | {"prompt": f"{i} " * i}) for i in range(16)]
    wait_until(lambda: server.metric("requests_running") == 16)
    among_others = server(CHAT, body)
    assert server.metric("requests_running") == 16
    for connection in others:
        connection.close()
    from_cache = server(CHAT, body)
    server.wait_until_idle()
    server.process.kill()
    server.process.wait()
    moved = shutil.move(model, tmp_path / "moved")
    restarted = serve(moved, "--cache-dir", tmp_path / "cache", "-t", 3)(CHAT, body)

    assert among_others["choices"] == from_cache["choices"] == restarted["choices"] == alone
    assert cached(from_cache) == cached(restarted) == restarted["usage"]["prompt_tokens"] - 1


def test_logprobs_are_identical_after_a_pause(serve, chat_model_of):
    model = chat_model_of("qwen3")
    body = {"prompt": "hello", "seed": 3, "max_tokens": 400, "ignore_eos": True, "logprobs": 2}
    roomy = serve(model)
    tight = serve(model, "--memory", roomy.memory_for(512))
    choices = tight("/v1/completions", body | {"n": 3})["choices"]
    assert tight.metric("pauses_total") >= 2
    for index, choice in enumerate(choices):
        assert choice["logprobs"] == roomy("/v1/completions", body | {"seed": 3 + index})["choices"][0]["logprobs"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("reply_comes_back", [True, False])
def test_turn_ten_computes_only_what_is_new(serve, model_and_opening, only, kind, reply_comes_back):
    model, opening = model_and_opening(kind)
    server = serve(model, "-c", 4000, *only("abcd"), "-n", 90)
    messages, shared = [opening], 0
    for turn in range(10):
        before = server.metric("computed_tokens_total")
        reply = server(CHAT, {"messages": messages})
        usage = reply["usage"]
        assert cached(reply) >= shared
        assert server.metric("computed_tokens_total") - before == usage["total_tokens"] - cached(reply) - 1
        # The last token of each is computed for its logits, or has not been computed at all.
        shared = (usage["total_tokens"] if reply_comes_back else usage["prompt_tokens"]) - 1
        server(CHAT, {"messages": [user(f"Give a title to chat {turn}.")]})
        server(CHAT, {"messages": [*messages, {"role": "assistant", "content": "x"}, user("Sum that up.")]})
        answer = reply["choices"][0]["message"] if reply_comes_back else {"role": "assistant", "content": "other"}
        last_turn, messages = messages, [*messages, answer, user(f"Question {turn}: " + "and then? " * 9)]

    assert cached(server(CHAT, {"messages": last_turn})) == usage["prompt_tokens"] - 1, "regenerated"
    edited = server(CHAT, {"messages": [*last_turn[:-1], user("No.")]})
    assert edited["usage"]["prompt_tokens"] - cached(edited) == len("No.") + 2


@pytest.mark.parametrize("kind", ["mistral", "rwkv7"])
def test_snapshots_fall_where_a_template_rewrites_the_past(serve, chat_model_of, kind):
    """This one's prompt ends in text that later turns leave out, as those of reasoning models do."""
    server = serve(chat_model_of(kind, TEMPLATE + "{{ '<think>' * 20 }}"), "-c", 4000, "-n", 70, "-l", "259-inf")
    system = {"role": "system", "content": "Be brief. " * 5}
    messages = [system, user("a" * 200), {"role": "assistant", "content": "b" * 200}, user("c" * 200)]
    first = server(CHAT, {"messages": messages})
    second = server(CHAT, {"messages": [*messages, {"role": "assistant", "content": "d"}, user("e")]})
    assert cached(second) == first["usage"]["prompt_tokens"] - 140
    assert cached(server(CHAT, {"messages": [system, user("z")]})) == 54
    assert cached(server(CHAT, {"messages": [*messages[:2], {"role": "assistant", "content": "z"}, user("y")]})) >= 255


def test_saved_state_is_tied_to_the_weights_and_the_adapters(serve, chat_model, chat_lora, tmp_path):
    model = chat_model

    def found(*flags):
        server = serve(model, "--cache-dir", tmp_path / "cache", *flags)
        count = cached(server("/v1/completions", {"prompt": "hello", "max_tokens": 1}))
        server.stop()
        return count

    adapter = ["--lora", chat_lora]
    assert [found(), found(), found(*adapter), found(*adapter), found("--kv-type", "f32")] == [0, 5, 0, 5, 0]
    weights = bytearray((model / "model.safetensors").read_bytes())
    weights[-4] ^= 1
    (model / "model.safetensors").write_bytes(weights)
    assert found() == 0
    assert (tmp_path / "cache/state-v1").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("kind", KINDS)
def test_state_that_version_1_saved_still_opens(serve, quern, model_and_opening, tiny, tmp_path, kind):
    """The files are what this very request left in an empty folder. They must never be written again."""
    quern.environment["QUERN_ISA"] = "portable"
    model, opening = model_and_opening(kind)
    body = {"messages": [opening], "seed": 3, "max_tokens": 3, "logprobs": True}
    shutil.copytree(tiny.parent / "saved_state" / kind, tmp_path / "cache")
    restored = serve(model, "--cache-dir", tmp_path / "cache")(CHAT, body)
    assert cached(restored) == restored["usage"]["prompt_tokens"] - 1
    scores = [
        [token["logprob"] for token in reply["choices"][0]["logprobs"]["content"]]
        for reply in (restored, serve(model)(CHAT, body))
    ]
    assert scores[0] == pytest.approx(scores[1], abs=1e-3)  # another compiler or C library may round otherwise


def test_a_full_queue_answers_429_and_a_disconnect_frees_its_place(serve, chat_model):
    server = serve(chat_model, "--parallel", 1, "--queue", 1)
    running = server.begin("/v1/completions", ENDLESS)
    wait_until(lambda: server.metric("requests_running") == 1)
    waiting = server.begin("/v1/completions", {"prompt": "b"})
    wait_until(lambda: server.metric("requests_waiting") == 1)
    refused = server.request("/v1/completions", {"prompt": "c"})
    assert (refused.status, refused.headers["Retry-After"]) == (429, "1")
    assert server.request("/v1/completions", {"prompt": "c", "n": 3}).status == 400
    running.close()
    assert server.finish(waiting).status == 200
    assert server.metric("requests_abandoned_total") == 1


def test_one_request_cannot_take_every_place(serve, chat_model):
    server = serve(chat_model, "--parallel", 8)
    many = server.begin("/v1/completions", ENDLESS | {"n": 20})
    wait_until(lambda: server.metric("requests_running") == 6)
    server("/v1/completions", {"prompt": "b"})
    assert server.metric("requests_waiting") == 14
    many.close()


def test_a_long_prompt_gets_keep_alives_and_a_disconnect_keeps_its_work(serve, chat_model):
    server = serve(chat_model, "--ping-interval", 0.01, "--chunk", 64)
    body = {"messages": [user("x" * 500_000)], "max_tokens": 1, "stream": True}
    for path, sign in [(CHAT, b": keep-alive\n"), ("/v1/messages", b"event: ping\n"), ("/api/chat", b'"done":false')]:
        computed = server.metric("computed_tokens_total")
        connection = server.begin(path, body)
        response = connection.getresponse()
        wait_until(lambda: sign in response.readline())  # noqa: B023
        wait_until(lambda: server.metric("computed_tokens_total") > computed)  # noqa: B023
        response.close()
        connection.close()
        server.wait_until_idle()
    computed = int(server.metric("computed_tokens_total"))
    assert server.metric("generated_tokens_total") == 0
    assert cached(server(CHAT, {"messages": [user("x" * computed)], "max_tokens": 1})) == computed


def test_several_models_load_on_demand_and_unload_when_idle(serve, chat_model_of):
    server = serve(chat_model_of("qwen3"), chat_model_of("rwkv7"), "--alias", "first", "-n", 2)

    def loaded(of):
        return [model["name"] for model in of("/api/ps")["models"]]

    assert ([model["name"] for model in server("/api/tags")["models"]], loaded(server)) == (
        ["first", "rwkv7"],
        ["first"],
    )
    missing = server.request(CHAT, {"model": "third", "messages": [user("a")]})
    assert (missing.status, missing.json["error"]["code"]) == (404, "model_not_found")
    assert server("/api/generate", {"model": "rwkv7", "keep_alive": 0})["done_reason"] == "unload"
    assert loaded(server) == ["first"]
    assert server("/api/generate", {"model": "rwkv7:latest", "stream": False})["done_reason"] == "load"
    assert loaded(server) == ["first", "rwkv7"]
    reloading = {"model": "rwkv7", "prompt": "a", "stream": False, "keep_alive": 0, "options": {"num_ctx": 77}}
    assert server("/api/generate", reloading)["model"] == server("/api/generate", reloading)["model"] == "rwkv7"
    assert server.metric("model_loads_total") == 2

    sleepy = serve(chat_model_of("qwen2"), "--unload-after", 0.05)
    wait_until(lambda: loaded(sleepy) == [])
    sleepy("/completion", {"prompt": "a", "n_predict": 1})
    assert sleepy.metric("model_loads_total") == 2


def test_stats_are_written_at_exit(serve, chat_model, tmp_path):
    server = serve(chat_model, "--stats", tmp_path / "stats.json")
    for _ in range(2):
        server("/v1/completions", ENDLESS | {"prompt": "hello", "max_tokens": 3})
    server.stop()
    stats = json.loads((tmp_path / "stats.json").read_text())
    assert (stats["prompt_tokens"], stats["cached_tokens"], stats["generated_tokens"]) == (12, 5, 6)


def test_sigterm_drains_and_a_second_one_cuts_short(serve, chat_model):
    server = serve(chat_model, "--parallel", 1)
    idle = server.begin("/health")
    idle.getresponse().read()
    first = server.begin("/v1/completions", ENDLESS)
    wait_until(lambda: server.metric("requests_running") == 1)
    second = server.begin("/v1/completions", ENDLESS | {"max_tokens": 50})
    wait_until(lambda: server.metric("requests_waiting") == 1)
    third = server.begin("/v1/completions", ENDLESS)
    wait_until(lambda: server.metric("requests_waiting") == 2)

    server.process.send_signal(signal.SIGTERM)
    assert idle.sock.recv(1) == b""
    pytest.raises(ConnectionRefusedError, server.request, "/health")
    first.close()
    assert server.finish(second).json["usage"]["completion_tokens"] == 50
    assert server.process.poll() is None
    server.process.send_signal(signal.SIGTERM)
    assert server.finish(third).status == 503
    assert server.process.wait() == 0
