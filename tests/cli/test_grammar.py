"""Grammars and their masks, against Python's jsonschema and re."""

import itertools
import json
import math
import random
import re
import subprocess
from decimal import Decimal
from pathlib import Path

import jsonschema
import pytest
from schemas import FORMATS, varied_schemas

ROOT = Path(__file__).resolve().parents[2]
CASES = varied_schemas()
STYLES = [{"separators": (",", ":"), "ensure_ascii": False}, {}, {"indent": 4, "ensure_ascii": False}, {"indent": "\t"}]


def drive(requests):
    command = [ROOT / "build" / "grammar_driver", ROOT / "tests" / "data" / "tokenizers" / "llama3"]
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    output = subprocess.run(command, input=lines.encode(), capture_output=True, check=True).stdout
    replies = [json.loads(line) for line in output.splitlines()]
    assert [(q, r["error"]) for q, r in zip(requests, replies, strict=True) if "error" in r] == []
    return replies


def validator(schema):
    kind = jsonschema.validators.validator_for(schema)
    return kind(schema, format_checker=jsonschema.Draft202012Validator.FORMAT_CHECKER)


def finite(text):
    assert math.isfinite(float(text))
    return float(text)


def test_the_cases_are_many_and_valid():
    assert len({json.dumps(schema) for schema, _ in CASES}) >= 300
    assert set(FORMATS) <= set(jsonschema.Draft202012Validator.FORMAT_CHECKER.checkers)
    for schema, instances in CASES:
        assert instances
        for instance in instances:
            validator(schema).validate(instance)


def test_valid_instances_are_accepted_token_by_token():
    requests = [
        {"schema": schema, "texts": [json.dumps(instance, **style) for instance in instances for style in STYLES]}
        for schema, instances in CASES
    ]
    for request, reply in zip(requests, drive(requests), strict=True):
        assert list(itertools.compress(request["texts"], reply["accepted"])) == request["texts"], request["schema"]


def test_random_walks_end_in_valid_instances():
    requests = [{"schema": schema, "walks": 20} for schema, _ in CASES]
    for request, reply in zip(requests, drive(requests), strict=True):
        assert reply["outputs"], request["schema"]
        check = validator(request["schema"])
        for output in reply["outputs"]:
            check.validate(json.loads(output, parse_float=finite))


def test_instances_of_other_schemas_are_accepted_only_if_valid():
    values = [instance for _, instances in CASES[:100] for instance in instances]
    requests = [{"schema": schema, "texts": [json.dumps(value) for value in values]} for schema, _ in CASES[:100]]
    for request, reply in zip(requests, drive(requests), strict=True):
        check = validator(request["schema"])
        for value in itertools.compress(values, reply["accepted"]):
            check.validate(value)


def test_numbers_are_accepted_exactly_if_they_are_within_limits():
    chance = random.Random(0)
    points = [str(n) for n in (0, 1, 9, 10, 11, 99, 100, 120, 1500, 0.5, 0.05, 0.07, 0.3, 1.25, 9.99, 10.01, 99.9)]
    points += [f"-{point}" for point in points[1:]]
    requests = []
    for _ in range(150):
        low, high = sorted(chance.sample(points, 2), key=float)
        limits = {chance.choice(["minimum", "exclusiveMinimum"]): low}
        limits[chance.choice(["maximum", "exclusiveMaximum"])] = high
        if chance.random() < 0.5:
            limits["multipleOf"] = chance.choice(["0.01", "0.1", "0.25", "1.5", "3", "10", "20", "300"])
        schema = {"type": chance.choice(["integer", "number"])} | {key: json.loads(n) for key, n in limits.items()}
        requests.append({"schema": {"anyOf": [schema, {"type": "null"}]}, "texts": points, "walks": 10})

    for request, reply in zip(requests, drive(requests), strict=True):
        # In binary, 0.07 is no multiple of 0.01.
        check = validator(json.loads(json.dumps(request["schema"]), parse_float=Decimal))
        valid = [check.is_valid(json.loads(text, parse_float=Decimal)) for text in points + reply["outputs"]]
        assert valid == reply["accepted"] + [True] * len(reply["outputs"]), request["schema"]


def sentences(rules, longest):
    """Every text of each rule up to a length, by applying the rules until nothing new comes."""
    found = {name: set() for name in rules} | {f'"{letter}"': {letter} for letter in "ab"}
    while True:
        size = sum(map(len, found.values()))
        for name, alternatives in rules.items():
            for parts in alternatives:
                texts = {""}
                for part in parts:
                    texts = {start + end for start in texts for end in found[part] if len(start + end) <= longest}
                found[name] |= texts
        if size == sum(map(len, found.values())):
            return found


def test_random_grammars_match_what_their_rules_derive():
    chance = random.Random(2)
    names = ["root", "x", "y"]
    texts = ["".join(letters) for length in range(7) for letters in itertools.product("ab", repeat=length)]
    requests, languages = [], []
    while len(requests) < 150:
        symbols = [*names, '"a"', '"b"', '"a"', '"b"', "x*", "y{1,2}"]
        rules = {name: [chance.choices(symbols, k=chance.randrange(4)) for _ in range(2)] for name in names}
        source = "\n".join(f"{name} ::= " + " | ".join(f"({' '.join(p)})" for p in rules[name]) for name in names)
        if language := sentences(rules | {"x*": [[], ["x", "x*"]], "y{1,2}": [["y"], ["y", "y"]]}, 6)["root"]:
            requests.append({"gbnf": source, "texts": texts})
            languages.append(language)
    for request, language, reply in zip(requests, languages, drive(requests), strict=True):
        assert set(itertools.compress(texts, reply["accepted"])) == language, request["gbnf"]


def random_regex(chance, depth):
    if depth == 0:
        return chance.choice(["a", "b", "é", ".", "[ab]", "[^a]", r"\d", r"[\s\S]", r"[^\W\d_é]", "(^|a)", "(b|$)"])
    first, second = random_regex(chance, depth - 1), random_regex(chance, chance.randrange(depth))
    quantifier = chance.choice(["*", "+", "?", "{2}", "{1,2}", "{,2}", "{2,}", "*?"])
    return chance.choice([first + second, f"({first}|{second})", f"(?:{first}){quantifier}"])


@pytest.mark.parametrize("in_schema", [False, True])
def test_regular_expressions_match_what_python_matches(in_schema):
    chance = random.Random(1)
    texts = ["".join(letters) for length in range(5) for letters in itertools.product("abé1", repeat=length)]
    patterns = [random_regex(chance, 3) + "|^11$" for _ in range(60)]
    for _ in range(30):
        looks = [f"(?{chance.choice('=!')}{random_regex(chance, 2)})" for _ in range(chance.randint(1, 2))]
        if any(re.fullmatch(pattern := "^" + "".join(looks) + "[ab1].+", text) for text in texts if len(text) < 4):
            patterns.append(pattern)
    if in_schema:
        lengths = {"type": "string", "minLength": 2, "maxLength": 3}
        requests = [{"schema": lengths | {"pattern": p}, "texts": [json.dumps(t) for t in texts]} for p in patterns]
    else:
        requests = [{"regex": pattern, "texts": texts} for pattern in patterns]
    for pattern, reply in zip(patterns, drive(requests), strict=True):
        expected = [
            2 <= len(t) <= 3 and re.search(pattern, t) if in_schema else re.fullmatch(pattern, t) for t in texts
        ]
        assert reply["accepted"] == [bool(match) for match in expected], pattern
