"""Times transformers, in eager PyTorch and BF16, on random weights of some shapes, as a baseline for `quern bench`."""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers


def median_seconds(work: Callable[[], None], device: str) -> float:
    """Of three runs, after one warm-up."""
    times = []
    for _ in range(4):
        start = time.perf_counter()
        work()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def speeds(model: Any, prompt_tokens: int, generated_tokens: int, device: str) -> tuple[float, float]:
    prompt = torch.randint(model.config.vocab_size, (1, prompt_tokens), device=device)

    def prefill() -> None:
        model(prompt, logits_to_keep=1)

    def decode() -> None:
        token, cache = prompt[:, :1], None
        for _ in range(generated_tokens):
            result = model(token, past_key_values=cache)
            token, cache = result.logits[:, -1:].argmax(-1), result.past_key_values

    return prompt_tokens / median_seconds(prefill, device), generated_tokens / median_seconds(decode, device)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="+", type=Path, help="config.json files")
    parser.add_argument("-p", "--prompt", type=int, default=2048)
    parser.add_argument("-n", "--generate", type=int, default=32)
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()
    for shape in arguments.shapes:
        config = transformers.AutoConfig.for_model(**json.loads(shape.read_text()))
        with torch.device(arguments.device), torch.no_grad():
            model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
            prefill, decode = speeds(model, arguments.prompt, arguments.generate, arguments.device)
        print(f"{shape.stem}: prefill {prefill:.0f} tokens/s, decode {decode:.1f} tokens/s", flush=True)
        del model


if __name__ == "__main__":
    main()
