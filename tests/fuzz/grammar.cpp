// The input is a byte for the kind of source, and then the source.
#include <nlohmann/json.hpp>
#include <random>

#include "base/digest.h"
#include "fuzz/harness.h"
#include "grammar/matching.h"

namespace quern::fuzz {

namespace {

enum class Kind { Regex, Gbnf, Schema, LaxSchema, Quoted, Tagged, Count };

constexpr std::array kRegexes{R"re(^(?:[a-f\d]{2,4}-)+\w*?\.(x|yz)?$)re",
                              R"re([^\s"\\]\u00e9\x41{3,}(?<n>\D|\W|.)[\b\]-])re"};
constexpr std::array kGrammars{
    "root ::= item (\",\" ws item){0,3} # a list\nitem ::= [a-z\\u00e9]+ | \"(\" root \")\" | .\nws ::= [ \\t\\n]*",
    "root ::= (sum \"=\" [^\\x00-\\x1F]{2})+\nsum ::= sum \"+\" sum | [0-9]? | \"\\U0001F600\" |\n"};
constexpr std::array kSchemas{
    R"({"type":"object","properties":{"a":{"type":"string","minLength":1,"maxLength":4},"b":{"type":["integer","null"],)"
    R"("minimum":-12,"exclusiveMaximum":340,"multipleOf":5}},"required":["a"],"additionalProperties":false})",
    R"({"$defs":{"n":{"type":"object","properties":{"next":{"anyOf":[{"$ref":"#/$defs/n"},{"const":null}]}}}},)"
    R"("$ref":"#/$defs/n"})",
    R"({"type":"array","prefixItems":[{"enum":[1.5,"x",[true],{"k":2}]},{"type":"boolean"}],"minItems":1,"maxItems":4,)"
    R"("items":{"type":"number","exclusiveMinimum":0.25,"maximum":1e3}})",
    R"({"allOf":[{"properties":{"d":{"type":"string","format":"date-time"}}},{"required":["d"]}],"type":"object",)"
    R"("patternProperties":{"^x[0-9]$":{"type":"string","pattern":"a+b"}},"minProperties":1,"maxProperties":3})",
    R"({"oneOf":[{"type":"string","format":"uuid"},{"type":"number","multipleOf":0.01},{"type":"object",)"
    R"("propertyNames":{"maxLength":2},"additionalProperties":{"not":{"type":"null"}}}]})",
    R"({"type":"object","if":{"required":["a"]},"then":{"required":["b"]},"dependentRequired":{"a":["c"]},)"
    R"("properties":{"a":{"type":"array","uniqueItems":true,"contains":{"const":1},"nullable":true}}})"};

Inputs seeds() {
    Inputs inputs;
    const auto add = [&](Kind kind, const auto& sources) {
        for (const char* source : sources) inputs.push_back(static_cast<char>(kind) + std::string(source));
    };
    add(Kind::Regex, kRegexes);
    add(Kind::Gbnf, kGrammars);
    for (const Kind kind : {Kind::Schema, Kind::LaxSchema, Kind::Quoted, Kind::Tagged}) add(kind, kSchemas);
    return inputs;
}

grammar::SharedGrammar compile(Kind kind, std::string_view source) {
    if (kind == Kind::Regex) return grammar::regex(source);
    if (kind == Kind::Gbnf) return grammar::gbnf(source);
    const Json json = parse_json(source, "schema");
    const grammar::Schema schema{json, "schema", kind == Kind::Schema};
    grammar::Builder builder;
    if (kind == Kind::Quoted) return builder.finish(builder.json_object(schema, {"<q>", true}));
    if (kind == Kind::Tagged) return builder.finish(builder.tagged_object(schema, {"<", ">", "=", "\n", "</>", "\n"}));
    return builder.finish(builder.json(schema));
}

/// Each byte, and then some that cross from one lexeme to the next.
Inputs vocabulary() {
    Inputs tokens;
    for (int byte = 0; byte < 256; ++byte) tokens.emplace_back(1, static_cast<char>(byte));
    tokens.insert(tokens.end(),
                  {"{\"", "\":", "\",\"", "\"}", "ab", " abc", "12", "0.", "true", "\u00E9", "],", "</>"});
    return tokens;
}

void run(std::string_view input) {
    constexpr int kSteps = 24;
    constexpr int kChecksPerStep = 6;
    static const Inputs tokens = vocabulary();
    static const auto trie = std::make_shared<const grammar::TokenTrie>(tokens);
    std::minstd_rand random(digest_of(input).low);
    const auto kind = static_cast<Kind>(take_choice(input, static_cast<size_t>(Kind::Count)));
    grammar::Matcher matcher(compile(kind, input), trie);
    std::string text;
    for (int step = 0; step < kSteps; ++step) {
        if (matcher.is_complete() && (kind == Kind::Schema || kind == Kind::LaxSchema))
            require(Json::accept(text), "an instance is JSON: " + text);
        const std::span<const uint64_t> mask = matcher.allowed_tokens();
        std::array<Inputs, 2> by_bit;
        for (size_t token = 0; token < tokens.size(); ++token)
            by_bit[mask[token / 64] >> (token % 64) & 1].push_back(tokens[token]);
        const auto& [barred, allowed] = by_bit;
        for (int check = 0; check < kChecksPerStep && !barred.empty(); ++check)
            require(!matcher.accept(barred[random() % barred.size()]), "the mask has every token that can follow");
        if (allowed.empty()) return require(matcher.is_complete(), "there is no dead end after " + text);
        const std::string& next = allowed[random() % allowed.size()];
        require(matcher.accept(next), "every token of the mask can follow");
        text += next;
    }
}

}  // namespace

const Target kGrammar{"grammar", seeds, run};

}  // namespace quern::fuzz
