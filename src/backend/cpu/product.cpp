#include "backend/cpu/product.h"

#include <algorithm>
#include <cstring>

namespace quern::cpu {

int block_length(int tokens, size_t bytes_per_token) {
    // A block should stay in L2 while the weights stream past it, yet be long enough to repay their unpacking.
    constexpr size_t kBlockBytes = size_t{256} << 10;
    constexpr int kShortestBlock = 60;
    constexpr int kWholeTiles = 12;  // a multiple of every kernel's tile
    const auto fitting = static_cast<int>(kBlockBytes / bytes_per_token);
    const int longest = std::clamp(fitting / kWholeTiles * kWholeTiles, kShortestBlock, kLongestBlock);
    return round_up(divide_up(tokens, divide_up(tokens, longest)), kWholeTiles);
}

int multiply_block(const PackedMatrix& matrix, int first_row, const Activations& x, Block block, float* scratch,
                   View result) {
    const int rows = std::min(kTaskColumns, matrix.rows - first_row);
    for (int row = 0; row < rows; row += kStripRows) {
        x.kernel.multiply({.strip = matrix.strip((first_row + row) / kStripRows),
                           .columns = x.columns,
                           .activations = x.data + block.first * x.kernel.panel_bytes,
                           .panel_stride = x.tokens * x.kernel.panel_bytes,
                           .tokens = block.count,
                           .sums = scratch});
        for (int token = 0; token < block.count; ++token) {
            const float* sums = scratch + token * kStripRows;
            // The constant length lets the usual case compile to plain moves.
            rows - row >= kStripRows ? std::memcpy(result.row(token) + row, sums, sizeof(float) * kStripRows)
                                     : std::memcpy(result.row(token) + row, sums, sizeof(float) * (rows - row));
        }
    }
    return rows;
}

}  // namespace quern::cpu
