// The piece of a matrix product that one task computes. Linear and Experts both cut their work into these.
#pragma once

#include <algorithm>

#include "backend/cpu/packed_matrix.h"
#include "backend/cpu/thread_team.h"

namespace quern::cpu {

/// A task multiplies a band of a matrix, or a part of one, by a block of at most this many tokens.
constexpr int kLongestBlock = 132;
/// The floats in such a product.
constexpr size_t kBlockFloats = size_t{kLongestBlock} * kBandRows;

inline size_t token_bytes(const ProductKernel& kernel, int columns) {
    return divide_up(columns, kPanelColumns) * kernel.panel_bytes;
}

inline size_t most_token_bytes(const ProductKernels& kernels, int columns) {
    return std::max(token_bytes(kernels.few, columns), token_bytes(kernels.many, columns));
}

/// Some tokens' activations in the form that one kernel reads, as [panel][token].
struct Activations {
    ProductKernel kernel;
    int columns = 0;
    int tokens = 0;
    std::byte* data = nullptr;

    /// Those of a token's bytes that should stay in L2.
    size_t near_bytes() const { return kernel.is_slow ? kernel.panel_bytes : token_bytes(kernel, columns); }
    void prepare(int token, const float* x) const {
        kernel.prepare(x, columns, data + token * kernel.panel_bytes, tokens * kernel.panel_bytes);
    }
};

/// Tokens or rows [first, first + count).
struct Range {
    int first = 0;
    int count = 0;
};

/// The length of the blocks to cut some tokens into, when each has so many bytes that should stay in L2.
int block_length(int tokens, size_t bytes_per_token);

struct ProductTask {
    int block;
    int band;
    Range rows;  ///< Within the band.
};

/// Numbers the tasks of a product so that a worker's share of them is its own bands, for one block after another.
class ProductTasks {
public:
    ProductTasks(int blocks, int bands, int workers);

    int count() const { return blocks_ * bands_.count * slices_; }
    ProductTask at(int index) const;

private:
    int blocks_;
    Shares bands_;
    int slices_ = 1;  // of a band
};

/// The rows that a matrix has of those in a band. There may be none.
inline Range rows_of_task(const PackedMatrix& matrix, int band_row, Range rows) {
    return {band_row + rows.first, std::clamp(matrix.rows - band_row - rows.first, 0, rows.count)};
}

/// The floats of scratch memory that `multiply_block` needs.
inline size_t scratch_floats(const PackedMatrix& matrix) {
    return kBlockFloats + (matrix.keeps_rows ? round_up(matrix.strip_bytes() / sizeof(float), kStripRows) : 0);
}

/// Multiplies a block of tokens by a task's rows of the matrix. `wanted` may be null, or lie as `result` does. Where it
/// is zero the result is too, and a matrix that keeps its rows reads only those that some token wants.
void multiply_block(const PackedMatrix& matrix, Range rows, const Activations& x, Range block, float* scratch,
                    View result, ConstView wanted = {});

}  // namespace quern::cpu
