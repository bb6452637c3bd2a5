// Reading a DeviceMatrix. What its bits mean is in quant/formats, which the host uses too.
#pragma once

#include "backend/cuda/device/threads.cuh"
#include "quant/formats.h"
#include "quant/unpack.h"

namespace quern::cuda {

/// Each of `threads` threads asks for its share of the lines.
__device__ inline void prefetch_together(const std::byte* first, int bytes, int rank, int threads) {
    constexpr int kLine = 128;
#pragma unroll 1
    for (int at = rank * kLine; at < bytes; at += threads * kLine) prefetch(first + at);
}

constexpr uint32_t table_word(const format::ByteTable& table, int i) {
    return table[4 * i] | table[4 * i + 1] << 8 | table[4 * i + 2] << 16 | uint32_t{table[4 * i + 3]} << 24;
}

/// The low nibbles of a word's bytes, side by side, which is how `__byte_perm` takes its choices.
constexpr uint32_t packed_nibbles(uint32_t bytes) {
    const uint32_t pairs = bytes | bytes >> 4;
    return (pairs & 0xFFU) | (pairs >> 8 & 0xFF00U);
}

/// The `Block` of quant/formats/format.h for one row of a strip.
template <format::Layout kLayout>
struct StripBlock : format::ByteOps {
    const std::byte* bytes;
    const std::byte* strip;  ///< Which starts with its rows' headers.
    int row;

    /// The block that has the run, counting from this one's first.
    __device__ StripBlock moved_to(unsigned run) const {
        constexpr unsigned kRuns = kLayout.weights / kRun;
        constexpr unsigned kBytes = kStripRows * kLayout.bytes();
        return {{}, bytes + run / kRuns * kBytes, strip, row};
    }

    __device__ uint32_t word(int i) const { return field<uint32_t>(2 * kLayout.halves() + 4 * i); }
    __device__ uint32_t half_bits(int i) const { return field<uint16_t>(2 * i); }
    __device__ float half(int i) const { return from_half(half_bits(i)); }
    __device__ uint32_t byte(int i) const { return field<uint8_t>(2 * kLayout.halves() + 4 * kLayout.words + i); }
    __device__ auto header() const { return StripBlock<kLayout.header()>{{}, strip, strip, row}; }
    __device__ static float as_float(uint32_t word) { return __uint_as_float(word); }
    __device__ static float low_half(uint32_t word) { return from_half(word); }
    __device__ static float high_half(uint32_t word) { return from_half(word >> 16); }
    __device__ static uint32_t pick_bytes(uint32_t word, uint32_t order) {
        return __byte_perm(word, 0, packed_nibbles(order));
    }

    template <const format::ByteTable& kTable>
    __device__ static uint32_t lookup(uint32_t indices) {
        constexpr uint32_t kWords[] = {table_word(kTable, 0), table_word(kTable, 1), table_word(kTable, 2),
                                       table_word(kTable, 3)};
        const uint32_t choices = packed_nibbles(indices & format::each_byte(7));
        const uint32_t is_high = format::byte_bits(indices, 3, 1) * 0xFF;
        const uint32_t is_zero = format::byte_bits(indices, 7, 1) * 0xFF;
        return ((__byte_perm(kWords[0], kWords[1], choices) & ~is_high) |
                (__byte_perm(kWords[2], kWords[3], choices) & is_high)) &
               ~is_zero;
    }

    template <class T>
    __device__ T field(int offset) const {
        return load_global<T>(bytes + offset * kStripRows + row * sizeof(T));
    }
};

/// One row of a matrix.
struct WeightRow {
    const std::byte* start;  ///< Of the row, or of its strip.
    const uint32_t* codebook;
    int in_strip;
    int runs;

    template <class Format>
    __device__ StripBlock<Format::kLayout> block_of(unsigned run) const {
        constexpr int kHeaderBytes = Format::kLayout.header_bytes;
        return StripBlock<Format::kLayout>{{}, start + kHeaderBytes * kStripRows, start, in_strip}.moved_to(run);
    }
};

/// Past the last row, it gives the last.
__device__ inline WeightRow row_of(const DeviceMatrix& matrix, int row) {
    row = smaller(row, matrix.rows - 1);
    return {matrix.data + (is_plain(matrix.type) ? row : row / kStripRows) * matrix.pitch, matrix.codebook,
            row % kStripRows, matrix.runs};
}

/// Where a run starts in its block.
template <class Format>
constexpr int first_weight(unsigned run) {
    constexpr unsigned kRuns = Format::kLayout.weights / kRun;
    return static_cast<int>(run % kRuns * kRun);
}

/// A run of quantized weights, as a product uses them.
template <format::Quantized Format>
struct CodedRun {
    static constexpr int kGroups = Format::kCoding.group < kRun ? 2 : 1;
    static constexpr int kGroupWords = kRun / 4 / kGroups;
    static constexpr int kZero = Format::kCoding.zero;

    /// `run` counts from the start of `from`, and may lie in a later block.
    __device__ CodedRun(StripBlock<Format::kLayout> from, unsigned run, const uint32_t* codebook) {
        constexpr int kGroupSize = Format::kCoding.group;
        const auto block = from.moved_to(run);
        const int first = first_weight<Format>(run);
#pragma unroll
        for (int word = 0; word < kRun / 4; ++word) codes[word] = codes_of<Format>(block, first / 4 + word, codebook);
#pragma unroll
        for (int group = 0; group < kGroups; ++group) {
            scales[group] = scale_of<Format>(block, first / kGroupSize + group);
            if constexpr (requires { Format::kGain; }) scales[group].step *= Format::kGain;
        }
    }

    uint32_t codes[kRun / 4];
    GroupScale scales[kGroups];
};

constexpr int kChunk = CachePlane::kChunk;

/// Eight floats, as they are stored. Loading and widening are apart, so that many loads can be under way at once.
template <TensorType kType>
struct FloatChunk {
    static constexpr int kVectors = kType == TensorType::F32 ? 2 : 1;

    FloatChunk() = default;
    __device__ FloatChunk(const std::byte* chunks, int index) {
#pragma unroll
        for (int i = 0; i < kVectors; ++i)
            vectors[i] = load_global<uint4>(chunks + sizeof(uint4) * (kVectors * index + i));
    }

    __device__ float operator[](int i) const {
        const int at = i * kVectors / 2;
        const uint4& vector = vectors[at / 4];
        const uint32_t word = at % 4 < 2 ? (at % 2 == 0 ? vector.x : vector.y) : (at % 2 == 0 ? vector.z : vector.w);
        if constexpr (kType == TensorType::F32) return __uint_as_float(word);
        if constexpr (kType == TensorType::F16) return from_half(i % 2 == 0 ? word : word >> 16);
        return __uint_as_float(i % 2 == 0 ? word << 16 : word & 0xFFFF0000U);
    }

    uint4 vectors[kVectors];
};

/// A run's weights, as a product uses them.
template <class Format>
__device__ void unpack_run(const WeightRow& row, unsigned run, float (&weights)[kRun]) {
    if constexpr (format::Quantized<Format>) {
        using Run = CodedRun<Format>;
        const Run coded(row.block_of<Format>(0), run, row.codebook);
#pragma unroll
        for (int i = 0; i < kRun; ++i) {
            // A byte at the bottom of 2^23's bits is that much more than 2^23, which costs less than a conversion.
            const float raised = __uint_as_float(__byte_perm(coded.codes[i / 4], 0x4B000000, 0x7440 + i % 4));
            const GroupScale scale = coded.scales[i / 4 / Run::kGroupWords];
            weights[i] = scale.step * (raised - (0x1p23F + Run::kZero)) - scale.min;
        }
    } else if constexpr (is_plain(Format::kType)) {
#pragma unroll
        for (int first = 0; first < kRun; first += kChunk) {
            const FloatChunk<Format::kType> chunk(row.start, static_cast<int>(run * kRun + first) / kChunk);
#pragma unroll
            for (int i = 0; i < kChunk; ++i) weights[first + i] = chunk[i];
        }
    } else {
#pragma unroll
        for (int i = 0; i < kRun; ++i)
            weights[i] = Format::value(row.block_of<Format>(run), first_weight<Format>(run) + i);
    }
}

}  // namespace quern::cuda
