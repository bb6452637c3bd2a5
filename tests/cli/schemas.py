"""JSON Schemas as Pydantic, Zod and people write them, each with valid instances whose properties are in its order."""

import random

SAFE_INTEGER = 9007199254740991
TEXTS = ["", "Paris", 'a "b" \\ c', "line\nbreak\t", "naïve 東京 🙂"]
FORMATS = {
    "date": ["2024-02-29", "1999-12-31"],
    "time": ["23:59:01Z", "07:00:00.125+05:30"],
    "date-time": ["2000-02-29T12:00:00Z", "2031-07-04T01:02:03.456-08:00"],
    "duration": ["P1Y2M3DT4H5M6S", "PT15M", "P2W"],
    "uuid": ["123e4567-e89b-12d3-A456-426614174000"],
    "email": ["first.last+tag@mail.example.org"],
    "hostname": ["a-1.example.com", "localhost"],
    "ipv4": ["192.168.0.255", "0.0.0.0"],
    "ipv6": ["::", "2001:db8::8a2e:370:7334", "::ffff:10.0.0.1", "1:2:3:4:5:6:7:8"],
    "uri": ["https://me@example.com:8080/a/b%20c?x=1&y=2#top", "urn:isbn:0451450523", "http://[::1]/"],
    "uri-reference": ["../a/b?c", "//example.com", "#top", "file:///etc"],
}
PATTERNS = {
    r"^(?!\.)(?!.*\.\.)[a-z.]*[a-z]@[a-z]+\.[a-z]{2,}$": ["first.last@example.org"],
    r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$": ["-12.50", ".5"],
    r"^[A-Z]{2}-\d{3,5}$": ["AB-123", "ZZ-00000"],
    r"^[a-z][a-z0-9_]*$": ["snake_case_1"],
    r"^#(?:[0-9a-f]{3}){1,2}$": ["#fff", "#00aa11"],
    r"\d": ["room 7, left", "0"],
    r"^a|0$": ["apple", "10"],
    r"^\S+ \S+$": ["Zoë O'Neil"],
    r'^[^"\\]*"$': ['inch"'],
    r"^(\+\d{1,2} )?\(\d{3}\) \d{4}$": ["+1 (555) 0100", "(555) 0100"],
    r"^[à-ÿ一-龥]{1,3}$": ["é東"],
    r"^\W\D.$": ["—é🙂"],
}
NAMES = ["id", "name", "title", "city", "query", "path", "limit", "tags", "kind", "unit", "created_at", "größe"]


def strings():
    yield {"type": "string"}, TEXTS
    yield {"type": "string", "minLength": 1}, TEXTS[1:]
    yield {"type": "string", "maxLength": 100000, "description": "A note"}, TEXTS
    yield {"type": "string", "maxLength": 40}, TEXTS
    yield {"type": "string", "minLength": 3, "maxLength": 3}, ["abc", '🙂\n"']
    yield {"type": "string", "minLength": 2, "maxLength": 12}, ["ab", "twelve chars"]
    yield {"type": "string", "pattern": "^(ab)+$", "minLength": 3, "maxLength": 7}, ["abab", "ababab"]
    yield {"type": "string", "pattern": "@", "maxLength": 5}, ["@", "abcd@"]
    yield {"type": "string", "format": "email", "maxLength": 9}, ["a@b.co"]
    yield {"type": "string", "format": "password"}, ["hunter2"]
    for name, values in FORMATS.items():
        yield {"type": "string", "format": name}, values
    for pattern, values in PATTERNS.items():
        yield {"type": "string", "pattern": pattern}, values


def numbers():
    yield {"type": "integer"}, [0, -7, 2**63]
    yield {"type": "number"}, [0, -1.5, 6.02e23, 1e-300, 0.00012345678901234567]
    yield {"type": "integer", "minimum": -SAFE_INTEGER, "maximum": SAFE_INTEGER}, [-SAFE_INTEGER, 0, SAFE_INTEGER]
    yield {"type": "integer", "exclusiveMinimum": 0, "maximum": SAFE_INTEGER}, [1, 42]
    yield {"type": "integer", "minimum": 1, "maximum": 100}, [1, 99, 100]
    yield {"type": "integer", "minimum": -273, "exclusiveMaximum": -9}, [-273, -10]
    yield {"type": "integer", "minimum": 0.5, "maximum": 3.5}, [1, 3]
    yield {"type": "integer", "multipleOf": 4}, [0, -8, 1024]
    yield {"type": "integer", "multipleOf": 1500, "minimum": 1, "maximum": 86400}, [1500, 30000, 85500]
    yield {"type": "integer", "allOf": [{"multipleOf": 6}, {"multipleOf": 7}], "maximum": 500}, [-42, 462]
    yield {"type": "number", "minimum": 0, "maximum": 1}, [0, 1.0, 0.75, 1e-05]
    yield {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1}, [0.9999999999999999, 5e-324]
    yield {"type": "number", "minimum": -90, "maximum": 90}, [-90, 48.8566]
    yield {"type": "number", "minimum": 0.001, "maximum": 0.025}, [0.001, 0.02, 0.025]
    yield {"type": "number", "exclusiveMinimum": 1e21}, [1.5e21, 1e308]
    yield {"type": "number", "multipleOf": 0.25, "minimum": -2}, [-1.75, 3, 0.5]


def choices():
    yield {"type": "boolean"}, [True, False]
    yield {"type": "null"}, [None]
    yield {"enum": ["celsius", "fahrenheit", "kelvin"], "type": "string"}, ["celsius", "kelvin"]
    yield {"enum": [1, 10, 2.5, None, "é\n", True, [1, {"a": []}]]}, [1, 10, None, "é\n", [1, {"a": []}]]
    yield {"enum": ["a", "bb", "ccc", 4], "type": "string", "minLength": 2}, ["bb", "ccc"]
    yield {"const": {"version": 2, "beta": False}}, [{"version": 2, "beta": False}]
    yield {"type": ["string", "null"], "maxLength": 8}, [None, "short"]
    yield {"anyOf": [{"type": "integer", "minimum": 10}, {"type": "null"}], "default": None}, [10, None]
    yield {"anyOf": [{"not": {}}, {"type": "boolean"}]}, [True]
    yield {"oneOf": [{"const": "on", "title": "On"}, {"const": "off"}, {"type": "integer"}]}, ["off", 3]
    yield {"type": "number", "oneOf": [{"maximum": 0}, {"exclusiveMinimum": 5, "maximum": 6}]}, [-1, 5.5]


def record(properties, required=None, **more):
    required = list(properties) if required is None else required
    return {"type": "object", "properties": properties, "required": required, **more}


def structures():
    integer, text, closed = {"type": "integer"}, {"type": "string"}, {"additionalProperties": False}
    yield {}, [None, [1, "a", {"b": [[]]}], {"": 0.5}]
    yield {"type": "object"}, [{}, {"a": {"b": None}, "c": []}]
    yield record({}, **closed), [{}]
    yield record({"yes": True, "no": False}, ["yes"]), [{"yes": [1]}, {"yes": 0, "nor": 1}]
    yield record({"a": integer}, ["a", "b"], additionalProperties=text), [{"a": 1, "b": "x", "ab": "y"}]
    yield (
        record({"a": integer, "b": integer, "c": integer}, [], minProperties=2, maxProperties=2, **closed),
        [
            {"a": 1, "c": 3},
            {"b": 2, "c": 3},
        ],
    )
    yield {"type": "object", "additionalProperties": integer, "minProperties": 1, "maxProperties": 2}, [{"x": 1}]
    yield {"type": "object", "propertyNames": {"enum": ["r", "g"]}, "additionalProperties": integer}, [{"g": 1}]
    yield {"type": "object", "propertyNames": {"pattern": "^[a-c]+$", "maxLength": 2}}, [{"ab": [], "c": 1}]
    yield {"type": "object", "patternProperties": {"^a": integer, "0$": {"minimum": 5}}, **closed}, [{"a0": 5, "a": 1}]
    yield (
        record({"a": integer}, patternProperties={"a": {"maximum": 3}}, additionalProperties=text),
        [{"a": 3, "b": ""}],
    )
    yield {"type": "array", "maxItems": 0}, [[]]
    yield {"type": "array", "items": integer, "minItems": 2, "maxItems": 100000}, [[1, 2], list(range(20))]
    yield {"type": "array", "prefixItems": [text, integer], "minItems": 2, "maxItems": 2}, [["a", 1]]
    yield {"type": "array", "prefixItems": [integer, text], "items": {"type": "null"}}, [[], [1], [1, "a", None]]
    yield {"type": "array", "prefixItems": [integer], "items": False}, [[], [1]]
    yield {"allOf": [record({"a": integer}), record({"b": text, "a": {"minimum": 0}})]}, [{"a": 0, "b": ""}]
    either = [{"required": ["id"]}, {"required": ["name"]}]
    yield record({"id": integer, "name": text}, [], anyOf=either, **closed), [{"id": 1}, {"id": 1, "name": "a"}]


def references():
    integer, closed = {"type": "integer"}, {"additionalProperties": False}
    children = {"type": "array", "items": {"$ref": "#"}, "maxItems": 2}
    yield (
        record({"value": integer, "children": children}, ["value"], **closed),
        [{"value": 1, "children": [{"value": 2}]}],
    )
    node = record({"next": {"anyOf": [{"$ref": "#/$defs/Node"}, {"type": "null"}]}}, **closed)
    yield {"$defs": {"Node": node}, "$ref": "#/$defs/Node"}, [{"next": {"next": None}}]
    pair = record({"a/b": {"type": "boolean"}, "c": {"$ref": "#/properties/a~1b"}}, **closed)
    yield pair, [{"a/b": True, "c": False}]
    yield {"definitions": {"a b": integer}, "allOf": [{"$ref": "#/definitions/a%20b"}], "maximum": 9}, [9]
    pets = {name: record({"kind": {"const": name}, size: integer}) for name, size in [("cat", "lives"), ("dog", "kg")]}
    union = {"oneOf": [{"$ref": f"#/$defs/{name}"} for name in pets], "discriminator": {"propertyName": "kind"}}
    yield {"$defs": pets, **union}, [{"kind": "cat", "lives": 9}, {"kind": "dog", "kg": 30}]
    total = {
        "type": "array",
        "prefixItems": [{"enum": ["+", "*"]}],
        "items": {"$ref": "#"},
        "minItems": 1,
        "maxItems": 3,
    }
    yield {"anyOf": [integer, total]}, [1, ["+", 1, ["*", 2, 3]]]
    draft7 = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "array"}
    yield {**draft7, "items": [integer, {"type": "string"}], "additionalItems": {"type": "null"}}, [[1, "a", None]]


def composed(chance, parts, definitions, depth):
    """A random object around the parts. Some of the objects inside it go to `definitions`, as in Pydantic."""

    def value():
        kind = chance.random()
        if kind < 0.15 and depth > 0:
            schema, instances = composed(chance, parts, definitions, depth - 1)
            if chance.random() < 0.5:
                return schema, instances
            definitions[name := f"Model{len(definitions)}"] = schema
            return {"$ref": f"#/$defs/{name}"}, instances
        schema, instances = chance.choice(parts)
        if kind < 0.7:
            return schema, instances
        if kind < 0.85:
            return {"anyOf": [schema, {"type": "null"}]}, [*instances, None]
        least = chance.randrange(3)
        lists = [chance.choices(instances, k=count) for count in (least, 3)]
        return {"type": "array", "items": schema, "minItems": least, "maxItems": 3}, lists

    properties = {name: value() for name in chance.sample(NAMES, chance.randint(1, 5))}
    required = [name for name in properties if chance.random() < 0.6]
    schema = record({name: inner for name, (inner, _) in properties.items()}, required)
    if chance.random() < 0.7:
        schema["additionalProperties"] = False
    instances = [{name: chance.choice(properties[name][1]) for name in names} for names in (properties, required)]
    return schema, instances


def varied_schemas():
    """A list of (schema, valid instances), the same every time."""
    parts = [*strings(), *numbers(), *choices(), *structures()]
    cases = [*parts, *references()]
    chance = random.Random(8)
    while len(cases) < 320:
        definitions = {}
        schema, instances = composed(chance, parts, definitions, depth=2)
        cases.append(({"$defs": definitions, **schema} if definitions else schema, instances))
    return cases
