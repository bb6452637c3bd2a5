"""What transformers generates from published weights, greedily and in F32."""

from dataclasses import dataclass

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

TOKENS = 64


@dataclass(frozen=True)
class Trial:
    model: str
    prompt: str
    chat: bool


CHAT = Trial("HuggingFaceTB/SmolLM2-135M-Instruct", "Describe the water cycle in detail.", chat=True)
COMPLETION = Trial("openai-community/gpt2", "The history of the windmill begins", chat=False)


@dataclass(frozen=True)
class Outcome:
    prompt: list[int]
    tokens: list[int]
    text: str


def generate(trial: Trial) -> Outcome:
    tokenizer = AutoTokenizer.from_pretrained(trial.model)
    model = AutoModelForCausalLM.from_pretrained(trial.model, dtype=torch.float32)
    if trial.chat:
        messages = [{"role": "user", "content": trial.prompt}]
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    else:
        prompt = tokenizer(trial.prompt)["input_ids"]
    tokens = model.generate(torch.tensor([prompt]), max_new_tokens=TOKENS, do_sample=False)[0, len(prompt) :].tolist()
    return Outcome(prompt, tokens, tokenizer.decode(tokens, clean_up_tokenization_spaces=False))
