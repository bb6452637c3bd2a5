"""transformers' renderer, and the conversations that chat templates are compared on."""

from functools import cache
from typing import Any

from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from transformers import PreTrainedTokenizerFast

Json = dict[str, Any]


@cache
def tokenizer_without_tokens() -> PreTrainedTokenizerFast:
    return PreTrainedTokenizerFast(tokenizer_object=Tokenizer(WordLevel()))


def apply_template(tokenizer: Any, variables: Json, template: str | None = None) -> str | None:
    """What `apply_chat_template` gives, or None where it fails."""
    others = {name: value for name, value in variables.items() if name != "messages"}
    try:
        return str(
            tokenizer.apply_chat_template(variables["messages"], chat_template=template, tokenize=False, **others)
        )
    except Exception:  # a template can raise nearly anything
        return None


def message(role: str, content: Any, **fields: Any) -> Json:
    return {"role": role, "content": content, **fields}


def tool_call(call_id: str, name: str, arguments: Any) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def tool(name: str, description: str, properties: Json) -> Json:
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


def text_parts(*texts: str) -> list[Json]:
    return [{"type": "text", "text": text} for text in texts]


GAUGE = tool(
    "read_gauge",
    "Reads a river's <level> & flow",
    {
        "river": {"type": "string", "description": 'Its name, such as "Rhône"'},
        "unit": {"type": "string", "enum": ["m", "ft"], "default": "m", "description": "The unit"},
    },
)
PLAN = tool(
    "plan_trip",
    "Plans a trip.\nIt may take a while.",
    {
        "stops": {"type": "array", "items": {"type": "string"}, "description": "In order"},
        "days": {"type": "integer", "minimum": 1, "maximum": 18446744073709551615, "description": "How long"},
        "budget": {"anyOf": [{"type": "number"}, {"type": "null"}], "default": 1e-05},
        "crew": {"type": ["integer", "null"], "nullable": True},
        "boat": {"type": "object", "properties": {"sail": {"type": "boolean"}}, "required": ["sail"]},
    },
)

SYSTEM = message("system", "Answer briefly.")
QUESTION = message("user", "How high is the Rhine?")
ANSWER = message("assistant", "About 3 m.")
FOLLOW_UP = message("user", "And the Danube?")
GAUGE_CALL = tool_call("call00001", "read_gauge", {"river": "Rhône", "unit": "m"})
PLAN_CALL = tool_call(
    "call00002", "plan_trip", {"stops": ["a", "b'c"], "days": 2, "budget": 1.5, "boat": {"sail": True}}
)
GAUGE_RESULT = message("tool", '{"level": 3.2}', tool_call_id="call00001", name="read_gauge")
PLAN_RESULT = message("tool", "Done.", tool_call_id="call00002", name="plan_trip")
CALLING = message("assistant", "", tool_calls=[GAUGE_CALL])
REASONED = message("assistant", "About 3 m.", reasoning_content="The gauge says 3.")

CONVERSATIONS: dict[str, Json] = {
    "one turn": {"messages": [QUESTION]},
    "system": {"messages": [SYSTEM, QUESTION]},
    "several turns": {"messages": [QUESTION, ANSWER, FOLLOW_UP]},
    "ends with the assistant": {"messages": [SYSTEM, QUESTION, ANSWER, FOLLOW_UP, ANSWER]},
    "roles out of order": {"messages": [QUESTION, FOLLOW_UP, SYSTEM, message("developer", "Use metres.")]},
    "non-ASCII": {
        "messages": [message("user", " \u3000Straße 河 🌊 'a' \"b\" <c> \\ \r\n\t\u00a0"), ANSWER, FOLLOW_UP]
    },
    "numbers": {"messages": [message("user", "On 3 May 1984, Dr. Ng paid $1,250.75 for 21 oars at 4:05 pm (12%).")]},
    "empty text": {"messages": [message("system", ""), message("user", "")]},
    "content parts": {"messages": [message("system", text_parts("Be brief.")), message("user", text_parts("A", "B"))]},
    "image": {"messages": [message("user", [{"type": "image"}, *text_parts("What is this?")])]},
    "reasoning": {"messages": [QUESTION, REASONED, FOLLOW_UP, REASONED], "enable_thinking": True},
    "inline reasoning": {"messages": [QUESTION, message("assistant", "<think>\nHm.\n</think>\n\n3 m."), FOLLOW_UP]},
    "thinking off": {"messages": [QUESTION], "enable_thinking": False, "thinking": False, "reasoning_effort": "low"},
    "documents": {"messages": [QUESTION], "documents": [{"title": "Rivers", "text": "The Rhine is long."}]},
    "no tools": {"messages": [QUESTION], "tools": []},
    "tools": {"messages": [SYSTEM, QUESTION], "tools": [GAUGE]},
    "rich schema": {"messages": [QUESTION], "tools": [GAUGE, PLAN]},
    "tool round trip": {"messages": [QUESTION, CALLING, GAUGE_RESULT, ANSWER, FOLLOW_UP], "tools": [GAUGE]},
    "parallel calls": {
        "messages": [SYSTEM, QUESTION, {**REASONED, "tool_calls": [GAUGE_CALL, PLAN_CALL]}, GAUGE_RESULT, PLAN_RESULT],
        "tools": [GAUGE, PLAN],
    },
    "null content, text arguments": {
        "messages": [
            QUESTION,
            message("assistant", None, tool_calls=[tool_call("call00001", "read_gauge", '{"river": "Rhine"}')]),
            GAUGE_RESULT,
        ],
        "tools": [GAUGE],
    },
}


def all_variables(extra: Json) -> dict[str, Json]:
    """Each conversation, with and without the generation prompt."""
    return {
        f"{name}{', prompted' if prompted else ''}": {**variables, **extra, "add_generation_prompt": prompted}
        for name, variables in CONVERSATIONS.items()
        for prompted in (False, True)
    }
