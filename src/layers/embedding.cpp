#include "layers/embedding.h"

namespace quern {

namespace {

/// GGUF files often state no vocabulary size, and leave it to the table.
Matrix read_table(const Config& config, const Weights& embedding, int width) {
    const int size = config.size({"vocab_size", "vocab_size"}, embedding.rows("weight").value_or(1));
    return std::make_shared<const Tensor>(embedding.matrix("weight", size, width));
}

}  // namespace

Vocabulary::Vocabulary(const Config& config, const Weights& embedding, const Weights& head, int width)
    : table_(read_table(config, embedding, width)),
      head_(head.has("weight") || !config.get({"", "tie_word_embeddings"}, true) ? Linear(head, width, rows_of(table_))
                                                                                 : Linear(table_)) {}

}  // namespace quern
