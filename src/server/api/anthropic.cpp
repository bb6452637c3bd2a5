// Anthropic's Messages API.
#include "server/answer.h"
#include "server/api/routes.h"
#include "server/chat.h"
#include "server/reply_fields.h"
#include "server/wording.h"

namespace quern::server {

namespace {

using Kind = ReplyPiece::Kind;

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

/// A coding agent starts its system prompt with this line, which changes with every request and means nothing to a
/// model.
std::string without_billing_line(const std::string& text) {
    if (!text.starts_with("x-anthropic-billing-header:")) return text;
    return text.substr(std::min(text.find_first_not_of("\r\n", text.find('\n')), text.size()));
}

void read_block(Chat& chat, const Field& block) {
    const std::string& type = block["type"].choice({"text", "image", "thinking", "redacted_thinking", "tool_use"});
    if (type == "text") chat.add_text(block["text"].text());
    if (type == "thinking") chat.add_reasoning(block["thinking"].text());
    if (type == "tool_use") chat.add_call(block["id"], block["name"], block["input"]);
    if (type != "image") return;
    const Field source = block["source"];
    if (source["type"].text() != "base64")
        source["type"].refuse("is not 'base64', and quern fetches no URL and reads no file; send the image itself");
    chat.add_image(source["data"]);
}

std::vector<Field> blocks_in(const Field& content) {
    if (!content.is_list()) content.refuse_as_not("a string, or a list of blocks");
    return content.items();
}

void read_system(Chat& chat, const Field& system) {
    for (const Field& part : system.is_text() ? std::vector{system} : blocks_in(system)) {
        if (!part.is_text()) part["type"].choice({"text"});
        const std::string text = without_billing_line((part.is_text() ? part : part["text"]).text());
        if (text.empty()) continue;
        if (chat.last_role().empty()) chat.begin_message("system");
        chat.add_text(text);
    }
}

void read_result(Chat& chat, const Field& block) {
    chat.begin_result(block["tool_use_id"], block["name"]);
    if (block["is_error"].flag_or(false)) chat.add_text("Error:");
    const Field content = block["content"];
    if (content.is_text()) return chat.add_text(content.text());
    for (const Field& inner : content ? blocks_in(content) : std::vector<Field>()) read_block(chat, inner);
}

Chat read_chat(const ServedModel& model, const Field& body) {
    Chat chat(model, body);
    if (!body["system"].is_empty()) read_system(chat, body["system"]);
    for (const Field& message : body["messages"].items(1)) {
        // In this protocol, neighbours of one role are one turn.
        const auto continue_turn = [&, role = message["role"].choice({"user", "assistant", "system"})] {
            if (chat.last_role() != role) chat.begin_message(role);
        };
        const Field content = message["content"];
        if (content.is_text() || content.is_empty()) continue_turn();
        if (content.is_text()) chat.add_text(content.text());
        for (const Field& block : content.is_text() ? std::vector<Field>() : blocks_in(content)) {
            if (block["type"].text() == "tool_result") {
                read_result(chat, block);
            } else {
                continue_turn();
                read_block(chat, block);
            }
        }
    }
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
    return {{"stop_reason",
             report.finish ? Json(awaits_results(report) ? "tool_use" : stop_reason(*report.finish)) : Json()},
            {"stop_sequence", report.finish == Finish::StopString ? Json(report.detail) : Json()}};
}

/// Here the cached tokens are not among the input tokens.
Json describe_usage(const Usage& usage) {
    return {{"input_tokens", usage.prompt_tokens - usage.cached_tokens},
            {"cache_read_input_tokens", usage.cached_tokens},
            {"cache_creation_input_tokens", 0},
            {"output_tokens", usage.output_tokens}};
}

/// `text` is a call's name. Clients send a signature back, and nothing checks it.
Json describe_block(Kind kind, const std::string& text) {
    if (kind == Kind::Reasoning) return {{"type", "thinking"}, {"thinking", text}, {"signature", ""}};
    if (kind == Kind::Text) return {{"type", "text"}, {"text", text}};
    return {{"type", "tool_use"}, {"id", new_id("toolu_")}, {"name", text}, {"input", Json::object()}};
}

Json describe_blocks(const Report& whole) {
    Json blocks = Json::array();
    const std::vector<ToolCall> calls = calls_in(whole.pieces);
    for (auto call = calls.begin(); const auto& [kind, text] : whole.pieces) {
        if (is_prose(kind)) blocks.push_back(describe_block(kind, text));
        if (kind != Kind::CallEnd) continue;
        blocks.emplace_back(describe_block(Kind::Call, call->name))["input"] = Json::parse(call->arguments);
        ++call;
    }
    return blocks.empty() ? Json::array({describe_block(Kind::Text, "")}) : blocks;
}

/// Each run of pieces of one kind is a block.
class BlockStream {
public:
    explicit BlockStream(Call& call) : call_(call) {}

    void add(const ReplyPiece& piece) {
        const auto& [kind, text] = piece;
        if (kind == Kind::Call || (is_prose(kind) && open_ != kind)) start(kind, kind == Kind::Call ? text : "");
        if (kind == Kind::Reasoning) send_delta("thinking_delta", "thinking", text);
        if (kind == Kind::Text) send_delta("text_delta", "text", text);
        if (kind == Kind::Arguments) send_delta("input_json_delta", "partial_json", text);
    }

    void finish() {
        if (!open_) start(Kind::Text, "");
        stop();
    }

private:
    void start(Kind kind, const std::string& text) {
        if (open_) stop();
        open_ = kind;
        call_.send({{"type", "content_block_start"}, {"index", index_}, {"content_block", describe_block(kind, text)}});
    }
    void stop() { call_.send({{"type", "content_block_stop"}, {"index", index_++}}); }
    void send_delta(const char* type, const char* key, const std::string& text) {
        call_.send({{"type", "content_block_delta"}, {"index", index_}, {"delta", {{"type", type}, {key, text}}}});
    }

    Call& call_;
    std::optional<Kind> open_;
    int index_ = 0;
};

Json describe_message(const ServedModel& model, Json blocks, const Report& report) {
    Json message{{"id", new_id("msg_")},         {"type", "message"},
                 {"role", "assistant"},          {"model", model.name},
                 {"content", std::move(blocks)}, {"usage", describe_usage(report.usage)}};
    message.update(describe_ending(report));
    return message;
}

void stream(Call& call, Answer& answer, const ServedModel& model) {
    call.stream({{"type", "ping"}});
    BlockStream blocks(call);
    while (const auto news = answer.next()) {
        const Report& report = news->report;
        if (news->is_first)
            call.send({{"type", "message_start"}, {"message", describe_message(model, Json::array(), report)}});
        for (const ReplyPiece& piece : report.pieces) blocks.add(piece);
    }
    blocks.finish();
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
    for (const Field& format : {body["output_config"]["format"], body["output_format"]})
        read_response_format(format, query.form);
    const bool streams = body["stream"].flag_or(false);
    query.prompts = {read_chat(query.model, body).prompt(query.form)};

    Answer answer(call, query);
    if (streams) return stream(call, answer, query.model);
    answer.wait_for_all();
    call.reply(describe_message(query.model, describe_blocks(answer[0]), answer[0]));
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
            {"GET", "/v1/models", list_models, &kDialect, /*needs_key=*/true, "anthropic-version"},
            {"GET", "/v1/models/*", show_model, &kDialect, /*needs_key=*/true, "anthropic-version"}};
}

}  // namespace quern::server
