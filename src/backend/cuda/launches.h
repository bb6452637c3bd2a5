// Each of these is the whole argument of one kernel, which has its own file in device/.
#pragma once

#include <variant>

#include "backend/cuda/row_ops.h"

namespace quern::cuda {

/// Up to this many rows, a step's time goes into reading the weights, and tensor cores would not help.
constexpr int kFewRows = 16;
/// The same for weights that cuBLAS can read as they are.
constexpr int kFewPlainRows = 4;

struct RowProgram {
    static constexpr int kMostOps = 10;

    int rows = 0;
    int widest = 0;
    int count = 0;
    std::array<RowOp, kMostOps> ops{};
};

/// Unpacks weights in registers, and multiplies them at once: by `codes` if they are quantized, or else by `floats`.
struct DirectProduct {
    static constexpr int kMostParts = 4;

    struct Part {
        DeviceMatrix matrix;
        const ExpertMatrix* by_expert = nullptr;  ///< If set, `matrix` gives only the shape.
        const float* bias = nullptr;
        View y;
    };
    int rows = 0;
    Activations x;
    Visits visits{};
    int count = 0;
    std::array<Part, kMostParts> parts{};
    bool has_partner = false;  ///< Then the second of two parts is only an operand of the chain.
    Chain chain{};
};

/// One expert's visits, or some of them.
struct VisitTile {
    int expert;
    RowRange visits;  ///< In the sorted order.
};

/// Unpacks weights into shared memory, and multiplies them by `halves` on tensor cores.
struct TiledProduct {
    static constexpr int kTileRows = 64;

    int rows = 0;
    Activations x;
    DirectProduct::Part part;  ///< With no bias.
    // For experts.
    Visits visits{};
    const int* order = nullptr;
    const VisitTile* tiles = nullptr;
    int tile_count = 0;
};

/// Sorts visits by expert, into tiles. Those that are left over are empty.
struct GroupVisits {
    static constexpr int kMostExperts = 4096;

    const int* experts = nullptr;
    int visit_count = 0;
    int expert_count = 0;
    int* order = nullptr;
    VisitTile* tiles = nullptr;
    int tile_count = 0;
};

/// Some rows of a matrix, as F16, for cuBLAS.
struct UnpackPanel {
    DeviceMatrix matrix;
    RowRange rows;
    uint16_t* panel = nullptr;
};

/// y = x weights^T in cuBLAS, where x and the weights have one plain type. All three are stored by rows.
struct CublasProduct {
    TensorType type = TensorType::F16;
    int rows = 0;
    int inputs = 0;
    int outputs = 0;
    const void* x = nullptr;
    size_t x_stride = 0;
    const void* weights = nullptr;
    View y;
};

struct Attention {
    int rows = 0;
    ConstView queries;
    View results;
    int heads = 0;  ///< In the cache.
    int group = 0;  ///< Query heads for each of those.
    int head_size = 0;
    float scale = 1;
    float cap = 0;
    CachePlane keys;
    CachePlane values;
    /// A row sees the positions from `begin` to `end`, of which p lies in pages[first_page + p / 64].
    const SeenPage* pages = nullptr;
    Field first_page;
    Field begin;
    Field end;
    // As in op::Attend.
    const float* slopes = nullptr;
    const float* sinks = nullptr;
    const float* by_distance = nullptr;
    int reach = 0;
    Field position{};  ///< A row's own, if its scores depend on that.
    /// If set, the result of an op::Select of `most_read`, which only SpanAttention heeds.
    ConstView listed{};
    int most_read = 0;
};

/// op::Select. A block takes every `blocks`-th row.
struct Selection {
    static constexpr int kMostBlocks = 128;

    Attention of;  ///< Its results are `most_read` positions.
    ConstView weights;
    int blocks = 0;
    RowsView<uint32_t> scores;  ///< Room for each block's.
};

/// In F32. A block takes a few query heads of one row, and a share of the spans that the row sees.
struct SpanAttention {
    static constexpr int kLargestHead = 1024;
    static constexpr int kQueries = 4;
    static constexpr int kMostShares = kWarp;

    Attention of;
    int shares = 1;
    float* partials = nullptr;  ///< [task, share, query, head size + 2]
    int* arrivals = nullptr;    ///< By task. They are zero before and after.
};

/// In F16, on tensor cores. A block takes one query head of a tile of rows.
struct TiledAttention {
    static constexpr int kLargestHead = 256;
    static constexpr int kTileRows = 64;

    Attention of;
    const RowRange* tiles = nullptr;
    int tile_count = 0;
};

struct Slots {
    View pages;  ///< A slot is a row.
    const SequenceRows* sequences = nullptr;
    int sequence_count = 0;
    Field kept;  ///< As `kept_slot` in a Row.
};

struct Previous {
    int rows = 0;
    ConstView x;
    View y;
    int width = 0;
    Slots slots;
    Field sequence;
};

struct Convolution {
    ConstView x;
    View y;
    int width = 0;
    int earlier = 0;  ///< Tokens in a slot.
    const float* taps = nullptr;
    Slots slots;
};

/// op::Scan.
struct StateScan {
    ConstView x;
    ConstView step;
    ConstView write;
    ConstView read;
    View y;
    int width = 0;
    int states = 0;
    const float* rates = nullptr;
    Slots slots;
};

struct Recurrence {
    static constexpr int kLargestHead = 256;

    int heads = 0;
    int size = 0;
    bool reads_before_update = false;
    ConstView query;
    ConstView decay;
    ConstView key;
    ConstView value;
    ConstView probe;  ///< These two may be null.
    ConstView erase;
    View y;
    Slots slots;  ///< Each is [head, value, key].
};

using Launch = std::variant<RowProgram, DirectProduct, TiledProduct, GroupVisits, UnpackPanel, CublasProduct,
                            SpanAttention, TiledAttention, Selection, Previous, Convolution, StateScan, Recurrence>;

}  // namespace quern::cuda
