// The ops that treat each row alone. Adjacent ones are a single launch, in which a block takes a row through them all.
// So whatever one of them writes for a row must lie where no other row is read or written.
#pragma once

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "backend/cuda/operands.h"

namespace quern::cuda {

namespace row {

/// Run j of `size` features goes to column j * step.
struct Copy {
    ConstView x;
    View y;
    int width = 0;
    int size = 0;
    int step = 0;
    Field source{};  ///< If set, the row of `x` to take. A negative one leaves `y` as it is.
};

/// Run j of `size` features comes from column starts[j], or else j * step.
struct Pick {
    ConstView x;
    View y;
    int width = 0;
    int size = 0;
    const float* starts = nullptr;
    int step = 0;
    bool repeats = false;
};

/// Writes zeros after the row, up to a whole run.
struct Pad {
    ConstView x;
    View y;
    int width = 0;
};

struct Fill {
    View y;
    int width = 0;
    Field value;  ///< A float's bits.
    float scale = 1;
};

struct Lookup {
    DeviceMatrix table;
    Field index;
    View y;
    int width = 0;
};

struct Norm {
    ConstView x;
    View y;
    int width = 0;
    int size = 0;
    bool centres = false;
    float epsilon = 0;
    const float* gain = nullptr;
    const float* bias = nullptr;
};

struct Elementwise {
    ConstView x;
    View y;  ///< It may be `x`.
    int width = 0;
    Chain chain;
};

struct Sum {
    ConstView x;
    View y;
    int width = 0;
    int size = 0;
};

struct Mix {
    ConstView matrix;
    ConstView vectors;
    View y;
    int width = 0;
    int size = 0;
    int vector_count = 0;
};

struct Angles {
    Field position;
    const float* frequencies = nullptr;
    float magnitude = 1;
    View y;
    int width = 0;
};

struct Sharpness {
    Field position;
    float growth = 0;
    int period = 1;
    int offset = 0;
    View y;
    int width = 1;
};

struct Rotate {
    ConstView x;
    ConstView angles;
    View y;
    int width = 0;
    int head_size = 0;
    int pairs = 0;
    bool adjacent = false;
};

/// As in KvType::rotation_size.
struct Hadamard {
    ConstView x;
    View y;
    int width = 0;
    int size = 0;
    float factor = 1;
};

struct Store {
    ConstView x;
    int width = 0;
    int head_size = 0;
    CachePlane plane;
    Field page;
    Field position;
};

struct Route {
    ConstView logits;
    View scores;  ///< Room for each expert's, and then each group's.
    View y;
    int width = 0;
    int chosen = 0;
    bool is_sigmoid = false;
    bool renormalises = false;
    bool follows_logits = false;
    int groups = 1;
    int kept_groups = 1;
    int judged_by = 1;
    const float* bias = nullptr;
    const float* scales = nullptr;
};

/// Lists the experts whose weights are not zero, in their order.
struct ListVisits {
    ConstView weights;  ///< If null, it lists all.
    int width = 0;
    int chosen = 0;
    int* experts = nullptr;
};

/// Adds biases too. Its rows are visits.
struct AddUpdates {
    ConstView x;
    int inputs = 0;
    View y;
    int width = 0;
    const ExpertMatrix* matrices = nullptr;
    Visits visits;
    int chosen = 0;
    Field strengths;  ///< The first adapter's, by the mixture's row.
};

struct AddVisits {
    ConstView results;  ///< By visit.
    ConstView weights;
    const int* experts = nullptr;
    int chosen = 0;
    View y;
    int width = 0;
};

// These three make the forms of `Activations`.

struct ToCodes {
    ConstView x;
    int width = 0;
    RowsView<RunCodes> codes;
    RowsView<RunScale> scales;
};

struct ToHalves {
    ConstView x;
    int width = 0;
    RowsView<uint16_t> y;
    View factors;
};

struct ToBfloats {
    ConstView x;
    int width = 0;
    RowsView<uint16_t> y;
};

}  // namespace row

/// A std::variant of plain structs that a kernel can visit.
template <class... Kinds>
class OneOf {
public:
    OneOf() = default;
    template <class Kind>
    explicit OneOf(const Kind& value) {
        static_assert((std::is_same_v<Kind, Kinds> || ...) && std::is_trivially_copyable_v<Kind>);
        (void)((std::is_same_v<Kind, Kinds> || (++index_, false)) || ...);
        std::memcpy(bytes_, &value, sizeof value);
    }

    constexpr void visit(auto&& visitor) const {
        const void* held = bytes_;
        int index = 0;
        (void)((index++ == index_ && (visitor(*static_cast<const Kinds*>(held)), true)) || ...);
    }

private:
    int index_ = 0;
    alignas(8) std::byte bytes_[std::max({sizeof(Kinds)...})]{};
};

using RowOp = OneOf<row::Copy, row::Pick, row::Pad, row::Fill, row::Lookup, row::Norm, row::Elementwise, row::Sum,
                    row::Mix, row::Angles, row::Sharpness, row::Rotate, row::Hadamard, row::Store, row::Route,
                    row::ListVisits, row::AddUpdates, row::AddVisits, row::ToCodes, row::ToHalves, row::ToBfloats>;

}  // namespace quern::cuda
