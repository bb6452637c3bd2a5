// Tokenizing, embedding and ranking.
#include <set>

#include "capi/handles.h"
#include "engine/pool_texts.h"
#include "engine/pooler.h"
#include "tokenizer/text_stream.h"

namespace quern::capi {

namespace {

std::vector<std::string> read_texts(const char* const* texts, size_t count, const char* name) {
    std::vector<std::string> all;
    for (const char* text : array_of(texts, count, name)) all.push_back(required_text(text, name));
    return all;
}

/// A model may have logits for more tokens than its tokenizer has.
void check_token(const LoadedModel& model, Token token) {
    const int end = std::max(model.require_text().tokenizer.size(), model.source->plan.vocabulary());
    if (token < 0 || token >= end) refuse("token {} is outside the vocabulary; use ids below {}", token, end);
}

std::vector<std::vector<float>> pool(LoadedModel& model, std::span<const PoolingInput> inputs, size_t texts,
                                     const quern_call_options* options) {
    const quern_canceller* canceller = read_struct(options, "options").canceller;
    check_lengths(inputs, texts, model.source->plan.context(), "shorten it");
    const size_t at_once = std::max(model.most_sequences / 2, 1);  // the caller's sequences may need the rest
    std::vector<std::vector<float>> pooled;
    std::unique_lock turn = model.take_turn();  // before the queue, whose sequences must be freed in one
    for (PoolingQueue queue(*model.engine, inputs, at_once); !queue.is_done();) {
        if (is_cancelled(canceller)) throw Cancelled();
        queue.step([&](const std::vector<float>& one) { pooled.push_back(one); });
        turn.unlock();
        turn.lock();
    }
    return pooled;
}

}  // namespace

extern "C" {

QUERN_API quern_error* quern_tokenize(const quern_model* model, const char* text, size_t length, uint32_t flags,
                                      quern_token** tokens, size_t* count) {
    return guarded([&] {
        const Tokenizer& tokenizer = required(model, "model").loaded->require_text().tokenizer;
        if (flags > (QUERN_ADD_SPECIALS | QUERN_PLAIN_TEXT)) refuse("'flags' is {}; use those of quern.h", flags);
        const std::span<const char> bytes = array_of(text, length, "text");
        MarkedText marked{{bytes.begin(), bytes.end()}, {}};
        if ((flags & QUERN_PLAIN_TEXT) != 0 && length > 0) marked.from_input.push_back({0, length});
        std::vector<Token> ids = tokenizer.encode(marked);
        if ((flags & QUERN_ADD_SPECIALS) != 0) ids = tokenizer.with_specials(std::move(ids));
        give_array(ids, tokens, count, "tokens");
    });
}

QUERN_API quern_error* quern_detokenize(const quern_model* model, const quern_token* tokens, size_t count, char** text,
                                        size_t* length) {
    return guarded([&] {
        const LoadedModel& loaded = *required(model, "model").loaded;
        const Tokenizer& tokenizer = loaded.require_text().tokenizer;
        TextStream stream(tokenizer, TextStream::Start::Text);
        std::string all;
        for (const Token token : array_of(tokens, count, "tokens")) {
            check_token(loaded, token);
            all += stream.push(token, /*is_spelled=*/true);
        }
        all += stream.finish();
        give_array(all, text, length, "text");
    });
}

QUERN_API quern_error* quern_token_bytes(const quern_model* model, quern_token token, void** bytes, size_t* size) {
    return guarded([&] {
        const LoadedModel& loaded = *required(model, "model").loaded;
        check_token(loaded, token);
        const Tokenizer& tokenizer = loaded.require_text().tokenizer;
        give_array(token < tokenizer.size() ? tokenizer.bytes_of(token) : std::string(), bytes, size, "bytes");
    });
}

QUERN_API quern_error* quern_model_end_tokens(const quern_model* model, quern_token** tokens, size_t* count) {
    return guarded([&] {
        const std::vector<Token>& ends = required(model, "model").loaded->require_text().ends.tokens;
        const std::set<Token> distinct(ends.begin(), ends.end());
        give_array(std::vector(distinct.begin(), distinct.end()), tokens, count, "tokens");
    });
}

QUERN_API quern_error* quern_embed(quern_model* model, const char* const* texts, size_t count,
                                   const quern_call_options* options, float* embeddings) {
    return guarded([&] {
        LoadedModel& loaded = *required(model, "model").loaded;
        const PoolingFormat& format = loaded.require_text().pooling;
        loaded.source->plan.require_features();
        format.require_embeddings();
        float* next = array_of(embeddings, count, "embeddings").data();
        std::vector<PoolingInput> inputs;
        for (const std::string& text : read_texts(texts, count, "texts")) inputs.push_back(format.of_text(text, {}));
        for (const std::vector<float>& pooled : pool(loaded, inputs, count, options))
            next = std::ranges::copy(finished_embedding(pooled, loaded.source->plan.pooling().normalizes), next).out;
    });
}

QUERN_API quern_error* quern_rank(quern_model* model, const char* query, const char* const* documents, size_t count,
                                  const quern_call_options* options, float* scores) {
    return guarded([&] {
        LoadedModel& loaded = *required(model, "model").loaded;
        const PoolingFormat& format = loaded.require_text().pooling;
        const std::span<float> result = array_of(scores, count, "scores");
        const std::vector<PoolingInput> inputs =
            format.for_ranking(required_text(query, "query"), read_texts(documents, count, "documents"), {});
        std::ranges::copy(format.scores(pool(loaded, inputs, count, options)), result.begin());
    });
}

}  // extern "C"

}  // namespace quern::capi
