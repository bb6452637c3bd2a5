#include "backend/cpu/product.h"

#include <algorithm>
#include <cstring>

namespace quern::cpu {

int block_length(int tokens, size_t bytes_per_token) {
    // A block should stay in L2 while the weights stream past it, yet be long enough to repay their unpacking.
    constexpr size_t kBlockBytes = size_t{256} << 10;
    constexpr int kShortestBlock = 60;
    constexpr int kWholeTiles = 12;  // a multiple of every tile that a long block meets
    const auto fitting = static_cast<int>(kBlockBytes / bytes_per_token);
    const int longest = std::clamp(fitting / kWholeTiles * kWholeTiles, kShortestBlock, kLongestBlock);
    return round_up(divide_up(tokens, divide_up(tokens, longest)), kWholeTiles);
}

ProductTasks::ProductTasks(int blocks, int bands, int workers) : blocks_(blocks), bands_{bands, workers} {
    // A large team needs finer tasks than whole bands, or some of it would stand idle.
    while (slices_ < kBandStrips && count() < kTasksPerWorker * workers) slices_ *= 2;
}

ProductTask ProductTasks::at(int index) const {
    const int whole = index / slices_;
    const int owner = bands_.owner(whole / blocks_);
    const int first = bands_.start(owner);
    const int own_bands = bands_.start(owner + 1) - first;
    const int own_index = whole - first * blocks_;
    const int rows = kBandRows / slices_;
    return {own_index / own_bands, first + own_index % own_bands, {index % slices_ * rows, rows}};
}

namespace {

void multiply_strips(std::span<const std::byte* const> strips, const Activations& x, Range block, float* sums) {
    x.kernel.multiply({.strips = strips,
                       .columns = x.columns,
                       .activations = x.data + block.first * x.kernel.panel_bytes,
                       .panel_stride = x.tokens * x.kernel.panel_bytes,
                       .tokens = block.count,
                       .sums = sums});
}

void multiply_chosen_rows(const PackedMatrix& matrix, Range rows, const Activations& x, Range block, float* scratch,
                          View result, ConstView wanted) {
    std::array<bool, kBandRows> is_chosen{};
    for (int token = 0; token < block.count; ++token) {
        for (int row = 0; row < rows.count; ++row)
            is_chosen[row] |= wanted.data == nullptr || wanted.row(token)[row] != 0;
    }
    std::array<int, kBandRows> chosen{};
    int count = 0;
    for (int row = 0; row < rows.count; ++row) {
        chosen[count] = rows.first + row;
        count += is_chosen[row] ? 1 : 0;
    }
    auto* strip = reinterpret_cast<std::byte*>(scratch + kBlockFloats);
    for (int done = 0; done < count; done += kStripRows) {
        const std::span<const int> some(&chosen[done], std::min(kStripRows, count - done));
        matrix.gather_strip(some, strip);
        multiply_strips({&strip, 1}, x, block, scratch);
        for (int token = 0; token < block.count; ++token) {
            for (size_t lane = 0; lane < some.size(); ++lane)
                result.row(token)[some[lane] - rows.first] = scratch[token * kStripRows + lane];
        }
    }
}

void multiply_all_rows(const PackedMatrix& matrix, Range rows, const Activations& x, Range block, float* scratch,
                       View result) {
    // A long block takes long enough over each strip for memory to keep up, and the sums of several would crowd L1.
    constexpr int kLongBlock = 32;
    const int for_long_block = x.kernel.pairs_strips ? kBandRows : kStripRows;
    const int together = block.count < kLongBlock ? matrix.streams * kStripRows : for_long_block;
    for (int done = 0; done < rows.count; done += together) {
        const int count = std::min(together, rows.count - done);
        multiply_strips(
            std::span(matrix.strips).subspan((rows.first + done) / kStripRows, divide_up(count, kStripRows)), x, block,
            scratch);
        const float* sums = scratch;
        for (int row = 0; row < count; row += kStripRows) {
            for (int token = 0; token < block.count; ++token, sums += kStripRows) {
                float* to = result.row(token) + done + row;
                // The constant length lets the usual case compile to plain moves.
                count - row >= kStripRows ? std::memcpy(to, sums, sizeof(float) * kStripRows)
                                          : std::memcpy(to, sums, sizeof(float) * (count - row));
            }
        }
    }
}

}  // namespace

void multiply_block(const PackedMatrix& matrix, Range rows, const Activations& x, Range block, float* scratch,
                    View result, ConstView wanted) {
    if (matrix.keeps_rows) {
        multiply_chosen_rows(matrix, rows, x, block, scratch, result, wanted);
    } else {
        multiply_all_rows(matrix, rows, x, block, scratch, result);
    }
    for (int token = 0; wanted.data != nullptr && token < block.count; ++token) {
        for (int row = 0; row < rows.count; ++row)
            result.row(token)[row] = wanted.row(token)[row] != 0 ? result.row(token)[row] : 0;
    }
}

}  // namespace quern::cpu
