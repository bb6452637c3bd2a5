"""Runs open language models on your own hardware. This is a thin layer over libquern, whose header states the rules.

model = quern.Model("HuggingFaceTB/SmolLM2-360M-Instruct")
print(model.sequence().chat([quern.Message("user", "Name three rivers")]).text)
"""

from ._c import Error, version
from ._model import Adapter, Image, Model, ModelInfo
from ._sequence import Event, Message, Reply, ReplyOptions, Sequence

__all__ = ["Adapter", "Error", "Event", "Image", "Message", "Model", "ModelInfo", "Reply", "ReplyOptions", "Sequence"]
__version__ = version()
