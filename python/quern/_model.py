import os
import threading
import weakref
from array import array
from collections.abc import Callable, Iterable
from ctypes import byref
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from . import _c
from ._c import library
from ._call import Call, call_with_options, drain
from ._messages import Image, Messages, c_messages, c_reasoning
from ._sequence import Sequence
from ._values import (
    Bytes,
    array_of,
    bytes_of,
    c_text,
    c_texts,
    flatten,
    index_of,
    pointer_to,
    rows_of,
    take,
    take_tokens,
    tokens_of,
    zeros,
)

Stage = Literal["downloading", "loading"]
Location = str | os.PathLike[str]


@dataclass(frozen=True)
class Adapter:
    path: Location
    strength: float = 1
    kind: Literal["lora", "control_vector"] = "lora"

    def _described(self) -> _c.Adapter:
        kind = index_of("kind", self.kind, ("lora", "control_vector"))
        return _c.Adapter(path=c_text(self.path), kind=kind, strength=self.strength)


class ModelInfo(NamedTuple):
    weight_bytes: int
    context: int
    vocabulary: int
    embedding_width: int
    feature_width: int
    image_token: int
    adapter_count: int
    can_chat: int
    can_rank: int


class Model(_c.Owner):
    """It stays loaded until it is closed, or nothing refers to it or its sequences. Threads may share it."""

    def __init__(
        self,
        name: Location,
        *,
        threads: int = 0,
        context: int = 0,
        chunk: int = 0,
        sequences: int = 0,
        memory: int = 0,
        device: Literal["auto", "cpu", "cuda"] = "auto",
        kv_type: Literal["f16", "f32", "q8_0", "q4_0"] = "f16",
        quant: str | None = None,
        draft: Location = "auto",
        chat_template: Location | None = None,
        mmproj: Location | None = None,
        adapters: Iterable[Adapter] = (),
        takes_image_state: bool = False,
        on_progress: Callable[[Stage, int, int], object] | None = None,
        cancel: threading.Event | None = None,
    ) -> None:
        """`on_progress` gets the bytes so far and in all. If it returns False, the load is cancelled."""
        call: Call[tuple[int, ...]] = Call(cancel)

        def report(progress: tuple[int, ...]) -> None:
            stage, done, total = progress
            if on_progress and on_progress("downloading" if stage == 1 else "loading", done, total) is False:
                call.cancel()

        listed = [adapter._described() for adapter in adapters]
        options = _c.ModelOptions(
            threads=threads,
            context=context,
            chunk=chunk,
            sequences=sequences,
            memory=memory,
            device=c_text(device),
            kv_type=c_text(kv_type),
            quant=c_text(quant),
            draft=c_text(draft),
            chat_template=c_text(chat_template),
            mmproj=c_text(mmproj),
            adapters=array_of(_c.Adapter, listed),
            adapter_count=len(listed),
            on_progress=_c.OnProgress(lambda _user, *progress: call.hand_over(progress)),
            canceller=call.canceller,
            takes_image_state=takes_image_state,
        )
        free, load = library.quern_model_free, library.quern_model_load
        self._open_handle = drain(call.run(lambda: _c.Handle(free, load, c_text(name), byref(options))), report)
        self._sequences: weakref.WeakSet[Sequence] = weakref.WeakSet()
        info = _c.ModelInfo()
        _c.check(library.quern_model_describe(self._handle, byref(info)))
        self.info = ModelInfo(*(getattr(info, field) for field in ModelInfo._fields))

    def close(self) -> None:
        """Closes its sequences too."""
        for sequence in list(self._sequences):
            sequence.close()
        super().close()

    def sequence(self) -> Sequence:
        return Sequence(self, library.quern_sequence_new, self._handle)

    def restore(self, saved: Bytes) -> Sequence:
        data = bytes_of(saved)
        return Sequence(self, library.quern_sequence_restore, self._handle, data, len(data))

    def end_tokens(self) -> list[int]:
        return take_tokens(library.quern_model_end_tokens, self._handle)

    def tokenize(self, text: str, *, add_specials: bool = True, plain_text: bool = False) -> list[int]:
        data, flags = text.encode(errors="surrogateescape"), add_specials + 2 * plain_text
        return take_tokens(library.quern_tokenize, self._handle, data, len(data), flags)

    def detokenize(self, tokens: Iterable[int]) -> str:
        ids = tokens_of(tokens)
        return take(library.quern_detokenize, self._handle, pointer_to(ids), len(ids)).decode()

    def token_bytes(self, token: int) -> bytes:
        return take(library.quern_token_bytes, self._handle, *tokens_of([token]))

    def chat_prompt(self, messages: Messages, *, reasoning: bool | None = None) -> list[int]:
        """The tokens that `Sequence.chat` would go on from."""
        listed, options = c_messages(messages), _c.ReplyOptions(reasoning=c_reasoning(reasoning))
        return take_tokens(library.quern_chat_prompt, self._handle, listed, len(listed), byref(options))

    def embed(self, texts: str | Iterable[str], *, cancel: threading.Event | None = None) -> "list[array[float]]":
        listed = c_texts(texts)
        values = zeros(len(listed) * self.info.feature_width)
        call_with_options(
            lambda options: library.quern_embed(self._handle, listed, len(listed), options, pointer_to(values)), cancel
        )
        return rows_of(values, self.info.feature_width)

    def rank(self, query: str, documents: str | Iterable[str], *, cancel: threading.Event | None = None) -> list[float]:
        listed = c_texts(documents)
        scores = zeros(len(listed))
        call_with_options(
            lambda options: library.quern_rank(
                self._handle, c_text(query), listed, len(listed), options, pointer_to(scores)
            ),
            cancel,
        )
        return scores.tolist()

    def decode_image(self, file: Location | Bytes) -> Image:
        """From a JPEG, PNG or WebP file, or its bytes."""
        data = Path(file).read_bytes() if isinstance(file, str | os.PathLike) else bytes_of(file)
        return Image(library.quern_image_decode, self._handle, data, len(data))

    def image_from_pixels(self, rgb: Bytes, width: int, height: int) -> Image:
        data = bytes_of(rgb)
        if len(data) != 3 * width * height:
            raise _c.Error(f"there are {len(data)} bytes for {width} by {height} pixels; give 3 for each", "argument")
        return Image(library.quern_image_from_pixels, self._handle, data, width, height)

    def image_from_state(self, rows: Iterable[Iterable[float]]) -> Image:
        values = flatten(rows, self.info.embedding_width)
        count = len(values) // self.info.embedding_width
        return Image(library.quern_image_from_state, self._handle, pointer_to(values), count)
