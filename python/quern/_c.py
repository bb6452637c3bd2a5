"""quern.h, for ctypes."""

import ctypes
import os
import weakref
from array import array
from collections.abc import Callable, Iterable
from ctypes import POINTER, c_char_p, c_float, c_int32, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any, Literal

ErrorCode = Literal["failed", "argument", "too_long", "cancelled", "memory", "internal"]
CODES: tuple[ErrorCode, ...] = ("failed", "argument", "too_long", "cancelled", "memory", "internal")


class Error(Exception):
    """Its message gives the cause and the remedy."""

    def __init__(self, message: str, code: ErrorCode = "failed") -> None:
        super().__init__(message)
        self.code = code


def fields(*groups: tuple[Any, str]) -> list[tuple[str, Any]]:
    return [(name, kind) for kind, names in groups for name in names.split()]


class Sized(ctypes.Structure):
    _fields_ = fields((c_size_t, "size"))

    def __init__(self, **values: Any) -> None:
        super().__init__(size=ctypes.sizeof(self), **values)


class Adapter(ctypes.Structure):
    _fields_ = fields((c_char_p, "path"), (c_int32, "kind"), (c_float, "strength"))


OnProgress = ctypes.CFUNCTYPE(c_int32, c_void_p, c_int32, c_uint64, c_uint64)


class ModelOptions(Sized):
    _fields_ = fields(
        (c_int32, "threads context chunk sequences"),
        (c_uint64, "memory"),
        (c_char_p, "device kv_type quant draft chat_template mmproj"),
        (POINTER(Adapter), "adapters"),
        (c_size_t, "adapter_count"),
        (OnProgress, "on_progress"),
        (c_void_p, "user"),
        (c_uint64, "takes_image_state"),
    )


class ModelInfo(Sized):
    _fields_ = fields(
        (c_uint64, "weight_bytes"),
        (c_int32, "context vocabulary embedding_width feature_width image_token adapter_count can_chat can_rank"),
    )


class Input(Sized):
    _fields_ = fields(
        (POINTER(c_int32), "tokens"),
        (c_size_t, "count"),
        (POINTER(c_float), "embeddings"),
        (POINTER(c_void_p), "images"),
        (c_size_t, "image_count"),
    )


class Bias(ctypes.Structure):
    _fields_ = fields((c_int32, "token"), (c_float, "bias"))


class Sampling(Sized):
    _fields_ = fields(
        (c_uint64, "seed"),
        (c_float, "temperature"),
        (c_int32, "top_k"),
        (c_float, "top_p min_p repeat_penalty frequency_penalty presence_penalty"),
        (c_int32, "penalty_window"),
        (POINTER(Bias), "biases"),
        (c_size_t, "bias_count"),
    )


class Event(Sized):
    _fields_ = fields((c_int32, "kind token"), (c_void_p, "text"), (c_size_t, "length"))


OnEvent = ctypes.CFUNCTYPE(c_int32, c_void_p, POINTER(Event))


class ReplyOptions(Sized):
    _fields_ = fields(
        (c_int32, "max_tokens reasoning"),
        (POINTER(Sampling), "sampling"),
        (POINTER(c_char_p), "stops"),
        (c_size_t, "stop_count"),
        (c_char_p, "json_schema grammar regex"),
        (OnEvent, "on_event"),
        (c_void_p, "user"),
    )


class Reply(Sized):
    _fields_ = fields((c_int32, "finish prompt_tokens cached_tokens output_tokens"))


class Message(ctypes.Structure):
    _fields_ = fields((c_char_p, "role content"), (POINTER(c_void_p), "images"), (c_size_t, "image_count"))


# Each function's result and arguments: p is a pointer, z a size, i an int32, u a uint32, s a text, and - nothing.
SIGNATURES = {
    "version": "s",
    "free": "-p",
    "error_code": "ip",
    "error_message": "sp",
    "error_free": "-p",
    "model_load": "pspp",
    "model_free": "-p",
    "model_describe": "ppp",
    "model_default_sampling": "ppp",
    "tokenize": "ppszupp",
    "detokenize": "pppzpp",
    "embed": "pppzp",
    "rank": "ppspzp",
    "image_decode": "ppszp",
    "image_from_pixels": "ppsiip",
    "image_from_state": "pppip",
    "image_free": "-p",
    "sequence_new": "ppp",
    "sequence_fork": "ppp",
    "sequence_free": "-p",
    "sequence_length": "ip",
    "sequence_truncate": "ppi",
    "sequence_set_strengths": "pppz",
    "sequence_cancel": "-p",
    "sequence_save": "pppp",
    "sequence_restore": "ppszp",
    "evaluate": "pppipz",
    "generate": "ppppp",
    "chat": "pppzpp",
}


def open_library() -> ctypes.CDLL:
    opened = ctypes.CDLL(os.environ.get("QUERN_LIBRARY") or str(Path(__file__).parent / "lib/libquern.so.0"))
    kinds: dict[str, Any] = {"p": c_void_p, "z": c_size_t, "i": c_int32, "u": c_uint32, "s": c_char_p, "-": None}
    for name, letters in SIGNATURES.items():
        function = getattr(opened, f"quern_{name}")
        function.restype, *function.argtypes = (kinds[letter] for letter in letters)
    return opened


library = open_library()


def version() -> str:
    return bytes(library.quern_version()).decode()


def check(error: int | None) -> None:
    if error:
        message, code = library.quern_error_message(error), library.quern_error_code(error)
        library.quern_error_free(error)
        raise Error(message.decode(errors="replace"), CODES[code - 1])


class Handle:
    """Is freed with its last reference. Each call holds one, so closing its owner on another thread is safe."""

    def __init__(self, free: Callable[[c_void_p], None], make: Callable[..., int | None], *arguments: Any) -> None:
        self._as_parameter_ = c_void_p()
        check(make(*arguments, ctypes.byref(self._as_parameter_)))
        weakref.finalize(self, free, self._as_parameter_).atexit = False


def take(function: Callable[..., int | None], *arguments: Any, item_size: int = 1) -> bytes:
    """Calls a function that gives an array and its length."""
    items, count = c_void_p(), c_size_t()
    check(function(*arguments, ctypes.byref(items), ctypes.byref(count)))
    try:
        return bytes((ctypes.c_char * (count.value * item_size)).from_address(items.value or 0))
    finally:
        library.quern_free(items)


def text(value: "str | os.PathLike[str] | None") -> bytes | None:
    """C would end it at a zero byte."""
    if value is None:
        return None
    encoded = value.encode(errors="surrogateescape") if isinstance(value, str) else os.fsencode(value)
    if b"\0" in encoded:
        raise Error("a text holds a zero byte; remove it", "argument")
    return encoded


def array_of(kind: Any, items: Iterable[Any]) -> Any:
    values = list(items)
    return (kind * len(values))(*values)


def pointer_to(values: "array[Any]") -> Any:
    return ((c_float if values.typecode == "f" else c_int32) * len(values)).from_buffer(values)


def zeros(count: int) -> "array[float]":
    return array("f", bytes(4 * count))


def rows_of(values: "array[float]", width: int) -> "list[array[float]]":
    return [values[start : start + width] for start in range(0, len(values), max(width, 1))]


def flatten(rows: Iterable[Iterable[float]], width: int) -> "array[float]":
    values = array("f")
    for count, row in enumerate(rows, 1):
        values.extend(iter(row))
        if len(values) != count * width:
            raise Error(f"row {count} is not {width} numbers long; give rows of the embedding width", "argument")
    return values


class Relay:
    """Carries an exception from a callback round the C frames. It cancels the call, and is raised after that."""

    def __init__(self, function: Callable[..., object]) -> None:
        self.function = function
        self.failure: BaseException | None = None

    def __call__(self, _user: object, *arguments: object) -> int:
        try:
            return int(self.function(*arguments) is False)
        except BaseException as failure:
            self.failure = failure
            return 1

    def __enter__(self) -> "Relay":
        return self

    def __exit__(self, *_exception: object) -> None:
        if self.failure:
            raise self.failure from None
