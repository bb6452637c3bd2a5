// What the matrix products' inner loops take and give. They are slow to compile, so this includes nothing of the graph.
//
// Exactness rests on one layout. A matrix is cut into strips of 16 rows, and each field of a block is stored for all 16
// rows together, so a vector lane is one output. An output is then summed along its row, in an order that depends on
// neither the other tokens nor the thread.
#pragma once

#include <cstddef>
#include <span>

#include "quant/tensor_type.h"

namespace quern::cpu {

constexpr int kStripRows = 16;
/// A strip is multiplied in panels of this many columns, each small enough to stay in L1 while tokens pass over it.
constexpr int kPanelColumns = 256;

/// A task multiplies a band of strips.
constexpr int kBandStrips = 4;
constexpr int kBandRows = kBandStrips * kStripRows;

/// sums[strip][token][row] = strips[strip][row] . activations[token]
struct StripProduct {
    std::span<const std::byte* const> strips;  ///< At most a band's.
    int columns;
    const std::byte* activations;  ///< The first token's first panel. The next token's follows it.
    size_t panel_stride;
    int tokens;
    float* sums;
};

struct ProductKernel {
    /// Converts one token's activations to the form that `multiply` reads, in panels `panel_stride` bytes apart.
    void (*prepare)(const float* x, int columns, std::byte* activations, size_t panel_stride) = nullptr;
    size_t panel_bytes = 0;
    void (*multiply)(const StripProduct& product) = nullptr;
    bool pairs_strips = false;  ///< It is quicker on many tokens if it is given an even number of strips.
    bool is_slow = false;       ///< It spends so long on a panel of activations that the next may come from beyond L2.
};

/// The two kernels for a type of weights. They may be the same, and always give the same bits.
struct ProductKernels {
    /// From this many tokens on, it pays to spend longer on unpacking the weights.
    static constexpr int kManyTokens = 12;

    ProductKernel few;
    ProductKernel many;

    const ProductKernel& for_tokens(int tokens) const { return tokens < kManyTokens ? few : many; }
    bool prepares_as(const ProductKernels& other) const {
        return few.prepare == other.few.prepare && many.prepare == other.many.prepare;
    }
};

// One for each instruction set.
ProductKernels portable_product(TensorType weights);
ProductKernels avx2_product(TensorType weights);
ProductKernels avx_vnni_product(TensorType weights);
ProductKernels avx512f_product(TensorType weights);  ///< Quantized weights get AVX2's kernels.
ProductKernels avx512_product(TensorType weights);
ProductKernels neon_product(TensorType weights);
ProductKernels i8mm_product(TensorType weights);

}  // namespace quern::cpu
