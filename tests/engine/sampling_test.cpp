#include <limits>
#include <numeric>
#include <random>

#include "engine/logit_scans.h"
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

using Weighted = std::vector<std::pair<Token, float>>;

/// The first at which the running weight passes `share` of the whole.
size_t place_of(const Weighted& tokens, double share) {
    double total = 0;
    for (const auto& [token, weight] : tokens) total += weight;
    double running = 0;
    for (size_t place = 0; place < tokens.size(); ++place) {
        running += tokens[place].second;
        if (running > share * total) return place;
    }
    return tokens.size() - 1;
}

/// The filters as they are defined, on the whole vocabulary in order.
Weighted by_full_sort(const SamplingOptions& options, const Logits& logits) {
    Tokens order(logits.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](Token token) { return logits[token]; });
    Weighted kept;
    for (const Token token : order) {
        if (logits[token] == -kInfinity || (options.top_k > 0 && std::ssize(kept) == options.top_k)) break;
        kept.emplace_back(token, std::exp((logits[token] - logits[order[0]]) / options.temperature));
    }
    if (options.top_p < 1) kept.resize(place_of(kept, options.top_p) + 1);
    std::erase_if(kept, [&](const auto& each) { return each.second < options.min_p; });
    return kept;
}

/// SplitMix64, started from a hash of the seed.
double draw_at(uint64_t seed, uint64_t position) {
    const auto finish = [](uint64_t z) {
        for (const auto& [shift, factor] : {std::pair(30, 0xBF58476D1CE4E5B9), std::pair(27, 0x94D049BB133111EB)})
            z = (z ^ (z >> shift)) * factor;
        return z ^ (z >> 31);
    };
    return std::ldexp(finish(finish(seed) + (position + 1) * 0x9E3779B97F4A7C15) >> 11, -53);
}

void expect_as_by_full_sort(const SamplingOptions& options, const Logits& logits) {
    SCOPED_TRACE(fmt::format("{} logits, temperature {}, top-k {}, top-p {}, min-p {}", logits.size(),
                             options.temperature, options.top_k, options.top_p, options.min_p));
    const Weighted expected = by_full_sort(options, logits);
    Sampler sampler(options, static_cast<int>(logits.size()));
    Weighted found;
    for (const auto [token, weight] : sampler.candidates(logits, {})) found.emplace_back(token, weight);
    ASSERT_EQ(found, expected);
    for (Tokens history; history.size() < 8; history.push_back(0)) {
        const size_t place = place_of(expected, draw_at(options.seed, history.size()));
        ASSERT_EQ(sampler.sample(logits, history), expected[place].first);
    }
}

Logits normal_logits(size_t count, float spread, std::minstd_rand& random) {
    std::normal_distribution<float> normal(0, spread);
    Logits logits(count);
    for (float& logit : logits) logit = normal(random);
    return logits;
}

TEST(Sampler, KeepsAndDrawsWhatAFullSortDoes) {
    std::minstd_rand random;
    const auto one_of = [&]<class T>(std::initializer_list<T> values) {
        return values.begin()[random() % values.size()];
    };
    for (uint64_t trial = 0; trial < 600; ++trial) {
        Logits logits = normal_logits(one_of({1, 31, 64, 333, 2500}), one_of({0.0F, 0.3F, 2.0F, 5.0F, 60.0F}), random);
        if (trial % 3 == 0) std::ranges::transform(logits, logits.begin(), roundf);  // for ties
        if (trial % 7 == 0) std::ranges::sort(logits);
        for (size_t token = 1; trial % 5 == 0 && token < logits.size(); token += 3) logits[token] = -kInfinity;
        SamplingOptions options;
        options.temperature = one_of({1e-38F, 0.1F, 0.8F, 1.0F, 3.0F, 1e38F});
        options.top_k = one_of({0, 0, 0, 0, 1, 40, 1000});
        options.top_p = one_of({0.0F, 0.5F, 0.95F, 0.9999F, 1.0F, 1.0F});
        options.min_p = one_of({0.0F, 0.0F, 0.0F, 1e-44F, 1e-4F, 0.05F, 1.0F});
        options.seed = trial;
        expect_as_by_full_sort(options, logits);
    }
}

TEST(Sampler, SettlesATopPThatIsTooCloseForTheRoughTotal) {
    std::minstd_rand random;
    const Logits logits = normal_logits(1000, 2, random);
    SamplingOptions options;
    const Weighted all = by_full_sort(options, logits);
    std::vector<double> running{0};
    for (const auto& [token, weight] : all) running.push_back(running.back() + weight);
    for (size_t count = 1; count < 600; count += 7) {
        options.top_p = static_cast<float>(running[count] / running.back());
        expect_as_by_full_sort(options, logits);
    }
}

TEST(WeightScale, RoughTotalIsWithinItsBound) {
    // With all the weight at one depth, errors cannot cancel.
    const WeightScale scale{3, 0.7F};
    for (int step = 0; step < 5000; ++step) {
        const Logits logits(37, scale.best - 0.004F * static_cast<float>(step));
        const double exact = 37.0 * scale.weight(logits[0]);
        ASSERT_NEAR(scale.rough_total(logits), exact, exact * WeightScale::kRoughError / 2) << logits[0];
    }
}

TEST(Sampler, FindsABrokenLogitAmongUnlikelyOnes) {
    SamplingOptions options;
    for (const int top_k : {0, 1}) {
        for (const float broken : {std::nanf(""), kInfinity}) {
            Logits logits(200, -50);
            logits[0] = 1;
            logits[100] = broken;
            options.top_k = top_k;
            EXPECT_ERROR(Sampler(options, 200).sample(logits, {}), "the logit of token 100 is");
        }
    }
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
