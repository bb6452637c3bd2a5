#include <limits>

#include "engine/model_defaults.h"
#include "engine/stop_strings.h"
#include "support/errors.h"

#include <nlohmann/json.hpp>

namespace quern {
namespace {

using Logits = std::vector<float>;
using Tokens = std::vector<Token>;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

std::vector<double> probabilities(const SamplingOptions& options, const Logits& logits, const Tokens& history = {}) {
    Sampler sampler(options, static_cast<int>(logits.size()));
    std::vector<double> result(logits.size());
    double total = 0;
    for (const auto [token, weight] : sampler.candidates(logits, history)) total += result[token] = weight;
    for (double& probability : result) probability /= total;
    return result;
}

auto near(const std::vector<double>& expected, double tolerance = 1e-6) {
    return testing::Pointwise(testing::DoubleNear(tolerance), expected);
}

TEST(Sampler, GivesTransformersProbabilities) {
    const Json file = read_json_object("tests/data/numeric/sampling.json");
    for (const Json& c : file["cases"]) {
        SamplingOptions options;
        options.temperature = c["temperature"];
        options.top_k = c["top_k"];
        options.top_p = c["top_p"];
        options.min_p = c["min_p"];
        options.repeat_penalty = c["penalty"];
        EXPECT_THAT(probabilities(options, file["logits"], file["history"]), near(c["probabilities"]))
            << c["temperature"];
    }
}

TEST(Sampler, CountsPenaltiesWithinTheWindow) {
    SamplingOptions options;
    options.frequency_penalty = std::log(2.0F);
    options.presence_penalty = std::log(3.0F);
    options.penalty_window = 3;
    // Token 0 is out of the window. Token 1 weighs 1/(3*2*2), and token 2 weighs 1/(3*2).
    EXPECT_THAT(probabilities(options, {0, 0, 0}, {0, 1, 2, 1}), near({12 / 15.0, 1 / 15.0, 2 / 15.0}));
}

TEST(Sampler, BiasShiftsAndBans) {
    SamplingOptions options;
    options.logit_bias = {{0, -kInfinity}, {2, std::log(3.0F)}};
    EXPECT_THAT(probabilities(options, {50, 1, 1}), near({0, 0.25, 0.75}));
    options.logit_bias = {{0, -kInfinity}};
    EXPECT_ERROR(probabilities(options, {1}), "every token is banned");
}

TEST(Sampler, GreedyTakesTheFirstOfEquals) {
    SamplingOptions options;
    options.temperature = 0;
    EXPECT_EQ(Sampler(options, 5).sample(Logits{1, 2, 7, 7, 3}, {}), 2);
}

TEST(Sampler, DrawsFollowTheProbabilitiesAndOnlyTheSeedAndPosition) {
    const Logits logits{std::log(0.2F), std::log(0.5F), std::log(0.3F)};
    const Tokens history(20'000);
    SamplingOptions options;
    Sampler sampler(options, 3);
    options.seed = 1;
    Sampler other_seed(options, 3);
    std::vector<double> shares(3);
    double agreement = 0;
    for (size_t position = 0; position < history.size(); ++position) {
        const Token token = sampler.sample(logits, std::span(history).first(position));
        ASSERT_EQ(token, Sampler({}, 3).sample(logits, std::span(history).first(position)));
        shares[token] += 1.0 / history.size();
        if (token == other_seed.sample(logits, std::span(history).first(position))) agreement += 1.0 / history.size();
    }
    // Four standard deviations.
    EXPECT_THAT(shares, near({0.2, 0.5, 0.3}, 0.014));
    EXPECT_NEAR(agreement, 0.2 * 0.2 + 0.5 * 0.5 + 0.3 * 0.3, 0.014);
}

TEST(Sampler, RefusesBadOptionsAndBrokenLogits) {
    SamplingOptions options;
    EXPECT_ERROR(probabilities(options, {1, std::nanf("")}), "the logit of token 1 is nan");
    options.logit_bias = {{3, 1}};
    EXPECT_ERROR(Sampler(options, 3), "token is 3; it must be from 0 to 2");
    options.top_p = 1.5;
    EXPECT_ERROR(Sampler(options, 4), "top-p is 1.5");
}

TEST(DefaultSampling, FollowsGenerationConfig) {
    const auto defaults = [](const char* json) {
        Checkpoint checkpoint;
        checkpoint.format = Checkpoint::Format::Safetensors;
        checkpoint.generation = Metadata::from_json(Json::parse(json), "generation_config.json");
        const SamplingOptions o = default_sampling(checkpoint);
        return std::tuple(o.temperature, o.top_k, o.top_p, o.min_p, o.repeat_penalty, o.penalty_window);
    };
    EXPECT_EQ(defaults("{}"), std::tuple(0.8F, 40, 0.95F, 0.05F, 1.0F, 64));
    EXPECT_EQ(defaults(R"({"do_sample": true, "temperature": 0.6, "repetition_penalty": 1.1})"),
              std::tuple(0.6F, 50, 1.0F, 0.0F, 1.1F, -1));
    EXPECT_EQ(std::get<0>(defaults(R"({"do_sample": false, "temperature": 0.6})")), 0);
}

TEST(DefaultSampling, FollowsGgufKeys) {
    Checkpoint checkpoint;
    checkpoint.settings.set("general.sampling.temp", 0.25);
    checkpoint.settings.set("general.sampling.top_k", int64_t{7});
    EXPECT_EQ(default_sampling(checkpoint).temperature, 0.25F);
    EXPECT_EQ(default_sampling(checkpoint).top_k, 7);
}

TEST(StopStrings, HoldsBackOnlyWhatMayStartAStop) {
    StopStrings stops({"END", "\n\n"});
    EXPECT_EQ(stops.push("the E"), "the ");
    EXPECT_EQ(stops.push("N"), "");
    EXPECT_EQ(stops.push("EN"), "EN");
    EXPECT_FALSE(stops.stopped());
    EXPECT_EQ(stops.push("D and more"), "");
    EXPECT_TRUE(stops.stopped());
    EXPECT_EQ(stops.finish(), "");
}

TEST(StopStrings, TakesTheEarliestMatchAndReleasesTheRestAtTheEnd) {
    EXPECT_EQ(StopStrings({"c", "b"}).push("abc"), "a");
    StopStrings stops({"é!"});
    EXPECT_EQ(stops.push("èé"), "è");
    EXPECT_EQ(stops.finish(), "é");
    EXPECT_ERROR(StopStrings({""}), "empty");
}

}  // namespace
}  // namespace quern
