// The piece of a matrix product that one task computes. Linear and Experts both cut their work into these.
#pragma once

#include "backend/cpu/packed_matrix.h"

namespace quern::cpu {

/// A task multiplies this many of a matrix's rows, which are columns of the result, by one block of tokens.
constexpr int kTaskColumns = 4 * kStripRows;
constexpr int kLongestBlock = 132;
/// The scratch floats that `multiply_block` needs, and those that its result fills.
constexpr size_t kBlockScratch = size_t{kLongestBlock} * kStripRows;
constexpr size_t kBlockResult = size_t{kLongestBlock} * kTaskColumns;

/// Some tokens' activations in the form that one kernel reads, as [panel][token].
struct Activations {
    ProductKernel kernel;
    int columns = 0;
    int tokens = 0;
    std::byte* data = nullptr;

    void prepare(int token, const float* x) const {
        kernel.prepare(x, columns, data + token * kernel.panel_bytes, tokens * kernel.panel_bytes);
    }
};

inline size_t token_bytes(const ProductKernel& kernel, int columns) {
    return divide_up(columns, kPanelColumns) * kernel.panel_bytes;
}

/// Tokens [first, first + count).
struct Block {
    int first = 0;
    int count = 0;
};

/// The length of the blocks to cut some tokens into.
int block_length(int tokens, size_t bytes_per_token);

/// Multiplies by a task's rows of the matrix, from `first_row` on, and returns how many there were.
int multiply_block(const PackedMatrix& matrix, int first_row, const Activations& x, Block block, float* scratch,
                   View result);

}  // namespace quern::cpu
