// Ollama's API, as far as it runs and describes models.
#include <fmt/format.h>

#include <algorithm>

#include "server/answer.h"
#include "server/api/routes.h"
#include "server/chat.h"
#include "server/reply_fields.h"
#include "server/wording.h"

namespace quern::server {

namespace {

/// Clients read the version to learn what the API has, so this is that of the Ollama whose protocol is spoken.
constexpr const char* kProtocolVersion = "0.12.11";

Query read_query(Call& call) {
    const Field body = call.body();
    Query query(call.model());
    query.read_settings(body["options"]);
    query.read_max_tokens(body["options"]["num_predict"], -2);
    query.read_logprobs(body);
    read_schema(body["format"], query.form);
    return query;
}

void read_content(Chat& chat, const Field& text, const Field& images) {
    if (images) {
        for (const Field& image : images.items()) chat.add_image(image);
    }
    if (!text.text_or("").empty()) chat.add_text(text.text());
}

/// The two routes differ only in where the text goes.
using PlaceText = Json (*)(const Report& report);

void add_thinking(Json& holder, const Report& report) {
    if (const std::string text = text_of(report.pieces, ReplyPiece::Kind::Reasoning); !text.empty())
        holder["thinking"] = text;
}

Json place_in_message(const Report& report) {
    Json message{{"role", "assistant"}, {"content", report.text()}};
    add_thinking(message, report);
    return {{"message", std::move(message)}};
}

Json place_in_response(const Report& report) {
    Json part{{"response", report.text()}};
    add_thinking(part, report);
    return part;
}

/// A call goes out whole, so not before its end. `sent` counts those that have.
void add_new_calls(Json& part, const Report& whole, size_t& sent) {
    for (const std::vector<ToolCall> calls = calls_in(whole.pieces); sent < calls.size(); ++sent) {
        const Json function{
            {"index", sent}, {"name", calls[sent].name}, {"arguments", Json::parse(calls[sent].arguments)}};
        part["message"]["tool_calls"].push_back({{"id", new_id("call_")}, {"function", function}});
    }
}

Json describe_part(const Query& query, PlaceText place, const Report& report) {
    Json part{{"model", query.model.name}, {"created_at", rfc3339(std::time(nullptr))}};
    part.update(place(report));
    if (!report.scores.empty()) part["logprobs"] = describe_scores(query.model.tokenizer, report.scores);
    part["done"] = false;
    return part;
}

bool is_no_time(const Field& duration) {
    if (!duration.is_text()) return duration && duration.json() == 0;
    return duration.text().starts_with('0') && duration.text().find_first_of("123456789") == std::string::npos;
}

/// One client must not make the others wait for a reload.
void answer_unload(Call& call, const Query& query, PlaceText place) {
    if (call.service().scheduler.status().models[call.index_of(query.model)].is_loaded)
        call.body()["keep_alive"].refuse("asks to unload the model, which no request can; see --unload-after");
    Json reply = describe_part(query, place, {});
    reply.update({{"done", true}, {"done_reason", "unload"}});
    call.reply(reply);
}

/// A query with no prompt asks only for its model to be loaded.
void answer_query(Call& call, Query& query, PlaceText place, bool returns_context) {
    const Stopwatch watch;
    const bool streams = call.body()["stream"].flag_or(true);
    const bool only_loads = query.prompts.empty();
    if (only_loads) {
        if (is_no_time(call.body()["keep_alive"])) return answer_unload(call, query, place);
        query.prompts = {{Prompt::Kind::Text, {0}}};
        query.max_tokens = 0;
        query.pools = query.model.plan().vocabulary() == 0;
    }
    Answer answer(call, query);
    if (streams) call.stream(describe_part(query, place, {}));
    size_t sent_calls = 0;
    while (const auto news = answer.next()) {
        const Report& report = news->report;
        if (!streams || (report.pieces.empty() && report.scores.empty())) continue;
        Json part = describe_part(query, place, report);
        if (std::ranges::count(report.pieces, ReplyPiece::Kind::CallEnd, &ReplyPiece::kind) > 0)
            add_new_calls(part, answer[0], sent_calls);
        call.send(part);
    }

    const Report& whole = answer[0];
    Json last = describe_part(query, place, streams ? Report() : whole);
    add_new_calls(last, whole, sent_calls);
    last.update({{"done", true}, {"done_reason", only_loads ? "load" : stop_or_length(*whole.finish)}});
    if (!only_loads) {
        last.update({{"total_duration", nanoseconds(watch.seconds())},
                     {"load_duration", nanoseconds(whole.usage.wait_seconds)},
                     {"prompt_eval_count", whole.usage.prompt_tokens},
                     {"prompt_eval_cached_count", whole.usage.cached_tokens},
                     {"prompt_eval_duration", nanoseconds(whole.usage.prompt_seconds)},
                     {"eval_count", whole.usage.output_tokens},
                     // Clients divide by it.
                     {"eval_duration", std::max<int64_t>(nanoseconds(whole.usage.output_seconds), 1)}});
    }
    if (returns_context && !only_loads) {
        std::vector<Token> context = query.prompts[0].tokens;
        context.insert(context.end(), whole.tokens.begin(), whole.tokens.end());
        std::erase_if(context, [&](const Token& token) { return query.model.plan().count_images({&token, 1}) > 0; });
        last["context"] = context;
    }
    streams ? call.send(last) : call.reply(last);
}

void chat(Call& call) {
    const Field body = call.body();
    Query query = read_query(call);
    if (body["messages"] && !body["messages"].items().empty()) {
        Chat chat(query.model, body);
        for (const Field& message : body["messages"].items()) {
            const std::string& role = message["role"].choice({"system", "user", "assistant", "tool"});
            role == "tool" ? chat.begin_result(message["tool_call_id"], message["tool_name"])
                           : chat.begin_message(role);
            read_content(chat, message["content"], message["images"]);
            chat.add_reasoning(message["thinking"].text_or(""));
            chat.add_calls(message["tool_calls"]);
        }
        query.prompts = {chat.prompt(query.form)};
    }
    answer_query(call, query, place_in_message, /*returns_context=*/false);
}

Prompt read_raw_prompt(const ServedModel& model, const Field& body) {
    body["system"].refuse_unless();
    std::vector<SharedPatches> images = read_images(model, body["images"]);
    return Prompt::of_text(model, body["prompt"].text_or(""), std::move(images));
}

Prompt read_templated_prompt(const Query& query, const Field& body) {
    Chat chat(query.model, body);
    if (!body["system"].text_or("").empty()) {
        chat.begin_message("system");
        chat.add_text(body["system"].text());
    }
    chat.begin_message("user");
    read_content(chat, body["prompt"], body["images"]);
    return chat.prompt(query.form);
}

/// `context` holds the tokens of an earlier exchange.
void put_after(Prompt& prompt, const ServedModel& model, const Field& context) {
    std::vector<Token> tokens;
    for (const Field& token : context.items()) tokens.push_back(read_token(model, token));
    const bool starts_again = !prompt.tokens.empty() && prompt.tokens.front() == model.tokenizer.bos();
    tokens.insert(tokens.end(), prompt.tokens.begin() + (starts_again ? 1 : 0), prompt.tokens.end());
    prompt.tokens = std::move(tokens);
    prompt.boundaries.clear();
}

void generate(Call& call) {
    const Field body = call.body();
    Query query = read_query(call);
    for (const char* name : {"suffix", "template", "tools"}) body[name].refuse_unless();
    const bool is_raw = body["raw"].flag_or(false);
    if (!body["prompt"].text_or("").empty() || !body["images"].is_empty()) {
        const bool has_template = !is_raw && query.model.chat;
        query.prompts = {has_template ? read_templated_prompt(query, body) : read_raw_prompt(query.model, body)};
        if (!body["context"].is_empty()) put_after(query.prompts[0], query.model, body["context"]);
    }
    answer_query(call, query, place_in_response, /*returns_context=*/!is_raw);
}

Json describe_details(const ServedModel& model) {
    const auto parameters = static_cast<double>(model.parameters);
    return {{"parent_model", ""},
            {"format", model.format},
            {"family", model.family},
            {"families", Json::array({model.family})},
            {"parameter_size",
             parameters >= 1e9 ? fmt::format("{:.1f}B", parameters / 1e9) : fmt::format("{:.2f}M", parameters / 1e6)},
            {"quantization_level", model.main_type}};
}

Json describe_entry(const ServedModel& model, uint64_t bytes) {
    return {{"name", model.name},
            {"model", model.name},
            {"modified_at", rfc3339(model.modified)},
            {"size", bytes},
            {"digest", digest_of(model.given_name, model.bytes, model.modified).hex()},
            {"details", describe_details(model)}};
}

void tags(Call& call) {
    Json models = Json::array();
    for (const ServedModel& model : call.service().models) models.push_back(describe_entry(model, model.bytes));
    call.reply({{"models", std::move(models)}});
}

void loaded_models(Call& call) {
    constexpr auto kForever = std::chrono::years(100);
    const SchedulerStatus status = call.service().scheduler.status();
    Json models = Json::array();
    for (const ServedModel& model : call.service().models) {
        const SchedulerStatus::Model& state = status.models[call.index_of(model)];
        if (!state.is_loaded) continue;
        const Clock::duration left = state.unloads_at ? *state.unloads_at - Clock::now() : kForever;
        const size_t on_gpus = model.plan().gpu_bytes();
        models.emplace_back(describe_entry(model, state.fixed_bytes + (on_gpus > 0 ? on_gpus : state.state_bytes)))
            .update(
                {{"expires_at", rfc3339(std::time(nullptr) + std::chrono::ceil<std::chrono::seconds>(left).count())},
                 {"size_vram", on_gpus},
                 {"context_length", model.plan().context()}});
    }
    call.reply({{"models", std::move(models)}});
}

void show(Call& call) {
    const ServedModel& model = call.model(call.body().first_of({"model", "name"}).text_or(""));
    const SamplingOptions& sampling = model.sampling;
    call.reply(
        {{"modelfile", fmt::format("FROM {}\n", model.name)},
         {"parameters", fmt::format("temperature {}\ntop_k {}\ntop_p {}\nmin_p {}\nrepeat_penalty {}\nnum_ctx {}",
                                    sampling.temperature, sampling.top_k, sampling.top_p, sampling.min_p,
                                    sampling.repeat_penalty, model.plan().context())},
         {"template", model.template_source()},
         {"details", describe_details(model)},
         {"model_info",
          {{"general.architecture", model.family},
           {"general.parameter_count", model.parameters},
           {model.family + ".context_length", model.plan().context()},
           {model.family + ".embedding_length", model.plan().embedding_width()}}},
         {"capabilities", model.capabilities()},
         {"modified_at", rfc3339(model.modified)}});
}

void version(Call& call) { call.reply({{"version", kProtocolVersion}, {"quern", QUERN_VERSION}}); }

}  // namespace

constexpr Dialect kOllamaDialect{[](const HttpError& error) {
                                     return Json{{"error", error.what()}};
                                 },
                                 Dialect::Framing::JsonLines};

std::vector<Route> ollama_routes() {
    return {{"POST", "/api/chat", chat, &kOllamaDialect},       {"POST", "/api/generate", generate, &kOllamaDialect},
            {"GET", "/api/tags", tags, &kOllamaDialect},        {"POST", "/api/show", show, &kOllamaDialect},
            {"GET", "/api/ps", loaded_models, &kOllamaDialect}, {"GET", "/api/version", version, &kOllamaDialect}};
}

}  // namespace quern::server
