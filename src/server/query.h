#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/prompt.h"

namespace quern::server {

/// What every API's request to generate is translated to.
struct Query {
    static constexpr int kMostChoices = 128;
    static constexpr int kMostRivals = 100;

    /// Has the model's defaults.
    explicit Query(const ServedModel& served)
        : model(served), sampling(served.sampling), seed(served.seed), max_tokens(served.max_tokens) {}

    /// Takes the settings that the APIs spell alike, or that any of them may borrow from llama.cpp, and refuses the
    /// samplers that quern lacks.
    void read_settings(const Field& options);
    void read_stops(const Field& field);
    /// `lowest` may be negative, for an API in which that means no limit.
    void read_max_tokens(const Field& field, int lowest);
    /// The two fields `logprobs` and `top_logprobs`.
    void read_logprobs(const Field& body);

    const ServedModel& model;
    std::vector<Prompt> prompts;
    int choices = 1;  ///< For each prompt. Choice i is what the seed plus i gives alone.
    SamplingOptions sampling;
    std::optional<uint64_t> seed;
    std::optional<int> max_tokens;
    std::vector<std::string> stops;
    std::optional<AnswerForm> form;  ///< A chat's prompt must be made with it.
    bool ignores_end = false;
    std::optional<std::vector<float>> strengths;
    // As in Request.
    std::optional<int> rivals;
    bool scores_prompt = false;
    bool reuses_state = true;
    bool pools = false;
};

}  // namespace quern::server
