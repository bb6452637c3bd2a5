// How a checkpoint asks to be used.
#pragma once

#include <vector>

#include "chat/chat_template.h"
#include "checkpoint/checkpoint.h"
#include "engine/sampler.h"
#include "tokenizer/tokenizer.h"

namespace quern {

bool has_tokenizer(const Checkpoint& checkpoint);
Tokenizer load_tokenizer(const Checkpoint& checkpoint);

/// `choice` is the --chat-template value, or empty for the model's own.
ChatTemplate load_chat_template(const Checkpoint& checkpoint, const Tokenizer& tokenizer, const std::string& choice);

/// From generation_config.json or GGUF's general.sampling keys. A model that states nothing gets a mild default.
SamplingOptions default_sampling(const Checkpoint& checkpoint);

/// The model's own generation settings that would change its output, and that quern has no stage for.
std::vector<std::string> unapplied_generation_settings(const Checkpoint& checkpoint);

/// The tokens that end a reply: the tokenizer's, and those of the generation and model settings.
std::vector<Token> end_tokens(const Checkpoint& checkpoint, const Tokenizer& tokenizer);

/// The same, less a turn separator. Other tokens can spell that text, so a chat's turn ends on it as a stop string, and
/// raw text does not end on it at all.
struct ReplyEnds {
    static ReplyEnds of(const Checkpoint& checkpoint, const Tokenizer& tokenizer);

    std::vector<Token> tokens;
    std::optional<std::string> turn_separator;
};

}  // namespace quern
