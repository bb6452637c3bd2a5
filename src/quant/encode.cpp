#include "quant/encode.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "quant/pack.h"

namespace quern {

namespace format {

namespace {

/// What a format's blocks are packed from.
template <class Format>
using Source = std::conditional_t<Format::kLayout.weights == 1, float,
                                  std::conditional_t<Format::kLayout.weights == kSearchValues, Fields, ShortFields>>;

template <class Format>
concept Encodable = requires(Source<Format> source, NewBlock<Format> block) {
    pack(source, block);
};

Search fastest_search(TensorType type) {
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2")) return avx2_search(type);
#endif
    return portable_search(type);
}

/// What one search covers.
struct Part {
    std::array<float, kSearchValues> values{};
    std::array<float, kSearchValues> weights{};
};

void require_finite(const Part& part) {
    int faults = 0;  // counted, since a loop with an early exit is not vectorised
    for (const float value : part.values) faults += std::isfinite(value) ? 0 : 1;
    if (faults > 0) fail("a weight is NaN or infinite; the model is damaged, so fetch it again");
}

/// The first `count` blocks of a part.
template <Encodable Format>
void encode_part(const Part& part, size_t count, std::byte* bytes) {
    const auto store_each = [&](auto source_of) {
        for (size_t i = 0; i < count; ++i) {
            NewBlock<Format> block;
            pack(source_of(i), block);
            block.store(bytes + i * Format::kLayout.bytes());
        }
    };
    if constexpr (std::is_same_v<Source<Format>, float>) {
        store_each([&](size_t i) { return part.values[i]; });
    } else {
        const Fields fields = fastest_search(Format::kType)(part.values.data(), part.weights.data());
        if constexpr (std::is_same_v<Source<Format>, Fields>) {
            store_each([&](size_t /*i*/) -> const Fields& { return fields; });
        } else {
            store_each([&](size_t i) { return ShortFields(fields, i); });
        }
    }
}

template <Encodable Format>
void encode_values(std::span<const float> values, std::span<const float> weights, std::byte* bytes) {
    constexpr Layout kLayout = Format::kLayout;
    QUERN_ASSERT(values.size() % kLayout.weights == 0);
    Part part;  // what a short last part leaves of the one before is searched, not stored
    part.weights.fill(1);
    for (size_t first = 0; first < values.size(); first += kSearchValues) {
        const size_t count = std::min<size_t>(kSearchValues, values.size() - first);
        std::copy_n(&values[first], count, part.values.begin());
        if (!weights.empty()) std::copy_n(&weights[first], count, part.weights.begin());
        require_finite(part);
        encode_part<Format>(part, count / kLayout.weights, bytes + first / kLayout.weights * kLayout.bytes());
    }
}

}  // namespace

}  // namespace format

bool can_encode(TensorType type) {
    bool found = false;
    format::with(type, [&]<class Format>(Format) { found = format::Encodable<Format>; });
    return found;
}

std::string encodable_type_names() {
    std::string names;
    format::for_each([&]<class Format>(Format) {
        if (format::Encodable<Format>) names += (names.empty() ? "" : ", ") + type_name(Format::kType);
    });
    return names;
}

void encode(TensorType type, std::span<const float> values, std::byte* blocks, std::span<const float> weights) {
    QUERN_ASSERT(can_encode(type) && (weights.empty() || weights.size() == values.size()));
    format::with(type, [&]<class Format>(Format) {
        if constexpr (format::Encodable<Format>) format::encode_values<Format>(values, weights, blocks);
    });
}

}  // namespace quern
