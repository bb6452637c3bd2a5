#include "engine/pooler.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace quern {

namespace {

double dot(std::span<const float> a, std::span<const float> b) {
    double sum = 0;
    for (size_t i = 0; i < a.size(); ++i) sum += static_cast<double>(a[i]) * b[i];
    return sum;
}

}  // namespace

Pooler::Pooler(const EnginePlan& plan, int tokens) : end_(tokens), sum_(plan.feature_width()) {
    using enum Pooling::Kind;
    plan.require_features();
    Pooling::Kind kind = plan.pooling().kind;
    if (kind == Rank) kind = plan.reads_whole_texts() ? First : Last;
    if (kind == First) end_ = 1;
    if (kind == Last) next_ = begin_ = tokens - 1;
}

Engine::Logits Pooler::wanted(bool reaches_end) const {
    using enum Engine::Logits;
    if (begin_ > 0) return reaches_end ? Last : None;
    return end_ == 1 ? First : All;
}

void Pooler::add(int position, std::span<const float> features) {
    if (position != next_ || is_done()) return;
    for (size_t i = 0; i < sum_.size(); ++i) sum_[i] += features[i];
    ++next_;
}

std::vector<float> Pooler::result() const {
    std::vector<float> mean(sum_.size());
    std::ranges::transform(sum_, mean.begin(), [&](double sum) { return static_cast<float>(sum / (end_ - begin_)); });
    if (!std::isfinite(dot(mean, mean)))
        fail("the embedding is not finite; the weights may be corrupt, so fetch the model again");
    return mean;
}

std::vector<float> finished_embedding(std::vector<float> pooled, bool normalizes, std::optional<int> dimensions) {
    if (dimensions) pooled.resize(*dimensions);
    const double length = std::sqrt(dot(pooled, pooled));
    if (!normalizes || length == 0) return pooled;
    for (float& x : pooled) x = static_cast<float>(x / length);
    return pooled;
}

float cosine(std::span<const float> a, std::span<const float> b) {
    const double lengths = std::sqrt(dot(a, a) * dot(b, b));
    return lengths > 0 ? static_cast<float>(dot(a, b) / lengths) : 0;
}

}  // namespace quern
