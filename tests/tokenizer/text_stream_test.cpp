#include <gmock/gmock.h>

#include "base/error.h"
#include "tokenizer/fixtures.h"

namespace quern::test {
namespace {

class TextStreamTest : public testing::Test {
protected:
    Tokens byte_tokens(std::string_view bytes) const {
        Tokens tokens;
        for (const unsigned char byte : bytes)
            tokens.push_back(tokenizer_.find(fmt::format("<0x{:02X}>", byte)).value_or(-1));
        return tokens;
    }

    Tokenizer tokenizer_ = folder_tokenizer("llama2");
};

TEST_F(TextStreamTest, HoldsBackAnUnfinishedCharacter) {
    TextStream stream(tokenizer_, TextStream::Start::Text);
    std::vector<std::string> pieces;
    for (const Token token : byte_tokens("🌾é")) pieces.push_back(stream.push(token));
    EXPECT_THAT(pieces, testing::ElementsAre("", "", "", "🌾", "", "é"));
    EXPECT_EQ(stream.finish(), "");
}

// The expected texts are those of Python's bytes.decode(errors="replace").
TEST_F(TextStreamTest, ReplacesInvalidBytes) {
    const std::pair<std::string_view, std::string_view> cases[] = {
        {"\x80x", "\uFFFDx"},
        {"\xF0\x9F\x8Cx", "\uFFFDx"},
        {"x\xF0\x9F", "x\uFFFD"},
        {"\xC0\x80", "\uFFFD\uFFFD"},
        {"\xE0\x9F\xBF", "\uFFFD\uFFFD\uFFFD"},
        {"\xED\xA0\x80", "\uFFFD\uFFFD\uFFFD"},
        {"\xF4\x90\x80\x80", "\uFFFD\uFFFD\uFFFD\uFFFD"},
        {"\xC3\xC3\xA9", "\uFFFDé"},
    };
    for (const auto& [bytes, text] : cases) EXPECT_EQ(decode_all(tokenizer_, byte_tokens(bytes)), text);
}

TEST_F(TextStreamTest, OnlyTheStartOfATextLosesItsSpace) {
    const Tokens tokens = tokenizer_.with_specials(tokenizer_.encode("the mill"));
    EXPECT_EQ(decode_all(tokenizer_, tokens, TextStream::Start::Text), "the mill");
    EXPECT_EQ(decode_all(tokenizer_, tokens, TextStream::Start::Continuation), " the mill");
}

TEST_F(TextStreamTest, ControlTokensAndForeignIdsGiveNoText) {
    EXPECT_EQ(decode_all(tokenizer_, {1, 3, tokenizer_.size(), -1, INT32_MAX}), "");
    EXPECT_FALSE(tokenizer_.is_control(tokenizer_.size()));
    EXPECT_EQ(tokenizer_.bytes_of(3), "<|im_end|>");
    EXPECT_EQ(tokenizer_.bytes_of(tokenizer_.size()), "");
}

}  // namespace
}  // namespace quern::test
