#include "backend/cpu/packed_matrix.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/checked.h"
#include "base/machine.h"
#include "quant/decode.h"
#include "quant/formats.h"

namespace quern::cpu {

namespace {

/// Calls `copy(offset in the file's row, offset in the strip, size)` for each field of some of a row's blocks.
template <format::Layout kLayout, class Copy>
void for_each_field(int row, size_t first_block, size_t end_block, Copy copy) {
    for (size_t block = first_block; block < end_block; ++block) {
        const size_t stored = block * kLayout.bytes();
        const size_t packed = stored * kStripRows;
        for (int i = 0; i < kLayout.halves(); ++i) {
            copy(stored + kLayout.half_offset(i), packed + 2 * (i * kStripRows + row),
                 std::integral_constant<size_t, 2>{});
        }
#pragma GCC unroll 8
        for (int i = 0; i < kLayout.words; ++i) {
            copy(stored + 2 * kLayout.head_halves + 4 * i,
                 packed + (2 * kLayout.halves() + 4 * i) * kStripRows + 4 * row, std::integral_constant<size_t, 4>{});
        }
    }
}

template <format::Layout kLayout>
void pack_strip(const std::byte* stored, int rows, size_t blocks, std::byte* strip) {
    // A panel at a time, so that the scattered writes stay in L1.
    constexpr size_t kPanelBlocks = kPanelColumns / kLayout.weights;
    for (size_t first = 0; first < blocks; first += kPanelBlocks) {
        for (int row = 0; row < rows; ++row) {
            const std::byte* source = stored + row * blocks * kLayout.bytes();
            for_each_field<kLayout>(
                row, first, std::min(first + kPanelBlocks, blocks),
                [=](size_t from, size_t to, auto size) { std::memcpy(strip + to, source + from, size); });
        }
    }
}

/// A strip's column is already adjacent elements of a transposed tensor. Every strip reads from all over it.
void pack_transposed(const Tensor& tensor, const PackedMatrix& packed, Worker& worker) {
    const size_t element = row_bytes(packed.type, 1);
    worker.for_each(packed.strips(), [&](int strip) {
        const int rows = std::min(kStripRows, packed.rows - strip * kStripRows);
        for (size_t column = 0; column < static_cast<size_t>(packed.columns); ++column) {
            std::memcpy(packed.strip(strip) + column * kStripRows * element,
                        &tensor.bytes[(column * packed.rows + strip * kStripRows) * element], rows * element);
        }
    });
    if (worker.index() == 0) tensor.evict(tensor.bytes);
}

void pack(const Tensor& tensor, const PackedMatrix& packed, Worker& worker) {
    constexpr size_t kTaskBytes = size_t{4} << 20;
    const int task_strips = static_cast<int>(divide_up(kTaskBytes, packed.strip_bytes));
    worker.for_each(divide_up(packed.strips(), task_strips), [&](int task) {
        const int first = task * task_strips;
        const int end = std::min(first + task_strips, packed.strips());
        format::with(packed.type, [&]<class Format>(Format) {
            for (int strip = first; strip < end; ++strip) {
                pack_strip<Format::kLayout>(&tensor.bytes[strip * packed.strip_bytes],
                                            std::min(kStripRows, packed.rows - strip * kStripRows),
                                            packed.columns / Format::kLayout.weights, packed.strip(strip));
            }
        });
        tensor.evict(tensor.bytes.first(std::min(end * packed.strip_bytes, tensor.bytes.size()))
                         .subspan(first * packed.strip_bytes));
    });
}

/// Packing would otherwise go on until the kernel killed the process, with no message.
void require_memory_for(size_t bytes) {
    if (const auto size = static_cast<double>(bytes); size > memory_limit()) {
        fail(
            "the weights need {:.1f} GB of memory, and this process can have {:.1f} GB; use a smaller model or a more "
            "quantized file",
            size / 1e9, memory_limit() / 1e9);
    }
}

}  // namespace

void PackedMatrix::read_row(int row, float* values) const {
    format::with(type, [&]<class Format>(Format) {
        constexpr format::Layout kLayout = Format::kLayout;
        constexpr int kPanelBlocks = kPanelColumns / kLayout.weights;
        const std::byte* panel = strip(row / kStripRows);
        std::array<std::byte, kPanelBlocks * kLayout.bytes()> stored{};
        for (int column = 0; column < columns; column += kPanelColumns, panel += stored.size() * kStripRows) {
            const auto count = static_cast<size_t>(std::min(kPanelColumns, columns - column));
            for_each_field<kLayout>(
                row % kStripRows, 0, count / kLayout.weights,
                [&](size_t to, size_t from, auto size) { std::memcpy(&stored[to], panel + from, size); });
            decode(type, stored.data(), {values + column, count});
        }
    });
}

PackedWeights::PackedWeights(const Graph& graph, ThreadTeam& team) {
    constexpr size_t kAlignment = 64;
    std::vector<std::pair<PackedMatrix*, size_t>> offsets;
    size_t size = 0;
    const auto lay_out = [&](bool for_text) {
        std::vector<Matrix> laid_out;
        for (const Node& node : graph.nodes) {
            if ((node.rows.of == Rows::Of::Tokens) != for_text) continue;
            for (const Matrix& matrix : multiplied_matrices(node.op)) {
                if (matrices_.contains(matrix.get())) continue;
                PackedMatrix& packed = matrices_[matrix.get()];
                packed = {matrix->type, rows_of(matrix), columns_of(matrix),
                          kStripRows * row_bytes(matrix->type, columns_of(matrix))};
                offsets.emplace_back(&packed, size);
                size = checked_add(size, round_up(packed.strips() * packed.strip_bytes, kAlignment),
                                   "the size of the weights");
                laid_out.push_back(matrix);
            }
        }
        return laid_out;
    };
    const std::vector<Matrix> for_text = lay_out(true);
    require_memory_for(size);
    for_images_ = lay_out(false);
    memory_ = Mapping::of_zeros(size);
    for (const auto& [packed, offset] : offsets) packed->data = memory_.data() + offset;
    pack_all(for_text, team);
}

void PackedWeights::pack_for_images(ThreadTeam& team) {
    if (for_images_.empty()) return;
    require_memory_for(memory_.bytes().size());
    pack_all(std::exchange(for_images_, {}), team);
}

void PackedWeights::pack_all(const std::vector<Matrix>& matrices, ThreadTeam& team) const {
    team.run([&](Worker& worker) {
        for (const Matrix& matrix : matrices)
            (matrix->transposed ? pack_transposed : pack)(*matrix, *find(matrix), worker);
    });
}

const PackedMatrix* PackedWeights::find(const Matrix& matrix) const {
    const auto found = matrices_.find(matrix.get());
    return found != matrices_.end() ? &found->second : nullptr;
}

}  // namespace quern::cpu
