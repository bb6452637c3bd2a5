// Moves the bits of one kind of block to their places in another.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

namespace quern {

/// Where the items of a field lie in a block. `pattern` spells an item's distance from `byte` as a binary number of
/// bytes, whose fraction is the place within a byte:
///
///     0 to 7    that bit of the item's index
///     r         the row's number, in a block that holds several rows
///     -         a zero
///
/// So "43210" is 32 bytes in order, and "3210.4" is 32 nibbles, of which the first 16 are the low ones of 16 bytes.
struct Places {
    int byte;
    std::string_view pattern;
    int bit = 0;  ///< Is added to every place.
};

/// Says how to make one row's block from a block that holds `rows` rows.
class BitMap {
public:
    BitMap(int rows, int row) : rows_(rows), row_(row) {}

    /// Copies each item that `to` has a place for. Bits that are copied to the same place are XORed.
    void copy(int width, Places to, Places from);
    /// Inverts the lowest bit of each item.
    void invert(Places at);

    int rows() const { return rows_; }

private:
    friend class BitMover;

    std::vector<int> bits_at(Places places, std::string_view indexed_as) const;

    int rows_;
    int row_;
    std::vector<std::pair<int, int>> copies_;  // how far a bit moves back, and where to
    std::vector<int> inverted_;
};

/// Carries out a BitMap, moving together all the bits of a word that go the same distance.
class BitMover {
public:
    /// The sizes are of one block each, in bytes, and at least 4.
    BitMover(BitMap map, int to_size, int from_size);

    void move(const std::byte* from, std::byte* to, size_t blocks) const;

private:
    /// The word at byte `to` takes the `mask` bits of the rotated word at byte `from`.
    struct Move {
        int from;
        int to;
        int rotation;
        uint32_t mask;
    };

    size_t to_size_;
    size_t from_size_;
    std::vector<Move> moves_;
    std::vector<uint8_t> inverted_;  // a block of masks, or empty
};

}  // namespace quern
