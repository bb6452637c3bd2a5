#include "capi/chat_prompt.h"

#include <nlohmann/json.hpp>

#include "chat/begun_reply.h"

namespace quern::capi {

namespace {

ReasoningWishes read_reasoning(int32_t choice) {
    if (choice < QUERN_REASONING_AUTO || choice > QUERN_REASONING_OFF)
        refuse("'reasoning' is {}; use one of quern.h", choice);
    return {choice == QUERN_REASONING_AUTO ? std::nullopt : std::optional(choice == QUERN_REASONING_ON), {}, {}};
}

std::string read_role(const char* given) {
    std::string role = required_text(given, "role");
    if (role != "system" && role != "user" && role != "assistant")
        refuse("a message's role is {}; use system, user or assistant", quote(role));
    return role;
}

}  // namespace

ChatPrompt::ChatPrompt(const LoadedModel& model, const quern_message* given, size_t count, int32_t reasoning_choice)
    : reasoning(read_reasoning(reasoning_choice)) {
    const ModelText& text = model.require_text();
    if (!text.chat) fail("{}; load the model with a chat_template, or use quern_generate", text.why_no_template);
    std::vector<Message> messages;
    for (const quern_message& message : read_structs(given, count, "messages")) {
        std::ranges::copy(read_images(message.images, message.image_count, model), std::back_inserter(input.images));
        messages.push_back({read_role(message.role), required_text(message.content, "content"),
                            static_cast<int>(message.image_count)});
    }
    if (messages.empty()) refuse("there are no messages; give one");
    if (messages.back().role == "assistant" && messages.back().images == 0) {
        begun = std::move(messages.back().content);
        messages.pop_back();
    }
    if (!begun.empty() && model.source->plan.senses().source)
        refuse("a model with an encoder and a decoder cannot continue a reply; end with the user's message");
    up_to_reply = text.chat->render(describe_messages(messages), {}, reasoning, {{"add_generation_prompt", true}});
    input.tokens = text.tokenizer.encode(with_begun_reply(up_to_reply, begun));
}

extern "C" {

QUERN_API quern_error* quern_chat_prompt(const quern_model* model, const quern_message* messages, size_t count,
                                         const quern_reply_options* options, quern_token** tokens,
                                         size_t* token_count) {
    return guarded([&] {
        const ChatPrompt prompt(*required(model, "model").loaded, messages, count,
                                read_struct(options, "options").reasoning);
        give_array(prompt.input.tokens, tokens, token_count, "tokens");
    });
}

}  // extern "C"

}  // namespace quern::capi
