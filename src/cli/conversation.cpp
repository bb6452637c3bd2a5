#include "cli/conversation.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <random>

#include "base/signals.h"
#include "cli/media.h"
#include "cli/open_model.h"
#include "cli/plan_text.h"
#include "cli/terminal.h"
#include "engine/reply_reader.h"

namespace quern::cli {

namespace {

std::unique_ptr<Engine> start_engine(const Model& model, const EngineOptions& options) {
    const DeferredSignals for_its_threads({SIGINT});
    return std::make_unique<Engine>(model, options);
}

/// So that a bad one is refused before the model is loaded.
std::optional<AnswerForm> checked(std::optional<AnswerForm> form) {
    ReplyPlan::of_plain_text(form);
    return form;
}

}  // namespace

Conversation::Conversation(const Arguments& arguments, const Checkpoint& checkpoint, const Model& model)
    : options_(arguments.run),
      stats_(arguments.stats_path),
      images_(read_media(arguments, model.senses)),
      tokenizer_(load_tokenizer(checkpoint)),
      format_(options_.raw ? std::nullopt
                           : std::optional(ChatFormat(
                                 load_chat_template(checkpoint, tokenizer_, arguments.chat_template), &tokenizer_))),
      vocabulary_(tokenizer_, format_ ? format_->markers() : std::vector<std::string>()),
      form_(checked(options_.form.form())),
      sampling_(options_.sampling.applied_to(default_sampling(checkpoint))),
      ends_(ReplyEnds::of(checkpoint, tokenizer_)),
      engine_(start_engine(model, arguments.engine_on_devices())),
      sequence_(engine_->new_sequence()) {
    note_unapplied_settings(checkpoint);
    if (engine_->expert_cache_bytes() > 0) note(describe_expert_cache(*engine_));
    if (arguments.engine.context > 0 && engine_->memory_limits_context())
        note(fmt::format("quern: the context is {}, which is all that fits in --memory", engine_->context()));
    if (ends_.turn_separator && !options_.raw && !form_) options_.stops.push_back(*ends_.turn_separator);
    if (options_.system) messages_.push_back({"system", *options_.system});
}

void Conversation::attach(const std::string& image_file) {
    images_.push_back(read_patches(image_file, engine_->senses()));
}

int Conversation::attached_images() const {
    int attached = static_cast<int>(images_.size());
    for (const Message& message : messages_) attached -= message.images;
    return attached;
}

void Conversation::detach_images() { images_.resize(images_.size() - attached_images()); }

void Conversation::clear() {
    messages_.resize(options_.system ? 1 : 0);
    images_.clear();
}

/// A message that spells no image token for its images gets them in front.
std::vector<Token> Conversation::raw_prompt_for(const std::vector<Message>& messages) const {
    std::string text;
    for (const Message& message : messages) {
        const std::string marker =
            message.images > 0 ? tokenizer_.bytes_of(engine_->senses().require_vision().token) : "";
        for (int i = 0; i < message.images && message.content.find(marker) == std::string::npos; ++i) text += marker;
        text += message.content;
    }
    return tokenizer_.with_specials(tokenizer_.encode(text));
}

std::pair<std::vector<Token>, ReplyPlan> Conversation::prompt_for(const std::vector<Message>& messages) const {
    if (!format_) return {raw_prompt_for(messages), ReplyPlan::of_plain_text(form_)};
    const MarkedText text =
        format_->render(describe_messages(messages), {}, options_.reasoning, {{"add_generation_prompt", true}});
    std::vector<Token> prompt = tokenizer_.encode(text);
    if (engine_->count_images(prompt) != images_.size())
        fail("the chat template does not write one image token for each image; pass --chat-template llama3");
    return {std::move(prompt), format_->plan_reply(text, "", {{}, form_, options_.reasoning.enforced_budget()})};
}

Conversation::Outcome Conversation::answer(const std::string& message) {
    std::vector<Message> messages = messages_;
    messages.push_back({"user", message, attached_images()});
    sampling_.seed = options_.sampling.seed ? *options_.sampling.seed : std::random_device()();
    auto [prompt, plan] = prompt_for(messages);
    Request request{std::move(prompt), options_.max_tokens, sampling_, ends_.tokens, images_};
    request.guide = Guide::of(plan, vocabulary_);
    Generation generation(*engine_, sequence_, std::move(request));
    const bool starts_text = format_ || engine_->senses().source;
    ReplyReader reader(plan, vocabulary_, starts_text ? TextStream::Start::Text : TextStream::Start::Continuation,
                       options_.stops);

    Outcome outcome;
    std::vector<ReplyPiece> pieces;
    AsidePrinter reasoning;
    const auto show = [&] {
        for (const auto& [kind, text] : std::exchange(pieces, {})) {
            if (kind == ReplyPiece::Kind::Reasoning) {
                reasoning.add(text);
                continue;
            }
            reasoning.end();
            print(text);
            outcome.text += text;
        }
    };
    const DeferredSignals interrupt({SIGINT});
    while (generation.status() == Generation::Status::Running && !outcome.interrupted) {
        reader.step(*engine_, generation, pieces);
        show();
        outcome.interrupted = interrupt.take();
    }
    reader.finish(pieces);
    show();
    reasoning.end();
    if (!outcome.text.ends_with('\n')) print("\n");
    if (generation.status() == Generation::Status::ContextFull) {
        note(fmt::format("quern: the reply was cut short: the context of {} tokens is full", engine_->context()));
    } else if (form_ && generation.status() == Generation::Status::ReachedLimit) {
        note("quern: the reply was cut short by -n, so it may not have the form asked for");
    }

    stats_.add(generation);
    // A message that was interrupted before any reply is taken back, with its images.
    if (!generation.output().empty()) {
        messages.push_back({"assistant", outcome.text});
        messages_ = std::move(messages);
    }
    detach_images();
    return outcome;
}

}  // namespace quern::cli
