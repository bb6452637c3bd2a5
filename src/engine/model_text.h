#pragma once

#include "chat/chat_format.h"
#include "engine/model_defaults.h"
#include "engine/pooling_format.h"
#include "engine/reply_vocabulary.h"

namespace quern {

/// All that lies between text and a model's tokens. Any thread may read it.
struct ModelText {
    /// `template_choice` is the --chat-template value. Without one, a model that has no usable template can still
    /// continue text.
    ModelText(const Checkpoint& checkpoint, const Pooling& model_pooling, const std::string& template_choice);

    Tokenizer tokenizer;
    std::string why_no_template;
    std::optional<ChatFormat> chat;
    ReplyVocabulary replies;
    ReplyEnds ends;
    PoolingFormat pooling;
};

}  // namespace quern
