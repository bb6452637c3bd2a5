#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>

#include "base/json.h"
#include "base/marked_text.h"

namespace quern {

class Metadata;

struct Message {
    std::string role;
    std::string content;
    int images = 0;  ///< They come before the text.
};

/// As templates take them.
Json describe_messages(std::span<const Message> messages);

/// "bos_token" -> "<s>" and so on. These count as the template's own text, so they can form control tokens.
using NamedTokens = std::map<std::string, std::string>;

/// Turns a conversation into a model's prompt, as transformers' `apply_chat_template` does. Const methods are
/// thread-safe.
class ChatTemplate {
public:
    /// `choice` is the --chat-template value, or empty for the model's own.
    static ChatTemplate from_gguf(const Metadata& gguf, const std::string& choice, NamedTokens tokens);
    static ChatTemplate from_folder(const std::filesystem::path& folder, const std::string& choice, NamedTokens tokens);
    /// Has no named tokens.
    static ChatTemplate from_file(const std::filesystem::path& jinja_file);

    /// `variables` is a JSON object (messages, tools, add_generation_prompt, anything else), whose entries override the
    /// named tokens. `tools` and `documents` default to none, and `add_generation_prompt` to false. Messages lose their
    /// null fields, and their reasoning is offered under both of its usual names.
    ///
    /// All strings in `variables` are marked as input, except ordinary role names. If the template itself objects to
    /// the conversation, the error is a `jinja::Refusal`.
    MarkedText render(const Json& variables) const;

    /// The Jinja text.
    const std::string& source() const;

private:
    struct Parts;

    explicit ChatTemplate(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

    std::shared_ptr<const Parts> parts_;
};

}  // namespace quern
