#include "server/wording.h"

#include <fmt/chrono.h>

#include <nlohmann/json.hpp>
#include <random>

#include "server/json_text.h"

namespace quern::server {

std::string new_id(std::string_view prefix) {
    std::random_device random;
    return fmt::format("{}{:08x}{:08x}{:08x}", prefix, random(), random(), random());
}

std::string rfc3339(std::time_t time) { return fmt::format("{:%Y-%m-%dT%H:%M:%SZ}", fmt::gmtime(time)); }

const char* stop_or_length(Finish finish) {
    return finish == Finish::TokenLimit || finish == Finish::ContextFull ? "length" : "stop";
}

bool awaits_results(const Report& whole) { return whole.finish == Finish::EndToken && !calls_in(whole.pieces).empty(); }

std::string text_of(const Tokenizer& tokenizer, std::span<const Token> tokens) {
    std::string text;
    for (const Token token : tokens) text += tokenizer.bytes_of(token);
    return text;
}

Json describe_scores(const Tokenizer& tokenizer, std::span<const Score> scores) {
    const auto describe = [&](const TokenScore& score) {
        const std::string bytes = tokenizer.bytes_of(score.token);
        return Json{{"id", score.token},
                    {"token", bytes},
                    {"logprob", score.logprob},
                    {"bytes", std::vector<uint8_t>(bytes.begin(), bytes.end())}};
    };
    WrittenList list;
    for (const Score& score : scores) {
        Json item = describe(score);
        Json& rivals = item["top_logprobs"] = Json::array();
        for (const TokenScore& rival : score.rivals) rivals.push_back(describe(rival));
        list.add(item);
    }
    return list.finish();
}

Json describe_timings(const Usage& usage) {
    Json timings{{"cache_n", usage.cached_tokens}};
    const auto add = [&](const std::string& phase, int tokens, int timed_tokens, double seconds) {
        const bool has_rate = timed_tokens > 0 && seconds > 0;
        timings[phase + "_n"] = tokens;
        timings[phase + "_ms"] = 1e3 * seconds;
        timings[phase + "_per_token_ms"] = has_rate ? 1e3 * seconds / timed_tokens : 0;
        timings[phase + "_per_second"] = has_rate ? timed_tokens / seconds : 0;
    };
    const int computed = usage.prompt_tokens - usage.cached_tokens;
    add("prompt", computed, computed, usage.prompt_seconds);
    // The first token comes out of the prompt's last step.
    add("predicted", usage.output_tokens, usage.output_tokens - 1, usage.output_seconds);
    if (usage.drafts.tried > 0)
        timings.update({{"draft_n", usage.drafts.tried}, {"draft_n_accepted", usage.drafts.accepted}});
    return timings;
}

double as_written(float value) { return std::stod(fmt::format("{}", value)); }

}  // namespace quern::server
