// RWKV's World tokenizer on a few tokens. conformance/test_world_tokenizer.py runs the real vocabulary.
#include "support/errors.h"
#include "support/scratch_folder.h"
#include "tokenizer/fixtures.h"

namespace quern::test {
namespace {

using namespace std::string_literals;
using Spellings = std::vector<std::string>;

constexpr const char* kFile = "rwkv_vocab_v20230424.txt";
constexpr std::string_view kLines = R"(1 'a' 1
2 'b' 1
3 'ab' 2
4 'abba' 4
5 '\n\n' 2
6 ' ' 1
7 b'\xa0' 1
8 '\xa0' 2
9 "'\\" 2
10 '\x00\t\r' 3
11 '\u200b河\U0001f33e' 10
)";

Metadata world_gguf() {
    Metadata gguf("model.gguf");
    gguf.set("tokenizer.ggml.model", "rwkv"s);
    gguf.set("tokenizer.ggml.tokens",
             Spellings{"<s>", "a", "b", "ab", "abba", R"(\n\n)", " ", R"(\xa0)", R"(\xc2\xa0)", R"(\'\\)",
                       R"(\x00\t\r)", R"(\xe2\x80\x8b\xe6\xb2\xb3\xf0\x9f\x8c\xbe)", "[PAD12]"});
    gguf.set("tokenizer.ggml.token_type", std::vector<int64_t>{3, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 5});
    return gguf;
}

Tokenizer from_files(const std::map<std::string, std::string_view>& files) {
    const ScratchFolder folder;
    folder.write(kFile, kLines);
    for (const auto& [name, content] : files) folder.write(name, content);
    return Tokenizer::from_folder(folder.path());
}

TEST(WorldTokenizer, BothFormatsAgree) {
    for (const Tokenizer& tokenizer : {from_files({}), Tokenizer::from_gguf(world_gguf())}) {
        EXPECT_EQ(tokenizer.encode("abbaabbb"), (Tokens{4, 3, 2, 2}));
        const std::string escaped = "\xa0\u00a0'\\\0\t\r\u200b河🌾"s;
        EXPECT_EQ(tokenizer.encode(escaped), (Tokens{7, 8, 9, 10, 11}));
        EXPECT_EQ(decode_all(tokenizer, {0, 8, 9, 10, 11, 12}), escaped.substr(1));
        EXPECT_EQ(tokenizer.with_specials({1}), Tokens{1});
        EXPECT_EQ(tokenizer.bos(), 0);
        EXPECT_EQ(tokenizer.eos(), 0);
        EXPECT_EQ(tokenizer.end_tokens(), (Tokens{0, 5}));
        EXPECT_EQ(tokenizer.turn_separator(), 5);
        EXPECT_EQ(tokenizer.encode("<|rwkv_tokenizer_end_of_text|>a"), (Tokens{0, 1}));
        EXPECT_ERROR(tokenizer.encode("[PAD12]"), "no token for the byte 0x5b");
    }
    EXPECT_EQ(folder_tokenizer("llama3").turn_separator(), std::nullopt);
}

TEST(WorldTokenizer, AReplyLosesTheSpaceAfterTheColon) {
    const Tokenizer tokenizer = from_files({});
    EXPECT_EQ(decode_all(tokenizer, {6, 1, 6}), "a ");
    EXPECT_EQ(decode_all(tokenizer, {6, 1}, TextStream::Start::Continuation), " a");
}

TEST(WorldTokenizer, ABlankLineNamedAsEosStaysText) {
    const Tokenizer tokenizer = from_files({{"added_tokens.json", R"({"aa": 0, "\n\n": 12, "bb": 13})"},
                                            {"tokenizer_config.json", R"({"bos_token": "aa", "eos_token": "\n\n",
        "added_tokens_decoder": {"0": {"content": "aa", "special": true}, "12": {"content": "\n\n", "special": true}}})"}});
    EXPECT_EQ(tokenizer.encode("aa\n\nabb"), (Tokens{0, 5, 1, 13}));
    EXPECT_EQ(tokenizer.encode(MarkedText{"aa\n\n", {{0, 4}}}), (Tokens{1, 1, 5}));
    EXPECT_EQ(decode_all(tokenizer, {1, 5}), "a\n\n");
    EXPECT_EQ(tokenizer.end_tokens(), (Tokens{0, 5}));
}

TEST(WorldTokenizer, FollowsTheSettingsForBos) {
    const Tokenizer folder = from_files({{"tokenizer_config.json", R"({"bos_token": "<s>", "add_bos_token": true})"}});
    EXPECT_EQ(folder.with_specials(folder.encode("a<s>")), (Tokens{0, 1, 0}));

    Metadata gguf = world_gguf();
    gguf.set("tokenizer.ggml.add_bos_token", true);
    gguf.set("tokenizer.ggml.bos_token_id", int64_t{1});
    gguf.set("tokenizer.ggml.eos_token_id", int64_t{2});
    EXPECT_EQ(Tokenizer::from_gguf(gguf).with_specials({1}), (Tokens{0, 1}));
    EXPECT_EQ(Tokenizer::from_gguf(gguf).end_tokens(), (Tokens{0, 5}));
}

TEST(WorldTokenizer, ReadsWindowsLineEnds) {
    EXPECT_EQ(from_files({{kFile, "1 'a' 1\r\n2 ' ' 1"}}).encode(" a"), (Tokens{2, 1}));
}

TEST(WorldTokenizer, RefusesMalformedFiles) {
    for (const char* line : {"1", "1 1", "1  1", "2 'a' 1", "1 'a' 2", "1 'a\" 1", "1 '' 0", "1 aaa 1", R"(1 '\' 1)",
                             R"(1 '\x4' 1)", R"(1 '\xzz' 1)", R"(1 '\U00110000' 4)"}) {
        EXPECT_ERROR(from_files({{kFile, line}}), "where token 1 should be") << line;
    }
    EXPECT_ERROR(from_files({{kFile, ""}}), "is empty");
    EXPECT_ERROR(from_files({{kFile, "1 '" + std::string(2000, 'a') + "' 2000"}}), "has 2000 bytes");
    EXPECT_ERROR(from_files({{"added_tokens.json", R"({"x": 1})"}}), "gives the id 1 to both");
    EXPECT_ERROR(from_files({{"added_tokens.json", R"({"x": "one"})"}}), "out of range");

    Metadata gguf = world_gguf();
    gguf.set("tokenizer.ggml.tokens", Spellings{"<s>", R"(\x)"});
    EXPECT_ERROR(Tokenizer::from_gguf(gguf), "malformed escape");
}

}  // namespace
}  // namespace quern::test
