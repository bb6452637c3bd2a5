"""quern.h, for ctypes."""

import ctypes
import os
import weakref
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_float, c_int32, c_size_t, c_uint32, c_uint64, c_void_p
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, Self

ErrorCode = Literal["failed", "argument", "too_long", "cancelled", "memory", "internal", "full"]
CODES: tuple[ErrorCode, ...] = ("failed", "argument", "too_long", "cancelled", "memory", "internal", "full")


class Error(Exception):
    """Its message gives the cause and the remedy."""

    def __init__(self, message: str, code: ErrorCode = "failed") -> None:
        super().__init__(message)
        self.code = code


def fields(*groups: tuple[Any, str]) -> list[tuple[str, Any]]:
    return [(name, kind) for kind, names in groups for name in names.split()]


class Struct(ctypes.Structure):
    def __setattr__(self, name: str, value: Any) -> None:
        """ctypes would wrap a number that is too large for its field."""
        super().__setattr__(name, value)
        if isinstance(value, Integral) and isinstance(kept := getattr(self, name), int) and kept != int(value):
            raise Error(f"'{name}' is {value}, which is out of range; give another", "argument")


class Sized(Struct):
    _fields_ = fields((c_size_t, "size"))

    def __init__(self, **values: Any) -> None:
        super().__init__(size=ctypes.sizeof(self), **values)


class CallOptions(Sized):
    _fields_ = fields((c_void_p, "canceller"))


class Adapter(Sized):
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
        (c_void_p, "user canceller"),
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


class Bias(Struct):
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
        (c_void_p, "user canceller"),
    )


class Reply(Sized):
    _fields_ = fields((c_int32, "finish prompt_tokens cached_tokens output_tokens"))


class Message(Sized):
    _fields_ = fields((c_char_p, "role content"), (POINTER(c_void_p), "images"), (c_size_t, "image_count"))


# Each function's result and arguments: p is a pointer, z a size, i an int32, u a uint32, s a text, and - nothing.
SIGNATURES = {
    "version": "s",
    "free": "-p",
    "error_code": "ip",
    "error_message": "sp",
    "error_free": "-p",
    "canceller_new": "pp",
    "cancel": "-p",
    "canceller_free": "-p",
    "model_load": "pspp",
    "model_free": "-p",
    "model_describe": "ppp",
    "model_default_sampling": "ppp",
    "model_end_tokens": "pppp",
    "tokenize": "ppszupp",
    "detokenize": "pppzpp",
    "token_bytes": "ppipp",
    "embed": "pppzpp",
    "rank": "ppspzpp",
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
    "sequence_tokens": "pppp",
    "sequence_save": "pppp",
    "sequence_restore": "ppszp",
    "evaluate": "ppppipz",
    "generate": "ppppp",
    "chat": "pppzpp",
    "chat_prompt": "pppzppp",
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
        raise Error(message.decode(errors="replace"), CODES[code - 1] if code <= len(CODES) else "failed")


class Handle:
    """Is freed with its last reference. Each call holds one, so closing its owner on another thread is safe."""

    def __init__(self, free: Callable[[c_void_p], None], make: Callable[..., int | None], *arguments: Any) -> None:
        self._as_parameter_ = c_void_p()
        check(make(*arguments, ctypes.byref(self._as_parameter_)))
        weakref.finalize(self, free, self._as_parameter_).atexit = False


class Owner:
    """It is freed with its last reference, or by `close` or the end of a `with` block."""

    _open_handle: Handle | None

    @property
    def _handle(self) -> Handle:
        if (handle := self._open_handle) is None:
            raise Error(f"the {type(self).__name__.lower()} is closed; make another", "argument")
        return handle

    def close(self) -> None:
        self._open_handle = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()
