#include <gmock/gmock.h>

#include <algorithm>
#include <random>
#include <thread>

#include "support/errors.h"
#include "tokenizer/fixtures.h"
#include "tokenizer/gguf_presets.h"

namespace quern::test {
namespace {

using testing::Contains;
using testing::Not;

constexpr Token kBos = 1;
constexpr Token kEos = 2;
constexpr Token kImEnd = 3;

void expect_reference_results(const Tokenizer& tokenizer, const std::string& style) {
    const Json texts = read_fixture("texts.json");
    const Json rows = read_fixture(style + "/expected.json");
    ASSERT_EQ(texts.size(), rows.size());
    for (size_t i = 0; i < rows.size(); ++i) {
        const std::string text = texts[i];
        const Tokens ids = rows[i].at("ids");
        SCOPED_TRACE(text);
        EXPECT_EQ(tokenizer.encode(text), ids);
        EXPECT_EQ(decode_all(tokenizer, ids), rows[i].value("decoded", text));
        if (!text.empty()) {
            EXPECT_EQ(tokenizer.encode(MarkedText{text, {{0, text.size()}}}), rows[i].value("ids_as_input", ids));
        }
        if (rows[i].contains("with_specials")) {
            EXPECT_EQ(tokenizer.with_specials(ids), rows[i]["with_specials"].get<Tokens>());
        }
    }
}

TEST(Encoding, FoldersMatchTheReference) {
    for (const char* style :
         {"llama3", "qwen2", "prefixed", "llama2", "mistral", "gemma", "lossy", "bert", "bert_cased", "t5"}) {
        SCOPED_TRACE(style);
        expect_reference_results(folder_tokenizer(style), style);
    }
}

TEST(Encoding, GgufMatchesTheReference) {
    for (const char* style : {"llama3", "qwen2", "llama2", "gemma", "bert", "bert_cased", "t5"}) {
        SCOPED_TRACE(style);
        expect_reference_results(Tokenizer::from_gguf(gguf_of(style)), style);
    }
}

TEST(Encoding, APairIsJoinedAsTheReferenceJoinsIt) {
    for (const Json& row : read_fixture("pairs.json")) {
        const std::string style = row.at("style");
        for (const Tokenizer& tokenizer : {folder_tokenizer(style), Tokenizer::from_gguf(gguf_of(style))}) {
            Tokens joined;
            for (const Tokens& part : {tokenizer.encode("the"), tokenizer.between_texts(), tokenizer.encode("mill")})
                joined.insert(joined.end(), part.begin(), part.end());
            EXPECT_EQ(tokenizer.with_specials(joined), row.at("ids").get<Tokens>()) << style;
        }
    }
}

TEST(Encoding, GgufPresetsSplitAsThePublishedPipelinesDo) {
    const Json texts = read_fixture("texts.json");
    for (const Json& row : read_fixture("presets.json")) {
        const std::string name = row.at("name");
        const tokenizer::Preset preset = tokenizer::find_preset(name, "model.gguf");
        for (size_t i = 0; i < row.at("sizes").size(); ++i) {
            const tokenizer::Words words = preset.pre_tokenizer.apply(texts[i], true);
            std::vector<int64_t> sizes;  // in characters of the byte alphabet
            for (const ByteRange range : words.ranges) {
                sizes.push_back(std::ranges::count_if(words.at(range), [](char c) { return (c & 0xC0) != 0x80; }));
            }
            EXPECT_EQ(sizes, row["sizes"][i].get<std::vector<int64_t>>()) << name << " on " << texts[i];
        }
    }
}

TEST(MarkedText, OneMarkedByteBlocksAControlToken) {
    const Tokenizer tokenizer = folder_tokenizer("qwen2");
    const std::string text = "a<|im_end|>b";
    for (size_t byte = 0; byte < text.size(); ++byte) {
        const Tokens ids = tokenizer.encode(MarkedText{text, {{byte, byte + 1}}});
        const bool is_outside = byte == 0 || byte == text.size() - 1;
        EXPECT_EQ(std::ranges::count(ids, kImEnd), is_outside ? 1 : 0) << byte;
        EXPECT_EQ(decode_all(tokenizer, ids), is_outside ? "ab" : text);
    }
}

TEST(MarkedText, BordersDoNotSplitWords) {
    for (const char* style : {"qwen2", "llama2", "mistral"}) {
        const Tokenizer tokenizer = folder_tokenizer(style);
        const std::string text = "<s>the miller's<think> cafe\u0301</s>";
        for (size_t border = 4; border < text.size() - 4; ++border) {
            EXPECT_EQ(tokenizer.encode(MarkedText{text, {{3, border}}}), tokenizer.encode(text)) << style << border;
        }
    }
}

TEST(MarkedText, MarksFollowTheTextThroughNormalization) {
    const Tokenizer tokenizer = folder_tokenizer("lossy");
    const Token soft = tokenizer.find("<soft>").value_or(-1);
    const std::string typed = "＜ＳＯＦＴ＞";  // becomes <soft>
    EXPECT_THAT(tokenizer.encode(typed), Contains(soft));
    EXPECT_THAT(tokenizer.encode(MarkedText{"ﬁ" + typed, {{3, 3 + typed.size()}}}), Not(Contains(soft)));
    EXPECT_THAT(tokenizer.encode(MarkedText{typed + "<Soft>ﬁ", {{0, typed.size()}, {24, 27}}}),
                Contains(soft).Times(1));
}

TEST(MarkedText, MergesCannotSpellAControlToken) {
    for (const char* model : {"llama", "gemma4"}) {
        Metadata gguf("model.gguf");
        gguf.set("tokenizer.ggml.model", std::string(model));
        gguf.set("tokenizer.ggml.tokens", std::vector<std::string>{"<unk>", "<s>", "</s>", "<", "s", ">", "<s"});
        gguf.set("tokenizer.ggml.token_type", std::vector<int64_t>{2, 3, 3, 1, 1, 1, 1});
        gguf.set("tokenizer.ggml.merges", std::vector<std::string>{"< s", "<s >"});
        gguf.set("tokenizer.ggml.add_space_prefix", false);
        EXPECT_EQ(Tokenizer::from_gguf(gguf).encode(MarkedText{"<s>", {{0, 3}}}), (Tokens{6, 5})) << model;
    }
}

TEST(Encoding, SpecialsAreAddedOnlyOnRequest) {
    const Tokenizer tokenizer = folder_tokenizer("llama3");
    EXPECT_EQ(tokenizer.encode("<s></s>"), (Tokens{kBos, kEos}));
    EXPECT_EQ(tokenizer.with_specials({kBos}), (Tokens{kBos, kBos}));
}

std::string bytes_of(const Tokenizer& tokenizer, const Tokens& tokens) {
    std::string bytes;
    for (const Token token : tokens) bytes += tokenizer.bytes_of(token);
    return bytes;
}

TEST(Encoding, InvalidUtf8KeepsItsBytes) {
    const std::string_view bytes = "a1 \n<\x80\xA0\xBF\xC0\xC3\xE0\xED\xF0\x9F\xF4\xFF";
    std::mt19937 random(1);
    for (const Tokenizer& tokenizer : {folder_tokenizer("llama3"), folder_tokenizer("gemma")}) {
        for (int round = 0; round < 500; ++round) {
            std::string text(random() % 12, ' ');
            for (char& byte : text) byte = bytes[random() % bytes.size()];
            EXPECT_EQ(bytes_of(tokenizer, tokenizer.encode(text)), text);
        }
    }
    const Tokenizer normalizing = folder_tokenizer("qwen2");
    EXPECT_EQ(bytes_of(normalizing, normalizing.encode("e\xFF\u0301\xE2\x82"
                                                       "e\u0301")),
              "e\xFF\u0301\xE2\x82é");
}

TEST(Encoding, LongRunsOverflowNoRegexLimit) {
    for (const Json& row : read_fixture("presets.json")) {
        const auto preset = tokenizer::find_preset(row.at("name").get<std::string>(), "model.gguf");
        for (const char byte : {'a', 'A', '7'}) {
            const tokenizer::Words words = preset.pre_tokenizer.apply(std::string(50'000, byte), true);
            EXPECT_EQ(words.ranges.back().end, 50'000U) << row["name"];
        }
    }
}

TEST(Encoding, AnExplodingPatternIsStopped) {
    const auto pattern = tokenizer::Pattern::regex(R"((?:a|aa)+(?!a)\d)");
    tokenizer::Matcher matcher(pattern);
    EXPECT_ERROR(matcher.find_all(std::string(100, 'a')), "gave up");
}

TEST(Encoding, AMatchMayTakeAGibibyteOfStackAndNoMore) {
    // PCRE2's generated code keeps 64 bytes for each repetition: a word for the group, and one for each option.
    constexpr size_t kFillsTheStack = (size_t{1} << 30) / 64;
    const auto pattern = tokenizer::Pattern::regex("(?:ab?c?d?e?f?g?h?)+");
    tokenizer::Matcher matcher(pattern);
    const std::string text(kFillsTheStack + 1, 'a');
    EXPECT_ERROR(matcher.find_all(text), "stack limit");
    const std::string_view fitting = std::string_view(text).substr(100);
    EXPECT_THAT(matcher.find_all(fitting), testing::ElementsAre(ByteRange{0, fitting.size()}));
}

TEST(Encoding, ThreadsShareATokenizer) {
    const Tokenizer tokenizer = folder_tokenizer("qwen2");
    const std::string text = read_fixture("texts.json").at(4);
    const Tokens expected = read_fixture("qwen2/expected.json").at(4).at("ids");
    const auto work = [&] {
        for (int round = 0; round < 200; ++round) EXPECT_EQ(tokenizer.encode(text), expected);
    };
    const std::jthread other(work);
    work();
}

}  // namespace
}  // namespace quern::test
