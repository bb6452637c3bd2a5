"""What a conversation is made of."""

from collections.abc import Callable, Iterable, Mapping
from ctypes import c_void_p
from dataclasses import dataclass
from typing import Any

from . import _c
from ._c import library
from ._values import array_of, c_text, index_of


class Image:
    """A Model makes it."""

    def __init__(self, make: Callable[..., int | None], *arguments: Any) -> None:
        self._handle = _c.Handle(library.quern_image_free, make, *arguments)


@dataclass(frozen=True)
class Message:
    role: str
    content: str
    images: tuple[Image, ...] | list[Image] = ()


Messages = Iterable[Message | Mapping[str, Any]]


def c_images(images: Iterable[Image]) -> Any:
    kept = list(images)
    handles = array_of(c_void_p, (image._handle._as_parameter_ for image in kept))
    handles.owners = kept  # so that they last as long as it does
    return handles


def c_messages(messages: Messages) -> Any:
    listed = []
    for given in messages:
        message = given if isinstance(given, Message) else Message(**given)
        role, content, images = c_text(message.role), c_text(message.content), c_images(message.images)
        listed.append(_c.Message(role=role, content=content, images=images, image_count=len(images)))
    return array_of(_c.Message, listed)


def c_reasoning(is_on: bool | None) -> int:
    return index_of("reasoning", is_on, (None, True, False))
