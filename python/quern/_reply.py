"""Generating: the options, the events and the result."""

import ctypes
import json
import threading
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self, TypedDict, cast

from . import _c
from ._c import library
from ._call import Call, drain
from ._messages import c_reasoning
from ._values import array_of, c_text, c_texts

Finish = Literal["end", "stop", "max_tokens", "context_full", "cancelled"]
FINISHES: tuple[Finish, ...] = ("end", "stop", "max_tokens", "context_full", "cancelled")
EventKind = Literal["token", "text", "reasoning"]
EVENT_KINDS: tuple[EventKind, ...] = ("token", "text", "reasoning")


class Event(NamedTuple):
    kind: EventKind
    token: int
    text: str


@dataclass(frozen=True)
class Reply:
    text: str
    reasoning: str
    tokens: list[int]
    finish: Finish
    prompt_tokens: int
    cached_tokens: int


class ReplyOptions(TypedDict, total=False):
    """Sampling defaults to the model's own settings, and a random seed."""

    max_tokens: int
    seed: int
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    repeat_penalty: float
    frequency_penalty: float
    presence_penalty: float
    penalty_window: int
    logit_bias: Mapping[int, float]
    stop: str | Iterable[str]
    json_schema: str | Mapping[str, Any]
    grammar: str
    regex: str
    reasoning: bool
    on_event: Callable[[Event], object]  # if it returns False, the reply is cancelled
    cancel: threading.Event  # so it is once this is set


def c_sampling(model: _c.Handle, options: ReplyOptions) -> _c.Sampling:
    sampling = _c.Sampling()
    _c.check(library.quern_model_default_sampling(model, ctypes.byref(sampling)))
    for name, value in options.items():
        if name not in ReplyOptions.__annotations__:
            raise TypeError(f"there is no option {name!r}")
        if hasattr(sampling, name):
            setattr(sampling, name, value)
    biases = [_c.Bias(token, bias) for token, bias in options.get("logit_bias", {}).items()]
    sampling.biases, sampling.bias_count = array_of(_c.Bias, biases), len(biases)
    return sampling


def c_options(model: _c.Handle, options: ReplyOptions, call: Call[Event]) -> _c.ReplyOptions:
    def hand_over(_user: object, pointer: Any) -> int:
        event = pointer.contents
        text = ctypes.string_at(event.text, event.length).decode(errors="replace")
        return call.hand_over(Event(EVENT_KINDS[event.kind - 1], event.token, text))

    stops, schema = c_texts(options.get("stop", ())), options.get("json_schema")
    return _c.ReplyOptions(
        max_tokens=options.get("max_tokens", 0),
        reasoning=c_reasoning(options.get("reasoning")),
        sampling=ctypes.pointer(c_sampling(model, options)),
        stops=stops,
        stop_count=len(stops),
        json_schema=c_text(schema if schema is None or isinstance(schema, str) else json.dumps(schema)),
        grammar=c_text(options.get("grammar")),
        regex=c_text(options.get("regex")),
        on_event=_c.OnEvent(hand_over),
        canceller=call.canceller,
    )


def pieces_of_reply(
    call: Call[Event],
    function: Callable[..., int | None],
    given: _c.ReplyOptions,
    listener: Callable[[Event], object] | None,
) -> Generator[str, None, Reply]:
    reply = _c.Reply()
    events = []
    with closing(call.run(lambda: _c.check(function(ctypes.byref(given), ctypes.byref(reply))))) as coming:
        for event in coming:
            events.append(event)
            if listener and listener(event) is False:
                call.cancel()
            if event.kind == "text":
                yield event.text
    return Reply(
        "".join(event.text for event in events if event.kind == "text"),
        "".join(event.text for event in events if event.kind == "reasoning"),
        [event.token for event in events if event.kind == "token"],
        FINISHES[reply.finish - 1],
        reply.prompt_tokens,
        reply.cached_tokens,
    )


class Stream:
    """A reply's text, which is generated as it is read. From the first read to its end, it holds its sequence."""

    def __init__(self, model: _c.Handle, function: Callable[..., int | None], options: ReplyOptions) -> None:
        """`function` takes the last two arguments of quern_generate or quern_chat."""
        options = cast(ReplyOptions, {name: value for name, value in options.items() if value is not None})
        self._call: Call[Event] = Call(options.get("cancel"))
        given = c_options(model, options, self._call)
        self._pieces = pieces_of_reply(self._call, function, given, options.get("on_event"))
        self.reply: Reply | None = None  # once it has ended

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        try:
            return next(self._pieces)
        except StopIteration as end:
            self.reply = self.reply or end.value
            raise

    def close(self) -> None:
        """Cancels the rest. Any thread may call it."""
        self._call.cancel()
        with suppress(ValueError):  # it is being read, and will now end by itself
            self._pieces.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def _read_all(self) -> Reply:
        return drain(self._pieces)
