// What kernels work on. Every pointer is into a device's memory. These headers are shared by host and device code.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/view.h"
#include "graph/function.h"
#include "quant/tensor_type.h"

namespace quern::cuda {

constexpr int kWarp = 32;
/// Weights and activations are taken in runs of this many columns. Zeros fill a row's last run.
constexpr int kRun = 32;
constexpr int kStripRows = 16;
constexpr int kPage = 64;  ///< Positions.

/// A matrix of plain floats is stored by rows, which cuBLAS can read too. Any other is stored as the CPU's strips
/// (cpu/packed_matrix.h), in which neighbouring threads find their rows' words side by side.
struct DeviceMatrix {
    const std::byte* data = nullptr;
    const uint32_t* codebook = nullptr;
    size_t pitch = 0;  ///< From one row, or strip, to the next.
    TensorType type = TensorType::F32;
    int rows = 0;
    int runs = 0;
};

constexpr bool is_plain(TensorType type) {
    return type == TensorType::F32 || type == TensorType::F16 || type == TensorType::BF16;
}

/// An adapter's addition to an expert's product, as in op::Experts.
struct Update {
    int adapter = 0;
    float scale = 0;
    int rank = 0;
    const float* down = nullptr;
    const float* up = nullptr;
};

struct ExpertMatrix {
    DeviceMatrix matrix;
    const float* bias = nullptr;
    const Update* updates = nullptr;
    int update_count = 0;
};

/// A row of a mixture's input makes `chosen` visits, each to one expert, or to none if that is -1. The products of
/// experts have a row for each visit.
struct Visits {
    const int* experts = nullptr;
    int per_input_row = 1;  ///< 1 where the input too has a row for each visit.
};

/// A run of activations as signed bytes.
struct alignas(16) RunCodes {
    std::array<uint32_t, kRun / 4> words;
};
struct alignas(8) RunScale {
    float step;
    std::array<int16_t, 2> sums;  ///< Of each half's codes.
};

/// The forms that a product's input can take. Those that no matrix wants are null.
struct Activations {
    ConstView floats;
    RowsView<RunCodes> codes;
    RowsView<RunScale> scales;
    /// Each row is divided by a power of two, its factor, to fit the range of F16.
    RowsView<uint16_t> halves;
    View factors;
    RowsView<uint16_t> bfloats;
};

/// One number for each row of the step.
struct Field {
    const int* data = nullptr;
    int stride = 0;

    constexpr int operator[](int row) const { return data[static_cast<size_t>(row) * stride]; }
    constexpr Field operator+(int fields) const { return {data + fields, stride}; }
};

/// Elementwise steps, as in graph/ops.h.
struct Chain {
    static constexpr int kMostLinks = 6;

    struct Link {
        Function function = Function::Add;
        bool is_per_row = false;  ///< The operand has one column, which serves for all.
        ConstView operand{};      ///< If the function takes one and this is null, it is the partner's result.
    };
    int count = 0;
    std::array<Link, kMostLinks> links{};
};

/// A cache's keys, or its values. In a page, each head has the chunks of its 64 positions, and then, if it is
/// quantized, F16 scales as [run][position]. A chunk is 8 features of one position.
struct CachePlane {
    static constexpr int kChunk = 8;

    static constexpr int chunk_bytes(TensorType type) {
        if (type == TensorType::F32) return 32;
        if (type == TensorType::F16) return 16;
        return type == TensorType::Q8_0 ? 8 : 4;
    }

    std::byte* data = nullptr;  ///< The first head in page 0.
    size_t page_bytes = 0;
    size_t head_bytes = 0;
    TensorType type = TensorType::F16;
    int chunks = 0;  ///< In a head. Zeros fill the last.
    /// Keys are [chunk][position], since a thread scores a position. Values are [position][chunk].
    bool by_position = false;
};

/// What a row attends to is laid end to end, as pages of which some are not full.
struct SeenPage {
    int page;
    int filled;
};

/// Adjacent rows whose positions count from the same SeenPage.
struct RowRange {
    int first;
    int count;
};

/// A sequence's rows in the step, and its slots.
struct SequenceRows {
    RowRange rows;
    int read;  ///< Negative for zeros.
    int write;
};

}  // namespace quern::cuda
