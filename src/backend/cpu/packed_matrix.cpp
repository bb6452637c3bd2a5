#include "backend/cpu/packed_matrix.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/checked.h"
#include "base/first_error.h"
#include "base/machine.h"
#include "quant/decode.h"
#include "quant/formats.h"

namespace quern::cpu {

namespace {

/// Calls `copy(offset in the file's row, offset in the strip, size)` for each field of a block that is `stored` bytes
/// into its row.
template <format::Layout kLayout, class Copy>
void for_each_field(int row, size_t stored, Copy copy) {
    const auto field = [&](int offset, int packed_offset, auto size) {
        copy(stored + offset, (stored + packed_offset) * kStripRows + row * size, size);
    };
    for (int i = 0; i < kLayout.halves(); ++i)
        field(kLayout.half_offset(i), 2 * i, std::integral_constant<size_t, 2>{});
#pragma GCC unroll 8
    for (int i = 0; i < kLayout.words; ++i)
        field(kLayout.word_offset(i), 2 * kLayout.halves() + 4 * i, std::integral_constant<size_t, 4>{});
    for (int i = 0; i < kLayout.odd_bytes(); ++i)
        field(kLayout.byte_offset(i), 2 * kLayout.halves() + 4 * kLayout.words + i,
              std::integral_constant<size_t, 1>{});
}

template <format::Layout kLayout>
void pack_strip(const std::byte* stored, int rows, size_t row_size, std::byte* strip) {
    // A panel at a time, so that the scattered writes stay in L1.
    constexpr size_t kPanelBytes = kPanelColumns / kLayout.weights * kLayout.bytes();
    for (size_t first = kLayout.header_bytes; first < row_size; first += kPanelBytes) {
        for (int row = 0; row < rows; ++row) {
            const std::byte* source = stored + row * row_size;
            const auto copy = [=](size_t from, size_t to, auto size) { std::memcpy(strip + to, source + from, size); };
            if (first == kLayout.header_bytes) for_each_field<kLayout.header()>(row, 0, copy);
            for (size_t at = first; at < std::min(first + kPanelBytes, row_size); at += kLayout.bytes())
                for_each_field<kLayout>(row, at, copy);
        }
    }
}

void pack(const Tensor& tensor, const PackedMatrix& packed, Worker& worker, FirstError& error) {
    // Made rows can take far longer than stored ones, so they are shared out more finely.
    const size_t task_bytes = tensor.maker ? size_t{128} << 10 : size_t{4} << 20;
    const int task_rows = static_cast<int>(divide_up(task_bytes, packed.strip_bytes)) * kStripRows;
    std::vector<std::byte> buffer;
    const auto pack_rows = [&](int first, int count) {
        for (int row = first; row < first + count; row += kStripRows) {
            const int rows = std::min(kStripRows, first + count - row);
            const std::byte* stored = tensor.read_rows(row, rows, buffer).data();
            format::with(packed.type, [&]<class Format>(Format) {
                pack_strip<Format::kLayout>(stored, rows, packed.strip_bytes / kStripRows,
                                            packed.strip(row / kStripRows));
            });
        }
        tensor.release_rows(first, count);
    };
    worker.for_each(divide_up(packed.rows, task_rows), [&](int task) {
        error.guard([&] { pack_rows(task * task_rows, std::min(task_rows, packed.rows - task * task_rows)); });
    });
    if (worker.index() == 0 && tensor.maker) tensor.release_rows(0, packed.rows);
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
        constexpr size_t kPanelBytes = kPanelColumns / kLayout.weights * kLayout.bytes();
        // Each panel is decoded as a row of its own, under the same header.
        std::array<std::byte, kLayout.header_bytes + kPanelBytes> stored{};
        const std::byte* source = strip(row / kStripRows);
        const auto copy = [&](size_t to, size_t from, auto size) { std::memcpy(&stored[to], source + from, size); };
        for_each_field<kLayout.header()>(row % kStripRows, 0, copy);
        for (int column = 0; column < columns; column += kPanelColumns, source += kPanelBytes * kStripRows) {
            const auto count = static_cast<size_t>(std::min(kPanelColumns, columns - column));
            for (size_t block = 0; block < count / kLayout.weights; ++block)
                for_each_field<kLayout>(row % kStripRows, kLayout.header_bytes + block * kLayout.bytes(), copy);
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
    FirstError error;
    team.run([&](Worker& worker) {
        for (const Matrix& matrix : matrices) pack(*matrix, *find(matrix), worker, error);
    });
    error.rethrow();
}

const PackedMatrix* PackedWeights::find(const Matrix& matrix) const {
    const auto found = matrices_.find(matrix.get());
    return found != matrices_.end() ? &found->second : nullptr;
}

}  // namespace quern::cpu
