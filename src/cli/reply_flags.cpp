#include "cli/reply_flags.h"

#include "base/files.h"
#include "engine/engine_options.h"

namespace quern::cli {

namespace {

/// llama.cpp's form, ID+BIAS or ID-BIAS.
std::pair<Token, float> parse_logit_bias(std::string_view text) {
    const size_t sign = std::min(text.find_first_of("+-"), text.size());
    const auto token = parse_number<Token>(text.substr(0, sign));
    const auto bias = parse_number<float>(text.substr(text.substr(sign).starts_with('+') ? sign + 1 : sign));
    if (!token || !bias) throw WrongUsage(fmt::format("-l takes ID+BIAS, ID-BIAS or ID-inf, not '{}'", text));
    return {*token, *bias};
}

}  // namespace

void SamplingFlags::declare(Flags& flags) {
    flags.number("--temp,--temperature", temperature, 0.0F, 1000.0F, "Temperature; 0 is greedy");
    flags.add("-s,--seed", "N", "Seed (default, or -1: random)", [this](const std::string& text) {
        seed = parse_number<uint64_t>(text);
        if (!seed && text != "-1") throw WrongUsage(fmt::format("--seed takes a whole number, not '{}'", text));
    });
    // The commands' footers list these in less room.
    flags.number("--top-k", top_k, 0, EngineOptions::kLongestContext, "").hidden();
    flags.number("--top-p", top_p, 0.0F, 1.0F, "").hidden();
    flags.number("--min-p", min_p, 0.0F, 1.0F, "").hidden();
    flags.number("--repeat-penalty", repeat_penalty, 0.001F, 1000.0F, "").hidden();
    flags.number("--frequency-penalty", frequency_penalty, -1000.0F, 1000.0F, "").hidden();
    flags.number("--presence-penalty", presence_penalty, -1000.0F, 1000.0F, "").hidden();
    flags.number("--repeat-last-n", penalty_window, -1, EngineOptions::kLongestContext, "").hidden();
    flags
        .add("-l,--logit-bias", "", "",
             [this](const std::string& text) { logit_bias.push_back(parse_logit_bias(text)); })
        .hidden();
}

SamplingOptions SamplingFlags::applied_to(SamplingOptions options) const {
    options.temperature = temperature.value_or(options.temperature);
    options.top_k = top_k.value_or(options.top_k);
    options.top_p = top_p.value_or(options.top_p);
    options.min_p = min_p.value_or(options.min_p);
    options.repeat_penalty = repeat_penalty.value_or(options.repeat_penalty);
    options.frequency_penalty = frequency_penalty.value_or(options.frequency_penalty);
    options.presence_penalty = presence_penalty.value_or(options.presence_penalty);
    options.penalty_window = penalty_window.value_or(options.penalty_window);
    options.logit_bias = logit_bias;
    return options;
}

void add_reasoning_flags(Flags& flags, ReasoningWishes& wishes) {
    flags
        .choice("--reasoning", {"on", "off", "auto"}, "",
                [&](const std::string& text) {
                    wishes.is_on = text == "auto" ? std::nullopt : std::optional(text == "on");
                })
        .hidden();
    flags.text("--reasoning-effort", "", wishes.effort, "").hidden();
    flags
        .add(
            "--reasoning-budget", "", "",
            [&](const std::string& text) {
                wishes.budget = parse_number<int>(text);
                if (!(wishes.budget >= -1))
                    throw WrongUsage(fmt::format("--reasoning-budget takes a number of tokens, or -1, not '{}'", text));
                if (wishes.budget == -1) wishes.budget.reset();
            })
        .hidden();
}

void FormFlags::declare(Flags& flags) {
    using enum AnswerForm::Kind;
    const auto add = [&](const std::string& short_name, const std::string& name, AnswerForm::Kind kind) {
        flags
            .add(short_name + name, "", "",
                 [this, name, kind](const std::string& text) {
                     if (!flag_.empty() && flag_ != name)
                         throw WrongUsage(fmt::format("{} and {} both constrain the answer", flag_, name));
                     std::tie(flag_, value_, kind_, is_file_) = std::tuple(name, text, kind, name.ends_with("-file"));
                 })
            .hidden();
    };
    add("-j,", "--json-schema", Schema);
    add("", "--json-schema-file", Schema);
    add("", "--grammar", Gbnf);
    add("", "--grammar-file", Gbnf);
    add("", "--regex", Regex);
}

std::optional<AnswerForm> FormFlags::form() const {
    if (flag_.empty()) return std::nullopt;
    return AnswerForm::of_text(kind_, is_file_ ? read_file(value_) : value_, is_file_ ? value_ : flag_);
}

}  // namespace quern::cli
