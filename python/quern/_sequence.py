import threading
import weakref
from array import array
from collections.abc import Callable, Iterable, Mapping
from ctypes import byref
from typing import TYPE_CHECKING, Any, Literal, Unpack

from . import _c
from ._c import library
from ._call import call_with_options
from ._messages import Image, Message, Messages, c_images, c_messages
from ._reply import Reply, ReplyOptions, Stream
from ._values import flatten, index_of, pointer_to, rows_of, take, take_tokens, tokens_of, zeros

if TYPE_CHECKING:
    from ._model import Model

Rows = Iterable[Iterable[float]]


class Sequence(_c.Owner):
    """The tokens that a model has seen, and the state that they left. A Model makes it."""

    def __init__(self, model: "Model", make: Callable[..., int | None], *arguments: Any) -> None:
        self.model = model
        self._open_handle = _c.Handle(library.quern_sequence_free, make, *arguments)
        self._busy = threading.Lock()
        self._streams: weakref.WeakSet[Stream] = weakref.WeakSet()
        model._sequences.add(self)

    def close(self) -> None:
        """Closes its streams too."""
        for stream in list(self._streams):
            stream.close()
        super().close()

    def __len__(self) -> int:
        return int(library.quern_sequence_length(self._handle))

    def __bool__(self) -> bool:
        return True

    def tokens(self) -> list[int]:
        return take_tokens(self._alone(library.quern_sequence_tokens))

    def fork(self) -> "Sequence":
        return Sequence(self.model, self._alone(library.quern_sequence_fork))

    def save(self) -> bytes:
        return take(self._alone(library.quern_sequence_save))

    def truncate(self, length: int) -> int:
        """Returns the new length, which may be less."""
        _c.check(self._alone(library.quern_sequence_truncate)(max(min(length, len(self)), -1)))
        return len(self)

    def set_strengths(self, strengths: Iterable[float]) -> None:
        values = array("f", iter(strengths))
        _c.check(self._alone(library.quern_sequence_set_strengths)(pointer_to(values), len(values)))

    def evaluate(
        self,
        tokens: Iterable[int] = (),
        *,
        embeddings: Rows = (),
        images: Iterable[Image] = (),
        output: Literal["logits", "features"] = "logits",
        rows: Literal["none", "last", "all"] = "last",
        cancel: threading.Event | None = None,
    ) -> "list[array[float]]":
        """Adds the input to the sequence."""
        given = self._input(tokens, embeddings, images)
        has_features = index_of("output", output, ("logits", "features"))
        width = self.model.info.feature_width if has_features else self.model.info.vocabulary
        which_rows = index_of("rows", rows, ("none", "last", "all"))
        wanted = which_rows and which_rows + 2 * has_features
        values = zeros((0, 1, given.count)[which_rows] * width)
        evaluate = self._alone(library.quern_evaluate, byref(given))
        call_with_options(lambda options: evaluate(options, wanted, pointer_to(values), len(values)), cancel)
        return rows_of(values, width)

    def generate(
        self,
        prompt: str | Iterable[int] = (),
        *,
        embeddings: Rows = (),
        images: Iterable[Image] = (),
        **options: Unpack[ReplyOptions],
    ) -> Reply:
        """Continues a whole prompt. Only what the sequence does not already hold is computed."""
        return self._generate(prompt, embeddings, images, options)._read_all()

    def chat(self, messages: Messages, **options: Unpack[ReplyOptions]) -> Reply:
        """Answers a whole conversation, in the same way. If it ends with the assistant's message, that is continued."""
        return self._chat(messages, options)._read_all()

    def stream(self, prompt: str | Iterable[int] | Messages, **options: Unpack[ReplyOptions]) -> Stream:
        """What `chat` gives for messages, or `generate` for anything else."""
        items: Any = prompt if isinstance(prompt, str | bytes) else list(prompt)
        is_chat = all(isinstance(item, Message | Mapping) for item in items) and not isinstance(items, str)
        stream = self._chat(items, options) if is_chat else self._generate(items, (), (), options)
        self._streams.add(stream)
        return stream

    def _generate(
        self, prompt: str | Iterable[int], embeddings: Rows, images: Iterable[Image], options: ReplyOptions
    ) -> Stream:
        given = self._input(self.model.tokenize(prompt) if isinstance(prompt, str) else prompt, embeddings, images)
        return Stream(self.model._handle, self._alone(library.quern_generate, byref(given)), options)

    def _chat(self, messages: Messages, options: ReplyOptions) -> Stream:
        listed = c_messages(messages)
        return Stream(self.model._handle, self._alone(library.quern_chat, listed, len(listed)), options)

    def _alone(self, function: Callable[..., int | None], *first: Any) -> Callable[..., int | None]:
        """In C, two calls at once on one sequence would be undefined."""

        def call(*rest: Any) -> int | None:
            if not self._busy.acquire(blocking=False):
                raise _c.Error("the sequence is in another call; wait for that, or close its stream", "argument")
            try:
                return function(self._handle, *first, *rest)
            finally:
                self._busy.release()

        return call

    def _input(self, tokens: Iterable[int], embeddings: Rows, images: Iterable[Image]) -> _c.Input:
        width = self.model.info.embedding_width
        ids, values, handles = tokens_of(tokens), flatten(embeddings, width), c_images(images)
        if ids and values and len(values) != len(ids) * width:
            raise _c.Error("the embeddings are not as many as the tokens; give a row for each", "argument")
        return _c.Input(
            tokens=pointer_to(ids) if ids else None,
            count=len(ids) or len(values) // width,
            embeddings=pointer_to(values) if values else None,
            images=handles,
            image_count=len(handles),
        )
