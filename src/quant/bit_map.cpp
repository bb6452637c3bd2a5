#include "quant/bit_map.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/error.h"

namespace quern {

namespace {

bool is_digit(char symbol) { return symbol >= '0' && symbol <= '7'; }

uint32_t load_word(const std::byte* at) {
    uint32_t word = 0;
    std::memcpy(&word, at, sizeof word);
    return word;
}

}  // namespace

/// The first bit of each item whose index is made of the digits in `indexed_as`.
std::vector<int> BitMap::bits_at(Places places, std::string_view indexed_as) const {
    int digits = 0;
    for (const char symbol : indexed_as) digits |= is_digit(symbol) ? 1 << (symbol - '0') : 0;
    const size_t point = places.pattern.find('.');
    const size_t fraction = point == std::string_view::npos ? 0 : places.pattern.size() - point - 1;

    std::vector<int> bits;
    for (int index = 0; index <= digits; ++index) {
        if ((index & ~digits) != 0) continue;
        int place = 0;
        for (const char symbol : places.pattern) {
            if (symbol == 'r') place = place * rows_ + row_;
            if (symbol == '-') place *= 2;
            if (is_digit(symbol)) place = place * 2 + (index >> (symbol - '0') & 1);
        }
        bits.push_back(8 * places.byte + (place << (3 - fraction)) + places.bit);
    }
    return bits;
}

void BitMap::copy(int width, Places to, Places from) {
    const std::vector<int> targets = bits_at(to, to.pattern);
    const std::vector<int> sources = bits_at(from, to.pattern);
    for (size_t item = 0; item < targets.size(); ++item) {
        for (int bit = 0; bit < width; ++bit) copies_.emplace_back(sources[item] - targets[item], targets[item] + bit);
    }
}

void BitMap::invert(Places at) {
    for (const int bit : bits_at(at, at.pattern)) inverted_.push_back(bit);
}

BitMover::BitMover(BitMap map, int to_size, int from_size) : to_size_(to_size), from_size_(from_size) {
    std::ranges::sort(map.copies_);
    for (const auto& [distance, to] : map.copies_) {
        const int from = to + distance;
        QUERN_ASSERT(to < 8 * to_size && from < 8 * from_size);
        const auto carries = [to = to, from](const Move& move) {
            const int source = from - 8 * move.from;
            const int target = to - 8 * move.to;
            return std::min(source, target) >= 0 && std::max(source, target) < 32 && target - source == move.rotation;
        };
        if (moves_.empty() || !carries(moves_.back())) {
            Move move{std::min(from / 8, from_size - 4), std::min(to / 8, to_size - 4), 0, 0};
            move.rotation = (to - 8 * move.to) - (from - 8 * move.from);
            moves_.push_back(move);
        }
        moves_.back().mask |= 1U << (to - 8 * moves_.back().to);
    }
    if (!map.inverted_.empty()) inverted_.resize(to_size);
    for (const int bit : map.inverted_) inverted_.at(bit / 8) |= 1U << (bit % 8);
}

void BitMover::move(const std::byte* from, std::byte* to, size_t blocks) const {
    const size_t to_size = to_size_;  // since a store of bytes might change a member
    const size_t from_size = from_size_;
    if (inverted_.empty()) {
        std::memset(to, 0, blocks * to_size);
    } else {
        for (size_t block = 0; block < blocks; ++block) std::memcpy(to + block * to_size, inverted_.data(), to_size);
    }
    for (const Move move : moves_) {
        for (size_t block = 0; block < blocks; ++block) {
            std::byte* target = to + block * to_size + move.to;
            const uint32_t moved = std::rotl(load_word(from + block * from_size + move.from), move.rotation);
            const uint32_t word = load_word(target) ^ (moved & move.mask);
            std::memcpy(target, &word, sizeof word);
        }
    }
}

}  // namespace quern
