#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cli/arguments.h"
#include "cli/stats.h"
#include "engine/model_defaults.h"

namespace quern::cli {

/// The model and history behind `quern run`. One sequence lasts throughout, so a turn computes only its new tokens.
class Conversation {
public:
    struct Outcome {
        std::string text;
        bool interrupted = false;
    };

    /// The checkpoint and model are needed only during this call.
    Conversation(const Arguments& arguments, const Checkpoint& checkpoint, const Model& model);

    /// Streams the reply to standard output, and its reasoning to standard error, until it ends or Ctrl-C is pressed.
    /// After an error, the history is as it was.
    Outcome answer(const std::string& message);
    /// Adds an image to the next message.
    void attach(const std::string& image_file);
    int attached_images() const;
    void detach_images();
    void clear();

    const Engine& engine() const { return *engine_; }

    void write_stats() { stats_.write(*engine_); }

private:
    std::vector<Token> raw_prompt_for(const std::vector<Message>& messages) const;
    std::pair<std::vector<Token>, ReplyPlan> prompt_for(const std::vector<Message>& messages) const;

    Arguments::Run options_;
    Stats stats_;
    std::vector<SharedPatches> images_;  // those of `messages_`, then those for the next message
    Tokenizer tokenizer_;
    std::optional<ChatFormat> format_;  // empty with --raw
    ReplyVocabulary vocabulary_;
    std::optional<AnswerForm> form_;
    SamplingOptions sampling_;
    ReplyEnds ends_;
    std::unique_ptr<Engine> engine_;
    Sequence sequence_;
    std::vector<Message> messages_;
};

}  // namespace quern::cli
