#include "engine/model_text.h"

#include "base/error.h"

namespace quern {

namespace {

std::optional<ChatFormat> load_chat(const Checkpoint& checkpoint, const Tokenizer& tokenizer, const std::string& choice,
                                    std::string& why_not) {
    try {
        return ChatFormat(load_chat_template(checkpoint, tokenizer, choice), &tokenizer);
    } catch (const Error& error) {
        if (!choice.empty()) throw;
        const std::string message = error.what();
        why_not = message.substr(0, message.rfind("; "));  // its remedy is for `run`
        return std::nullopt;
    }
}

}  // namespace

ModelText::ModelText(const Checkpoint& checkpoint, const Pooling& model_pooling, const std::string& template_choice)
    : tokenizer(load_tokenizer(checkpoint)),
      chat(load_chat(checkpoint, tokenizer, template_choice, why_no_template)),
      replies(tokenizer, chat ? chat->markers() : std::vector<std::string>()),
      ends(ReplyEnds::of(checkpoint, tokenizer)),
      pooling(checkpoint, tokenizer, model_pooling) {}

}  // namespace quern
