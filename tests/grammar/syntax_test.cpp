// GBNF and regular expressions. tests/cli/test_grammar.py compares the latter with Python's.
#include <gtest/gtest.h>

#include "grammar/matching.h"
#include "support/errors.h"

namespace quern::grammar {
namespace {

TEST(Gbnf, HasCommentsEscapesCountsAndContinuedLines) {
    const SharedGrammar grammar = gbnf(R"(
        # A list
        root ::= list-item{2, 3} (  # of two or three
            "\x21" | "\u00e9\U0001F642"
        )? .
        list-item ::= "\"" [^\]a-y-]+ |
                      [+-] | )");
    for (const char* text : {"\"z+!\n", "+-+é🙂東", "x"}) EXPECT_TRUE(matches(grammar, text)) << text;
    for (const char* text : {"", "\"a++", "+++++", "++\xFF"}) EXPECT_FALSE(matches(grammar, text)) << text;
}

TEST(Gbnf, MayBeLeftRecursiveAmbiguousAndEmpty) {
    const SharedGrammar sums = gbnf(R"x(root ::= root "+" root | "(" root ")" | [0-9])x");
    EXPECT_TRUE(matches(sums, "1+(2+3)+4"));
    EXPECT_FALSE(starts(sums, "(1))"));
    const SharedGrammar balanced = gbnf("root ::= gap \"a\" root \"b\" | gap\ngap ::= gap gap | root | ");
    for (const char* text : {"", "aabb", "abaabb"}) EXPECT_TRUE(matches(balanced, text)) << text;
    for (const char* text : {"aab", "ba"}) EXPECT_FALSE(matches(balanced, text)) << text;
}

TEST(Gbnf, LargeCountsAreNotWrittenOut) {
    const SharedGrammar grammar = gbnf(R"(root ::= ("ab" | "c"){3,100000000} [x]{2000})");
    EXPECT_TRUE(matches(grammar, "abcc" + std::string(2000, 'x')));
    EXPECT_FALSE(starts(grammar, "abcx"));
    EXPECT_FALSE(starts(grammar, "abcc" + std::string(2001, 'x')));
}

TEST(Gbnf, NeitherChainsOfRulesNorNestedTextRecurse) {
    std::string source = "root ::= r0\nr20000 ::= \"x\" | \"(\" r20000 \")\"\n";
    for (int i = 0; i < 20'000; ++i) source += fmt::format("r{} ::= r{}\n", i, i + 1);
    EXPECT_TRUE(matches(gbnf(source), repeated("(", 20'000) + "x" + repeated(")", 20'000)));
}

TEST(Gbnf, MistakesAreNamed) {
    EXPECT_ERROR(gbnf("start ::= \"a\""), "'root' is not defined");
    EXPECT_ERROR(gbnf("root ::= other"), "grammar: the rule 'other' is not defined");
    EXPECT_ERROR(gbnf("root ::= \"a\"\nroot ::= \"b\""), "defined twice");
    EXPECT_ERROR(gbnf("\nroot ::= (\"a\""), "is missing (line 2, column 14)");
    EXPECT_ERROR(gbnf("root ::= \"a"), "ends too soon");
    EXPECT_ERROR(gbnf("root ::= \"\\q\""), "escape is unknown");
    EXPECT_ERROR(gbnf("root ::= <think>"), "matching a token is not supported");
    EXPECT_ERROR(gbnf("root ::= \"a\" root"), "no text matches");
    EXPECT_ERROR(gbnf("root ::= " + repeated("(", 100'000)), "nest too deeply");
}

TEST(Regex, ReadsEscapesAndGroups) {
    EXPECT_TRUE(matches(regex(R"((?<a>\x41)(?P<b>\u00e9)\ud83d\ude42\.[\w-]{,2}x{\p{Lu}\P{L})"), "Aé🙂.-_x{Ω1"));
}

TEST(Regex, AllowsOnlyWhatBothDialectsDo) {
    for (const char* pattern : {R"(\w)", R"(\W)"}) EXPECT_FALSE(matches(regex(pattern), "é")) << pattern;
    for (const char* pattern : {R"(\d)", R"([^\d])"}) EXPECT_FALSE(matches(regex(pattern), "٣")) << pattern;
    EXPECT_TRUE(matches(regex(R"([\w\W])"), "é"));
    EXPECT_FALSE(matches(regex("."), "\r"));
}

TEST(Regex, WhatIsNotSupportedIsNamed) {
    EXPECT_ERROR(regex("a(?!b)"), "regex: lookahead anywhere but after a first ^ is not supported");
    EXPECT_ERROR(regex("(?<=a)b"), "lookbehind");
    EXPECT_ERROR(regex(R"((a)\1)"), "backreference");
    EXPECT_ERROR(regex(R"(\bword)"), "word boundary");
    EXPECT_ERROR(regex("(?i)a"), "inline flag");
    EXPECT_ERROR(regex("a*+"), "possessive");
    EXPECT_ERROR(regex(R"(\p{Greek})"), "Unicode property");
    for (const char* pattern : {"(", ")", "[a", "*", "a**", "[b-a]", "a{2,1}", "\\", "\\x1", "\xFF"})
        EXPECT_ERROR(regex(pattern), "; correct it") << pattern;
}

TEST(Regex, HugeOnesAreRefused) {
    EXPECT_ERROR(regex("((a{1000}){1000}){1000}"), "too complex");
    EXPECT_ERROR(regex("(a?){100000}"), "too complex");
    EXPECT_ERROR(regex(repeated("(", 100'000)), "nest too deeply");
}

TEST(Regex, OneWithAHugeDeterministicFormCostsOnlyWhatIsUsed) {
    EXPECT_TRUE(matches(regex("[ab]*a[ab]{40}"), "ba" + repeated("ab", 20)));
}

}  // namespace
}  // namespace quern::grammar
