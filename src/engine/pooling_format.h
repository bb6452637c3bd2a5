#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "layers/pooling.h"
#include "tokenizer/tokenizer.h"

namespace quern {

/// The tokens whose features are to be pooled.
struct PoolingInput {
    std::vector<Token> tokens;
    int second_text = 0;  ///< As in Extras.
};

/// Turns texts into what a model reads to embed or rank them. Given a `limit`, it drops the ends of texts until the
/// input has no more tokens than that.
class PoolingFormat {
public:
    PoolingFormat(const Checkpoint& checkpoint, Tokenizer tokenizer, const Pooling& pooling);

    /// Refuses a model that ranks, and so gives no embedding.
    void require_embeddings() const;
    PoolingInput of_text(const std::string& text, std::optional<int> limit) const;
    /// Keeps the tokens that close a text, if they are there.
    void truncate(std::vector<Token>& tokens, int limit) const;

    /// One input for each document. A model that only embeds gets the query too, after them.
    std::vector<PoolingInput> for_ranking(const std::string& query, std::span<const std::string> documents,
                                          std::optional<int> limit) const;
    /// From what those inputs gave: the model's own score for each document, or else its cosine with the query.
    std::vector<float> scores(std::span<const std::vector<float>> pooled) const;

private:
    PoolingInput of_pair(const std::string& query, const std::string& document, std::optional<int> limit) const;
    std::vector<Token> fill_template(const std::string& query, const std::string& document) const;

    Tokenizer tokenizer_;
    bool ranks_;
    std::string pair_template_;  // with {query} and {document}, or empty
};

}  // namespace quern
