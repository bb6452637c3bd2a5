#include "server/chat.h"

#include <algorithm>

#include "chat/begun_reply.h"
#include "server/reply_fields.h"

namespace quern::server {

namespace {

Json text_part(const std::string& text) { return {{"type", "text"}, {"text", text}}; }

}  // namespace

Chat::Chat(const ServedModel& model, const Field& body)
    : model_(model), tools_(read_tool_use(body, model.has_strict_tools)), reasoning_(model.reasoning) {
    read_reasoning(body, reasoning_);
    awaits_reply_ = body["add_generation_prompt"].flag_or(true) || body["continue_final_message"].flag_or(false);
    if (const Field options = body["chat_template_kwargs"]) {
        for (const auto& [name, value] : options.members()) {
            if (name == "messages" || name == "add_generation_prompt")
                value.refuse("is not for the template alone; give it in the request itself");
            variables_[name] = value ? value.json() : Json();
        }
    }
}

void Chat::begin_message(const std::string& role) {
    messages_.push_back({{"role", role == "developer" ? "system" : role}, {"content", Json::array()}});
}

void Chat::add_text(const std::string& text) {
    Json& parts = messages_.back()["content"];
    if (!parts.empty() && parts.back().contains("text")) {
        parts.back()["text"].get_ref<std::string&>().append("\n").append(text);
    } else {
        parts.push_back(text_part(text));
    }
}

void Chat::add_image(const Field& field) {
    if (std::ssize(images_) == model_.plan().most_images())
        field.refuse(fmt::format("is one more than the {} images that a prompt may have; use fewer", images_.size()));
    images_.push_back(read_image(model_, field));
    messages_.back()["content"].push_back({{"type", "image"}});
}

void Chat::add_reasoning(const std::string& text) {
    if (!text.empty()) messages_.back().emplace("reasoning_content", "").first->get_ref<std::string&>() += text;
}

void Chat::add_call(const Field& id, const Field& name, const Field& arguments) {
    if (last_role() != "assistant") name.refuse("is in a message that is not the assistant's; move the call");
    Json call{{"type", "function"}, {"function", {{"name", name.text()}, {"arguments", read_arguments(arguments)}}}};
    if (!id.text_or("").empty()) call["id"] = id.text();
    messages_.back()["tool_calls"].push_back(std::move(call));
}

void Chat::add_calls(const Field& calls) {
    if (calls.is_empty()) return;
    for (const Field& call : calls.items())
        add_call(call["id"], call["function"]["name"], call["function"]["arguments"]);
}

void Chat::begin_result(const Field& call_id, const Field& name) {
    begin_message("tool");
    if (!call_id.text_or("").empty()) messages_.back()["tool_call_id"] = call_id.text();
    if (!name.text_or("").empty()) set_speaker(name.text());
}

std::optional<std::string> Chat::begun_turn() const {
    if (!awaits_reply_ || last_role() != "assistant" || messages_.back().contains("tool_calls")) return std::nullopt;
    const Json& parts = messages_.back()["content"];
    if (parts.empty()) return "";
    return parts.size() == 1 && parts[0].contains("text") ? std::optional(parts[0]["text"].get<std::string>())
                                                          : std::nullopt;
}

MarkedText Chat::render(const Json& messages, bool awaits_reply) const {
    model_.plan().require_logits(/*allows_source=*/true);
    if (!model_.chat)
        fail("{}; use a route for plain completions, or start the server with --chat-template", model_.why_no_template);
    Json variables = variables_;
    variables["add_generation_prompt"] = awaits_reply;
    return model_.chat->render(messages, tools_.tools, reasoning_, variables);
}

MarkedText Chat::render_up_to_reply() const {
    if (!begun_turn()) return render(messages_, awaits_reply_);
    if (messages_.back().contains("reasoning_content"))
        fail("the last message is to be continued, and has reasoning apart from its text; put that in the text");
    return render(Json(messages_.begin(), messages_.end() - 1), true);
}

MarkedText Chat::render() const { return with_begun_reply(render_up_to_reply(), begun_turn().value_or("")); }

Prompt Chat::prompt(const std::optional<AnswerForm>& form) const {
    const std::string begun = begun_turn().value_or("");
    if (model_.plan().senses().source && (!begun.empty() || !tools_.tools.empty()))
        fail(
            "a model with an encoder and a decoder can neither continue a reply nor call tools; send only text to "
            "answer");
    const MarkedText text = render_up_to_reply();
    Prompt prompt{begun.empty() ? Prompt::Kind::Turn : Prompt::Kind::BegunTurn,
                  model_.tokenizer.encode(with_begun_reply(text, begun)), images_};
    prompt.reply = model_.chat->plan_reply(text, begun, {tools_, form, reasoning_.enforced_budget()});
    if (model_.plan().count_images(prompt.tokens) != images_.size())
        fail("the chat template does not write one image token for each image; start the server with another");
    if (model_.plan().needs_snapshots() && std::ssize(prompt.tokens) <= model_.plan().context())
        prompt.boundaries = find_boundaries(prompt.tokens);
    return prompt;
}

/// Only the template knows where a message ends, and some rewrite a message once it is no longer the last. So this
/// renders the conversations that are likeliest to come next, and sees where they part from this one.
std::vector<int> Chat::find_boundaries(const std::vector<Token>& tokens) const {
    std::vector<int> boundaries;
    const auto add_branch = [&](size_t kept, std::initializer_list<const char*> new_roles) {
        Json messages(messages_.begin(), messages_.begin() + kept);
        // No message is likely to start with this character.
        for (const char* role : new_roles)
            messages.push_back({{"role", role}, {"content", Json::array({text_part("§")})}});
        try {
            const std::vector<Token> other = model_.tokenizer.encode(render(messages, true));
            boundaries.push_back(static_cast<int>(std::ranges::mismatch(tokens, other).in1 - tokens.begin()));
        } catch (const Error&) {
            // A conversation that the template refuses will not come.
        }
    };
    const auto is_user = [](const Json& message) { return message["role"] == "user"; };
    const size_t first_user = std::ranges::find_if(messages_, is_user) - messages_.begin();
    if (first_user > 0 && first_user + 1 < messages_.size()) add_branch(first_user, {"user"});  // another chat
    if (!messages_.empty()) add_branch(messages_.size() - 1, {"user"});                         // an edit
    if (!begun_turn()) add_branch(messages_.size(), {"assistant", "user"});                     // the next turn
    // The snapshot before the last token stands in for any later one.
    std::erase_if(boundaries, [&](int length) { return length >= std::ssize(tokens); });

    // Earlier messages mostly end in an end token. Steps much shorter than a page would slow the prompt down.
    for (int length = 1, last = 0; length < std::ssize(tokens); ++length) {
        if (length - last >= kPagePositions &&
            std::ranges::count(model_.tokenizer.end_tokens(), tokens[length - 1]) > 0)
            boundaries.push_back(last = length);
    }
    return boundaries;
}

}  // namespace quern::server
