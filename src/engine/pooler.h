#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/engine.h"

namespace quern {

/// Makes the features of a text's tokens into its embedding, or its score.
class Pooler {
public:
    /// Refuses a model that gives no features.
    Pooler(const EnginePlan& plan, int tokens);

    /// The tokens before this one have nothing more to add, so their state may come from a cache.
    int first_needed() const { return next_; }
    Engine::Logits wanted(bool reaches_end) const;
    /// Positions come in order, and may come again.
    void add(int position, std::span<const float> features);
    bool is_done() const { return next_ == end_; }
    /// Not yet normalised. Throws if it is not finite.
    std::vector<float> result() const;

private:
    int begin_ = 0;
    int next_ = 0;
    int end_;
    std::vector<double> sum_;
};

/// An embedding as its model wants it used. With `dimensions`, only so many of its numbers are kept.
std::vector<float> finished_embedding(std::vector<float> pooled, bool normalizes, std::optional<int> dimensions = {});

/// 0 if either is all zeros.
float cosine(std::span<const float> a, std::span<const float> b);

}  // namespace quern
