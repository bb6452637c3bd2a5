#include <gtest/gtest.h>

#include "grammar/matching.h"

namespace quern::grammar {
namespace {

TEST(Builder, NoPartIsGreedy) {
    Builder b;
    const auto grammar = b.finish(b.sequence({b.regex("a*", ""), b.regex("a+b?", ""), b.literal("ab")}));
    for (const char* text : {"aab", "aaab", "abab"}) EXPECT_TRUE(matches(grammar, text)) << text;
    for (const char* text : {"ab", "abb", "aabb"}) EXPECT_FALSE(matches(grammar, text)) << text;
}

TEST(Builder, TextWithoutMarkersIsAnyOtherBytes) {
    Builder b;
    const auto grammar = b.finish(b.text_without({"aab", "<t>"}));
    for (const char* text : {"", "aa", "ab<t", "\xFF\xC3"}) EXPECT_TRUE(matches(grammar, text)) << text;
    for (const char* text : {"aaab", "x<<t>"}) EXPECT_FALSE(starts(grammar, text)) << text;
}

TEST(Builder, TextMayHoldAMarkerThatItDoesNotStartWith) {
    Builder b;
    const auto grammar = b.finish(b.text_without({}, {"{\"", "<t>"}));
    for (const char* text : {"", "{", "{x", "x <t>"}) EXPECT_TRUE(matches(grammar, text)) << text;
    for (const char* text : {"{\"", "<t>x", " \n<t>"}) EXPECT_FALSE(starts(grammar, text)) << text;
}

TEST(Builder, RepeatsAreCounted) {
    Builder b;
    const auto grammar = b.finish(b.repeat(b.literal("ab"), 2, 1000));
    for (const int count : {0, 1, 2, 1000, 1001})
        EXPECT_EQ(matches(grammar, repeated("ab", count)), count == 2 || count == 1000) << count;
}

TEST(Builder, EmptyPartsFillARepeat) {
    Builder b;
    const auto grammar = b.finish(b.repeat(b.choice({b.literal(""), b.literal("a")}), 2, 3));
    for (const int count : {0, 1, 2, 3, 4}) EXPECT_EQ(matches(grammar, repeated("a", count)), count <= 3) << count;
}

TEST(Builder, AWayThatCannotEndIsNotBegun) {
    Builder b;
    const auto grammar = b.finish(b.choice({b.literal("a"), b.sequence({b.literal("b"), b.choice({})})}));
    EXPECT_TRUE(matches(grammar, "a"));
    EXPECT_FALSE(starts(grammar, "b"));
    EXPECT_THROW(b.finish(b.choice({})), Error);
}

TEST(Matcher, RefusedBytesAndCopiesChangeNothing) {
    Matcher matcher = matcher_of(regex("abc"));
    EXPECT_FALSE(matcher.accept("abx"));
    Matcher copy = matcher;
    EXPECT_TRUE(copy.accept("abc"));
    EXPECT_TRUE(copy.is_complete());
    EXPECT_FALSE(matcher.is_complete());
    EXPECT_TRUE(matcher.accept("abc"));
}

}  // namespace
}  // namespace quern::grammar
