// OpenAI's Responses API, without its stored conversations.
#include <algorithm>

#include "server/answer.h"
#include "server/api/openai.h"
#include "server/api/routes.h"
#include "server/wording.h"

namespace quern::server {

namespace {

constexpr Dialect kDialect{openai_error, Dialect::Framing::NamedEvents};

void read_item(Chat& chat, const Field& item) {
    // Templates leave the reasoning of earlier turns out.
    if (item["type"] && item["type"].choice({"message", "reasoning"}) == "reasoning") return;
    chat.begin_message(item["role"].choice({"system", "developer", "user", "assistant"}));
    const Field content = item["content"];
    if (content.is_text()) return chat.add_text(content.text());
    if (!content.is_list()) content.refuse_as_not("a string, or a list of parts");
    for (const Field& part : content.items()) {
        const std::string& type = part["type"].choice({"input_text", "output_text", "input_image", "refusal"});
        if (type == "input_image") {
            part["file_id"].refuse_unless();
            chat.add_image(part["image_url"]);
        } else {
            chat.add_text(part[type == "refusal" ? type : "text"].text());
        }
    }
}

Chat read_chat(const ServedModel& model, const Field& body) {
    Chat chat(model);
    if (const Field instructions = body["instructions"]; !instructions.text_or("").empty()) {
        chat.begin_message("system");
        chat.add_text(instructions.text());
    }
    if (const Field input = body["input"]; input.is_text()) {
        chat.begin_message("user");
        chat.add_text(input.text());
    } else {
        if (!input.is_list()) input.refuse_as_not("a string, or a list of items");
        for (const Field& item : input.items(1)) read_item(chat, item);
    }
    if (const Field effort = body["reasoning"]["effort"]) chat.set_effort(effort.text());
    chat.read_template_options(body);
    return chat;
}

Query read_query(Call& call) {
    const Field body = call.body();
    Query query(call.model());
    query.read_settings(body);
    query.read_max_tokens(body["max_output_tokens"], 0);
    const Field include = body["include"];
    const auto is_logprobs = [](const Field& item) { return item.text() == "message.output_text.logprobs"; };
    const int rivals = body["top_logprobs"].whole_or(0, 0, Query::kMostRivals);
    if ((include && std::ranges::any_of(include.items(), is_logprobs)) || rivals > 0) query.rivals = rivals;

    refuse_tools(body);
    body["text"]["format"]["type"].refuse_unless({"text"});
    body["background"].refuse_unless({false});
    for (const char* name : {"previous_response_id", "conversation", "prompt"}) {
        if (body[name]) body[name].refuse("names something stored, and quern stores nothing; send the whole input");
    }
    query.prompts = {read_chat(query.model, body).prompt()};
    return query;
}

/// The response object, and its one message, as they stand.
class Response {
public:
    Response(const Query& query, const Field& body)
        : tokenizer_(query.model.tokenizer),
          object_{{"id", new_id("resp_")},
                  {"object", "response"},
                  {"created_at", std::time(nullptr)},
                  {"status", "in_progress"},
                  {"model", query.model.name},
                  {"output", Json::array()},
                  {"usage", nullptr},
                  {"error", nullptr},
                  {"incomplete_details", nullptr},
                  {"instructions", body["instructions"] ? body["instructions"].json() : Json()},
                  {"max_output_tokens", query.max_tokens ? Json(*query.max_tokens) : Json()},
                  {"metadata", body["metadata"].is_object() ? body["metadata"].json() : Json::object()},
                  {"temperature", as_written(query.sampling.temperature)},
                  {"top_p", as_written(query.sampling.top_p)},
                  {"text", {{"format", {{"type", "text"}}}}},
                  {"tools", Json::array()},
                  {"tool_choice", "auto"},
                  {"parallel_tool_calls", false},
                  {"store", false}} {}

    const Json& object() const { return object_; }
    const std::string& message_id() const { return message_id_; }

    Json part(const Report& whole) const {
        return {{"type", "output_text"},
                {"text", whole.text},
                {"annotations", Json::array()},
                {"logprobs", describe_scores(tokenizer_, whole.scores)}};
    }

    Json message(Json parts) const {
        return {{"id", message_id_},
                {"type", "message"},
                {"role", "assistant"},
                {"status", object_["status"]},
                {"content", std::move(parts)}};
    }

    void finish(const Report& whole) {
        const bool is_cut = stop_or_length(*whole.finish) == std::string_view("length");
        object_["status"] = is_cut ? "incomplete" : "completed";
        if (is_cut) object_["incomplete_details"] = {{"reason", "max_output_tokens"}};
        object_["output"].push_back(message(Json::array({part(whole)})));
        const Usage& usage = whole.usage;
        object_["usage"] = {
            {"input_tokens", usage.prompt_tokens},
            {"input_tokens_details", {{"cached_tokens", usage.cached_tokens}, {"cache_write_tokens", 0}}},
            {"output_tokens", usage.output_tokens},
            {"output_tokens_details", {{"reasoning_tokens", 0}}},
            {"total_tokens", usage.prompt_tokens + usage.output_tokens}};
    }

    void fail(const HttpError& error) {
        object_["status"] = "failed";
        object_["error"] = {{"code", error.status >= 500 ? "server_error" : "invalid_prompt"},
                            {"message", error.what()}};
    }

private:
    const Tokenizer& tokenizer_;
    std::string message_id_ = new_id("msg_");
    Json object_;
};

void stream(Call& call, Answer& answer, Response& response, const Tokenizer& tokenizer) {
    int sequence_number = 0;
    const auto send = [&](const std::string& type, const Json& fields) {
        Json event{{"type", "response." + type}, {"sequence_number", sequence_number++}};
        event.update(fields);
        call.send(event);
    };
    const auto send_for_part = [&](const std::string& type, Json fields) {
        fields.update({{"item_id", response.message_id()}, {"output_index", 0}, {"content_index", 0}});
        send(type, fields);
    };
    call.stream();
    try {
        while (const auto news = answer.next()) {
            if (news->is_first) {
                for (const char* type : {"created", "in_progress"}) send(type, {{"response", response.object()}});
                send("output_item.added", {{"output_index", 0}, {"item", response.message(Json::array())}});
                send_for_part("content_part.added", {{"part", response.part({})}});
            }
            const Report& report = news->report;
            if (report.text.empty() && report.scores.empty()) continue;
            send_for_part("output_text.delta",
                          {{"delta", report.text}, {"logprobs", describe_scores(tokenizer, report.scores)}});
        }
    } catch (const HttpError& error) {
        if (sequence_number == 0) throw;
        response.fail(error);
        return send("failed", {{"response", response.object()}});
    }
    response.finish(answer[0]);
    const Json part = response.part(answer[0]);
    send_for_part("output_text.done", {{"text", part["text"]}, {"logprobs", part["logprobs"]}});
    send_for_part("content_part.done", {{"part", part}});
    send("output_item.done", {{"output_index", 0}, {"item", response.object()["output"][0]}});
    send(response.object()["status"], {{"response", response.object()}});
}

void respond(Call& call) {
    const bool streams = call.body()["stream"].flag_or(false);
    const Query query = read_query(call);
    Response response(query, call.body());
    Answer answer(call, query);
    if (streams) return stream(call, answer, response, query.model.tokenizer);
    answer.wait_for_all();
    response.finish(answer[0]);
    call.reply(response.object());
}

void count_input_tokens(Call& call) {
    refuse_tools(call.body());
    call.reply({{"object", "response.input_tokens"},
                {"input_tokens", read_chat(call.model(), call.body()).prompt().tokens.size()}});
}

}  // namespace

std::vector<Route> responses_routes() {
    return {{"POST", "/v1/responses", respond, &kDialect},
            {"POST", "/responses", respond, &kDialect},
            {"POST", "/v1/responses/input_tokens", count_input_tokens, &kDialect}};
}

}  // namespace quern::server
