import os
from array import array
from collections.abc import Callable, Iterable
from ctypes import byref, c_char_p
from dataclasses import dataclass
from typing import Literal, NamedTuple

from . import _c
from ._c import library
from ._sequence import Image, Sequence

__all__ = ["Adapter", "Image", "Model", "ModelInfo"]

Location = str | os.PathLike[str]


@dataclass(frozen=True)
class Adapter:
    path: Location
    strength: float = 1
    kind: Literal["lora", "control_vector"] = "lora"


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


class Model:
    """It stays loaded for as long as it, or any of its sequences, is referred to. Threads may share it."""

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
        on_progress: Callable[[Literal["downloading", "loading"], int, int], object] | None = None,
    ) -> None:
        """`on_progress` gets the bytes so far and in all. If it returns False, the load is cancelled."""

        def report(stage: int, done: int, total: int) -> object:
            return on_progress and on_progress("downloading" if stage == 1 else "loading", done, total)

        listed = [_c.Adapter(_c.text(a.path), ("lora", "control_vector").index(a.kind), a.strength) for a in adapters]
        with _c.Relay(report) as relay:
            options = _c.ModelOptions(
                threads=threads,
                context=context,
                chunk=chunk,
                sequences=sequences,
                memory=memory,
                device=_c.text(device),
                kv_type=_c.text(kv_type),
                quant=_c.text(quant),
                draft=_c.text(draft),
                chat_template=_c.text(chat_template),
                mmproj=_c.text(mmproj),
                adapters=_c.array_of(_c.Adapter, listed),
                adapter_count=len(listed),
                on_progress=_c.OnProgress(relay),
                takes_image_state=takes_image_state,
            )
            self._handle = _c.Handle(library.quern_model_free, library.quern_model_load, _c.text(name), byref(options))
        info = _c.ModelInfo()
        _c.check(library.quern_model_describe(self._handle, byref(info)))
        self.info = ModelInfo(*(getattr(info, field) for field in ModelInfo._fields))

    def sequence(self) -> Sequence:
        return Sequence(self, library.quern_sequence_new, self._handle)

    def restore(self, saved: bytes) -> Sequence:
        return Sequence(self, library.quern_sequence_restore, self._handle, saved, len(saved))

    def tokenize(self, text: str, *, add_specials: bool = True, plain_text: bool = False) -> list[int]:
        data, flags = text.encode(errors="surrogateescape"), add_specials + 2 * plain_text
        return array("i", _c.take(library.quern_tokenize, self._handle, data, len(data), flags, item_size=4)).tolist()

    def detokenize(self, tokens: Iterable[int]) -> str:
        ids = array("i", iter(tokens))
        return _c.take(library.quern_detokenize, self._handle, _c.pointer_to(ids), len(ids)).decode()

    def embed(self, texts: str | Iterable[str]) -> "list[array[float]]":
        listed = _c.array_of(c_char_p, map(_c.text, [texts] if isinstance(texts, str) else texts))
        values = _c.zeros(len(listed) * self.info.feature_width)
        _c.check(library.quern_embed(self._handle, listed, len(listed), _c.pointer_to(values)))
        return _c.rows_of(values, self.info.feature_width)

    def rank(self, query: str, documents: Iterable[str]) -> list[float]:
        listed = _c.array_of(c_char_p, map(_c.text, documents))
        scores = _c.zeros(len(listed))
        _c.check(library.quern_rank(self._handle, _c.text(query), listed, len(listed), _c.pointer_to(scores)))
        return scores.tolist()

    def decode_image(self, file: bytes) -> Image:
        """From the bytes of a JPEG, PNG or WebP file."""
        return Image(library.quern_image_decode, self._handle, file, len(file))

    def image_from_pixels(self, rgb: bytes, width: int, height: int) -> Image:
        if len(rgb) != 3 * width * height:
            raise _c.Error(f"there are {len(rgb)} bytes for {width} by {height} pixels; give 3 for each", "argument")
        return Image(library.quern_image_from_pixels, self._handle, rgb, width, height)

    def image_from_state(self, rows: Iterable[Iterable[float]]) -> Image:
        values = _c.flatten(rows, self.info.embedding_width)
        count = len(values) // self.info.embedding_width
        return Image(library.quern_image_from_state, self._handle, _c.pointer_to(values), count)
