#pragma once

#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "base/half.h"
#include "checkpoint/tensor.h"
#include "quant/decode.h"
#include "quant/formats.h"

namespace quern::test {

inline Tensor tensor_of(TensorType type, Shape shape, std::vector<std::byte> bytes) {
    Tensor tensor;
    tensor.type = type;
    tensor.shape = std::move(shape);
    tensor.memory = std::make_shared<const std::vector<std::byte>>(std::move(bytes));
    tensor.bytes = *tensor.memory;
    return tensor;
}

inline std::vector<TensorType> every_type() {
    std::vector<TensorType> types;
    format::for_each([&]<class Format>(Format) { types.push_back(Format::kType); });
    return types;
}

inline std::vector<float> random_values(size_t count, std::minstd_rand& random, float spread = 1, float centre = 0) {
    std::vector<float> values(count);
    for (float& value : values) value = centre + spread * (static_cast<float>(random() % 65536) / 32768 - 1);
    return values;
}

/// Overwrites a row's steps, each with about the next value of `step`. Any other byte may be anything.
template <class Format>
void write_steps(std::span<std::byte> row, auto step) {
    using enum TensorType;
    constexpr format::Layout kLayout = Format::kLayout;
    const auto put = [&](size_t at, auto value) { std::memcpy(&row[at], &value, sizeof value); };
    // The bits of a positive float, from the top of its exponent on, are the small floats' too.
    const auto top_bits = [&](float factor, int dropped) {
        return static_cast<uint8_t>(std::bit_cast<uint32_t>(std::abs(step()) * factor) >> dropped);
    };
    if (kLayout.header_bytes > 0) return kLayout.header_bytes == 2 ? put(0, float_to_half(step())) : put(0, step());
    for (size_t block = 0; block < row.size(); block += kLayout.bytes()) {
        if constexpr (!format::Quantized<Format>) {
            put(block, step());
            for (std::byte& weight : row.subspan(block + 4, kLayout.weights)) {
                if ((weight & std::byte{0x7F}) == std::byte{0x7F}) weight ^= std::byte{1};  // which was NaN
            }
        } else if (Format::kType == MXFP4 || Format::kType == MXFP4_OLLAMA) {
            put(block, top_bits(1, 23));
        } else if (Format::kType == NVFP4) {
            for (size_t group = 0; group < 4; ++group) put(block + group, top_bits(0x1p-120F, 20));
        } else if (Format::kType == IQ1_M) {
            const uint16_t half = float_to_half(step());
            for (size_t i = 0; i < 4; ++i) {
                std::byte& shared = row[block + 49 + 2 * i];
                shared = (shared & std::byte{0x0F}) | static_cast<std::byte>(half >> (4 * i) << 4);
            }
        } else {
            const size_t at = block + (kLayout.halves() > 0 ? kLayout.half_offset(0) : 0);
            put(at, float_to_half(step()));
            if (Format::kCoding.has_mins) put(at + 2, float_to_half(step() * (1 << Format::kCoding.bits) / 2));
        }
    }
}

/// Fills rows of `columns` with random blocks, whose weights have a root mean square of about `size`.
template <class Format>
void write_blocks(std::span<std::byte> bytes, int64_t columns, float size, std::minstd_rand& random) {
    for (std::byte& byte : bytes) byte = static_cast<std::byte>(random() >> 8);
    const size_t row = row_bytes(Format::kType, columns);
    // The first row shows how large a step of 1 makes the weights.
    write_steps<Format>(bytes.first(row), [] { return 1.0F; });
    std::vector<float> values(columns);
    decode(Format::kType, bytes.data(), values);
    const float step =
        size / std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 1.0F) / columns);
    for (size_t at = 0; at < bytes.size(); at += row) {
        write_steps<Format>(bytes.subspan(at, row), [&] {
            return (random() % 2 == 0 ? step : -step) * (0.5F + static_cast<float>(random() % 1024) / 1024);
        });
    }
}

/// A matrix that roughly keeps its input's size. Quantized blocks are random bytes, so no encoder is involved.
inline Tensor random_matrix(TensorType type, int64_t rows, int64_t columns, std::minstd_rand& random) {
    const float size = 1 / std::sqrt(static_cast<float>(columns));
    std::vector<std::byte> bytes(rows * row_bytes(type, columns));
    format::with(type, [&]<class Format>(Format) {
        if constexpr (Format::kLayout.weights > 1) {
            write_blocks<Format>(bytes, columns, size, random);
        } else {
            constexpr size_t kBytes = Format::kLayout.bytes();
            for (size_t at = 0; const float value : random_values(rows * columns, random, 1.5F * size)) {
                auto bits = std::bit_cast<uint32_t>(value);
                if (kBytes == 2) bits = type == TensorType::F16 ? float_to_half(value) : bits >> 16;
                std::memcpy(&bytes[at], &bits, kBytes);
                at += kBytes;
            }
        }
    });
    return tensor_of(type, {rows, columns}, std::move(bytes));
}

}  // namespace quern::test
