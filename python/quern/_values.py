"""Python's values as C takes them, and back."""

import ctypes
import os
from array import array
from collections.abc import Callable, Iterable
from ctypes import c_char_p, c_float, c_int32, c_size_t, c_void_p
from typing import Any

from ._c import Error, check, library

Bytes = bytes | bytearray | memoryview  # or any other buffer, such as a NumPy array


def take(function: Callable[..., int | None], *arguments: Any, item_size: int = 1) -> bytes:
    """Calls a function that gives an array and its length."""
    items, count = c_void_p(), c_size_t()
    check(function(*arguments, ctypes.byref(items), ctypes.byref(count)))
    try:
        return bytes((ctypes.c_char * (count.value * item_size)).from_address(items.value or 0))
    finally:
        library.quern_free(items)


def take_tokens(function: Callable[..., int | None], *arguments: Any) -> list[int]:
    return array("i", take(function, *arguments, item_size=4)).tolist()


def index_of(name: str, value: object, choices: tuple[object, ...]) -> int:
    if value not in choices:
        raise Error(f"'{name}' is {value!r}; use one of {choices}", "argument")
    return choices.index(value)


def tokens_of(tokens: Iterable[int]) -> "array[int]":
    if isinstance(tokens, str | bytes | bytearray):
        raise TypeError(f"tokens are needed here, not {type(tokens).__name__}; tokenize it first")
    try:
        return array("i", iter(tokens))
    except OverflowError:
        raise Error("a token is out of range; use ids of the model's vocabulary", "argument") from None


def bytes_of(buffer: Bytes) -> bytes:
    return buffer if isinstance(buffer, bytes) else memoryview(buffer).tobytes()


def c_text(value: "str | os.PathLike[str] | None") -> bytes | None:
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


def c_texts(texts: str | Iterable[str]) -> Any:
    return array_of(c_char_p, map(c_text, [texts] if isinstance(texts, str) else texts))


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
