// What tests/cli/test_grammar.py cannot ask of jsonschema: refusals, spellings and other notations.
#include <gtest/gtest.h>

#include "grammar/schemas.h"
#include "support/errors.h"

namespace quern::grammar {
namespace {

using Texts = std::initializer_list<std::string_view>;

void expect_language(const SharedGrammar& grammar, Texts inside, Texts outside) {
    for (const std::string_view text : inside) EXPECT_TRUE(matches(grammar, text)) << text;
    for (const std::string_view text : outside) EXPECT_FALSE(matches(grammar, text)) << text;
}

std::string refused_path(std::string_view schema) {
    try {
        json(schema);
    } catch (const SchemaError& error) {
        EXPECT_THAT(error.what(), testing::StartsWith(error.path + ": "));
        EXPECT_THAT(error.what(), testing::HasSubstr("; "));
        return error.path;
    }
    return "nothing was refused";
}

SharedGrammar object(std::string_view schema, bool is_strict, bool is_closed) {
    Builder builder;
    return builder.finish(builder.json_object({parse_json(schema, "it"), "schema", is_strict, is_closed}));
}

TEST(Schema, LengthsCountCodePoints) {
    expect_language(json(R"({"type": "string", "minLength": 2, "maxLength": 2})"),
                    {R"("\ud83d\uDE42\n")", R"("🙂\u0041")", R"("\/\\")"},
                    {R"("\ud83d\ude42")", R"("abc")", R"("\ud83da")", R"("\ude42a")", "\"a\n\"", "\"a\xC0\x80\""});
}

TEST(Schema, LargeBoundsAreCounted) {
    const SharedGrammar grammar = json(R"({"type": "string", "minLength": 99999, "maxLength": 100000})");
    for (const int length : {99'998, 99'999, 100'000, 100'001})
        EXPECT_EQ(matches(grammar, '"' + std::string(length, 'a') + '"'), length == 99'999 || length == 100'000);
    EXPECT_TRUE(starts(json(R"({"type": "array", "minItems": 1000000000, "maxItems": 1e30})"), "[1,2"));
}

TEST(Schema, AStringIsNotBegunIfItsLengthCannotFit) {
    const SharedGrammar grammar = json(R"({"type": "string", "pattern": "^((aa)+|b+|c{9})$", "minLength": 5,
                                           "maxLength": 5})");
    EXPECT_TRUE(starts(grammar, "\"b"));
    for (const char* text : {"\"a", "\"c", "\"\\u0061", "\"\\u01"}) EXPECT_FALSE(starts(grammar, text)) << text;
}

TEST(Schema, AnotherKeyIsNeverADeclaredOne) {
    expect_language(json(R"({"type": "object", "properties": {"a": {"type": "null"}, "/": false}})"),
                    {R"({"a":null,"b":1})", R"({"\u0061b":1})", R"({"":1})"},
                    {R"({"a":1})", R"({"\u0061":1})", R"({"b":1,"a":1})", R"({"\/":1})"});
}

TEST(Schema, WhitespaceIsBounded) {
    const std::string deep = "[\n" + std::string(65, ' ') + "1]";
    expect_language(json("{}"), {"[ 1, 2 ]", "{\r\n\t\"a\": []\r\n}", "[ ]"}, {" 1", "1 ", "[  1]", "[\n\n1]", deep});
}

TEST(Schema, NumbersAreFiniteAndStayInBoundsAsDoubles) {
    expect_language(json(R"({"type": "number"})"), {"1.7e308", "-0.0", "1E+05"},
                    {"1.8e308", "1e309", "01", "1.", ".5", "+1", std::string(400, '9')});
    expect_language(json(R"({"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1})"), {"0.5", "9.9e-1"},
                    {"0.99999999999999999999", "1e-400", "0.0", "1e0"});
    expect_language(json(R"({"type": "integer", "minimum": 1, "exclusiveMinimum": true})"), {"2"}, {"1"});
}

TEST(Schema, NullableAddsNull) {
    expect_language(json(R"({"type": "string", "enum": ["a"], "nullable": true})"), {"null", "\"a\""}, {"\"b\""});
}

TEST(Schema, ADiscriminatorIsRequired) {
    expect_language(json(R"({"type": "object", "discriminator": {"propertyName": "k"},
                             "oneOf": [{"properties": {"k": {"const": 1}}}, {"properties": {"k": {"const": 2}}}]})"),
                    {R"({"k":2})"}, {"{}"});
}

TEST(Schema, APointerStartsAtTheNearestId) {
    expect_language(json(R"({"$defs": {"a": {"const": 1}}, "type": "array",
                             "items": {"$id": "inner", "$defs": {"a": {"const": 2}}, "$ref": "#/$defs/a"}})"),
                    {"[2]"}, {"[1]"});
}

TEST(Schema, WhatCannotBeEnforcedIsRefusedByPath) {
    const std::pair<const char*, const char*> cases[]{
        {R"({"properties": {"age": {"not": {"const": 1}}}})", "schema.properties.age.not"},
        {R"({"items": {"uniqueItems": true}})", "schema.items.uniqueItems"},
        {R"({"anyOf": [true, {"contains": {}}]})", "schema.anyOf[1].contains"},
        {R"({"$ref": "#/$defs/a", "$defs": {"a": {"if": {}, "then": false}}})", "schema.$defs.a.if"},
        {R"({"dependentRequired": {"a": ["b"]}})", "schema.dependentRequired"},
        {R"({"unevaluatedProperties": false})", "schema.unevaluatedProperties"},
        {R"({"oneOf": [{"type": "integer"}, {"type": "number"}]})", "schema.oneOf"},
        {R"({"oneOf": [{"required": ["a"]}, {"required": ["b"]}], "type": "object"})", "schema.oneOf"},
        {R"({"pattern": "(?=a)b"})", "schema.pattern"},
        {R"({"format": "regex"})", "schema.format"},
        {R"({"multipleOf": 1000003})", "schema.multipleOf"},
        {R"({"minProperties": 2})", "schema.minProperties"},
        {R"({"$ref": "other.json"})", "schema.$ref"},
    };
    for (const auto& [schema, path] : cases) EXPECT_EQ(refused_path(schema), path);
}

TEST(Schema, WhatIsMalformedOrImpossibleIsRefusedByPath) {
    const std::pair<const char*, const char*> cases[]{
        {"3", "schema"},
        {"false", "schema"},
        {R"({"type": ["string", "text"]})", "schema.type[1]"},
        {R"({"maxLength": -1})", "schema.maxLength"},
        {R"({"multipleOf": 0})", "schema.multipleOf"},
        {R"({"required": "a"})", "schema.required"},
        {R"({"properties": {"a": 1}})", "schema.properties.a"},
        {R"({"$ref": "#/$defs/gone"})", "schema.$ref"},
        {R"({"$ref": "#"})", "schema"},
        {R"({"type": "integer", "minimum": 1, "maximum": 3, "multipleOf": 4})", "schema"},
        {R"({"type": "string", "minLength": 3, "maxLength": 2})", "schema"},
        {R"({"type": "object", "properties": {"a": {"$ref": "#"}}, "required": ["a"]})", "schema"},
    };
    for (const auto& [schema, path] : cases) EXPECT_EQ(refused_path(schema), path);
}

TEST(Schema, ARequiredNameInAnotherNormalFormIsBlamed) {
    const auto closed = [](std::string_view declared, std::string_view required) {
        return fmt::format(
            R"({{"type": "object", "properties": {{"{}": {{}}}}, "required": ["{}"], "additionalProperties": false}})",
            declared, required);
    };
    const std::string mixed = closed("caf\u00E9", "cafe\u0301");
    EXPECT_ERROR(json(mixed), "schema.required: 'cafe\u0301' is in another Unicode normal form than in properties");
    EXPECT_ERROR(tagged(mixed, parameter_tags()), "another Unicode normal form");
    EXPECT_ERROR(json(closed("\u1112\u1161\u11AB", "\uD55C")), "another Unicode normal form");
    EXPECT_EQ(refused_path(R"({"type": "object", "required": ["a"], "properties": {"a": )" + mixed + "}}"),
              "schema.properties.a.required");
    EXPECT_EQ(refused_path(R"({"type": "array", "minItems": 1, "items": )" + mixed + "}"), "schema.items.required");
    EXPECT_EQ(refused_path(R"({"allOf": [)" + closed("\u00E9", "\u00E9") + R"(, {"required": ["e\u0301"]}]})"),
              "schema.allOf[1].required");

    EXPECT_ERROR(json(closed("caf\u00E9", "cafe")), "schema: no value");
    EXPECT_ERROR(json(R"({"type": "object", "required": ["b"], "properties": {"b": false, "a": )" + mixed + "}}"),
                 "schema: no value");
    expect_language(json(R"({"type": "object", "properties": {"\u00E9": {}}, "required": ["e\u0301"]})"),
                    {"{\"e\u0301\":1}"}, {"{\"\u00E9\":1}"});
}

TEST(Schema, NotesAndKeywordsThatCannotMatterAreIgnored) {
    expect_language(json(R"({"type": "string", "format": "color", "x-order": 1, "examples": [{"not": 1}],
                             "uniqueItems": true, "$defs": {"unused": {"not": {"const": 1}}}})"),
                    {"\"a\""}, {"1"});
}

TEST(Schema, OneThatIsNotStrictKeepsWhatItCan) {
    const char* schema = R"({"properties": {"a": {"type": "string", "pattern": "(?=x).", "maxLength": 1},
                                            "b": {"oneOf": [{"type": "integer"}, {"type": "number"}]}}})";
    expect_language(object(schema, false, false), {R"({"a":"y","b":1})"}, {R"({"a":"yy"})", R"({"b":""})", "1"});
}

TEST(Schema, ClosingAffectsOnlyARootThatIsSilent) {
    expect_language(object(R"({"properties": {"a": {}}})", true, true), {R"({"a":{"b":1}})", "{}"}, {R"({"b":1})"});
    expect_language(object(R"({"additionalProperties": true})", true, true), {R"({"b":1})"}, {"[]"});
}

TEST(Schema, AlternativesThatMultiplyWithoutEndAreRefused) {
    const std::string choices = repeated(R"({"anyOf": [{"minimum": 1}, {"maximum": 9}]},)", 40);
    EXPECT_ERROR(json(R"({"allOf": [)" + choices + "{}]}"), "too complex");
}

TEST(Notation, HasBareSortedKeysAndItsOwnQuotes) {
    const SharedGrammar grammar = json(R"({"type": "object", "required": ["City", "b"], "properties": {
        "o": {"const": {"z": "x", "k": [1, 2]}}, "City": {"type": "string", "maxLength": 9}, "b": {"type": "boolean"}}})",
                                       bare_notation());
    expect_language(
        grammar,
        {R"({b:true,City:<|"|>Paris<|"|>,o:{k:[1,2],z:<|"|>x<|"|>}})",
         "{b:true,City:<|\"|>\"\\\n<|\"<|\"|>,more:null}"},
        {R"({b:true, City:<|"|>a<|"|>})", R"({City:<|"|>a<|"|>,b:true})", R"({b:true,City:<|"|><|"|><|"|>})",
         R"({b:true,City:<|"|>0123456789<|"|>})", R"({b:true,City:<|"|><|"|>,a,b:1})"});
}

TEST(Tags, HoldRawTextOrJson) {
    const SharedGrammar grammar = tagged(R"({"additionalProperties": false, "properties": {
        "text": {"type": "string", "maxLength": 6}, "unit": {"enum": ["c", 7]}, "day": {"type": "string", "format": "date"},
        "list": {"type": "array", "items": {"type": "string"}}}})",
                                         parameter_tags());
    expect_language(grammar,
                    {"", "<p=text>\n\"é\n</p\n</p>\n<p=unit>\nc\n</p>\n", "<p=unit>\n7\n</p>\n",
                     "<p=day>\n2024-02-29\n</p>\n<p=list>\n[\"a\", \"b\"]\n</p>\n"},
                    {"<p=text>\n</p>\n</p>\n", "<p=text>\n\xFF\n</p>\n", "<p=text>\n1234567\n</p>\n",
                     "<p=unit>\n\"c\"\n</p>\n", "<p=day>\n2023-02-29\n</p>\n", "<p=list>\n[\"</p>\"]\n</p>\n"});
}

TEST(Tags, TextDoesNotRunIntoItsClosing) {
    const SharedGrammar grammar = tagged(R"({"properties": {"a": {"type": "string"}}})", {"[", "=", ":", "", "]]", ""});
    expect_language(grammar, {"[a=]x]]", "[a=x]][b:1]]"}, {"[a=x]]]", "[a:1]]", "[b c:1]]"});
}

TEST(PropertyTypes, TellTextFromJson) {
    const Json schema = Json::parse(R"({"$ref": "#/$defs/arguments", "$defs": {"arguments": {"properties": {
        "name": {"type": "string"}, "unit": {"enum": ["1", "2"]},
        "size": {"anyOf": [{"type": "integer", "minimum": 0}, {"type": "string"}]}}}}})");
    const PropertyTypes types({schema, "schema"});
    for (const char* name : {"name", "unit"}) EXPECT_TRUE(types.takes_only_text(name)) << name;
    for (const char* name : {"size", "other"}) EXPECT_FALSE(types.takes_only_text(name)) << name;
    EXPECT_TRUE(types.takes("size", 1));
    EXPECT_TRUE(types.takes("other", nullptr));
    EXPECT_FALSE(types.takes("size", -1));
    EXPECT_FALSE(types.takes("size", 1.5));
}

}  // namespace
}  // namespace quern::grammar
