// How well a model predicts a text, and how far its predictions are from a reference's.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "engine/engine.h"
#include "measure/text_chunks.h"

namespace quern {

/// One number for each scored token.
class Sample {
public:
    void add(double value) { values_.push_back(value); }

    size_t size() const { return values_.size(); }
    double mean() const;
    /// Of the mean, as if the tokens were independent. 0 for a single one.
    double standard_error() const;
    /// Interpolates between neighbours. `share` is from 0 to 1.
    double quantile(double share) const;

private:
    std::vector<double> values_;
};

/// All in nats. Those that need a reference are empty without one.
struct Scores {
    Sample surprise;  ///< Minus the log of the next token's probability. Perplexity is e to the mean.
    Sample reference_surprise;
    Sample divergence;  ///< KL(reference || model).
    Sample same_top;    ///< 1 where the likeliest token is the same, and otherwise 0.
};

/// The smallest chunk in which a token is scored.
constexpr int kLeastScoredChunk = 3;

/// Scores the predictions that follow each token of a chunk's second half but the last, as llama-perplexity does. The
/// reference may be null. `options` are those that the model was loaded with.
Scores score_text(Engine& model, Engine* reference, const TextChunks& chunks, const EngineOptions& options,
                  const std::function<void(int chunks_done)>& on_progress);

}  // namespace quern
