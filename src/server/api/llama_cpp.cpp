// The routes that are llama-server's own.
#include "server/answer.h"
#include "server/api/openai.h"
#include "server/api/routes.h"
#include "server/json_text.h"
#include "server/wording.h"
#include "tokenizer/unicode.h"

namespace quern::server {

namespace {

const char* error_type(int status) {
    switch (status) {
        case 401: return "authentication_error";
        case 403: return "permission_error";
        case 404: return "not_found_error";
        case 429:
        case 503: return "unavailable_error";
        default: return status >= 500 ? "server_error" : "invalid_request_error";
    }
}

Json describe_error(const HttpError& error) {
    Json fields{{"code", error.status}, {"message", error.what()}, {"type", error_type(error.status)}};
    if (const auto& counts = error.overflow) {
        fields.update(
            {{"type", "exceed_context_size_error"}, {"n_prompt_tokens", counts->tokens}, {"n_ctx", counts->context}});
    }
    return {{"error", std::move(fields)}};
}

constexpr Dialect kDialect{describe_error, Dialect::Framing::DataEvents};

/// Stands for an image in a plain prompt.
constexpr std::string_view kMarker = "<__media__>";

Json describe_settings(const Query& query) {
    const SamplingOptions& sampling = query.sampling;
    return {{"seed", query.seed ? Json(*query.seed) : Json(-1)},
            {"temperature", as_written(sampling.temperature)},
            {"top_k", sampling.top_k},
            {"top_p", as_written(sampling.top_p)},
            {"min_p", as_written(sampling.min_p)},
            {"repeat_last_n", sampling.penalty_window},
            {"repeat_penalty", as_written(sampling.repeat_penalty)},
            {"presence_penalty", as_written(sampling.presence_penalty)},
            {"frequency_penalty", as_written(sampling.frequency_penalty)},
            {"n_predict", query.max_tokens.value_or(-1)},
            {"n_probs", query.rivals.value_or(0)},
            {"ignore_eos", query.ignores_end},
            {"stop", query.stops}};
}

Json describe_part(const Query& query, int index, const Report& report, const Usage& usage) {
    Json part{{"index", index},
              {"content", report.text()},
              {"tokens", report.tokens},
              {"stop", false},
              {"tokens_predicted", usage.output_tokens},
              {"tokens_evaluated", usage.prompt_tokens}};
    if (query.rivals) part["completion_probabilities"] = describe_scores(query.model.tokenizer, report.scores);
    return part;
}

Json describe_ending(const Query& query, int index, const Report& whole) {
    const char* type = whole.finish == Finish::EndToken ? "eos" : whole.finish == Finish::StopString ? "word" : "limit";
    return {{"stop", true},
            {"stop_type", type},
            {"stopping_word", whole.detail},
            {"truncated", whole.finish == Finish::ContextFull},
            {"model", query.model.name},
            {"prompt", text_of(query.model.tokenizer, query.prompts[index / query.choices].tokens)},
            {"tokens_cached", whole.usage.cached_tokens},
            {"generation_settings", describe_settings(query)},
            {"timings", describe_timings(whole.usage)}};
}

/// The prompt may also be an object that brings images.
std::vector<Prompt> read_prompts(const ServedModel& model, const Field& prompt) {
    if (!prompt.is_object()) return Prompt::read_all(model, prompt);
    std::vector<SharedPatches> images = read_images(model, prompt["multimodal_data"]);
    std::string text = prompt["prompt_string"].text();
    for (size_t i = 0, at = 0; i < images.size() && (at = text.find(kMarker, at)) != std::string::npos; ++i)
        text.replace(at, kMarker.size(), model.tokenizer.bytes_of(model.plan().senses().vision->token));
    return {Prompt::of_text(model, text, std::move(images))};
}

void completion(Call& call) {
    const Field body = call.body();
    Query query(call.model());
    query.read_settings(body);
    if (query.seed == UINT32_MAX) query.seed.reset();  // llama.cpp's other way to write -1
    query.read_max_tokens(body.first_of({"n_predict", "max_tokens"}), -2);
    query.choices = body.first_of({"n_cmpl", "n"}).whole_or(1, 1, Query::kMostChoices);
    if (const int count = body["n_probs"].whole_or(0, 0, Query::kMostRivals); count > 0) query.rivals = count;
    const bool streams = body["stream"].flag_or(false);
    const bool returns_tokens = body["return_tokens"].flag_or(false);
    body["image_data"].refuse_unless();
    query.prompts = read_prompts(query.model, body["prompt"]);

    Answer answer(call, query);
    if (streams) call.stream();
    Json results(answer.size(), Json());
    while (const auto news = answer.next()) {
        const Report& report = news->report;
        if (streams && !(report.pieces.empty() && report.tokens.empty()))
            call.send(describe_part(query, news->choice, report, report.usage));
        if (!report.finish) continue;
        const Report& whole = answer[news->choice];
        Json& result = results[news->choice] =
            describe_part(query, news->choice, streams ? Report() : whole, whole.usage);
        result.update(describe_ending(query, news->choice, whole));
        if (!returns_tokens) result["tokens"].clear();
        if (streams) call.send(result);
    }
    if (!streams) call.reply(results.size() == 1 ? results[0] : results);
}

void tokenize(Call& call) {
    const Field body = call.body();
    const Tokenizer& tokenizer = call.model().tokenizer;
    MarkedText text{body["content"].text_or(""), {}};
    if (!body["parse_special"].flag_or(true) && !text.text.empty()) text.from_input = {{0, text.text.size()}};
    std::vector<Token> tokens = tokenizer.encode(text);
    if (body["add_special"].flag_or(false)) tokens = tokenizer.with_specials(std::move(tokens));
    if (!body["with_pieces"].flag_or(false)) return call.reply({{"tokens", tokens}});

    WrittenList pieces;
    for (const Token token : tokens) {
        const std::string bytes = tokenizer.bytes_of(token);
        pieces.add(
            {{"id", token},
             {"piece",
              tokenizer::is_valid_utf8(bytes) ? Json(bytes) : Json(std::vector<uint8_t>(bytes.begin(), bytes.end()))}});
    }
    call.reply({{"tokens", pieces.finish()}});
}

void detokenize(Call& call) {
    const ServedModel& model = call.model();
    const Token last = std::max(model.tokenizer.size(), model.plan().vocabulary()) - 1;
    std::vector<Token> tokens;
    for (const Field& token : call.body()["tokens"].items()) tokens.push_back(token.whole(0, last));
    call.reply({{"content", text_of(model.tokenizer, tokens)}});
}

void apply_template(Call& call) { call.reply({{"prompt", read_openai_chat(call.model(), call.body()).render().text}}); }

const ServedModel& model_in_query(const Call& call) {
    const auto name = call.request().query.find("model");
    return call.model(name != call.request().query.end() ? name->second : "");
}

void props(Call& call) {
    const ServedModel& model = model_in_query(call);
    const auto spelling = [&](std::optional<Token> token) { return token ? model.tokenizer.bytes_of(*token) : ""; };
    call.reply({{"default_generation_settings",
                 {{"params", describe_settings(Query(model))}, {"n_ctx", model.plan().context()}}},
                {"total_slots", call.service().parallel},
                {"model_alias", model.name},
                {"model_path", model.given_name},
                {"modalities", {{"vision", model.plan().senses().vision.has_value()}, {"audio", false}}},
                {"media_marker", kMarker},
                {"chat_template", model.template_source()},
                {"bos_token", spelling(model.tokenizer.bos())},
                {"eos_token", spelling(model.tokenizer.eos())},
                {"build_info", "quern " QUERN_VERSION}});
}

void lora_adapters(Call& call) {
    const ServedModel& model = model_in_query(call);
    Json adapters = Json::array();
    for (size_t id = 0; id < model.lora_files.size(); ++id) {
        adapters.push_back(
            {{"id", id}, {"path", model.lora_files[id]}, {"scale", as_written(model.plan().usual_strengths()[id])}});
    }
    call.reply(adapters);
}

}  // namespace

std::vector<Route> llama_cpp_routes() {
    return {{"POST", "/completion", completion, &kDialect},
            {"POST", "/completions", completion, &kDialect},
            {"POST", "/tokenize", tokenize, &kDialect},
            {"POST", "/detokenize", detokenize, &kDialect},
            {"POST", "/apply-template", apply_template, &kDialect},
            {"GET", "/props", props, &kDialect},
            {"GET", "/lora-adapters", lora_adapters, &kDialect}};
}

}  // namespace quern::server
