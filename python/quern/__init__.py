"""Runs open language models on your own hardware. This is a thin layer over libquern, whose header states the rules.

model = quern.Model("HuggingFaceTB/SmolLM2-360M-Instruct")
print(model.sequence().chat([quern.Message("user", "Name three rivers")]).text)
"""

from ._c import Error, ErrorCode, version
from ._messages import Image, Message
from ._model import Adapter, Model, ModelInfo
from ._reply import Event, Finish, Reply, ReplyOptions, Stream
from ._sequence import Sequence

__all__ = [
    "Adapter",
    "Error",
    "ErrorCode",
    "Event",
    "Finish",
    "Image",
    "Message",
    "Model",
    "ModelInfo",
    "Reply",
    "ReplyOptions",
    "Sequence",
    "Stream",
]
__version__ = version()
