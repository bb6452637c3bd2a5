#pragma once

#include <bit>
#include <cmath>
#include <cstring>
#include <random>

#include "base/half.h"
#include "checkpoint/tensor.h"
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

/// Writes a block's F16 steps, sized so that its weights are within about `spread` of zero.
template <class Format>
void write_steps(std::byte* block, float spread) {
    constexpr format::Coding kCoding = Format::kCoding;
    const float step = spread / (1 << (kCoding.bits - 1)) / (kCoding.has_scales() ? 64 : 1);
    const uint16_t halves[] = {float_to_half(step), float_to_half(spread / 64)};
    if (kCoding.has_mins) {
        std::memcpy(block, halves, sizeof halves);
    } else {
        std::memcpy(block + Format::kLayout.half_offset(0), halves, sizeof halves[0]);
    }
}

/// A matrix that roughly keeps its input's size. Quantized blocks are random bytes, so no encoder is involved.
inline Tensor random_matrix(TensorType type, int64_t rows, int64_t columns, std::minstd_rand& random) {
    const float spread = 1.5F / std::sqrt(static_cast<float>(columns));
    std::vector<std::byte> bytes(rows * row_bytes(type, columns));
    for (std::byte& byte : bytes) byte = static_cast<std::byte>(random() >> 8);
    format::with(type, [&]<class Format>(Format) {
        constexpr size_t kBytes = Format::kLayout.bytes();
        for (size_t at = 0; const float value : random_values(bytes.size() / kBytes, random, spread)) {
            if constexpr (format::Quantized<Format>) {
                write_steps<Format>(&bytes[at], std::copysign(spread, value) + value / 2);
            } else {
                auto bits = std::bit_cast<uint32_t>(value);
                if (kBytes == 2) bits = type == TensorType::F16 ? float_to_half(value) : bits >> 16;
                std::memcpy(&bytes[at], &bits, kBytes);
            }
            at += kBytes;
        }
    });
    return tensor_of(type, {rows, columns}, std::move(bytes));
}

}  // namespace quern::test
