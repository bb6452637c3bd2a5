"""Random weights for transformers' models."""

import copy
from collections.abc import Callable
from typing import Any

import torch

from .case import Array, Random, Tensors, check_agreement

# Values for a parameter of this name and shape, or None for the usual ones.
Special = Callable[[Random, str, tuple[int, ...]], Array | None]


def randomize(model: Any, random: Random, special: Special) -> Tensors:
    """Returns the new values by name."""
    tensors = {}
    for name, parameter in model.named_parameters():
        shape = tuple(parameter.shape)
        values = special(random, name, shape)
        if values is None and len(shape) == 1:
            values = random.bias(*shape) if name.endswith(".bias") else random.gain(*shape)
        elif values is None:
            values = random.matrix(shape[0], parameter[0].numel()).reshape(shape)
        parameter.data = torch.tensor(values)
        tensors[name] = values
    model.eval()
    return tensors


def stable_logits(model: Any, run: Callable[[Any], Any]) -> Array:
    """The logits of `run(model)`, after a check that rounding in F32 has not moved them far."""
    with torch.no_grad():
        logits, precise = (run(variant).logits[0].numpy() for variant in (model, copy.deepcopy(model).double()))
    check_agreement(logits, precise, "F32 and F64")
    return logits
