#include <cmath>

#include "support/errors.h"
#include "tokenizer/fixtures.h"

namespace quern::test {
namespace {

using Ids = std::vector<int64_t>;
using Spellings = std::vector<std::string>;
using Keys = std::vector<std::pair<std::string, Metadata::Value>>;

/// A SentencePiece vocabulary, with `changes` laid over it.
Tokenizer load(const Keys& changes) {
    const Keys defaults = {{"model", std::string("llama")},
                           {"tokens", Spellings{"<unk>", "<s>", "</s>", "▁", "a", "b", "ab", "ba"}},
                           {"token_type", Ids{2, 3, 3, 1, 1, 1, 1, 1}}};
    Metadata gguf("model.gguf");
    for (const Keys& keys : {defaults, changes}) {
        for (const auto& [name, value] : keys) gguf.set("tokenizer.ggml." + name, value);
    }
    return Tokenizer::from_gguf(gguf);
}

Tokenizer load_with_tokens(const Spellings& spellings, const Ids& types) {
    return load({{"tokens", spellings}, {"token_type", types}, {"add_space_prefix", false}});
}

TEST(GgufTokenizer, MayBeAbsent) {
    Metadata gguf("model.gguf");
    EXPECT_FALSE(Tokenizer::present_in(gguf));
    for (const char* model : {"none", "no_vocab"}) {
        gguf.set("tokenizer.ggml.model", std::string(model));
        EXPECT_FALSE(Tokenizer::present_in(gguf));
    }
    EXPECT_ERROR(Tokenizer::from_gguf(gguf), "model.gguf has no tokenizer");
    EXPECT_TRUE(Tokenizer::present_in(gguf_of("llama2")));
}

TEST(GgufTokenizer, TheHigherScoreMergesFirstAndThenTheLeftmost) {
    const auto encode = [](double ab, double ba) {
        return load({{"scores", std::vector<double>{0, 0, 0, 0, 0, 0, ab, ba}}}).encode("aba");
    };
    EXPECT_EQ(encode(-1, -2), (Tokens{3, 6, 4}));
    EXPECT_EQ(encode(-2, -1), (Tokens{3, 4, 7}));
    EXPECT_EQ(encode(1, 2), (Tokens{3, 4, 7}));
    EXPECT_EQ(encode(-1, 1), (Tokens{3, 4, 7}));
    EXPECT_EQ(encode(-0.0, 0.0), (Tokens{3, 6, 4}));
}

TEST(GgufTokenizer, WithoutByteTokensARunOfStrangeCharactersIsOneUnknown) {
    EXPECT_EQ(load({}).encode("aéxb"), (Tokens{3, 4, 0, 5}));
}

TEST(GgufTokenizer, FollowsTheSpacePrefixKeys) {
    EXPECT_EQ(load({}).encode(" a<s>a"), (Tokens{3, 3, 4, 1, 3, 4}));
    EXPECT_EQ(load({{"add_space_prefix", false}}).encode("a<s>a"), (Tokens{4, 1, 4}));
    EXPECT_EQ(load({{"metaspace.prepend_scheme", std::string("first")}}).encode("a<s>a"), (Tokens{3, 4, 1, 4}));
}

TEST(GgufTokenizer, FollowsTheBosAndEosKeys) {
    const Tokenizer plain = load({{"padding_token_id", int64_t{UINT32_MAX}}});
    EXPECT_EQ(plain.with_specials({4}), (Tokens{1, 4}));
    EXPECT_EQ(plain.bos(), 1);
    EXPECT_EQ(plain.eos(), 2);
    using testing::Pair;
    EXPECT_THAT(plain.named_tokens(),
                testing::ElementsAre(Pair("bos_token", "<s>"), Pair("eos_token", "</s>"), Pair("unk_token", "<unk>")));
    EXPECT_EQ(load({{"add_bos_token", false}, {"add_eos_token", true}}).with_specials({4}), (Tokens{4, 2}));
}

TEST(GgufTokenizer, KnowsGemmasAlphabetUnderGpt2sName) {
    const auto with_byte_token = [](const std::string& spelling) {
        return load({{"model", std::string("gpt2")},
                     {"pre", std::string("default")},
                     {"tokens", Spellings{"<unk>", "<s>", spelling, "▁", "a", "b", "ab", "▁ab"}},
                     {"token_type", Ids{2, 3, 1, 1, 1, 1, 1, 1}},
                     {"merges", Spellings{"a b", "▁ ab"}}});
    };
    EXPECT_EQ(with_byte_token("<0x00>").encode("ab ab a"), (Tokens{6, 7, 3, 4}));
    EXPECT_ERROR(with_byte_token("c"), "pre-tokenizer");
}

TEST(GgufTokenizer, CollectsEndTokens) {
    EXPECT_EQ(load({{"eot_token_id", int64_t{7}}, {"eos_token_ids", Ids{5, 2}}}).end_tokens(), (Tokens{2, 5, 7}));

    const Tokenizer chat = load_with_tokens({"?", "<s>", "<e>", "<|im_end|>", "</s>", "<|end|>"}, {2, 3, 3, 4, 4, 3});
    EXPECT_EQ(chat.end_tokens(), (Tokens{2, 3, 5}));
    EXPECT_TRUE(chat.is_control(3));

    const Tokenizer harmony = load_with_tokens({"?", "<s>", "<|return|>", "<|call|>", "<|end|>"}, {2, 3, 3, 3, 3});
    EXPECT_EQ(harmony.end_tokens(), (Tokens{2, 3}));
}

TEST(GgufTokenizer, Phi3TurnMarkersTakeTheSpacesAfterThem) {
    const Tokenizer phi =
        load_with_tokens({"<unk>", "<s>", "</s>", "▁", "<|end|>", "<|placeholder1|>"}, {2, 3, 3, 1, 3, 3});
    EXPECT_EQ(phi.encode("<|end|> \n<s> "), (Tokens{4, 1, 3}));
}

TEST(GgufTokenizer, UnusedTokensAreNeitherFoundNorShown) {
    const Tokenizer tokenizer = load({{"token_type", Ids{2, 3, 3, 1, 1, 1, 5, 1}}});
    EXPECT_EQ(tokenizer.encode("ab"), (Tokens{3, 4, 5}));
    EXPECT_EQ(decode_all(tokenizer, {6}), "");
}

TEST(GgufTokenizer, AnAddedTokenIsNotReadInTheByteAlphabet) {
    const Tokenizer tokenizer = load({{"model", std::string("gpt2")},
                                      {"pre", std::string("gpt-2")},
                                      {"tokens", Spellings{"a", "aa", "ü"}},
                                      {"token_type", Ids{1, 1, 4}},
                                      {"merges", Spellings{"a a"}}});
    EXPECT_EQ(decode_all(tokenizer, tokenizer.encode("aaü")), "aaü");
}

TEST(GgufTokenizer, RefusesWhatItDoesNotKnow) {
    const std::pair<std::string, Metadata::Value> gpt2 = {"model", std::string("gpt2")};
    EXPECT_ERROR(load({{"model", std::string("novel")}}), "tokenizer model 'novel'");
    EXPECT_ERROR(load({gpt2}), "does not name its pre-tokenizer");
    EXPECT_ERROR(load({gpt2, {"pre", std::string("default")}}), "does not name its pre-tokenizer");
    EXPECT_ERROR(load({gpt2, {"pre", std::string("novel")}}), "pre-tokenizer 'novel'");
    EXPECT_ERROR(load({{"remove_extra_whitespaces", true}}), "remove_extra_whitespaces");
    EXPECT_ERROR(load({{"metaspace.prepend_scheme", std::string("last")}}), "'last'");
}

TEST(GgufTokenizer, RefusesCorruptVocabularies) {
    EXPECT_ERROR(load({{"tokens", Spellings{}}}), "empty vocabulary");
    EXPECT_ERROR(load({{"token_type", Ids{1, 1}}}), "token_type has 2 entries for 8 tokens");
    EXPECT_ERROR(load({{"token_type", Ids(8, 99)}}), "the type 99");
    EXPECT_ERROR(load({{"scores", std::vector<double>(9)}}), "scores has 9 entries for 8 tokens");
    EXPECT_ERROR(load({{"scores", std::vector<double>(8, NAN)}}), "NaN");
    EXPECT_ERROR(load({{"bos_token_id", int64_t{8}}}), "bos_token_id is 8, but there are 8 tokens");
    EXPECT_ERROR(load({{"eos_token_ids", Ids{int64_t{1} << 40}}}), "eos_token_ids is 1099511627776");
    EXPECT_ERROR(load({{"bos_token_id", int64_t{-1}}, {"add_bos_token", true}}), "add_bos_token is set");
    EXPECT_ERROR(load({{"model", std::string("gemma4")}}), "lacks the key tokenizer.ggml.merges");
    EXPECT_ERROR(load({{"model", std::string("gemma4")}, {"merges", Spellings{"ab"}}}), "'ab', not a pair");
}

}  // namespace
}  // namespace quern::test
