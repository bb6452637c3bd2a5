#pragma once

#include <map>
#include <span>

#include "backend/cpu/kernels/kernels.h"
#include "backend/cpu/thread_team.h"
#include "base/mapping.h"
#include "base/rounding.h"
#include "graph/graph.h"

namespace quern::cpu {

/// A matrix as strips. A strip holds its rows' headers, then their blocks in order. A block holds each 16-bit field for
/// all its rows, then likewise each word and each odd byte. That is a pure transposition, so it takes the bytes that
/// the file does. Rows of zeros fill the last strip.
struct PackedMatrix {
    TensorType type = TensorType::F32;
    int rows = 0;
    int columns = 0;
    size_t strip_bytes = 0;
    std::byte* data = nullptr;

    int strips() const { return divide_up(rows, kStripRows); }
    std::byte* strip(int index) const { return data + index * strip_bytes; }

    /// Decodes one row, so that a tied embedding need not be kept twice.
    void read_row(int row, float* values) const;
};

/// Every matrix that a graph multiplies by, packed in the order of use into one run of huge pages.
class PackedWeights {
public:
    /// Gives the file's pages back as it goes, so the weights are never resident twice.
    PackedWeights(const Graph& graph, ThreadTeam& team);

    /// The weights that only images need cost no memory until this is first called.
    void pack_for_images(ThreadTeam& team);

    /// Null for a matrix that is only looked up in.
    const PackedMatrix* find(const Matrix& matrix) const;

private:
    void pack_all(const std::vector<Matrix>& matrices, ThreadTeam& team) const;

    Mapping memory_;
    std::vector<Matrix> for_images_;  // not yet packed
    std::map<const Tensor*, PackedMatrix> matrices_;
};

}  // namespace quern::cpu
