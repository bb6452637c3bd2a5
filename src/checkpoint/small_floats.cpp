#include "checkpoint/small_floats.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "base/mapping.h"
#include "base/rounding.h"
#include "checkpoint/made_rows.h"
#include "quant/decode.h"

namespace quern {

namespace {

bool holds_exponents(const Tensor& scales) { return scales.type_name == "U8" || scales.type_name == "F8_E8M0"; }

std::byte* append(std::byte* to, float value) {
    std::memcpy(to, &value, sizeof value);
    return to + sizeof value;
}

/// Releases rows that take `size` bytes of a stored tensor each.
void evict_rows(const Tensor& stored, size_t size, int64_t first, int64_t count) {
    stored.file->evict(stored.bytes.subspan(first * size, count * size));
}

[[noreturn]] void fail_mismatch(const Tensor& codes, const Tensor& scales, const std::string& origin) {
    fail("{}: tensor {}, {} [{}], cannot be the scales of {}, {} [{}]; fetch the model again, or use a GGUF of it",
         origin, quote(scales.name), quote(scales.type_name), fmt::join(scales.shape, ", "), quote(codes.name),
         quote(codes.type_name), fmt::join(codes.shape, ", "));
}

/// A stack of FP8 matrices, and a grid of scales over each.
class ScaledCodes {
public:
    ScaledCodes(Tensor codes, Tensor scales, std::span<const Tile> tiles, const std::string& origin)
        : codes_(std::move(codes)), scales_(std::move(scales)) {
        const bool has_numbers = holds_exponents(scales_) || scales_.is_runnable();
        if (!has_numbers || codes_.shape.size() < 2 || codes_.elements() == 0) fail_mismatch(codes_, scales_, origin);
        rows_ = codes_.shape.end()[-2];
        const auto stated = std::ranges::find_if(tiles, [&](Tile tile) { return scales_.shape == grid_of(tile); });
        if (stated != tiles.end()) {
            tile_ = {stated->rows, std::min(stated->columns, codes_.columns())};
        } else if (scales_.elements() == codes_.rows() / rows_) {
            tile_ = {rows_, codes_.columns()};
        } else if (scales_.shape == grid_of({1, codes_.columns()}) || scales_.shape == Shape{codes_.rows()}) {
            tile_ = {1, codes_.columns()};
        } else {
            fail_mismatch(codes_, scales_, origin);
        }
    }

    /// Whether rows are whole runs of this many weights, each with one scale.
    bool has_runs_of(int weights) const { return codes_.columns() % weights == 0 && tile_.columns % weights == 0; }

    /// Calls `visit(scale, codes)` for each run of `weights` in some rows.
    void for_each_run(int64_t first, int64_t count, int weights, auto visit) const {
        const int64_t columns = codes_.columns();
        std::vector<float> scales(divide_up(columns, tile_.columns));
        for (int64_t row = first; row < first + count; ++row) {
            read_scales(row / rows_ * divide_up(rows_, tile_.rows) + row % rows_ / tile_.rows, scales);
            for (int64_t column = 0; column < columns; column += weights)
                visit(scales[column / tile_.columns], &codes_.bytes[row * columns + column]);
        }
    }

private:
    Shape grid_of(Tile tile) const {
        Shape grid = codes_.shape;
        grid.end()[-2] = divide_up(rows_, tile.rows);
        grid.back() = divide_up(grid.back(), tile.columns);
        return grid;
    }

    void read_scales(int64_t grid_row, std::span<float> values) const {
        const size_t first = grid_row * values.size();
        if (scales_.is_runnable()) return decode(scales_.type, &scales_.bytes[row_bytes(scales_.type, first)], values);
        for (size_t i = 0; i < values.size(); ++i)
            values[i] = std::ldexp(1.0F, std::to_integer<int>(scales_.bytes[first + i]) - 127);
    }

    Tensor codes_;
    Tensor scales_;
    int64_t rows_ = 0;  // of one matrix
    Tile tile_{};
};

std::array<float, 256> every_e4m3() {
    std::array<float, 256> values{};
    std::array<std::byte, sizeof(float) + 128> block{};
    std::byte* codes = append(block.data(), 1);
    for (size_t first = 0; first < values.size(); first += 128) {
        for (size_t i = 0; i < 128; ++i) codes[i] = static_cast<std::byte>(first + i);
        decode(TensorType::F8_E4M3_128, block.data(), std::span(values).subspan(first, 128));
    }
    return values;
}

}  // namespace

Tensor from_fp8(const Tensor& codes, const Tensor& scales, std::span<const Tile> tiles, const std::string& origin) {
    const ScaledCodes source(codes, scales, tiles, origin);
    const TensorType type = source.has_runs_of(128)  ? TensorType::F8_E4M3_128
                            : source.has_runs_of(32) ? TensorType::F8_E4M3_32
                                                     : TensorType::F32;
    const int weights = block_size(type)->weights;
    const auto make = [=](int64_t first, int64_t count, std::byte* to) {
        static const std::array<float, 256> kValues = every_e4m3();
        source.for_each_run(first, count, weights, [&](float scale, const std::byte* run) {
            to = weights == 1 ? append(to, kValues[std::to_integer<size_t>(*run)] * scale)
                              : std::copy_n(run, weights, append(to, scale));
        });
    };
    const auto release = [=](int64_t first, int64_t count) { evict_rows(codes, codes.columns(), first, count); };
    Tensor tensor = made_from(codes, type, codes.shape, {make, release});
    tensor.type_name = codes.type_name;
    return tensor;
}

Tensor from_mxfp4(const Tensor& codes, const Tensor& scales, const std::string& origin) {
    constexpr int64_t kBlockBytes = 16;
    if (codes.type_name != "U8" || !holds_exponents(scales) || scales.shape.empty() || scales.elements() == 0)
        fail_mismatch(codes, scales, origin);
    const int64_t blocks = scales.columns();
    Shape apart = scales.shape;
    apart.push_back(kBlockBytes);
    Shape shape = scales.shape;
    shape.back() *= kBlockBytes;
    if (codes.shape != apart && codes.shape != shape) fail_mismatch(codes, scales, origin);
    shape.back() *= 2;

    const auto make = [=](int64_t first, int64_t count, std::byte* to) {
        constexpr std::byte kLow{0x0F};
        for (int64_t block = first * blocks; block < (first + count) * blocks; ++block) {
            const std::byte* pairs = &codes.bytes[block * kBlockBytes];
            *to++ = scales.bytes[block];
            for (int i = 0; i < kBlockBytes / 2; ++i) {
                const std::byte early = pairs[i];
                const std::byte late = pairs[i + kBlockBytes / 2];
                *to++ = (early & kLow) | late << 4;
                *to++ = early >> 4 | (late & ~kLow);
            }
        }
    };
    const auto release = [=](int64_t first, int64_t count) {
        evict_rows(codes, blocks * kBlockBytes, first, count);
        evict_rows(scales, blocks, first, count);
    };
    return made_from(codes, TensorType::MXFP4, std::move(shape), {make, release});
}

}  // namespace quern
