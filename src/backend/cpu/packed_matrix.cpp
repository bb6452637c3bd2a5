#include "backend/cpu/packed_matrix.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "quant/decode.h"
#include "quant/formats.h"

namespace quern::cpu {

namespace {

using StoredRows = std::span<const std::byte* const>;

/// Calls `visit(offset in the file's row, offset in the strip, an integer of their size, count)` for each run of like
/// fields in `blocks` blocks, which start `stored` bytes into their row.
template <format::Layout kLayout, class Visit>
void for_each_run(size_t stored, size_t blocks, Visit visit) {
    const auto run = [&](int offset, int packed_offset, auto field, size_t count) {
        if (count > 0) visit(stored + offset, (stored + packed_offset) * kStripRows, field, count);
    };
    if constexpr (kLayout.weights == 1) {
        run(0, 0, std::conditional_t<kLayout.words == 1, uint32_t, uint16_t>{}, blocks);
    } else {
        constexpr int kWords = 2 * kLayout.halves();
        constexpr int kBytes = kWords + 4 * kLayout.words;
        for (size_t block = 0; block < blocks; ++block, stored += kLayout.bytes()) {
            run(kLayout.half_offset(0), 0, uint16_t{}, kLayout.head_halves);
            run(kLayout.half_offset(kLayout.head_halves), 2 * kLayout.head_halves, uint16_t{}, kLayout.tail_halves);
            run(kLayout.word_offset(0), kWords, uint32_t{}, kLayout.words);
            run(kLayout.byte_offset(0), kBytes, uint8_t{}, kLayout.head_bytes);
            run(kLayout.byte_offset(kLayout.head_bytes), kBytes + kLayout.head_bytes, uint8_t{}, kLayout.tail_bytes);
        }
    }
}

/// Transposes as many fields of as many rows as a 128-bit vector holds, by shuffling its halves together again and
/// again.
template <class Field, size_t... kLane>
void transpose_square(const std::byte* const* rows, size_t from, std::byte* to,
                      std::index_sequence<kLane...> /*lanes*/) {
    constexpr size_t kSize = sizeof...(kLane);
    using Vector [[gnu::vector_size(16)]] = Field;
    Vector lines[kSize];
    (std::memcpy(&lines[kLane], rows[kLane] + from, sizeof(Vector)), ...);
    const auto zip = [&](size_t line) {
        const Vector a = lines[line / 2];
        const Vector b = lines[line / 2 + kSize / 2];
        return line % 2 == 0 ? __builtin_shufflevector(a, b, (kLane / 2 + kLane % 2 * kSize)...)
                             : __builtin_shufflevector(a, b, (kLane / 2 + kLane % 2 * kSize + kSize / 2)...);
    };
#pragma GCC unroll 3
    for (size_t done = 1; done < kSize; done *= 2) {
        const Vector zipped[] = {zip(kLane)...};
        ((lines[kLane] = zipped[kLane]), ...);
    }
    (std::memcpy(to + kLane * kStripRows * sizeof(Field), &lines[kLane], sizeof(Vector)), ...);
}

/// Puts each of `count` fields of every row beside the same field of the others.
template <class Field>
[[gnu::flatten]] void transpose(StoredRows rows, size_t from, size_t count, std::byte* to) {
    constexpr size_t kSquare = 16 / sizeof(Field);
    size_t field = 0;
    if constexpr (sizeof(Field) > 1) {
        for (; rows.size() == kStripRows && field + kSquare <= count; field += kSquare) {
            for (size_t row = 0; row < kStripRows; row += kSquare) {
                transpose_square<Field>(&rows[row], from + field * sizeof(Field),
                                        to + (field * kStripRows + row) * sizeof(Field),
                                        std::make_index_sequence<kSquare>());
            }
        }
    }
    for (size_t row = 0; row < rows.size() && field < count; ++row) {
        const std::byte* source = rows[row] + from;
        for (size_t i = field; i < count; ++i)
            std::memcpy(to + (i * kStripRows + row) * sizeof(Field), source + i * sizeof(Field), sizeof(Field));
    }
}

/// Meanwhile asks for as many bytes at `next` as a strip has, if that is not null.
void make_strip(const PackedMatrix& matrix, StoredRows rows, std::byte* strip, const std::byte* next) {
    format::with(matrix.type, [&]<class Format>(Format) {
        constexpr format::Layout kLayout = Format::kLayout;
        const auto copy = [&]<class Field>(size_t from, size_t to, Field /*field*/, size_t count) {
            transpose<Field>(rows, from, count, strip + to);
        };
        for_each_run<kLayout.header()>(0, 1, copy);
        const int step = std::max(kLayout.weights, 32);
        for (int column = 0; column < matrix.columns; column += step) {
            const size_t stored =
                kLayout.header_bytes + static_cast<size_t>(column / kLayout.weights) * kLayout.bytes();
            const size_t blocks = std::min(step, matrix.columns - column) / kLayout.weights;
            for (size_t at = 0; next != nullptr && at < blocks * kLayout.bytes() * kStripRows; at += 64)
                __builtin_prefetch(next + stored * kStripRows + at);
            for_each_run<kLayout>(stored, blocks, copy);
        }
    });
}

}  // namespace

std::byte* PackedMatrix::place_at(std::byte* start) {
    strips.resize(divide_up(rows, kStripRows));
    for (std::byte*& strip : strips) strip = std::exchange(start, start + room_for_strip());
    return start;
}

void PackedMatrix::pack_rows(const Tensor& tensor, int first, int end) const {
    const size_t row_size = tensor.row_size();
    std::vector<std::byte> buffer;
    for (int row = first; row < end; row += kStripRows) {
        const std::span<const std::byte> stored = tensor.read_rows(row, std::min(kStripRows, end - row), buffer);
        std::byte* strip = strips[row / kStripRows];
        if (keeps_rows) {
            std::ranges::copy(stored, strip);
            continue;
        }
        std::array<const std::byte*, kStripRows> starts{};
        const size_t count = stored.size() / row_size;
        for (size_t i = 0; i < count; ++i) starts[i] = &stored[i * row_size];
        const bool more_follow = !tensor.maker && row + 2 * kStripRows <= end;
        make_strip(*this, {starts.data(), count}, strip, more_follow ? std::to_address(stored.end()) : nullptr);
    }
}

void PackedMatrix::gather_strip(std::span<const int> chosen, std::byte* strip) const {
    const size_t row_size = row_bytes(type, columns);
    std::array<const std::byte*, kStripRows> starts{};
    for (size_t i = 0; i < chosen.size(); ++i) {
        starts[i] = strips[chosen[i] / kStripRows] + chosen[i] % kStripRows * row_size;
        for (size_t at = 0; at < row_size; at += 64) __builtin_prefetch(starts[i] + at);
    }
    make_strip(*this, {starts.data(), chosen.size()}, strip, nullptr);
}

void PackedMatrix::read_row(int row, float* values) const {
    const std::byte* source = strips[row / kStripRows];
    if (keeps_rows)
        return decode(type, source + row % kStripRows * row_bytes(type, columns),
                      {values, static_cast<size_t>(columns)});
    format::with(type, [&]<class Format>(Format) {
        constexpr format::Layout kLayout = Format::kLayout;
        constexpr size_t kPanelBytes = kPanelColumns / kLayout.weights * kLayout.bytes();
        // Each panel is decoded as a row of its own, under the same header.
        std::array<std::byte, kLayout.header_bytes + kPanelBytes> stored{};
        const auto copy = [&](size_t to, size_t from, auto field, size_t count) {
            for (size_t i = 0; i < count; ++i) {
                std::memcpy(&stored[to + i * sizeof field],
                            source + from + (i * kStripRows + row % kStripRows) * sizeof field, sizeof field);
            }
        };
        for_each_run<kLayout.header()>(0, 1, copy);
        for (int column = 0; column < columns; column += kPanelColumns, source += kPanelBytes * kStripRows) {
            const auto count = static_cast<size_t>(std::min(kPanelColumns, columns - column));
            for_each_run<kLayout>(kLayout.header_bytes, count / kLayout.weights, copy);
            decode(type, stored.data(), {values + column, count});
        }
    });
}

}  // namespace quern::cpu
