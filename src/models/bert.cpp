// BERT and RoBERTa: encoders in which every token sees every other, and a norm follows each addition.
#include "checkpoint/made_rows.h"
#include "layers/attention.h"
#include "layers/feed_forward.h"
#include "layers/keys.h"
#include "models/families.h"

namespace quern::models {

namespace {

/// The oldest folders call the gain gamma, and the bias beta.
Value layer_norm(const Config& config, const Weights& weights, Value x) {
    return normalize(x, {op::Norm::Kind::Layer, x.width(), read_layer_epsilon(config, 1e-12),
                         make_constant(weights.vector({"weight", "weight|gamma"}, x.width())),
                         make_constant(weights.vector({"bias", "bias|beta"}, x.width()))});
}

Value dense(const Weights& weights, Value x, int outputs) {
    return Linear(weights, x.width(), outputs, Linear::Bias::Required)(x);
}

/// The sum of a token's, its segment's and its position's embeddings.
/// The first `unused_positions` rows of a folder's table are for no token, and GGUF leaves them out.
Value embed(Graph& graph, const Config& config, const Weights& tables, int unused_positions) {
    const int width = config.size(keys::kWidth);
    const auto rows_by = [&](op::Lookup::By by, Tensor table) {
        return lookup(graph, {make_matrix(std::move(table)), by});
    };
    const Weights words = tables.at({"token_embd", "word_embeddings"});
    const int vocabulary = config.size("vocab_size", words.rows("weight"));
    Value x = or_supplied(rows_by(op::Lookup::By::TokenId, words.matrix("weight", vocabulary, width)));
    // GGUF stores a table of one row as a vector.
    const Weights segments = tables.at({"token_types", "token_type_embeddings"});
    const int types = segments.rows("weight") == width ? 1 : segments.rows("weight").value_or(2);
    x = x + rows_by(op::Lookup::By::Text, segments.matrix("weight", types, width));

    const Weights places = tables.at({"position_embd", "position_embeddings"});
    const int stored = config.size(keys::kContext);
    if (stored <= unused_positions) config.refuse(keys::kContext, "leaves no position; correct the file");
    const Tensor positions =
        some_rows(places.matrix("weight", stored, width), unused_positions, stored - unused_positions);
    places.in_gguf("weight", positions);
    tables.ignore({"", "position_ids"});
    x = x + rows_by(op::Lookup::By::Position, positions);
    return layer_norm(config, tables.at({"token_embd_norm", "LayerNorm"}), x);
}

Value block(const Config& config, const Weights& weights, const AttentionShape& shape, Value x) {
    constexpr std::array<Name, 3> kQueryKeyValue{
        {{"attn_q", "attention.self.query"}, {"attn_k", "attention.self.key"}, {"attn_v", "attention.self.value"}}};
    const QueryKeyValue projected = QueryKeyValue::project(weights, kQueryKeyValue, shape, x);
    const Value attended = projected.attend({.heads = shape.heads, .head_size = shape.head_size, .sees_ahead = true},
                                            {.scale = shape.scale()});
    x = x + dense(weights.at({"attn_output", "attention.output.dense"}), attended, shape.width);
    x = layer_norm(config, weights.at({"attn_output_norm", "attention.output.LayerNorm"}), x);

    const Value hidden = activate(read_hidden_activation(config, Function::GeluErf),
                                  dense(weights.at({"ffn_up", "intermediate.dense"}), x, config.size(keys::kHidden)));
    x = x + dense(weights.at({"ffn_down", "output.dense"}), hidden, shape.width);
    return layer_norm(config, weights.at({"layer_output_norm", "output.LayerNorm"}), x);
}

Value encoder(Graph& graph, const Config& config, const Weights& root, int unused_positions) {
    config.require({"", "position_embedding_type"}, std::string("absolute"));
    config.require({"attention.causal", "is_decoder"}, false);
    const AttentionShape shape = AttentionShape::read(config);
    config.require(keys::kKvHeads, shape.heads);
    const Weights model = root.at({"", "bert|roberta|"});
    // The heads that it was trained with. A ranking model asks for its own again.
    for (const Weights& head : {model.at({"cls", "pooler"}), root.at("cls"), root.at("lm_head")}) head.ignore_all();

    Value x = embed(graph, config, model.at({"", "embeddings"}), unused_positions);
    for (int layer = 0; layer < config.layers(); ++layer)
        x = end_layer(block(config, model.at({"blk", "encoder.layer"}).at(layer), shape, x));
    return end_stack(x);
}

}  // namespace

Value bert(Graph& graph, const Config& config, const Weights& root) { return encoder(graph, config, root, 0); }

/// It counts positions from one past its padding token's id.
Value roberta(Graph& graph, const Config& config, const Weights& root) {
    return encoder(graph, config, root, config.count({"", "pad_token_id"}, 1) + 1);
}

}  // namespace quern::models
