#include "checkpoint/ternary_weights.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <mutex>

#include "base/error.h"
#include "checkpoint/made_rows.h"

namespace quern {

namespace {

constexpr int kBlock = 64;

TensorType type_for(int64_t columns) { return columns % kBlock == 0 ? TensorType::IQ2_BN : TensorType::F32; }

/// Returns the row's end. IQ2_BN has the scale, and then blocks in which byte j holds weights j, j + 16, j + 32 and
/// j + 48, each plus 1.
std::byte* write_row(std::span<float> signs, float scale, std::byte* to) {
    if (type_for(std::ssize(signs)) == TensorType::F32) {
        for (float& sign : signs) sign *= scale;
        return std::ranges::copy(std::as_bytes(signs), to).out;
    }
    std::memcpy(to, &scale, sizeof scale);
    to += sizeof scale;
    for (size_t block = 0; block < signs.size(); block += kBlock) {
        for (int j = 0; j < kBlock / 4; ++j) {
            unsigned byte = 0;
            for (int pair = 0; pair < 4; ++pair)
                byte |= static_cast<unsigned>(signs[block + j + pair * kBlock / 4] + 1) << 2 * pair;
            *to++ = static_cast<std::byte>(byte);
        }
    }
    return to;
}

float mean_magnitude(const Tensor& matrix) {
    std::vector<float> values(matrix.columns());
    double total = 0;
    for (int64_t row = 0; row < matrix.rows(); ++row) {
        matrix.decode_row(row, values);
        for (const float value : values) total += std::abs(value);
    }
    constexpr double kLeast = 1e-5;
    return static_cast<float>(std::max(total / static_cast<double>(matrix.elements()), kLeast));
}

}  // namespace

Tensor ternarized(const Tensor& matrix) {
    struct Scale {
        std::once_flag is_known;
        float value = 0;
    };
    const auto make = [=, scale = std::make_shared<Scale>()](int64_t first, int64_t count, std::byte* to) {
        std::call_once(scale->is_known, [&] { scale->value = mean_magnitude(matrix); });
        std::vector<float> signs(matrix.columns());
        for (int64_t row = first; row < first + count; ++row) {
            matrix.decode_row(row, signs);
            for (float& value : signs) value = std::abs(value) / scale->value > 0.5F ? std::copysign(1.0F, value) : 0;
            to = write_row(signs, scale->value, to);
        }
    };
    return made_row_by_row(matrix, type_for(matrix.columns()), make);
}

Tensor from_packed_ternary(const Tensor& codes, float scale, const std::string& origin) {
    if (codes.shape.size() != 2 || std::ssize(codes.bytes) != codes.elements())
        fail("{}: tensor {} should be a matrix of bytes; fetch the model again", origin, quote(codes.name));
    const int64_t quarter = codes.shape[0];
    const int64_t columns = codes.shape[1];
    const auto make = [=](int64_t first, int64_t count, std::byte* to) {
        std::vector<float> signs(columns);
        for (int64_t row = first; row < first + count; ++row) {
            const std::byte* bytes = &codes.bytes[row % quarter * columns];
            for (int64_t i = 0; i < columns; ++i)
                signs[i] = static_cast<float>((std::to_integer<int>(bytes[i]) >> 2 * (row / quarter) & 3) - 1);
            to = write_row(signs, scale, to);
        }
    };
    return made_from(codes, type_for(columns), {4 * quarter, columns}, {make, [](int64_t, int64_t) {}});
}

}  // namespace quern
