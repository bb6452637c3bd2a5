#include "tokenizer/to_gguf.h"

#include "support/errors.h"
#include "support/scratch_folder.h"
#include "tokenizer/fixtures.h"

namespace quern::test {
namespace {

Metadata exported(const std::filesystem::path& folder, int padding = 3) {
    Metadata gguf("model.gguf");
    tokenizer_to_gguf(folder, Tokenizer::from_folder(folder).size() + padding, gguf);
    return gguf;
}

TEST(TokenizerToGguf, SplitsAndJoinsTextAsTheFolderDoes) {
    for (const char* style : {"gemma", "llama2", "llama3", "qwen2", "bert", "bert_cased", "t5"}) {
        const Tokenizer folder = folder_tokenizer(style);
        const Tokenizer written = Tokenizer::from_gguf(exported(fixture_path(style)));
        EXPECT_EQ(written.size(), folder.size() + 3);
        EXPECT_EQ(written.end_tokens(), folder.end_tokens());
        for (const std::string text : read_fixture("texts.json")) {
            const Tokens tokens = folder.with_specials(folder.encode(text));
            EXPECT_EQ(written.with_specials(written.encode(text)), tokens) << style << ": " << text;
            EXPECT_EQ(decode_all(written, tokens), decode_all(folder, tokens)) << style << ": " << text;
        }
    }
}

TEST(TokenizerToGguf, NamesTheKindsAsTheUsualConverterDoes) {
    EXPECT_EQ(exported(fixture_path("llama2")).get<std::string>("tokenizer.ggml.model"), "llama");
    EXPECT_EQ(exported(fixture_path("llama3")).get<std::string>("tokenizer.ggml.pre"), "llama-bpe");
    EXPECT_EQ(exported(fixture_path("qwen2")).get<std::string>("tokenizer.ggml.pre"), "qwen2");
}

TEST(TokenizerToGguf, EscapesTheWorldVocabulary) {
    const ScratchFolder folder;
    std::string lines = "1 '\\n\\n' 2\n2 b'\\xa0\\\\' 2\n";
    for (int byte = 0; byte < 256; ++byte) lines += fmt::format("{} b'\\x{:02x}' 1\n", byte + 3, byte);
    folder.write("rwkv_vocab_v20230424.txt", lines);
    const std::vector<std::string> tokens = exported(folder.path(), 1).strings("tokenizer.ggml.tokens");
    EXPECT_EQ(tokens[1], R"(\n\n)");
    EXPECT_EQ(tokens[2], R"(\xa0\\)");
    EXPECT_EQ(tokens[3 + 'a'], "a");
    EXPECT_EQ(tokens.back(), "[PAD259]");
}

TEST(TokenizerToGguf, WarnsOfAddedTokensThatStripSpaces) {
    Metadata gguf;
    EXPECT_THAT(
        tokenizer_to_gguf(fixture_path("mistral"), folder_tokenizer("mistral").size(), gguf),
        testing::ElementsAre(testing::HasSubstr("added tokens"), testing::HasSubstr("llama.cpp will put a space")));
}

TEST(TokenizerToGguf, RefusesWhatGgufCannotDescribe) {
    for (const char* style : {"lossy", "prefixed"})
        EXPECT_ERROR(exported(fixture_path(style)), "GGUF cannot describe the tokenizer");
}

}  // namespace
}  // namespace quern::test
