#include "server/api/response_writer.h"

#include "server/wording.h"

namespace quern::server {

namespace {

Json echo(const Field& field, const Json& otherwise) { return field ? field.json() : otherwise; }

/// Of the events that carry an item's text.
std::string text_event(ReplyPiece::Kind kind) {
    if (kind == ReplyPiece::Kind::Call) return "function_call_arguments";
    return kind == ReplyPiece::Kind::Text ? "output_text" : "reasoning_text";
}

}  // namespace

ResponseWriter::ResponseWriter(const Query& query, const Field& body, Call* stream)
    : tokenizer_(query.model.tokenizer),
      stream_(stream),
      response_{{"id", new_id("resp_")},
                {"object", "response"},
                {"created_at", std::time(nullptr)},
                {"status", "in_progress"},
                {"model", query.model.name},
                {"output", Json::array()},
                {"usage", nullptr},
                {"error", nullptr},
                {"incomplete_details", nullptr},
                {"instructions", echo(body["instructions"], nullptr)},
                {"max_output_tokens", query.max_tokens ? Json(*query.max_tokens) : Json()},
                {"metadata", body["metadata"].is_object() ? body["metadata"].json() : Json::object()},
                {"temperature", as_written(query.sampling.temperature)},
                {"top_p", as_written(query.sampling.top_p)},
                {"text", {{"format", echo(body["text"]["format"], {{"type", "text"}})}}},
                {"tools", echo(body["tools"], Json::array())},
                {"tool_choice", echo(body["tool_choice"], "auto")},
                {"parallel_tool_calls", body["parallel_tool_calls"].flag_or(true)},
                {"store", false}} {}

void ResponseWriter::send(const std::string& type, const Json& fields) {
    Json event{{"type", "response." + type}, {"sequence_number", events_++}};
    if (stream_ == nullptr) return;
    event.update(fields);
    stream_->send(event);
}

void ResponseWriter::send_for_item(const std::string& type, Json fields) {
    fields.update({{"item_id", item_["id"]}, {"output_index", response_["output"].size()}});
    if (kind_ != Kind::Call) fields["content_index"] = 0;
    send(type, fields);
}

Json ResponseWriter::describe_part() const {
    Json part{{"type", text_event(*kind_)}, {"text", text_}};
    if (kind_ == Kind::Text)
        part.update({{"annotations", Json::array()}, {"logprobs", describe_scores(tokenizer_, scores_)}});
    return part;
}

void ResponseWriter::open_item(Kind kind, const std::string& name) {
    close_item("completed");
    kind_ = kind;
    if (kind == Kind::Call) {
        item_ = {{"id", new_id("fc_")},
                 {"type", "function_call"},
                 {"call_id", new_id("call_")},
                 {"name", name},
                 {"arguments", ""}};
    } else if (kind == Kind::Text) {
        item_ = {{"id", new_id("msg_")}, {"type", "message"}, {"role", "assistant"}, {"content", Json::array()}};
    } else {
        item_ = {{"id", new_id("rs_")}, {"type", "reasoning"}, {"summary", Json::array()}, {"content", Json::array()}};
    }
    item_["status"] = "in_progress";
    send("output_item.added", {{"output_index", response_["output"].size()}, {"item", item_}});
    if (kind != Kind::Call) send_for_item("content_part.added", {{"part", describe_part()}});
}

void ResponseWriter::add_text(const std::string& text) {
    text_ += text;
    Json fields{{"delta", text}};
    if (kind_ == Kind::Text) {
        fields["logprobs"] = describe_scores(tokenizer_, unsent_scores_);
        scores_.insert(scores_.end(), unsent_scores_.begin(), unsent_scores_.end());
    }
    unsent_scores_.clear();
    send_for_item(text_event(*kind_) + ".delta", std::move(fields));
}

void ResponseWriter::close_item(const char* status) {
    if (!kind_) return;
    item_["status"] = status;
    if (kind_ == Kind::Call) {
        item_["arguments"] = text_;
        send_for_item("function_call_arguments.done", {{"name", item_["name"]}, {"arguments", text_}});
    } else {
        const Json& part = item_["content"].emplace_back(describe_part());
        Json fields{{"text", text_}};
        if (kind_ == Kind::Text) fields["logprobs"] = part["logprobs"];
        send_for_item(text_event(*kind_) + ".done", std::move(fields));
        send_for_item("content_part.done", {{"part", part}});
    }
    send("output_item.done", {{"output_index", response_["output"].size()}, {"item", item_}});
    response_["output"].push_back(std::move(item_));
    kind_.reset();
    text_.clear();
    scores_.clear();
}

void ResponseWriter::add(const Report& report) {
    if (events_ == 0) {
        for (const char* type : {"created", "in_progress"}) send(type, {{"response", response_}});
    }
    unsent_scores_.insert(unsent_scores_.end(), report.scores.begin(), report.scores.end());
    for (const auto& [kind, text] : report.pieces) {
        if (kind == Kind::Call || (is_prose(kind) && kind_ != kind)) open_item(kind, text);
        if (kind == Kind::CallEnd) close_item("completed");
        if (kind != Kind::Call && kind != Kind::CallEnd) add_text(text);
    }
}

void ResponseWriter::finish(const Report& whole) {
    if (!kind_ && response_["output"].empty()) open_item(Kind::Text, "");
    if (kind_ == Kind::Text && !unsent_scores_.empty()) add_text("");
    const bool is_cut = stop_or_length(*whole.finish) == std::string_view("length");
    const char* status = is_cut ? "incomplete" : "completed";
    close_item(status);
    response_["status"] = status;
    if (is_cut) response_["incomplete_details"] = {{"reason", "max_output_tokens"}};
    const Usage& usage = whole.usage;
    response_["usage"] = {{"input_tokens", usage.prompt_tokens},
                          {"input_tokens_details", {{"cached_tokens", usage.cached_tokens}, {"cache_write_tokens", 0}}},
                          {"output_tokens", usage.output_tokens},
                          {"output_tokens_details", {{"reasoning_tokens", usage.reasoning_tokens}}},
                          {"total_tokens", usage.prompt_tokens + usage.output_tokens}};
    send(status, {{"response", response_}});
}

void ResponseWriter::fail(const HttpError& error) {
    response_["status"] = "failed";
    response_["error"] = {{"code", error.status >= 500 ? "server_error" : "invalid_prompt"}, {"message", error.what()}};
    send("failed", {{"response", response_}});
}

}  // namespace quern::server
