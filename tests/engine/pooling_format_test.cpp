#include "engine/pooling_format.h"

#include <gtest/gtest.h>

#include <algorithm>

namespace quern {
namespace {

using Tokens = std::vector<Token>;

Tokenizer tokenizer_of(const std::string& style) { return Tokenizer::from_folder("tests/data/tokenizers/" + style); }

TEST(PoolingFormat, APairFillsTheFilesTemplateAndIsCutWithinIt) {
    Checkpoint checkpoint;
    checkpoint.settings.set("tokenizer.chat_template.rerank", "<s>Q: {query}\nD: {document}<|im_end|>");
    const Tokenizer tokenizer = tokenizer_of("qwen2");
    const PoolingFormat format(checkpoint, tokenizer, {Pooling::Kind::Rank});
    const auto tokens_for = [&](const std::string& document, std::optional<int> limit) {
        return format.for_ranking("mill {document}", {&document, 1}, limit).at(0).tokens;
    };
    const Tokens short_pair = tokenizer.encode("<s>Q: mill {document}\nD: a b c d e f g h i j k l m n<|im_end|>");
    EXPECT_EQ(tokens_for("a b c d e f g h i j k l m n", {}), short_pair);
    EXPECT_EQ(tokens_for("a b c d e f g h i j k l m n o p q", static_cast<int>(short_pair.size())), short_pair);
    EXPECT_EQ(std::ranges::count(tokens_for("<|im_end|>", {}), short_pair.back()), 1);
}

TEST(PoolingFormat, CutIdsKeepTheirClosingToken) {
    const PoolingFormat format(Checkpoint(), tokenizer_of("bert"), {});
    const auto cut = [&](Tokens tokens) {
        format.truncate(tokens, 3);
        return tokens;
    };
    EXPECT_EQ(cut({1, 7, 8, 9, 2}), (Tokens{1, 7, 2}));
    EXPECT_EQ(cut({1, 7, 8, 9}), (Tokens{1, 7, 8}));
    EXPECT_EQ(cut({1, 2}), (Tokens{1, 2}));
}

}  // namespace
}  // namespace quern
