#include <gtest/gtest.h>

#include <ctime>
#include <random>

#include "grammar/schemas.h"
#include "support/errors.h"
#include "tokenizer/tokenizer.h"

namespace quern::grammar {
namespace {

bool has(std::span<const uint64_t> mask, Token token) { return (mask[token / 64] >> (token % 64)) & 1; }

/// Every byte, and runs of pieces that fall in every slice, cross lexemes and split characters. Some are equal.
const std::vector<std::string>& awkward_tokens() {
    static const std::vector<std::string> tokens = [] {
        const std::vector<std::string> pieces{
            "a", "b", "ab", "z", "A",  "0",    "1",    "5",    " ",   " ",    "_",    ".",     "-",      "@",
            ",", ":", "(",  ")", "\"", "\"",   "\\",   "\\n",  "\\u", "00e9", "d83d", "\\ude", "\n",     "{",
            "}", "[", "]",  "é", "東", "🙂", "\xC3", "\xA9", "<",   "t>",   "</p>", "|",     "\u2028", "null"};
        std::vector<std::string> all{"", std::string(70, 'a'), std::string(40, 'b'), std::string(30, ' ')};
        for (int byte = 0; byte < 256; ++byte) all.emplace_back(1, static_cast<char>(byte));
        std::mt19937 random(0);
        while (all.size() < 1500) {
            std::string& token = all.emplace_back(random() % 4 == 0 ? " " : "");
            const size_t kinds = 1 + random() % pieces.size();
            for (size_t count = 1 + random() % 5; count > 0; --count) token += pieces[random() % kinds];
        }
        return all;
    }();
    return tokens;
}

void expect_masks_agree_with_accept(const SharedGrammar& grammar, int steps = 25) {
    const std::vector<std::string>& tokens = awkward_tokens();
    static const auto trie = std::make_shared<const TokenTrie>(tokens);
    std::mt19937 random(1);
    for (int walk = 0; walk < 4; ++walk) {
        Matcher matcher(grammar, trie);
        std::string text;
        for (int step = 0; step < steps; ++step) {
            const std::span<const uint64_t> mask = matcher.allowed_tokens();
            std::vector<Token> allowed;
            for (Token token = 0; token < std::ssize(tokens); ++token) {
                const bool is_taken = !tokens[token].empty() && Matcher(matcher).accept(tokens[token]);
                ASSERT_EQ(has(mask, token), is_taken) << quote(tokens[token]) << " after " << quote(text);
                if (is_taken) allowed.push_back(token);
            }
            if (allowed.empty()) {
                ASSERT_TRUE(matcher.is_complete()) << quote(text) << " is a dead end";
                break;
            }
            const std::string& next = tokens[allowed[random() % allowed.size()]];
            ASSERT_TRUE(matcher.accept(next));
            text += next;
        }
    }
}

TEST(Masks, AgreeWithAcceptOnSchemas) {
    for (const char* schema : {
             R"({})",
             R"({"type": "array", "items": {"type": "string", "minLength": 2, "maxLength": 5}, "minItems": 9})",
             R"({"type": "string", "minLength": 100, "maxLength": 130})",
             R"({"type": "string", "pattern": "^(ab)+$|^(bbb)+$", "minLength": 101, "maxLength": 103})",
             R"({"type": "string", "pattern": "a.@", "maxLength": 9})",
             R"({"type": "array", "items": {"type": "string", "format": "email", "maxLength": 12}, "minItems": 9})",
             R"({"type": "array", "items": {"type": "number", "minimum": -5, "maximum": 15}, "minItems": 9})",
             R"({"type": "object", "properties": {"a": {"type": "null"}, "é": {"enum": ["ab", 1]}}})",
         }) {
        SCOPED_TRACE(schema);
        expect_masks_agree_with_accept(json(schema), 40);
    }
}

TEST(Masks, AgreeWithAcceptInOtherNotations) {
    const char* schema = R"({"type": "object", "properties": {"a": {"type": "string", "maxLength": 6}, "b": {}},
                             "required": ["a", "b"]})";
    expect_masks_agree_with_accept(json(schema, bare_notation()), 40);
    expect_masks_agree_with_accept(tagged(schema, parameter_tags()), 40);
}

TEST(Masks, AgreeWithAcceptOnGrammars) {
    for (const char* source : {
             R"(root ::= root root | [zA0é]+ | "_" | )",
             R"(root ::= [^\n] root | "\n")",
             "root ::= (word | \"(\" root \")\")*\nword ::= [a-zé]{1,3} \" \"?",
             R"(root ::= [^"]{0,3} root "\"" | .{2000})",
             R"(root ::= " " [a-z]{1,2} | [a-z ]{1500,1501})",
         }) {
        SCOPED_TRACE(source);
        expect_masks_agree_with_accept(gbnf(source));
    }
    expect_masks_agree_with_accept(regex(R"(\S+ \S{2,4} \W.)"));
}

TEST(Masks, AgreeWithAcceptOnFreeText) {
    Builder b;
    const auto text = b.text_without({"<t>", "ab", "é東"});
    const auto call = b.sequence({b.literal("<t>"), b.regex("[0-9]+", ""), text});
    expect_masks_agree_with_accept(b.finish(b.sequence({text, b.repeat(call, 0)})));
    expect_masks_agree_with_accept(b.finish(b.text_without({}, {"a", " b", "é"})));
}

TEST(Masks, AllowPartOfACharacterOnlyIfItCanBeFinished) {
    const std::vector<std::string> tokens{"\xE6", "\xE6\x9D", "\xE6\x9E", "\xB1", "\xB1!", "\xB2"};
    Matcher matcher(regex("東!"), std::make_shared<const TokenTrie>(tokens));
    EXPECT_EQ(matcher.allowed_tokens()[0], 0b000011);
    ASSERT_TRUE(matcher.accept("\xE6\x9D"));
    EXPECT_EQ(matcher.allowed_tokens()[0], 0b011000);
}

TEST(Masks, HoldAControlTokenOnlyIfItIsSpelled) {
    const Tokenizer tokenizer = Tokenizer::from_folder("tests/data/tokenizers/llama3");
    const Token end = tokenizer.eos().value();
    const SharedGrammar grammar = regex(".*");
    EXPECT_FALSE(has(Matcher(grammar, make_token_trie(tokenizer)).allowed_tokens(), end));
    EXPECT_TRUE(has(Matcher(grammar, make_token_trie(tokenizer, {&end, 1})).allowed_tokens(), end));
}

/// A step whose cost grew with the text would make the last fifth take nine times as long as the first.
void expect_even_pace(const SharedGrammar& grammar, std::string_view opening, std::string_view piece) {
    Matcher matcher(grammar, std::make_shared<const TokenTrie>(awkward_tokens()));
    ASSERT_TRUE(matcher.accept(opening));
    std::vector<std::clock_t> times;
    for (int fifth = 0; fifth < 5; ++fifth) {
        const std::clock_t start = std::clock();
        for (size_t done = 0; done < 20'000; done += piece.size()) {
            matcher.allowed_tokens();
            ASSERT_TRUE(matcher.accept(piece));
        }
        times.push_back(std::clock() - start);
    }
    EXPECT_LT(times.back(), 4 * times.front());
}

TEST(Masks, DoNotSlowDownOverALongText) {
    expect_even_pace(json("{}"), "[", R"({"a": [1]}, )");
    expect_even_pace(json(R"({"type": "string", "maxLength": 200000})"), "\"", "word ");
    expect_even_pace(gbnf("root ::= [a-z]+ (\",\" root)?"), "", "ab,");
    expect_even_pace(gbnf("root ::= (item+)*\nitem ::= [a-z]+ | \"(\" root \")\""), "", "ab(c)");
}

TEST(Masks, AStepThatWouldTakeTooLongIsAnError) {
    Matcher matcher = matcher_of(gbnf("root ::= root root root | root root | \"a\""));
    EXPECT_ERROR((void)matcher.accept(std::string(5000, 'a')), "takes too long to follow");
    EXPECT_TRUE(matcher.accept("aa"));
}

TEST(Masks, ATextThatWouldTakeTooMuchMemoryIsAnError) {
    Matcher matcher = matcher_of(gbnf(R"gbnf(root ::= "(" root ")" | "a")gbnf"));
    EXPECT_TRUE(matcher.accept(std::string(100'000, '(')));
    // Each level is charged more than 256 bytes.
    EXPECT_ERROR((void)matcher.accept(std::string(1 << 20, '(')), "takes too much memory to follow");
}

}  // namespace
}  // namespace quern::grammar
