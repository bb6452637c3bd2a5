// The flags that shape a reply: its sampling, its reasoning and its form.
#pragma once

#include "chat/chat_format.h"
#include "cli/flags.h"
#include "engine/sampler.h"

namespace quern::cli {

/// Sampling flags. Those not given leave the model's own settings in force.
struct SamplingFlags {
    void declare(Flags& flags);
    /// Leaves out the seed.
    SamplingOptions applied_to(SamplingOptions options) const;

    std::optional<float> temperature;
    std::optional<int> top_k;
    std::optional<float> top_p;
    std::optional<float> min_p;
    std::optional<float> repeat_penalty;
    std::optional<float> frequency_penalty;
    std::optional<float> presence_penalty;
    std::optional<int> penalty_window;
    std::optional<uint64_t> seed;
    std::vector<std::pair<Token, float>> logit_bias;
};

/// --reasoning and its like. Help leaves them to the commands' footers.
void add_reasoning_flags(Flags& flags, ReasoningWishes& wishes);

/// --json-schema, --grammar and --regex.
class FormFlags {
public:
    void declare(Flags& flags);
    /// Reads any file.
    std::optional<AnswerForm> form() const;

private:
    std::string flag_;
    std::string value_;
    AnswerForm::Kind kind_ = AnswerForm::Kind::Schema;
    bool is_file_ = false;
};

}  // namespace quern::cli
