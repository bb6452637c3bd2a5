// The cases in tests/data/predictors, and generating with drafts.
#pragma once

#include "engine/generation.h"
#include "graph/predictor.h"
#include "support/tiny_models.h"

namespace quern::test {

inline std::filesystem::path predictor_path(const std::string& name) { return "tests/data/predictors/" + name; }

inline Model grafted(Model model) {
    graft(model.graph, *model.graph.predictor);
    return model;
}

/// With its own layer, or with the assistant that lies beside it.
inline Model with_predictor(const std::filesystem::path& checkpoint, const std::string& assistant = "assistant") {
    Model model = trace_case(checkpoint);
    if (!model.graph.predictor) model.take_assistant(Checkpoint::open(checkpoint / assistant));
    return grafted(std::move(model));
}

/// As conformance/tiny_models/predictors.py describes them.
struct Guesses {
    Table first;
    Table chained;
};

inline Guesses guesses_of(Engine& engine, std::span<const Token> tokens) {
    const bool has_cache = engine.capacity().state.drafts_have_cache;
    Sequence sequence = engine.new_sequence();
    std::vector<float> features;
    const auto guess = [&](Token token, int ahead, Table& table) {
        EXPECT_TRUE(engine.state().reserve_ahead(sequence, ahead + 1));
        const Engine::DraftInput input{
            &sequence, sequence.length() + (has_cache ? ahead : 0), {&token, 1}, {features.data(), 0}, true};
        const float* row = engine.predict({&input, 1}).data;
        table.emplace_back(row, row + engine.vocabulary());
        std::copy_n(row + engine.vocabulary(), features.size(), features.begin());
    };
    Guesses guesses;
    for (size_t next = 1; next < tokens.size(); ++next) {
        engine.run({{&sequence, tokens.subspan(next - 1, 1)}}, [](size_t, int, std::span<const float>) {});
        engine.read_features([&](size_t, int, std::span<const float> row) { features.assign(row.begin(), row.end()); });
        guess(tokens[next], 0, guesses.first);
    }
    for (int step = 0; step < 3; ++step) guess(tokens[step], step + 1, guesses.chained);
    return guesses;
}

/// Few tokens are likely, so that even a random drafter is often right. A penalty keeps greedy text from looping.
inline SamplingOptions among_few_tokens(float temperature, uint64_t seed) {
    SamplingOptions sampling{.logit_bias = {{3, 30}, {4, 30}, {5, 30}}, .temperature = temperature, .seed = seed};
    sampling.frequency_penalty = 0.4F;
    sampling.penalty_window = 11;
    return sampling;
}

struct Outcome {
    std::vector<std::vector<Score>> scores;  ///< By request and turn.
    DraftCounts drafts;
    int steps = 0;
};

/// Two requests side by side, and then a second turn of each. The outputs cross a page and any window.
inline Outcome converse(const Model& model, const EngineOptions& options, const Prompt& prompt, float temperature,
                        int tokens = 60) {
    Engine engine(model, options);
    std::array sequences{engine.new_sequence(), engine.new_sequence()};
    std::array prompts{prompt.tokens, reworded(engine, prompt).tokens};
    Outcome outcome;
    for (const int length : {tokens, 9}) {
        std::vector<Generation> generations;
        for (size_t i = 0; i < sequences.size(); ++i) {
            Request request{
                prompts[i], length - 5 * static_cast<int>(i), among_few_tokens(temperature, i), {}, prompt.images};
            request.rivals = 4;
            if (engine.senses().source)
                std::tie(request.prompt, request.images) = std::pair(std::vector{1, 2}, Prompt().images);
            generations.emplace_back(engine, sequences[i], std::move(request));
        }
        const auto runs = [](const Generation& generation) {
            return generation.status() == Generation::Status::Running;
        };
        for (; std::ranges::any_of(generations, runs); ++outcome.steps) Generation::step(engine, generations);
        for (size_t i = 0; i < sequences.size(); ++i) {
            outcome.scores.push_back(generations[i].take_scores());
            outcome.drafts += generations[i].draft_counts;
            prompts[i].assign(generations[i].tokens().begin(), generations[i].tokens().end());
            EXPECT_EQ(sequences[i].length() + 1, std::ssize(prompts[i]));
        }
        const std::array<const Sequence*, 2> held{sequences.data(), &sequences[1]};
        EXPECT_EQ(engine.state().count_strays(held), 0);
    }
    return outcome;
}

}  // namespace quern::test
