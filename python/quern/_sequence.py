import ctypes
import json
import queue
import threading
from array import array
from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypedDict, Unpack

from . import _c
from ._c import library

if TYPE_CHECKING:
    from ._model import Model

Rows = Iterable[Iterable[float]]
Finish = Literal["end", "stop", "max_tokens", "context_full", "cancelled"]
FINISHES: tuple[Finish, ...] = ("end", "stop", "max_tokens", "context_full", "cancelled")
EventKind = Literal["token", "text", "reasoning"]
EVENT_KINDS: tuple[EventKind, ...] = ("token", "text", "reasoning")


class Image:
    """A Model makes it."""

    def __init__(self, make: Callable[..., int | None], *arguments: Any) -> None:
        self._handle = _c.Handle(library.quern_image_free, make, *arguments)


@dataclass(frozen=True)
class Message:
    role: str
    content: str
    images: tuple[Image, ...] | list[Image] = ()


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


def handles_of(images: Iterable[Image]) -> Any:
    return _c.array_of(ctypes.c_void_p, (image._handle._as_parameter_ for image in images))


class Sequence:
    """The tokens that a model has seen, and the state that they left. A Model makes it."""

    def __init__(self, model: "Model", make: Callable[..., int | None], *arguments: Any) -> None:
        self.model = model
        self._handle = _c.Handle(library.quern_sequence_free, make, *arguments)
        self._busy = threading.Lock()

    def __len__(self) -> int:
        return int(library.quern_sequence_length(self._handle))

    def fork(self) -> "Sequence":
        return Sequence(self.model, self._alone(library.quern_sequence_fork))

    def save(self) -> bytes:
        return _c.take(self._alone(library.quern_sequence_save))

    def truncate(self, length: int) -> int:
        """Returns the new length, which may be less."""
        _c.check(self._alone(library.quern_sequence_truncate)(min(length, len(self))))
        return len(self)

    def set_strengths(self, strengths: Iterable[float]) -> None:
        values = array("f", iter(strengths))
        _c.check(self._alone(library.quern_sequence_set_strengths)(_c.pointer_to(values), len(values)))

    def cancel(self) -> None:
        """Ends the call that is under way on another thread."""
        library.quern_sequence_cancel(self._handle)

    def evaluate(
        self,
        tokens: Iterable[int] = (),
        *,
        embeddings: Rows = (),
        images: Iterable[Image] = (),
        output: Literal["logits", "features"] = "logits",
        rows: Literal["none", "last", "all"] = "last",
    ) -> "list[array[float]]":
        """Adds the input to the sequence."""
        kept = list(images)
        given = self._input(tokens, embeddings, kept)
        has_features = ("logits", "features").index(output)
        width = self.model.info.feature_width if has_features else self.model.info.vocabulary
        wanted = ("none", "last", "all").index(rows)
        values = _c.zeros((0, 1, given.count)[wanted] * width)
        call = self._alone(library.quern_evaluate)
        _c.check(call(ctypes.byref(given), wanted and wanted + 2 * has_features, _c.pointer_to(values), len(values)))
        return _c.rows_of(values, width)

    def generate(
        self,
        prompt: str | Iterable[int] = (),
        *,
        embeddings: Rows = (),
        images: Iterable[Image] = (),
        **options: Unpack[ReplyOptions],
    ) -> Reply:
        """Continues a whole prompt. Only what the sequence does not already hold is computed."""
        kept = list(images)
        given = self._input(self.model.tokenize(prompt) if isinstance(prompt, str) else prompt, embeddings, kept)
        return self._reply(library.quern_generate, [ctypes.byref(given)], options)

    def chat(self, messages: Iterable[Message], **options: Unpack[ReplyOptions]) -> Reply:
        """Answers a whole conversation, in the same way."""
        kept = list(messages)
        listed = [_c.Message(_c.text(m.role), _c.text(m.content), handles_of(m.images), len(m.images)) for m in kept]
        return self._reply(library.quern_chat, [_c.array_of(_c.Message, listed), len(listed)], options)

    def stream(self, prompt: str | Iterable[Message], **options: Unpack[ReplyOptions]) -> Generator[str, None, None]:
        """The text that `generate` or `chat` gives, piece by piece. Closing the iterator cancels the rest."""
        items: queue.SimpleQueue[str | BaseException | None] = queue.SimpleQueue()
        listener = options.get("on_event")

        def pass_on(event: Event) -> object:
            if event.kind == "text":
                items.put(event.text)
            return listener and listener(event)

        def work() -> None:
            try:
                options["on_event"] = pass_on
                self.generate(prompt, **options) if isinstance(prompt, str) else self.chat(prompt, **options)
                items.put(None)
            except BaseException as failure:
                items.put(failure)

        worker = threading.Thread(target=work)
        worker.start()
        try:
            while isinstance(item := items.get(), str):
                yield item
            if item:
                raise item
        finally:
            while worker.is_alive():
                self.cancel()
                worker.join(0.05)

    def _alone(self, function: Callable[..., int | None]) -> Callable[..., int | None]:
        """In C, two calls at once on one sequence would be undefined."""

        def call(*arguments: Any) -> int | None:
            if not self._busy.acquire(blocking=False):
                raise _c.Error("the sequence is in another call; wait for that, or use a sequence for each", "argument")
            try:
                return function(self._handle, *arguments)
            finally:
                self._busy.release()

        return call

    def _input(self, tokens: Iterable[int], embeddings: Rows, images: list[Image]) -> _c.Input:
        width = self.model.info.embedding_width
        ids, values = array("i", iter(tokens)), _c.flatten(embeddings, width)
        if ids and values and len(values) != len(ids) * width:
            raise _c.Error("the embeddings are not as many as the tokens; give a row for each", "argument")
        return _c.Input(
            tokens=_c.pointer_to(ids) if ids else None,
            count=len(ids) or len(values) // width,
            embeddings=_c.pointer_to(values) if values else None,
            images=handles_of(images),
            image_count=len(images),
        )

    def _sampling(self, options: ReplyOptions) -> _c.Sampling:
        sampling = _c.Sampling()
        _c.check(library.quern_model_default_sampling(self.model._handle, ctypes.byref(sampling)))
        for name, value in options.items():
            if name not in ReplyOptions.__annotations__:
                raise TypeError(f"there is no option {name!r}")
            if hasattr(sampling, name):
                setattr(sampling, name, value)
        biases = options.get("logit_bias", {})
        sampling.biases, sampling.bias_count = _c.array_of(_c.Bias, biases.items()), len(biases)
        return sampling

    def _reply(self, function: Callable[..., int | None], prompt: list[Any], options: ReplyOptions) -> Reply:
        events: list[Event] = []
        listener = options.get("on_event")

        def take(pointer: Any) -> object:
            plain = pointer.contents
            text = ctypes.string_at(plain.text, plain.length).decode()
            events.append(Event(EVENT_KINDS[plain.kind - 1], plain.token, text))
            return listener and listener(events[-1])

        stop, schema = options.get("stop", ()), options.get("json_schema")
        stops = _c.array_of(ctypes.c_char_p, map(_c.text, [stop] if isinstance(stop, str) else stop))
        reply = _c.Reply()
        with _c.Relay(take) as relay:
            plain = _c.ReplyOptions(
                max_tokens=options.get("max_tokens", 0),
                reasoning=(None, True, False).index(options.get("reasoning")),
                sampling=ctypes.pointer(self._sampling(options)),
                stops=stops,
                stop_count=len(stops),
                json_schema=_c.text(schema if schema is None or isinstance(schema, str) else json.dumps(schema)),
                grammar=_c.text(options.get("grammar")),
                regex=_c.text(options.get("regex")),
                on_event=_c.OnEvent(relay),
            )
            _c.check(self._alone(function)(*prompt, ctypes.byref(plain), ctypes.byref(reply)))
        return Reply(
            "".join(event.text for event in events if event.kind == "text"),
            "".join(event.text for event in events if event.kind == "reasoning"),
            [event.token for event in events if event.kind == "token"],
            FINISHES[reply.finish - 1],
            reply.prompt_tokens,
            reply.cached_tokens,
        )
