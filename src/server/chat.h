#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/prompt.h"

namespace quern::server {

/// A conversation, built up from any API's messages in the form that templates expect.
class Chat {
public:
    /// Takes the body's tools, its switches for reasoning, `chat_template_kwargs` and `add_generation_prompt`.
    Chat(const ServedModel& model, const Field& body);

    /// Parts go to the last message that was begun.
    void begin_message(const std::string& role);
    void add_text(const std::string& text);
    void add_image(const Field& field);
    void add_reasoning(const std::string& text);
    void set_speaker(const std::string& name) { messages_.back()["name"] = name; }
    /// In these, an id or a name may be absent.
    void add_call(const Field& id, const Field& name, const Field& arguments);
    /// A list of {id, function: {name, arguments}}, or nothing.
    void add_calls(const Field& calls);
    void begin_result(const Field& call_id, const Field& name);
    /// Empty if there is no message.
    std::string last_role() const { return messages_.empty() ? "" : messages_.back()["role"].get<std::string>(); }

    /// If the last message is the assistant's, the reply carries on from its text.
    MarkedText render() const;
    Prompt prompt(const std::optional<AnswerForm>& form = {}) const;

private:
    /// The text of the last message, if the reply is to carry on from it.
    std::optional<std::string> begun_turn() const;
    MarkedText render_up_to_reply() const;
    MarkedText render(const Json& messages, bool awaits_reply) const;
    std::vector<int> find_boundaries(const std::vector<Token>& tokens) const;

    const ServedModel& model_;
    Json messages_ = Json::array();  // each one's content is a list of parts
    Json variables_ = Json::object();
    ToolUse tools_;
    ReasoningWishes reasoning_;
    std::vector<SharedPatches> images_;
    bool awaits_reply_ = true;
};

}  // namespace quern::server
