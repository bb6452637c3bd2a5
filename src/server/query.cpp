#include "server/query.h"

#include <charconv>
#include <cmath>
#include <map>
#include <set>

#include "server/reply_fields.h"

namespace quern::server {

namespace {

constexpr size_t kMostStops = 64;
constexpr size_t kLongestStop = 1024;

/// false bans the token.
float read_bias(const Field& field) {
    constexpr float kLargestBias = 1e6;
    return field.is_flag() && !field.flag() ? -HUGE_VALF : field.number(-kLargestBias, kLargestBias);
}

/// OpenAI's {"ID": BIAS}, or llama.cpp's [[ID or TEXT, BIAS]].
std::map<Token, float> read_logit_bias(const ServedModel& model, const Field& field) {
    const Token last = model.plan().vocabulary() - 1;
    std::map<Token, float> biases;
    if (field.is_list()) {
        for (const Field& item : field.items()) {
            const std::vector<Field> pair = item.items(2, 2);
            const float bias = read_bias(pair[1]);
            for (const Token token :
                 pair[0].is_text() ? model.tokenizer.encode(pair[0].text()) : std::vector{pair[0].whole(0, last)}) {
                biases[token] += bias;
            }
        }
        return biases;
    }
    for (const auto& [name, bias] : field.members()) {
        Token token = -1;
        const char* end = name.data() + name.size();
        if (std::from_chars(name.data(), end, token).ptr != end || token < 0 || token > last)
            bias.refuse(fmt::format("is not a token; use ids from 0 to {}", last));
        biases[token] += read_bias(bias);
    }
    return biases;
}

/// As in llama.cpp, a LoRA that the list leaves out is off. Control vectors stay as they are.
std::vector<float> read_strengths(const ServedModel& model, const Field& field) {
    const int loras = static_cast<int>(model.lora_files.size());
    if (loras == 0 && !field.items().empty()) field.refuse("names an adapter, and the model has none; see --lora");
    std::vector<float> strengths = model.plan().usual_strengths();
    std::fill_n(strengths.begin(), loras, 0.0F);
    for (const Field& item : field.items())
        strengths[item["id"].whole(0, loras - 1)] = (item["scale"] ? item["scale"].number(-1000, 1000) : 1) + 0.0F;
    return strengths;
}

std::optional<uint64_t> read_seed(const Field& field) {
    const uint64_t seed = field.bits();
    return seed == UINT64_MAX && !field.json().is_number_unsigned() ? std::nullopt : std::optional(seed);
}

/// llama.cpp's list of samplers. Their order is fixed here.
void keep_only_stages(const Field& field, SamplingOptions& sampling) {
    std::set<std::string> names;
    for (const Field& item : field.items()) names.insert(item.text());
    if (!names.contains("penalties")) sampling.penalty_window = 0;
    if (!names.contains("temperature")) sampling.temperature = 1;
    if (!names.contains("top_k")) sampling.top_k = 0;
    if (!names.contains("top_p")) sampling.top_p = 1;
    if (!names.contains("min_p")) sampling.min_p = 0;
}

void refuse_missing_stages(const Field& options) {
    for (const char* name :
         {"mirostat", "dry_multiplier", "xtc_probability", "dynatemp_range", "min_tokens", "top_a", "n_indent"})
        options[name].refuse_unless({0});
    for (const char* name : {"typical_p", "typ_p", "tfs_z", "best_of"}) options[name].refuse_unless({1});
    for (const char* name : {"top_n_sigma", "t_max_predict_ms", "adaptive_target"})
        options[name].refuse_unless({-1, 0});
    options["min_keep"].refuse_unless({0, 1});
    options["post_sampling_probs"].refuse_unless({false});
    options["response_fields"].refuse_unless();
}

}  // namespace

void Query::read_settings(const Field& options) {
    const auto read = [](float& setting, const Field& field, float lowest, float highest) {
        if (field) setting = field.number(lowest, highest);
    };
    read(sampling.temperature, options["temperature"], 0, 1000);
    read(sampling.top_p, options["top_p"], 0, 1);
    read(sampling.min_p, options["min_p"], 0, 1);
    read(sampling.repeat_penalty, options.first_of({"repeat_penalty", "repetition_penalty"}), 0.001F, 1000);
    read(sampling.frequency_penalty, options["frequency_penalty"], -2, 2);
    read(sampling.presence_penalty, options["presence_penalty"], -2, 2);
    sampling.top_k = std::max(options["top_k"].whole_or(sampling.top_k, -1), 0);
    sampling.penalty_window =
        options["repeat_last_n"].whole_or(sampling.penalty_window, SamplingOptions::kWholeContext);
    if (const Field field = options["logit_bias"])
        std::ranges::copy(read_logit_bias(model, field), std::back_inserter(sampling.logit_bias));
    if (const Field field = options["seed"]) seed = read_seed(field);
    if (const Field field = options["samplers"]) keep_only_stages(field, sampling);
    if (const Field field = options["lora"]) strengths = read_strengths(model, field);
    read_stops(options["stop"]);
    ignores_end = options["ignore_eos"].flag_or(false);
    reuses_state = options["cache_prompt"].flag_or(true);
    read_forms(options, form);
    refuse_missing_stages(options);
}

void Query::read_stops(const Field& field) {
    if (!field) return;
    if (!field.is_text() && !field.is_list()) field.refuse_as_not("a string, or a list of strings");
    for (const Field& stop : field.is_text() ? std::vector{field} : field.items(0, kMostStops)) {
        if (stop.text().size() > kLongestStop) stop.refuse(fmt::format("is over {} bytes; shorten it", kLongestStop));
        if (!stop.text().empty()) stops.push_back(stop.text());
    }
}

void Query::read_max_tokens(const Field& field, int lowest) {
    if (!field) return;
    const int count = field.whole(lowest);
    max_tokens = count >= 0 ? std::optional(count) : std::nullopt;
}

void Query::read_logprobs(const Field& body) {
    const int count = body["top_logprobs"].whole_or(0, 0, kMostRivals);
    if (body["logprobs"].flag_or(false)) {
        rivals = count;
    } else if (count > 0) {
        body["top_logprobs"].refuse("needs logprobs; set that to true");
    }
}

}  // namespace quern::server
