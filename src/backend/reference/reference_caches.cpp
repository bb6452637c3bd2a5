#include "backend/reference/reference_caches.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "base/half.h"

namespace quern {

namespace {

using Vector = ReferenceCaches::Vector;

float as_half(double x) {
    return half_to_float(float_to_half(std::clamp(static_cast<float>(x), -kLargestHalf, kLargestHalf)));
}

/// Entry (i, j) of Sylvester's Hadamard matrix is -1 if i and j share an odd number of bits, and otherwise 1.
Vector rotated(const Vector& x, unsigned size) {
    const auto factor = static_cast<float>(1 / std::sqrt(size));
    Vector y(x.size());
    for (size_t i = 0; i < x.size(); ++i) {
        for (size_t j = 0; j < size; ++j)
            y[i] += (std::popcount(i & j) % 2 == 0 ? factor : -factor) * x[i / size * size + j];
    }
    return y;
}

/// With 8 bits, the largest magnitude gets the code 127 or -127. With 4, the extreme value gets -8, the one code that
/// has no opposite; of two extremes, the negative one does. The arithmetic is F32's, and ties round to even.
void quantize(std::span<double> block, int bits) {
    const auto lowest = static_cast<float>(std::ranges::min(block));
    const auto highest = static_cast<float>(std::ranges::max(block));
    const float extreme = highest > -lowest ? highest : lowest;
    const float scale = as_half(bits == 8 ? std::abs(extreme) / 127 : extreme / -8);
    const auto limit = static_cast<float>(1 << (bits - 1));
    const float inverse = scale != 0 ? 1 / scale : 0;
    for (double& x : block) x = scale * std::clamp(std::nearbyint(static_cast<float>(x) * inverse), -limit, limit - 1);
}

Vector stored(Vector heads, const CacheSpec& spec, const KvType& kv_type, TensorType type) {
    const int head_size = spec.head_size;
    if (type == TensorType::F16) std::ranges::transform(heads, heads.begin(), as_half);
    if (KvType::code_bits(type) == 0) return heads;
    const int rotation = kv_type.rotation_size(type, spec);
    heads = rotated(heads, rotation);
    for (size_t head = 0; head < heads.size(); head += head_size) {
        for (int first = 0; first < head_size; first += KvType::kBlock) {
            quantize(std::span(heads).subspan(head + first, std::min(KvType::kBlock, head_size - first)),
                     KvType::code_bits(type));
        }
    }
    // Rotating back here has the effect that a fast back end gets by rotating queries and results.
    return rotated(heads, rotation);
}

}  // namespace

ReferenceCaches::ReferenceCaches(const Graph& graph, const Capacity& capacity)
    : specs_(graph.caches), group_of_cache_(capacity.state.group_of_cache), kv_type_(capacity.kv_type) {}

void ReferenceCaches::copy(const PageCopy& copy) {
    for (int cache = 0; cache < std::ssize(group_of_cache_); ++cache) {
        if (group_of_cache_[cache] == copy.group) pages_[{cache, copy.to}] = pages_[{cache, copy.from}];
    }
}

void ReferenceCaches::store(const op::Store& op, const Batch& batch, const Row& row, const Vector& keys,
                            const Vector& values) {
    const CacheSpec& spec = specs_[op.cache];
    const KvType type = kv_type_.of(spec);
    pages_[{op.cache, batch.page_of(op.cache, row)}][row.position % kPagePositions] = {
        stored(keys, spec, type, type.keys), stored(values, spec, type, type.values)};
}

ReferenceCaches::Seen ReferenceCaches::seen_by(int cache, const Batch& batch, const Row& row) const {
    const Sight sight = batch.sight(cache, row);
    Seen seen;
    for (const PageRun& run : sight.runs) {
        for (int position = sight.begin; position < std::min(sight.end, run.length); ++position)
            seen.push_back(&pages_.at({cache, run.pages[position / kPagePositions]})[position % kPagePositions]);
    }
    return seen;
}

Vector ReferenceCaches::attend(const op::Attend& op, const Seen& seen, int own, const Vector& queries, int size) const {
    const CacheSpec spec = specs_[op.cache];
    const int heads = static_cast<int>(queries.size()) / spec.head_size;
    Vector y(static_cast<size_t>(heads) * size);
    for (int head = 0; head < heads; ++head) {
        const int shared = head / (heads / spec.heads) * spec.head_size;
        const double* query = queries.data() + static_cast<size_t>(head) * spec.head_size;
        Vector weights(seen.size());
        for (size_t j = 0; j < seen.size(); ++j) {
            weights[j] = op.scale * std::inner_product(query, query + spec.head_size, &seen[j]->keys[shared], 0.0);
            if (op.cap > 0) weights[j] = op.cap * std::tanh(weights[j] / op.cap);
            const int after = static_cast<int>(j) - own;
            if (op.slopes) weights[j] += (*op.slopes)[head] * static_cast<double>(after);
            if (op.by_distance)
                weights[j] +=
                    (*op.by_distance)[head * (2 * op.reach + 1) + op.reach + std::clamp(after, -op.reach, op.reach)];
        }
        if (op.sinks) weights.push_back((*op.sinks)[head]);
        const double largest = std::ranges::max(weights);
        for (double& weight : weights) weight = std::exp(weight - largest);
        const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
        for (size_t j = 0; j < seen.size(); ++j) {
            for (int i = 0; i < size; ++i) y[head * size + i] += weights[j] / total * seen[j]->values[shared + i];
        }
    }
    return y;
}

Vector ReferenceCaches::attend(const op::Attend& op, const Batch& batch, const Row& row, const Vector& queries) const {
    const int own = row.position - batch.sight(op.cache, row).begin;
    return attend(op, seen_by(op.cache, batch, row), own, queries, specs_[op.cache].head_size);
}

Vector ReferenceCaches::attend(const op::AttendLatent& op, const Batch& batch, const Row& row, const Vector& queries,
                               const Vector& positions) const {
    const Seen all = seen_by(op.cache, batch, row);
    Seen listed;
    for (const double position : positions) {
        if (position >= 0) listed.push_back(all[static_cast<size_t>(position)]);
    }
    return attend({op.cache, op.scale}, positions.empty() ? all : listed, 0, queries, specs_[op.cache].latent);
}

Vector ReferenceCaches::scores(const op::Select& op, const Batch& batch, const Row& row, const Vector& queries,
                               const Vector& weights) const {
    Vector scores;
    for (const Cached* cached : seen_by(op.cache, batch, row)) {
        const Vector& key = cached->keys;
        double& score = scores.emplace_back();
        for (size_t head = 0; head < weights.size(); ++head)
            score += weights[head] *
                     std::max(std::inner_product(key.begin(), key.end(), &queries[head * key.size()], 0.0), 0.0);
    }
    return scores;
}

}  // namespace quern
