// The suite that every encoder passes. A case is a folder of tests/data/encoders.
#include "backend/cpu/kernels/kernels.h"
#include "backend/reference/reference_backend.h"
#include "engine/generation.h"
#include "support/errors.h"
#include "support/tiny_encoders.h"
#include "support/wide_models.h"

namespace quern {
namespace {

using enum TensorType;
using test::encode;
using test::encode_together;
using test::engine_options;
using test::same_bits;
using test::Table;
using test::Text;
using test::worst_relative_error;

constexpr double kTolerance = 1e-4;

Table expected_rows(const std::filesystem::path& folder) {
    return test::table_of(read_gguf(folder / "expected.gguf").tensors.at("logits"));
}

/// Neither the threads nor the other texts in a step change a bit, and nor does what a page held before.
void expect_exact(const Model& model, const Text& text) {
    const Text start = text.first(40);
    const Table whole = encode(model, engine_options(1, 512, F16), text);
    const Table part = encode(model, engine_options(1, 512, F16), start);
    ASSERT_EQ(worst_relative_error(whole, whole), 0) << "the features are not finite";
    EXPECT_FALSE(same_bits({whole.front()}, {part.front()})) << "the first token does not see ahead";
    for (const int batch : {7, 512}) {
        Engine engine(model, engine_options(3, batch, F16));
        for (int round = 0; round < 2; ++round) {
            const std::vector<Table> found = encode_together(engine, {text.first(3 + round), text, start});
            EXPECT_TRUE(same_bits(whole, found[1]));
            EXPECT_TRUE(same_bits(part, found[2]));
        }
    }
}

class Encoder : public testing::TestWithParam<std::string> {
protected:
    const std::filesystem::path folder = test::encoder_path(GetParam());
    const Text text = Text::of_case(folder);
};

TEST_P(Encoder, MatchesItsReference) {
    const Table expected = expected_rows(folder);
    for (const std::filesystem::path& path : test::checkpoints_of(folder)) {
        const Model model = test::trace_case(path);
        EXPECT_LT(
            worst_relative_error(encode(model, engine_options(1, 512, F32), text, make_reference_backend), expected),
            kTolerance)
            << path;
        for (const std::string& instruction_set : cpu::available_kernels()) {
            const Table found = encode(model, engine_options(2, 512, F32, instruction_set), text);
            EXPECT_LT(worst_relative_error(found, expected), kTolerance) << path << ' ' << instruction_set;
        }
    }
}

TEST_P(Encoder, IsExactOnFloatWeights) { expect_exact(test::trace_case(folder), text); }

TEST_P(Encoder, CannotAddToATextThatItHasRead) {
    Engine engine(test::trace_case(folder), engine_options(1, 512, F32));
    Sequence sequence = engine.new_sequence();
    const auto read = [&] { engine.run({{&sequence, std::span(text.tokens).first(5)}}, [](auto...) {}); };
    read();
    EXPECT_ERROR(read(), "whole");
    EXPECT_EQ(sequence.length(), 5);
}

class WideEncoder : public Encoder {};

TEST_P(WideEncoder, IsExactOnMixedTypes) {
    expect_exact(test::random_wide_model(folder, {Q4_K, Q6_K, Q4_0, BF16, Q8_0}), text.first(90));
}

std::string case_name(const testing::TestParamInfo<std::string>& info) { return info.param; }

INSTANTIATE_TEST_SUITE_P(Tiny, Encoder, testing::ValuesIn(test::encoders_with("config.json")), case_name);
INSTANTIATE_TEST_SUITE_P(Tiny, WideEncoder, testing::ValuesIn(test::encoders_with("wide.json")), case_name);

std::vector<float> pooled(Engine& engine, Sequence& sequence, const std::vector<Token>& tokens) {
    Request request{tokens, {}, {}, {}};
    request.pools = true;
    std::array generations{Generation(engine, sequence, request)};
    while (generations[0].status() == Generation::Status::Running) Generation::step(engine, generations);
    return generations[0].pooled();
}

std::vector<float> pooled(const Model& model, const std::vector<Token>& tokens, int batch = 512) {
    Engine engine(model, engine_options(1, batch, F32));
    Sequence sequence = engine.new_sequence();
    return pooled(engine, sequence, tokens);
}

TEST(Pooling, IsAsTheModelStates) {
    for (const char* file : {"", "model.gguf"}) {
        const auto folder = test::encoder_path("bert");
        const Table rows = expected_rows(folder);
        std::vector<float> mean(rows.front().size());
        for (const std::vector<float>& row : rows) {
            for (size_t i = 0; i < row.size(); ++i) mean[i] += row[i] / static_cast<float>(rows.size());
        }
        const Model by_mean = test::trace_case(folder / file);
        EXPECT_TRUE(by_mean.pooling.normalizes);
        EXPECT_LT(worst_relative_error({pooled(by_mean, Text::of_case(folder).tokens)}, {mean}), kTolerance);

        const auto other = test::encoder_path("roberta");
        EXPECT_LT(worst_relative_error({pooled(test::trace_case(other / file), Text::of_case(other).tokens)},
                                       {expected_rows(other).front()}),
                  kTolerance);
    }
    EXPECT_FALSE(test::trace_case(test::encoder_path("roberta")).pooling.normalizes);
}

/// Its head makes the reference's logits of them.
TEST(Pooling, ADecoderGivesWhatItsHeadReadsOfTheLastToken) {
    const auto folder = test::case_path("mixtral");
    Model model = test::trace_case(folder);
    model.add_features(/*keeps_logits=*/true);
    const std::vector<float> features = pooled(model, test::case_prompt(model, folder).tokens, 50);
    std::vector<float> logits;
    for (const std::vector<float>& row : test::table_of(Checkpoint::open(folder).tensors.at("lm_head.weight")))
        logits.push_back(std::inner_product(row.begin(), row.end(), features.begin(), 0.0F));
    EXPECT_LT(worst_relative_error({logits}, {expected_rows(folder).back()}), kTolerance);
}

TEST(Pooling, IsTheSameInChunksAndAfterACacheHit) {
    for (const char* name : {"llama", "mamba"}) {
        for (const auto kind : {Pooling::Kind::Mean, Pooling::Kind::First, Pooling::Kind::Last}) {
            Model model = test::trace_case(test::case_path(name));
            model.add_features(/*keeps_logits=*/false);
            model.pooling.kind = kind;
            const std::vector<Token> tokens = test::case_prompt(model, test::case_path(name), 90).tokens;
            const std::vector<float> whole = pooled(model, tokens);
            Engine engine(model, engine_options(2, 13, F32));
            Sequence sequence = engine.new_sequence();
            pooled(engine, sequence, {tokens.begin(), tokens.begin() + 70});
            for (int round = 0; round < 2; ++round) EXPECT_EQ(pooled(engine, sequence, tokens), whole) << name;
        }
    }
}

}  // namespace
}  // namespace quern
