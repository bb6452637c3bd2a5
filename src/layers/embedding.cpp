#include "layers/embedding.h"

#include "checkpoint/made_rows.h"
#include "layers/pooling.h"

namespace quern {

namespace {

/// GGUF files often state no vocabulary size, and leave it to the table.
Matrix read_table(const Config& config, const Weights& embedding, int width, int extra_inputs) {
    const int size = config.size("vocab_size", embedding.rows("weight").value_or(1 + extra_inputs) - extra_inputs);
    return make_matrix(embedding.matrix("weight", size + extra_inputs, width));
}

std::optional<Linear> read_head(const Config& config, const Weights& head, const Matrix& table, int extra_inputs,
                                Linear::Bias bias) {
    if (Pooling::stated(config)) {
        for (const char* leaf : {"weight", "bias"}) head.ignore(leaf);
        return std::nullopt;
    }
    const int size = rows_of(table) - extra_inputs;
    if (head.has("weight") || bias == Linear::Bias::Required || !config.get({"", "tie_word_embeddings"}, true))
        return Linear(head, columns_of(table), size, bias);
    head.alias("weight", *table);
    if (extra_inputs == 0) return Linear(table);
    return Linear(some_rows(*table, 0, size));
}

}  // namespace

Vocabulary::Vocabulary(const Config& config, const Weights& embedding, const Weights& head, int width, int extra_inputs,
                       Linear::Bias head_bias)
    : table_(read_table(config, embedding, width, extra_inputs)),
      head_(read_head(config, head, table_, extra_inputs, head_bias)) {}

Value Vocabulary::embed(Graph& graph, double scale) const {
    const Value rows = lookup(graph, {table_, op::Lookup::By::TokenId});
    return or_supplied(scale == 1 ? rows : rows * scale);
}

}  // namespace quern
