// OpenAI's Responses API, without its stored conversations.
#include <algorithm>

#include "server/answer.h"
#include "server/api/openai.h"
#include "server/api/response_writer.h"
#include "server/api/routes.h"
#include "server/reply_fields.h"

namespace quern::server {

namespace {

constexpr Dialect kDialect{openai_error, Dialect::Framing::NamedEvents};

void read_content(Chat& chat, const Field& content) {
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

/// The assistant's reasoning, text and calls are items of their own, which make one turn.
void read_items(Chat& chat, const std::vector<Field>& items) {
    std::string reasoning;
    for (const Field& item : items) {
        const std::string type =
            item["type"] ? item["type"].choice({"message", "reasoning", "function_call", "function_call_output"})
                         : "message";
        if (type == "reasoning") {
            for (const Field& part : item["content"] ? item["content"].items() : std::vector<Field>())
                reasoning += part["text"].text();
            continue;
        }
        if (type == "message") {
            chat.begin_message(item["role"].choice({"system", "developer", "user", "assistant"}));
            read_content(chat, item["content"]);
        } else if (type == "function_call") {
            if (chat.last_role() != "assistant") chat.begin_message("assistant");
            chat.add_call(item["call_id"], item["name"], item["arguments"]);
        } else {
            chat.begin_result(item["call_id"], item["name"]);
            read_content(chat, item["output"]);
        }
        if (chat.last_role() == "assistant") chat.add_reasoning(reasoning);
        reasoning.clear();
    }
}

Chat read_chat(const ServedModel& model, const Field& body) {
    Chat chat(model, body);
    if (const Field instructions = body["instructions"]; !instructions.text_or("").empty()) {
        chat.begin_message("system");
        chat.add_text(instructions.text());
    }
    if (const Field input = body["input"]; input.is_text()) {
        chat.begin_message("user");
        chat.add_text(input.text());
    } else {
        if (!input.is_list()) input.refuse_as_not("a string, or a list of items");
        read_items(chat, input.items(1));
    }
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

    read_response_format(body["text"]["format"], query.form);
    body["background"].refuse_unless({false});
    for (const char* name : {"previous_response_id", "conversation", "prompt"}) {
        if (body[name]) body[name].refuse("names something stored, and quern stores nothing; send the whole input");
    }
    query.prompts = {read_chat(query.model, body).prompt(query.form)};
    return query;
}

void respond(Call& call) {
    const bool streams = call.body()["stream"].flag_or(false);
    const Query query = read_query(call);
    Answer answer(call, query);
    ResponseWriter writer(query, call.body(), streams ? &call : nullptr);
    if (streams) call.stream();
    try {
        while (const auto news = answer.next()) writer.add(news->report);
    } catch (const HttpError& error) {
        if (!writer.has_sent_events()) throw;
        return writer.fail(error);
    }
    writer.finish(answer[0]);
    if (!streams) call.reply(writer.response());
}

void count_input_tokens(Call& call) {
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
