#include "backend/cuda/upload.h"

#include <algorithm>

#include "backend/cpu/packed_matrix.h"
#include "backend/cpu/thread_team.h"
#include "base/checked.h"

namespace quern::cuda {

namespace {

static_assert(kStripRows == cpu::kStripRows);

/// Whole strips of one matrix.
struct Piece {
    const Tensor* matrix;
    int first;
    int end;
    size_t bytes;
    std::byte* to;
    std::byte* staged = nullptr;
};

std::vector<Piece> cut_into_pieces(std::span<const Upload> uploads) {
    std::vector<Piece> pieces;
    for (const auto& [matrix, to] : uploads) {
        const DeviceMatrix layout = layout_of(*matrix);
        // Made rows can take far longer than stored ones, so they are shared out more finely.
        const size_t piece_bytes = matrix->maker ? size_t{256} << 10 : size_t{2} << 20;
        const auto rows = static_cast<int>(kStripRows * divide_up(piece_bytes, bytes_of(layout, kStripRows)));
        for (int first = 0; first < layout.rows; first += rows) {
            const int count = std::min(rows, layout.rows - first);
            pieces.push_back({matrix, first, first + count, bytes_of(layout, count), to + bytes_of(layout, first)});
        }
    }
    return pieces;
}

void stage(const Piece& piece) {
    const Tensor& matrix = *piece.matrix;
    const DeviceMatrix layout = layout_of(matrix);
    const int count = piece.end - piece.first;
    if (is_plain(matrix.type)) {
        std::vector<std::byte> buffer;
        const std::span<const std::byte> rows = matrix.read_rows(piece.first, count, buffer);
        const size_t size = matrix.row_size();
        for (int row = 0; row < count; ++row) {
            std::byte* to = piece.staged + row * layout.pitch;
            std::fill(std::copy_n(&rows[row * size], size, to), to + layout.pitch, std::byte{0});
        }
    } else {
        cpu::PackedMatrix packed{matrix.type, layout.rows, static_cast<int>(matrix.columns())};
        packed.strips.resize(piece.first / kStripRows);
        for (size_t at = 0; at < piece.bytes; at += layout.pitch) packed.strips.push_back(piece.staged + at);
        std::fill_n(packed.strips.back(), layout.pitch, std::byte{0});  // it may lack some rows
        packed.pack_rows(matrix, piece.first, piece.end);
    }
    matrix.release_rows(piece.first, count);
}

}  // namespace

DeviceMatrix layout_of(const Tensor& matrix) {
    DeviceMatrix layout{.type = matrix.type,
                        .rows = static_cast<int>(matrix.rows()),
                        .runs = divide_up(static_cast<int>(matrix.columns()), kRun)};
    layout.pitch =
        is_plain(matrix.type) ? row_bytes(matrix.type, int64_t{layout.runs} * kRun) : kStripRows * matrix.row_size();
    return layout;
}

size_t bytes_of(const DeviceMatrix& matrix, int rows) {
    return checked_mul(matrix.pitch, is_plain(matrix.type) ? rows : divide_up(rows, kStripRows), "a matrix's size");
}

void upload(std::span<const Upload> uploads, const Gpu& gpu, Queue& queue, int threads) {
    std::vector<Piece> pieces = cut_into_pieces(uploads);
    if (pieces.empty()) return queue.finish();
    constexpr size_t kUsualRoom = size_t{64} << 20;
    size_t room = 0;
    for (const Piece& piece : pieces) room = std::max({room, std::min(room + piece.bytes, kUsualRoom), piece.bytes});
    const std::shared_ptr<std::byte> staging = gpu.allocate_pinned(room);
    cpu::ThreadTeam team(threads);

    for (std::span<Piece> rest = pieces; !rest.empty();) {
        size_t count = 0;
        for (size_t used = 0; count < rest.size() && used + rest[count].bytes <= room; used += rest[count++].bytes)
            rest[count].staged = staging.get() + used;
        team.for_each(static_cast<int>(count), [&](int i, int /*worker*/) { stage(rest[i]); });
        for (const Piece& piece : rest.first(count)) {
            queue.copy(piece.to, piece.staged, piece.bytes);
            if (piece.matrix->maker && piece.end == piece.matrix->rows()) piece.matrix->release_rows(0, piece.end);
        }
        queue.finish();
        rest = rest.subspan(count);
    }
}

}  // namespace quern::cuda
