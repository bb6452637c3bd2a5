// OpenAI's chat/completions, completions and models.
#include "server/api/openai.h"

#include <fmt/format.h>

#include "server/answer.h"
#include "server/api/routes.h"
#include "server/wording.h"
#include "tokenizer/unicode.h"

namespace quern::server {

namespace {

using Kind = ReplyPiece::Kind;

void read_content(Chat& chat, const Field& content) {
    if (content.is_text()) return chat.add_text(content.text());
    if (!content.is_list()) content.refuse_as_not("a string, or a list of parts");
    for (const Field& part : content.items()) {
        const std::string& type = part["type"].choice({"text", "image_url", "refusal"});
        if (type != "image_url") {
            chat.add_text(part[type].text());
        } else {
            chat.add_image(part[type].is_text() ? part[type] : part[type]["url"]);
        }
    }
}

Json describe_usage(const Usage& usage) {
    return {{"prompt_tokens", usage.prompt_tokens},
            {"completion_tokens", usage.output_tokens},
            {"total_tokens", usage.prompt_tokens + usage.output_tokens},
            {"prompt_tokens_details", {{"cached_tokens", usage.cached_tokens}}},
            {"completion_tokens_details", {{"reasoning_tokens", usage.reasoning_tokens}}}};
}

Json finish_reason(const Report& whole) {
    if (!whole.finish) return nullptr;
    return awaits_results(whole) ? "tool_calls" : stop_or_length(*whole.finish);
}

Json describe_call(const ToolCall& call) {
    return {{"id", new_id("call_")},
            {"type", "function"},
            {"function", {{"name", call.name}, {"arguments", call.arguments}}}};
}

Json describe_message(const Report& whole) {
    Json message{{"role", "assistant"}, {"content", whole.text()}, {"refusal", nullptr}};
    if (const std::string reasoning = text_of(whole.pieces, Kind::Reasoning); !reasoning.empty())
        message["reasoning_content"] = reasoning;
    for (const ToolCall& call : calls_in(whole.pieces)) message["tool_calls"].push_back(describe_call(call));
    if (message.contains("tool_calls") && whole.text().empty()) message["content"] = nullptr;
    return message;
}

/// Null for a piece that says nothing here. `calls` counts those of the choice so far.
Json describe_delta(const ReplyPiece& piece, int& calls) {
    if (piece.kind == Kind::CallEnd) return nullptr;
    if (is_prose(piece.kind)) return {{piece.kind == Kind::Text ? "content" : "reasoning_content", piece.text}};
    if (piece.kind == Kind::Call) ++calls;
    Json call =
        piece.kind == Kind::Call ? describe_call({piece.text}) : Json{{"function", {{"arguments", piece.text}}}};
    call["index"] = calls - 1;
    return {{"tool_calls", Json::array({std::move(call)})}};
}

/// The two kinds of completion differ only in how they write a choice.
struct Completion {
    const char* id_prefix;
    const char* object;
    const char* chunk_object;
    std::function<Json(int index, const Report& whole)> choice;
    /// The choices that some news makes, each for a chunk of its own.
    std::function<std::vector<Json>(const Answer::News& news, const Report& whole)> chunks;
};

void complete(Call& call, Query& query, const Completion& kind) {
    const Field body = call.body();
    query.choices = body["n"].whole_or(1, 1, Query::kMostChoices);
    const bool streams = body["stream"].flag_or(false);
    const bool ends_with_usage = body["stream_options"]["include_usage"].flag_or(false);
    Answer answer(call, query);

    Json reply{{"id", new_id(kind.id_prefix)},
               {"object", streams ? kind.chunk_object : kind.object},
               {"created", std::time(nullptr)},
               {"model", query.model.name},
               {"choices", Json::array()}};
    if (streams) {
        call.stream();
        if (ends_with_usage) reply["usage"] = nullptr;
        while (const auto news = answer.next()) {
            for (Json& choice : kind.chunks(*news, answer[news->choice])) {
                reply["choices"] = Json::array({std::move(choice)});
                call.send(reply);
            }
        }
        reply["choices"].clear();
    } else {
        answer.wait_for_all();
        for (int index = 0; index < answer.size(); ++index)
            reply["choices"].push_back(kind.choice(index, answer[index]));
    }
    reply["usage"] = describe_usage(answer.usage());
    reply["timings"] = describe_timings(answer.usage());
    if (!streams) return call.reply(reply);
    if (ends_with_usage) call.send(reply);
    call.send_done();
}

void chat_completions(Call& call) {
    const Field body = call.body();
    Query query(call.model());
    query.read_settings(body);
    query.read_max_tokens(body.first_of({"max_completion_tokens", "max_tokens"}), -1);
    query.read_logprobs(body);
    body["modalities"].refuse_unless({Json::array({"text"})});
    body["web_search_options"].refuse_unless();
    query.prompts = {read_openai_chat(query.model, body).prompt(query.form)};

    const auto logprobs = [&](const Report& report) -> Json {
        if (!query.rivals) return nullptr;
        return {{"content", describe_scores(query.model.tokenizer, report.scores)}, {"refusal", nullptr}};
    };
    const auto choice = [&](int index, const Report& whole) -> Json {
        return {{"index", index},
                {"message", describe_message(whole)},
                {"logprobs", logprobs(whole)},
                {"finish_reason", finish_reason(whole)}};
    };
    std::map<int, int> calls;  // by choice
    const auto chunks = [&](const Answer::News& news, const Report& whole) {
        std::vector<Json> choices;
        const auto add = [&](Json delta, Json scores, Json reason) {
            choices.push_back({{"index", news.choice},
                               {"delta", std::move(delta)},
                               {"logprobs", std::move(scores)},
                               {"finish_reason", std::move(reason)}});
        };
        const Report& report = news.report;
        if (news.is_first) add({{"role", "assistant"}, {"content", ""}}, nullptr, nullptr);
        const size_t first = choices.size();
        for (const ReplyPiece& piece : report.pieces) {
            if (Json delta = describe_delta(piece, calls[news.choice]); !delta.is_null())
                add(std::move(delta), nullptr, nullptr);
        }
        if (choices.size() == first && !report.scores.empty()) add({{"content", ""}}, nullptr, nullptr);
        if (choices.size() > first) choices[first]["logprobs"] = logprobs(report);
        if (report.finish) add(Json::object(), nullptr, finish_reason(whole));
        return choices;
    };
    complete(call, query, {"chatcmpl-", "chat.completion", "chat.completion.chunk", choice, chunks});
}

/// Writes one choice of a plain completion, in one go or report by report.
class TextChoice {
public:
    TextChoice(const Query& query, int index, std::optional<std::string> echo)
        : query_(query), index_(index), echo_(std::move(echo)) {}

    Json describe(const Report& report) {
        Json logprobs;
        if (query_.rivals) {
            for (const char* name : {"tokens", "token_logprobs", "top_logprobs", "text_offset"})
                logprobs[name] = Json::array();
            // Nothing comes before the first token, so it has no score.
            if (echo_) add_token(logprobs, query_.prompts[index_ / query_.choices].tokens.front(), nullptr, nullptr);
            for (const Score& score : report.prompt_scores) add_score(logprobs, score);
            for (const Score& score : report.scores) add_score(logprobs, score);
            // Harnesses that score a prompt drop the last entry as the generated token's, whatever that was.
            if (report.end_score) add_score(logprobs, *report.end_score);
        }
        return {{"index", index_},
                {"text", std::exchange(echo_, std::nullopt).value_or("") + report.text()},
                {"logprobs", std::move(logprobs)},
                {"finish_reason", finish_reason(report)}};
    }

private:
    /// A token that is not whole characters is written as OpenAI writes it, so that no two look the same.
    std::string spell(Token token) const {
        std::string bytes = query_.model.tokenizer.bytes_of(token);
        if (tokenizer::is_valid_utf8(bytes)) return bytes;
        std::string escaped = "bytes:";
        for (const unsigned char byte : bytes) escaped += fmt::format("\\x{:02x}", byte);
        return escaped;
    }

    void add_score(Json& logprobs, const Score& score) {
        Json rivals = Json::object();
        for (const TokenScore& rival : score.rivals) rivals.emplace(spell(rival.token), rival.logprob);
        rivals.emplace(spell(score.token), score.logprob);
        add_token(logprobs, score.token, score.logprob, std::move(rivals));
    }

    void add_token(Json& logprobs, Token token, Json logprob, Json rivals) {
        logprobs["tokens"].push_back(spell(token));
        logprobs["token_logprobs"].push_back(std::move(logprob));
        logprobs["top_logprobs"].push_back(std::move(rivals));
        logprobs["text_offset"].push_back(characters_);
        if (query_.model.tokenizer.is_control(token)) return;
        characters_ += std::ranges::count_if(query_.model.tokenizer.bytes_of(token),
                                             [](char byte) { return (byte & 0xC0) != 0x80; });
    }

    const Query& query_;
    int index_;
    std::optional<std::string> echo_;  // until it is written
    int64_t characters_ = 0;
};

std::string echo_of(const Tokenizer& tokenizer, const Prompt& prompt) {
    if (prompt.text) return *prompt.text;
    TextStream stream(tokenizer, TextStream::Start::Text);
    std::string text;
    for (const Token token : prompt.tokens) text += stream.push(token);
    return text + stream.finish();
}

void completions(Call& call) {
    const Field body = call.body();
    Query query(call.model());
    query.read_settings(body);
    constexpr int kUsualTokens = 16;  // the protocol's own default
    query.max_tokens = query.max_tokens.value_or(kUsualTokens);
    query.read_max_tokens(body["max_tokens"], -1);
    if (const Field count = body["logprobs"]) query.rivals = count.whole(0, Query::kMostRivals);
    const bool echoes = query.scores_prompt = body["echo"].flag_or(false);
    body["suffix"].refuse_unless();
    query.prompts = Prompt::read_all(query.model, body["prompt"]);

    std::map<int, TextChoice> writers;
    const auto choice = [&](int index, const Report& report) {
        std::optional<std::string> echo;
        if (echoes && !writers.contains(index))
            echo = echo_of(query.model.tokenizer, query.prompts[index / query.choices]);
        return writers.try_emplace(index, query, index, std::move(echo)).first->second.describe(report);
    };
    const auto chunks = [&](const Answer::News& news, const Report& /*whole*/) {
        const Report& report = news.report;
        std::vector<Json> choices;
        if (!report.pieces.empty() || !report.scores.empty() || report.finish)
            choices.push_back(choice(news.choice, report));
        return choices;
    };
    complete(call, query, {"cmpl-", "text_completion", "text_completion", choice, chunks});
}

Json describe_model(const Call& call, const ServedModel& model) {
    std::vector<std::string> capabilities = model.capabilities();
    if (model.plan().senses().vision) capabilities.emplace_back("multimodal");  // llama.cpp's word
    return {{"id", model.name},
            {"object", "model"},
            {"created", model.modified},
            {"owned_by", "quern"},
            {"capabilities", capabilities},
            {"context_length", model.plan().context()},
            {"loaded", call.service().scheduler.status().models[call.index_of(model)].is_loaded}};
}

void list_models(Call& call) {
    Json data = Json::array();
    for (const ServedModel& model : call.service().models) data.push_back(describe_model(call, model));
    call.reply({{"object", "list"}, {"data", std::move(data)}});
}

void show_model(Call& call) { call.reply(describe_model(call, call.model_in_path())); }

}  // namespace

Json openai_error(const HttpError& error) {
    Json code;
    if (error.overflow) code = "context_length_exceeded";
    if (error.status == 401) code = "invalid_api_key";
    if (error.status == 404 && error.field == "model") code = "model_not_found";
    if (error.status == 429) code = "rate_limit_exceeded";
    const char* type = error.status == 429 ? "rate_limit_error" : "invalid_request_error";
    return {{"error",
             {{"message", error.what()},
              {"type", error.status >= 500 ? "server_error" : type},
              {"param", error.field.empty() ? Json() : Json(error.field)},
              {"code", code}}}};
}

constexpr Dialect kOpenAiDialect{openai_error, Dialect::Framing::DataEvents};

Chat read_openai_chat(const ServedModel& model, const Field& body) {
    Chat chat(model, body);
    for (const Field& message : body["messages"].items(1)) {
        const std::string& role = message["role"].choice({"system", "developer", "user", "assistant", "tool"});
        for (const char* name : {"function_call", "audio"}) message[name].refuse_unless();
        role == "tool" ? chat.begin_result(message["tool_call_id"], message["name"]) : chat.begin_message(role);
        if (message["content"] || (role != "assistant" && role != "tool")) read_content(chat, message["content"]);
        if (message["name"]) chat.set_speaker(message["name"].text());
        chat.add_reasoning(message.first_of({"reasoning_content", "reasoning"}).text_or(""));
        chat.add_calls(message["tool_calls"]);
    }
    return chat;
}

std::vector<Route> openai_routes() {
    std::vector<Route> routes{{"POST", "/v1/completions", completions, &kOpenAiDialect}};
    // Clients are often given the server's address without /v1. llama.cpp has /completions for itself.
    for (const std::string root : {"/v1", ""}) {
        routes.push_back({"POST", root + "/chat/completions", chat_completions, &kOpenAiDialect});
        routes.push_back({"GET", root + "/models", list_models, &kOpenAiDialect});
        routes.push_back({"GET", root + "/models/*", show_model, &kOpenAiDialect});
    }
    return routes;
}

}  // namespace quern::server
