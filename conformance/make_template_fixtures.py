"""Records what transformers makes of the templates in tests/data/templates. An output of null means that it fails."""

import json
from pathlib import Path

from template_reference import CONVERSATIONS, Json, apply_template, tokenizer_without_tokens
from transformers.utils.chat_template_utils import _compile_jinja_template

FOLDER = Path(__file__).parent.parent / "tests" / "data" / "templates"
CONTROL_PICTURES = str.maketrans("␊␍␉", "\n\r\t")
VARIABLES: Json = {
    "word": "né河x🌊",
    "numbers": [3, 1, 2],
    "huge": 2**64 - 1,
    "user": {"name": "Zoë", "age": 7.5},
    "people": [{"name": "Bo", "age": 30, "pet": {"kind": "cat"}}, {"name": "al", "age": 30}, {"name": "Cy", "age": 4}],
}


def render(template: str) -> str | None:
    try:
        return str(_compile_jinja_template(template).render(**VARIABLES))
    except Exception:  # a template can raise nearly anything
        return None


def language_cases() -> list[Json]:
    lines = (FOLDER / "language.txt").read_text(encoding="utf-8").split("\n")
    templates = [line.translate(CONTROL_PICTURES) for line in lines if line and not line.startswith("#")]
    return [{"template": template, "output": render(template)} for template in templates]


def conversation_cases() -> list[Json]:
    template = (FOLDER / "agent.jinja").read_text(encoding="utf-8")
    cases = []
    for conversation in CONVERSATIONS.values():
        variables = {**conversation, "bos_token": "<s>", "eos_token": "</s>", "add_generation_prompt": True}
        cases.append(
            {"variables": variables, "output": apply_template(tokenizer_without_tokens(), variables, template)}
        )
    return cases


def write(name: str, shared: Json, cases: list[Json]) -> None:
    """One case to a line, so that a change shows as a small diff."""
    lines = ",\n".join(json.dumps(case, ensure_ascii=False) for case in cases)
    head = "".join(f'"{key}": {json.dumps(value, ensure_ascii=False)},\n' for key, value in shared.items())
    (FOLDER / name).write_text(f'{{{head}"cases": [\n{lines}\n]}}\n', encoding="utf-8")


if __name__ == "__main__":
    write("language.json", {"variables": VARIABLES}, language_cases())
    write("agent.json", {}, conversation_cases())
