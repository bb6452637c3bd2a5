#pragma once

#include "graph/graph.h"

namespace quern {

/// How cached keys and values are stored: each as F32, F16, Q8_0 or Q4_0.
///
/// A quantized head is cut into blocks of 32 features, of which the last may be short. A block has an F16 scale and a
/// signed code for each feature. No block spans two positions, so what is stored never depends on other tokens.
struct KvType {
    static constexpr int kBlock = 32;

    /// 0 for a float type.
    static constexpr int code_bits(TensorType type) {
        if (type == TensorType::Q8_0) return 8;
        return type == TensorType::Q4_0 ? 4 : 0;
    }

    KvType(TensorType both = TensorType::F16) : keys(both), values(both) {}

    /// An encoder's or a tower's cache is soon gone, so quantizing it would cost accuracy and save next to nothing. A
    /// latent cache holds only keys.
    KvType of(const CacheSpec& cache) const {
        if (cache.latent > 0) {
            KvType alike = *this;
            alike.values = keys;
            return alike;
        }
        if (cache.of != CacheSpec::Of::Tower && !cache.sees_ahead) return *this;
        KvType floats = *this;
        if (code_bits(keys) > 0) floats.keys = TensorType::F16;
        if (code_bits(values) > 0) floats.values = TensorType::F16;
        return floats;
    }

    /// Before a head is quantized, each run of this many features is multiplied by an orthonormal Hadamard matrix,
    /// which spreads outliers over the run. That matrix is its own inverse. Queries are rotated as keys are, and the
    /// result of attention as values are. 1 means no rotation.
    int rotation_size(TensorType type, const CacheSpec& cache) const {
        const int sizes = cache.head_size | cache.latent;  // no run may straddle the end of either
        return rotates && code_bits(type) > 0 ? sizes & -sizes : 1;
    }

    TensorType keys;
    TensorType values;
    bool rotates = true;
};

}  // namespace quern
