// Anthropic's Messages API.
#include "server/answer.h"
#include "server/api/routes.h"
#include "server/wording.h"

namespace quern::server {

namespace {

const char* error_type(int status) {
    switch (status) {
        case 401: return "authentication_error";
        case 403: return "permission_error";
        case 404: return "not_found_error";
        case 413: return "request_too_large";
        case 429: return "rate_limit_error";
        default: return status >= 500 ? "api_error" : "invalid_request_error";
    }
}

Json describe_error(const HttpError& error) {
    std::string message = error.what();
    // Agents look for these words, and then shorten their history.
    if (const auto& counts = error.overflow)
        message = fmt::format("prompt is too long: {} tokens > {} maximum", counts->tokens, counts->context);
    return {{"type", "error"}, {"error", {{"type", error_type(error.status)}, {"message", message}}}};
}

constexpr Dialect kDialect{describe_error, Dialect::Framing::NamedEvents};

void read_content(Chat& chat, const Field& content) {
    if (content.is_text()) return chat.add_text(content.text());
    if (!content.is_list()) content.refuse_as_not("a string, or a list of blocks");
    for (const Field& block : content.items()) {
        const std::string& type = block["type"].choice({"text", "image", "thinking", "redacted_thinking"});
        if (type == "text") chat.add_text(block["text"].text());
        if (type == "thinking") chat.add_reasoning(block["thinking"].text());
        if (type != "image") continue;
        const Field source = block["source"];
        if (source["type"].text() != "base64")
            source["type"].refuse("is not 'base64', and quern fetches no URL and reads no file; send the image itself");
        chat.add_image(source["data"]);
    }
}

Chat read_chat(const ServedModel& model, const Field& body) {
    refuse_tools(body);
    Chat chat(model);
    if (!body["system"].is_empty()) {
        chat.begin_message("system");
        read_content(chat, body["system"]);
    }
    std::string last_role;
    for (const Field& message : body["messages"].items(1)) {
        // In this protocol, neighbours of one role are one turn.
        const std::string& role = message["role"].choice({"user", "assistant", "system"});
        if (std::exchange(last_role, role) != role) chat.begin_message(role);
        read_content(chat, message["content"]);
    }
    if (const Field effort = body["output_config"]["effort"]) chat.set_effort(effort.text());
    if (const Field thinking = body["thinking"])
        chat.set("enable_thinking", thinking["type"].choice({"enabled", "adaptive", "disabled"}) != "disabled");
    chat.read_template_options(body);
    return chat;
}

const char* stop_reason(Finish finish) {
    switch (finish) {
        case Finish::StopString: return "stop_sequence";
        case Finish::TokenLimit: return "max_tokens";
        case Finish::ContextFull: return "model_context_window_exceeded";
        default: return "end_turn";
    }
}

Json describe_ending(const Report& report) {
    return {{"stop_reason", report.finish ? Json(stop_reason(*report.finish)) : Json()},
            {"stop_sequence", report.finish == Finish::StopString ? Json(report.detail) : Json()}};
}

/// Here the cached tokens are not among the input tokens.
Json describe_usage(const Usage& usage) {
    return {{"input_tokens", usage.prompt_tokens - usage.cached_tokens},
            {"cache_read_input_tokens", usage.cached_tokens},
            {"cache_creation_input_tokens", 0},
            {"output_tokens", usage.output_tokens}};
}

Json text_block(const std::string& text) { return {{"type", "text"}, {"text", text}}; }

Json describe_message(const ServedModel& model, Json blocks, const Report& report) {
    Json message{{"id", new_id("msg_")},         {"type", "message"},
                 {"role", "assistant"},          {"model", model.name},
                 {"content", std::move(blocks)}, {"usage", describe_usage(report.usage)}};
    message.update(describe_ending(report));
    return message;
}

void stream(Call& call, Answer& answer, const ServedModel& model) {
    call.stream({{"type", "ping"}});
    while (const auto news = answer.next()) {
        const Report& report = news->report;
        if (news->is_first) {
            call.send({{"type", "message_start"}, {"message", describe_message(model, Json::array(), report)}});
            call.send({{"type", "content_block_start"}, {"index", 0}, {"content_block", text_block("")}});
        }
        if (report.text.empty()) continue;
        call.send({{"type", "content_block_delta"},
                   {"index", 0},
                   {"delta", {{"type", "text_delta"}, {"text", report.text}}}});
    }
    call.send({{"type", "content_block_stop"}, {"index", 0}});
    call.send(
        {{"type", "message_delta"}, {"delta", describe_ending(answer[0])}, {"usage", describe_usage(answer.usage())}});
    call.send({{"type", "message_stop"}});
}

void messages(Call& call) {
    const Field body = call.body();
    Query query(call.model());
    query.max_tokens = body["max_tokens"].whole(0);
    query.read_settings(body);
    query.read_stops(body["stop_sequences"]);
    body["output_config"]["format"].refuse_unless();
    body["output_format"].refuse_unless();
    const bool streams = body["stream"].flag_or(false);
    query.prompts = {read_chat(query.model, body).prompt()};

    Answer answer(call, query);
    if (streams) return stream(call, answer, query.model);
    answer.wait_for_all();
    call.reply(describe_message(query.model, Json::array({text_block(answer[0].text)}), answer[0]));
}

void count_tokens(Call& call) {
    call.reply({{"input_tokens", read_chat(call.model(), call.body()).prompt().tokens.size()}});
}

Json describe_model(const ServedModel& model) {
    return {{"type", "model"},
            {"id", model.name},
            {"display_name", model.name},
            {"created_at", rfc3339(model.modified)},
            {"lifecycle", "active"},
            {"max_input_tokens", model.plan().context()}};
}

void list_models(Call& call) {
    const std::vector<ServedModel>& models = call.service().models;
    Json data = Json::array();
    for (const ServedModel& model : models) data.push_back(describe_model(model));
    call.reply({{"data", std::move(data)},
                {"has_more", false},
                {"first_id", models.front().name},
                {"last_id", models.back().name}});
}

void show_model(Call& call) { call.reply(describe_model(call.model_in_path())); }

}  // namespace

std::vector<Route> anthropic_routes() {
    return {{"POST", "/v1/messages", messages, &kDialect},
            {"POST", "/v1/messages/count_tokens", count_tokens, &kDialect},
            {"GET", "/v1/models", list_models, &kDialect, true, "anthropic-version"},
            {"GET", "/v1/models/*", show_model, &kDialect, true, "anthropic-version"}};
}

}  // namespace quern::server
