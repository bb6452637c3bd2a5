#include "engine/model_defaults.h"

#include "base/checked.h"

namespace quern {

namespace {

/// A folder that was converted as it loaded still has its text settings in its own files.
bool is_gguf(const Checkpoint& checkpoint) {
    return checkpoint.format == Checkpoint::Format::Gguf && !std::filesystem::is_directory(checkpoint.path);
}

template <class T>
void read_into(T& option, const Metadata& settings, std::string_view key) {
    option = settings.find<T>(key).value_or(option);
}

}  // namespace

bool has_tokenizer(const Checkpoint& checkpoint) {
    return checkpoint.format == Checkpoint::Format::Gguf ? Tokenizer::present_in(checkpoint.settings)
                                                         : Tokenizer::present_in_folder(checkpoint.path);
}

Tokenizer load_tokenizer(const Checkpoint& checkpoint) {
    return is_gguf(checkpoint) ? Tokenizer::from_gguf(checkpoint.settings) : Tokenizer::from_folder(checkpoint.path);
}

ChatTemplate load_chat_template(const Checkpoint& checkpoint, const Tokenizer& tokenizer, const std::string& choice) {
    return is_gguf(checkpoint) ? ChatTemplate::from_gguf(checkpoint.settings, choice, tokenizer.named_tokens())
                               : ChatTemplate::from_folder(checkpoint.path, choice, tokenizer.named_tokens());
}

SamplingOptions default_sampling(const Checkpoint& checkpoint) {
    // Keys that a file leaves out take the defaults of the program that it was written for.
    SamplingOptions options;
    const Metadata& generation = checkpoint.generation;
    const std::optional<bool> samples = generation.find<bool>("do_sample");
    if (samples.value_or(false)) {
        options.top_k = 50;
    } else {
        options.temperature = 0.8F;
        options.top_k = 40;
        options.top_p = 0.95F;
        options.min_p = 0.05F;
    }

    if (is_gguf(checkpoint)) {
        read_into(options.temperature, checkpoint.settings, "general.sampling.temp");
        read_into(options.top_k, checkpoint.settings, "general.sampling.top_k");
        read_into(options.top_p, checkpoint.settings, "general.sampling.top_p");
        read_into(options.min_p, checkpoint.settings, "general.sampling.min_p");
        read_into(options.repeat_penalty, checkpoint.settings, "general.sampling.penalty_repeat");
        read_into(options.penalty_window, checkpoint.settings, "general.sampling.penalty_last_n");
    } else {
        read_into(options.temperature, generation, "temperature");
        read_into(options.top_k, generation, "top_k");
        read_into(options.top_p, generation, "top_p");
        read_into(options.min_p, generation, "min_p");
        read_into(options.repeat_penalty, generation, "repetition_penalty");
        if (generation.has("repetition_penalty")) options.penalty_window = SamplingOptions::kWholeContext;
        if (!samples.value_or(true)) options.temperature = 0;
    }
    if (options.top_p > 1) options.top_p = 1;    // which keeps every token just the same
    options.top_k = std::max(options.top_k, 0);  // some files write -1 for no limit
    return options;
}

std::vector<std::string> unapplied_generation_settings(const Checkpoint& checkpoint) {
    // With the values at which they do nothing.
    constexpr std::pair<const char*, double> kNumbers[] = {{"typical_p", 1},
                                                           {"epsilon_cutoff", 0},
                                                           {"eta_cutoff", 0},
                                                           {"no_repeat_ngram_size", 0},
                                                           {"num_beams", 1},
                                                           {"min_new_tokens", 0},
                                                           {"general.sampling.mirostat", 0},
                                                           {"general.sampling.xtc_probability", 0}};
    const Metadata& settings = is_gguf(checkpoint) ? checkpoint.settings : checkpoint.generation;
    std::vector<std::string> names;
    for (const auto& [name, neutral] : kNumbers) {
        if (settings.find<double>(name).value_or(neutral) != neutral) names.emplace_back(name);
    }
    for (const char* name : {"suppress_tokens", "begin_suppress_tokens", "forced_bos_token_id", "stop_strings"}) {
        if (settings.has(name)) names.emplace_back(name);
    }
    return names;
}

std::vector<Token> end_tokens(const Checkpoint& checkpoint, const Tokenizer& tokenizer) {
    std::vector<Token> tokens = tokenizer.end_tokens();
    const Metadata& settings = checkpoint.generation.has("eos_token_id") ? checkpoint.generation : checkpoint.settings;
    for (const int64_t id : settings.find<std::vector<int64_t>>("eos_token_id").value_or(std::vector<int64_t>{})) {
        tokens.push_back(checked_cast<Token>(id, "eos_token_id"));
    }
    return tokens;
}

ReplyEnds ReplyEnds::of(const Checkpoint& checkpoint, const Tokenizer& tokenizer) {
    ReplyEnds ends{end_tokens(checkpoint, tokenizer), {}};
    if (const std::optional<Token> separator = tokenizer.turn_separator()) {
        std::erase(ends.tokens, *separator);
        ends.turn_separator = tokenizer.bytes_of(*separator);
    }
    return ends;
}

}  // namespace quern
