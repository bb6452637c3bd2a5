// The routes that embed and rank: OpenAI's, Ollama's, and the one that Jina, Cohere and llama.cpp share.
#include <algorithm>
#include <numeric>

#include "base/base64.h"
#include "server/answer.h"
#include "server/api/routes.h"
#include "server/wording.h"

namespace quern::server {

namespace {

constexpr size_t kMostTexts = 2048;

struct Pooled {
    std::vector<std::vector<float>> vectors;  ///< One for each input.
    int64_t tokens = 0;
    double wait_seconds = 0;
};

/// `sources` says where each input came from, so that a refusal names the request's own field.
void require_lengths_fit(const ServedModel& model, const std::vector<PoolingInput>& inputs,
                         const std::vector<Field>& sources) {
    const int context = model.plan().context();
    for (size_t i = 0; i < inputs.size(); ++i) {
        const auto length = std::ssize(inputs[i].tokens);
        if (length == 0) sources[i].refuse("is empty; give it some text");
        if (length > context) {
            sources[i].refuse(
                fmt::format("takes {} tokens, and the limit is {}; shorten it, or set truncate", length, context));
        }
    }
}

/// The inputs go in waves, so that a long list does not fill the queue.
Pooled pool(Call& call, const ServedModel& model, std::vector<PoolingInput> inputs, const std::vector<Field>& sources) {
    require_lengths_fit(model, inputs, sources);
    Pooled pooled;
    for (auto next = inputs.begin(); next != inputs.end();) {
        Query query(model);
        query.pools = true;
        for (; next != inputs.end() && std::ssize(query.prompts) < call.service().parallel; ++next) {
            Prompt& prompt = query.prompts.emplace_back();
            prompt.tokens = std::move(next->tokens);
            prompt.second_text = next->second_text;
        }
        Answer answer(call, query);
        answer.wait_for_all();
        if (pooled.vectors.empty()) pooled.wait_seconds = answer[0].usage.wait_seconds;
        for (int i = 0; i < answer.size(); ++i) pooled.vectors.push_back(answer[i].pooled);
        pooled.tokens += answer.usage().prompt_tokens;
    }
    return pooled;
}

std::optional<int> read_limit(const ServedModel& model, const Field& body, bool truncates_by_default) {
    return body["truncate"].flag_or(truncates_by_default) ? std::optional(model.plan().context()) : std::nullopt;
}

/// `input` is a text, a list of token ids, or a list of either.
Pooled pool_input(Call& call, const ServedModel& model, const Field& input, std::optional<int> limit) {
    const bool has_several = input.is_list() && (input.is_empty() || !input.json().front().is_number());
    const std::vector<Field> sources = has_several ? input.items(1, kMostTexts) : std::vector{input};
    std::vector<PoolingInput> inputs;
    for (const Field& source : sources) {
        if (source.is_text()) {
            inputs.push_back(model.pooling.of_text(source.text(), limit));
            continue;
        }
        if (!source.is_list()) source.refuse_as_not("a string, or a list of token ids");
        std::vector<Token>& tokens = inputs.emplace_back().tokens;
        for (const Field& id : source.items()) tokens.push_back(read_token(model, id));
        if (limit) model.pooling.truncate(tokens, *limit);
    }
    return pool(call, model, std::move(inputs), sources);
}

const ServedModel& model_that_embeds(Call& call) {
    const ServedModel& model = call.model();
    model.plan().require_features();
    model.pooling.require_embeddings();
    return model;
}

/// Each as the model wants it used.
Pooled embed(Call& call, const ServedModel& model, bool truncates_by_default) {
    const Field body = call.body();
    const int dimensions = body["dimensions"].whole_or(model.plan().feature_width(), 1, model.plan().feature_width());
    Pooled pooled = pool_input(call, model, body["input"], read_limit(model, body, truncates_by_default));
    for (std::vector<float>& vector : pooled.vectors)
        vector = finished_embedding(std::move(vector), model.plan().pooling().normalizes, dimensions);
    return pooled;
}

Json describe_usage(const Pooled& pooled) {
    return {{"prompt_tokens", pooled.tokens}, {"total_tokens", pooled.tokens}};
}

void openai_embeddings(Call& call) {
    const ServedModel& model = model_that_embeds(call);
    const Field encoding = call.body()["encoding_format"];
    const bool in_base64 = encoding && encoding.choice({"float", "base64"}) == "base64";
    const Pooled pooled = embed(call, model, /*truncates_by_default=*/false);
    Json data = Json::array();
    for (const std::vector<float>& vector : pooled.vectors) {
        data.push_back({{"object", "embedding"},
                        {"index", data.size()},
                        {"embedding", in_base64 ? Json(to_base64(std::as_bytes(std::span(vector)))) : Json(vector)}});
    }
    call.reply(
        {{"object", "list"}, {"model", model.name}, {"data", std::move(data)}, {"usage", describe_usage(pooled)}});
}

void ollama_embed(Call& call) {
    const Stopwatch watch;
    const ServedModel& model = model_that_embeds(call);
    const Pooled pooled =
        call.body()["input"].is_empty() ? Pooled() : embed(call, model, /*truncates_by_default=*/true);
    call.reply({{"model", model.name},
                {"embeddings", pooled.vectors},
                {"total_duration", nanoseconds(watch.seconds())},
                {"load_duration", nanoseconds(pooled.wait_seconds)},
                {"prompt_eval_count", pooled.tokens}});
}

/// Ollama's older route, which never normalises.
void ollama_embeddings(Call& call) {
    const ServedModel& model = model_that_embeds(call);
    const Field prompt = call.body()["prompt"];
    if (prompt.text_or("").empty()) return call.reply({{"embedding", Json::array()}});
    const std::optional<int> limit = read_limit(model, call.body(), /*truncates_by_default=*/true);
    call.reply({{"embedding", pool_input(call, model, prompt, limit).vectors.front()}});
}

void rerank(Call& call) {
    const Field body = call.body();
    const ServedModel& model = call.model();
    model.plan().require_features();
    std::vector<Field> sources = body["documents"].items(0, kMostTexts);
    std::vector<std::string> documents;
    documents.reserve(sources.size());
    for (const Field& source : sources) documents.push_back((source.is_object() ? source["text"] : source).text());
    sources.push_back(body["query"]);
    const size_t wanted = std::min<size_t>(body["top_n"].whole_or(kMostTexts, 1), documents.size());
    const bool returns_documents = body["return_documents"].flag_or(false);

    const std::optional<int> limit = read_limit(model, body, /*truncates_by_default=*/false);
    const Pooled pooled = pool(call, model, model.pooling.for_ranking(body["query"].text(), documents, limit), sources);
    const std::vector<float> scores = model.pooling.scores(pooled.vectors);
    std::vector<size_t> order(scores.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, [&](size_t a, size_t b) { return scores[a] > scores[b]; });
    order.resize(wanted);

    Json results = Json::array();
    for (const size_t index : order) {
        results.push_back({{"index", index}, {"relevance_score", scores[index]}});
        if (returns_documents) results.back()["document"] = {{"text", documents[index]}};
    }
    call.reply({{"object", "list"},
                {"model", model.name},
                {"results", std::move(results)},
                {"usage", describe_usage(pooled)}});
}

}  // namespace

std::vector<Route> embedding_routes() {
    return {{"POST", "/v1/embeddings", openai_embeddings, &kOpenAiDialect},
            {"POST", "/api/embed", ollama_embed, &kOllamaDialect},
            {"POST", "/api/embeddings", ollama_embeddings, &kOllamaDialect},
            {"POST", "/v1/rerank", rerank, &kOpenAiDialect},
            {"POST", "/v2/rerank", rerank, &kOpenAiDialect},
            {"POST", "/v1/reranking", rerank, &kOpenAiDialect},
            {"POST", "/rerank", rerank, &kOpenAiDialect}};
}

}  // namespace quern::server
