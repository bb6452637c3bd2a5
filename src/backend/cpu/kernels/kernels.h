// The inner loops, as a table with one instance per instruction set.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <string>

#include "backend/cpu/kernels/strip_product.h"
#include "backend/kv_type.h"
#include "base/rounding.h"
#include "base/view.h"
#include "graph/ops.h"
#include "state/page_pool.h"

namespace quern::cpu {

/// Softmax is taken over spans of positions that start at fixed multiples of this, and the spans are merged in order.
constexpr int kSpanPositions = 256;
constexpr int kSpanPages = kSpanPositions / kPagePositions;

/// Attention of some queries over one cached head's span.
///
/// In a page, a head's keys are strips whose rows are positions, and its values are strips whose rows are features.
/// `CodedPage` describes the quantized ones.
struct SpanAttention {
    struct Visible {
        int begin;  ///< From the start of the span. A query that sees none of it has begin >= end, and gets no result.
        int end;
    };
    /// A result is: the largest score m, the sum of exp(score - m), then the values summed with those weights.
    static constexpr int kLargest = 0;
    static constexpr int kTotal = 1;
    static constexpr int kValues = kStripRows;

    int head_size;
    int count;
    View queries;  ///< Already scaled and rotated, and padded with zeros to whole strips.
    const Visible* visible;
    std::array<const std::byte*, kSpanPages> keys;
    std::array<const std::byte*, kSpanPages> values;
    View results;                   ///< With room for the head size rounded up to whole strips.
    float cap = 0;                  ///< As in op::Attend.
    const float* slopes = nullptr;  ///< Likewise, by query, or null.
    /// By query, or null: the middle of its head's gains by distance. A strip's worth of the last follow at each end.
    const float* const* by_distance = nullptr;
    int reach = 0;
    const int* positions = nullptr;  ///< With either, each query's own, from the start of the span.
};

/// A latent cache stores each position's key in one piece: its floats, or else F16 scales and then codes, each padded
/// to whole blocks. With 4 bits, byte i of a block has feature i in its high half and feature i + 16 in its low one.
struct LatentKey {
    constexpr size_t blocks() const { return divide_up(size, KvType::kBlock); }
    constexpr int padded_size() const { return round_up(size, KvType::kBlock); }
    constexpr size_t block_codes() const { return KvType::kBlock * KvType::code_bits(type) / 8; }
    constexpr size_t codes_of(size_t block) const { return sizeof(uint16_t) * blocks() + block * block_codes(); }
    constexpr size_t bytes() const {
        if (block_codes() > 0) return codes_of(blocks());
        return padded_size() * (type == TensorType::F32 ? sizeof(float) : sizeof(uint16_t));
    }

    TensorType type;
    int size;
};

/// A few positions of a latent cache, against all the query heads of one row. Heads lie in strips, so a lane is a head.
struct LatentBlock {
    static constexpr int kPositions = 48;
    /// A strip's result is that many rows of lanes: the largest score m, the sum of exp(score - m), then each feature
    /// of the latent summed with those weights.
    static constexpr int kLargest = 0;
    static constexpr int kTotal = 1;
    static constexpr int kValues = 2;

    LatentKey layout;
    int count;
    std::array<const std::byte*, kPositions> keys;
    int strips;
    const float* queries;  ///< [strip][feature][lane]
    float* decoded;        ///< Room for every key, padded.
};

/// op::Scan for some adjacent features, over consecutive tokens of a sequence.
struct FeatureScan {
    int features;
    int states;
    int tokens;
    ConstView rates;
    View state;                       ///< [state][feature]
    std::array<ConstView, 4> inputs;  ///< By op::Scan::Input.
    View results;
};

/// op::Recur for one head, over consecutive tokens of a sequence.
struct HeadScan {
    int size;
    int tokens;
    bool reads_before_update;
    View state;                       ///< [key][value], with rows padded to whole strips.
    std::array<ConstView, 6> inputs;  ///< By op::Recur::Input. Null where absent.
    View results;
};

struct NormParameters {
    bool centre;
    float epsilon;
    int size;
    const float* gain;  ///< May be null.
    const float* bias;  ///< May be null.
};

/// These are only timed, to find the machine's ceilings.
struct PeakLoops {
    static constexpr size_t kLine = 64;
    static constexpr int kMostStreams = 8;

    /// Reads equal parts of the data side by side. `streams` is a power of two, and each is whole lines.
    void (*read)(const std::byte* data, size_t bytes, int streams);
    /// Multiplies and adds bytes in registers, and returns how many operations that was.
    int64_t (*multiply)(int rounds);
};

struct Kernels {
    const char* name;
    ProductKernels (*product)(TensorType weights);
    void (*attend)(const KvType& cache, const SpanAttention& span);
    /// Folds the block into running results, which start as zeros with minus infinity for the largest.
    void (*attend_latent)(const LatentBlock& block, int latent, float* results);
    /// As in op::Select. `weights` is padded to whole strips.
    void (*score_latent)(const LatentBlock& block, const float* weights, float* scores);
    void (*scan)(const HeadScan& scan);
    void (*scan_features)(const FeatureScan& scan);
    /// y = the sum over i of taps.row(i) * rows[i]
    void (*convolve)(std::span<const float* const> rows, ConstView taps, int count, float* y);
    void (*normalize)(const NormParameters& norm, const float* x, float* y);
    /// In place. `operand` is read only by the functions that take one.
    void (*apply)(Function function, View values, ConstView operand, int rows, int columns);
    /// Fills y with the sum of x.
    void (*spread_sum)(const float* x, int count, float* y);
    /// y += scale * x
    void (*add_scaled)(float scale, const float* x, int count, float* y);
    /// Turns one head's first `2 * pairs` features. `angles` is the cosines, then the sines.
    void (*rotate)(op::Rotate::Pairing pairing, int pairs, const float* angles, const float* x, float* y);
    /// Values past F16's range become its largest.
    void (*to_halves)(const float* x, int count, uint16_t* halves);
    /// In place, the rotation that `KvType` describes, of each run of `size` among `count` features.
    void (*hadamard)(int size, int count, float* x);
    /// Quantizes a whole block of a key or value, and returns its scale. `codes` has room for a byte for each feature,
    /// and gets 16 for each of the block's planes.
    uint16_t (*encode_block)(int bits, const float* x, uint8_t* codes);
    PeakLoops peak;
    /// The places in memory that a band's strips are read from at once: 1, 2 or 4. Zen 3 reads a third faster from
    /// four than from one, Ice Lake a seventh faster, and Zen 4 up to a fifth slower.
    int streams = kBandStrips;
    /// If set, a faster `product` that rounds the activations of BF16 weights to BF16.
    ProductKernels (*rounding_product)(TensorType weights) = nullptr;
};

Kernels portable_kernels();
Kernels avx2_kernels();
Kernels avx_vnni_kernels();
Kernels avx512f_kernels();
Kernels avx512_kernels();
Kernels avx512_bf16_kernels();
Kernels neon_kernels();
Kernels i8mm_kernels();

/// Those that this processor runs, fastest first.
std::vector<Kernels> runnable_kernels();

/// The kernels called `name`, or for an empty name the fastest that this processor runs.
Kernels select_kernels(const std::string& name);

/// The names that this processor runs, fastest first.
std::vector<std::string> available_kernels();

}  // namespace quern::cpu
