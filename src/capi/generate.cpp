#include <random>

#include "capi/chat_prompt.h"
#include "engine/reply_reader.h"

namespace quern::capi {

namespace {

uint64_t random_seed() { return std::random_device()(); }

SamplingOptions read_sampling(const quern_sampling* given, SamplingOptions usual) {
    if (given == nullptr) {
        usual.seed = random_seed();
        return usual;
    }
    const quern_sampling own = read_struct(given, "sampling");
    SamplingOptions options{.logit_bias = {},
                            .penalty_window = own.penalty_window,
                            .repeat_penalty = own.repeat_penalty,
                            .frequency_penalty = own.frequency_penalty,
                            .presence_penalty = own.presence_penalty,
                            .temperature = own.temperature,
                            .top_k = own.top_k,
                            .top_p = own.top_p,
                            .min_p = own.min_p,
                            .seed = own.seed};
    for (const auto& [token, bias] : array_of(own.biases, own.bias_count, "biases"))
        options.logit_bias.emplace_back(token, bias);
    return options;
}

std::optional<AnswerForm> read_form(const quern_reply_options& options) {
    using enum AnswerForm::Kind;
    std::optional<AnswerForm> form;
    for (const auto& [source, kind, name] : {std::tuple{options.json_schema, Schema, "json_schema"},
                                             {options.grammar, Gbnf, "grammar"},
                                             {options.regex, Regex, "regex"}}) {
        if (source == nullptr) continue;
        if (form) refuse("'{}' and '{}' both constrain the answer; leave one out", form->name, name);
        form = AnswerForm::of_text(kind, source, name);
    }
    return form;
}

int32_t finish_of(Generation::Status status, bool has_stopped) {
    if (has_stopped) return QUERN_FINISH_STOP;
    switch (status) {
        case Generation::Status::Ended: return QUERN_FINISH_END;
        case Generation::Status::ReachedLimit: return QUERN_FINISH_MAX_TOKENS;
        case Generation::Status::ContextFull: return QUERN_FINISH_CONTEXT_FULL;
        default: return QUERN_FINISH_CANCELLED;
    }
}

/// One call of quern_generate or quern_chat. The callback runs between turns, so it holds no other thread up.
class Replier {
public:
    Replier(quern_sequence* sequence, const quern_reply_options* options, quern_reply* reply)
        : sequence_(required(sequence, "sequence")),
          model_(*sequence_.model),
          options_(read_struct(options, "options")),
          reply_(reply) {
        if (reply != nullptr) checked_size(reply, sizeof *reply, "reply");
        if (options_.max_tokens < 0) refuse("'max_tokens' is {}; give 0 or more", options_.max_tokens);
        for (const char* stop : array_of(options_.stops, options_.stop_count, "stops")) {
            stops_.push_back(required_text(stop, "stops"));
            if (stops_.back().empty()) refuse("a stop string is empty; leave it out");
        }
    }

    void generate(const quern_input* prompt) {
        const bool starts_text = model_.source->plan.senses().source.has_value();
        run(Input::read(prompt, model_), ReplyPlan::of_plain_text(read_form(options_)),
            starts_text ? TextStream::Start::Text : TextStream::Start::Continuation);
    }

    void chat(const quern_message* messages, size_t count) {
        ChatPrompt prompt(model_, messages, count, options_.reasoning);
        const ModelText& text = model_.require_text();
        const std::optional<AnswerForm> form = read_form(options_);
        if (text.ends.turn_separator && !form) stops_.push_back(*text.ends.turn_separator);
        run(std::move(prompt.input),
            text.chat->plan_reply(prompt.up_to_reply, prompt.begun, {{}, form, prompt.reasoning.enforced_budget()}),
            prompt.begun.empty() ? TextStream::Start::Text : TextStream::Start::Continuation);
    }

private:
    void run(Input prompt, const ReplyPlan& plan, TextStream::Start start) {
        const ModelText& text = model_.require_text();
        Request request{std::move(prompt.tokens), std::nullopt, read_sampling(options_.sampling, model_.sampling),
                        text.ends.tokens, std::move(prompt.images)};
        if (options_.max_tokens > 0) request.max_tokens = options_.max_tokens;
        request.strengths.emplace(sequence_.state.strengths().begin(), sequence_.state.strengths().end());
        request.guide = Guide::of(plan, text.replies);
        request.embeddings.assign(prompt.embeddings.begin(), prompt.embeddings.end());
        Generation generation = check_arguments([&] { return Generation(model_.source->plan, std::move(request)); });
        ReplyReader reader(plan, text.replies, start, stops_);
        {
            const std::unique_lock turn = model_.take_turn();
            generation.resume(sequence_.state);
        }
        const auto step = [&] { reader.step(*model_.engine, generation, pieces_); };
        const auto is_over = [&] { return generation.status() != Generation::Status::Running; };
        while (!is_over() && !is_declined_ && advance(sequence_, options_.canceller, step, is_over)) tell(generation);
        reader.finish(pieces_);
        tell(generation);
        if (reply_ == nullptr) return;
        write_struct(
            reply_,
            {.size = 0,
             .finish = has_missed_events_ ? QUERN_FINISH_CANCELLED : finish_of(generation.status(), reader.stopped()),
             .prompt_tokens = generation.prompt_tokens(),
             .cached_tokens = generation.cached_tokens(),
             .output_tokens = static_cast<int32_t>(generation.output().size())},
            "reply");
    }

    void tell(const Generation& generation) {
        for (; told_tokens_ < generation.output().size(); ++told_tokens_)
            tell({sizeof(quern_event), QUERN_EVENT_TOKEN, generation.output()[told_tokens_], "", 0});
        for (const auto& [kind, text] : std::exchange(pieces_, {})) {
            const int32_t event = kind == ReplyPiece::Kind::Reasoning ? QUERN_EVENT_REASONING : QUERN_EVENT_TEXT;
            tell({sizeof(quern_event), event, -1, text.c_str(), text.size()});
        }
    }

    /// No event follows a cancellation.
    void tell(const quern_event& event) {
        has_missed_events_ = is_declined_ || is_cancelled(options_.canceller);
        if (has_missed_events_ || options_.on_event == nullptr) return;
        is_declined_ = options_.on_event(options_.user, &event) != 0;
    }

    quern_sequence& sequence_;
    LoadedModel& model_;
    quern_reply_options options_;
    quern_reply* reply_;
    std::vector<std::string> stops_;
    std::vector<ReplyPiece> pieces_;
    size_t told_tokens_ = 0;
    bool is_declined_ = false;  // by the callback
    bool has_missed_events_ = false;
};

}  // namespace

extern "C" {

QUERN_API quern_error* quern_model_default_sampling(const quern_model* model, quern_sampling* sampling) {
    return guarded([&] {
        const SamplingOptions& usual = required(model, "model").loaded->sampling;
        write_struct(sampling,
                     {0, random_seed(), usual.temperature, usual.top_k, usual.top_p, usual.min_p, usual.repeat_penalty,
                      usual.frequency_penalty, usual.presence_penalty, usual.penalty_window, nullptr, 0},
                     "sampling");
    });
}

QUERN_API quern_error* quern_generate(quern_sequence* sequence, const quern_input* prompt,
                                      const quern_reply_options* options, quern_reply* reply) {
    return guarded([&] { Replier(sequence, options, reply).generate(prompt); });
}

QUERN_API quern_error* quern_chat(quern_sequence* sequence, const quern_message* messages, size_t count,
                                  const quern_reply_options* options, quern_reply* reply) {
    return guarded([&] { Replier(sequence, options, reply).chat(messages, count); });
}

}  // extern "C"

}  // namespace quern::capi
