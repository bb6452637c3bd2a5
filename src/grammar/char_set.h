#pragma once

#include <bitset>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace quern::grammar {

using ByteSet = std::bitset<256>;

/// Code points, but never surrogates, which UTF-8 cannot write. It is cheap to copy.
class CharSet {
public:
    /// Ascending. Membership flips at each, starting from outside.
    using Bounds = std::vector<char32_t>;

    static constexpr char32_t kLast = 0x10FFFF;

    CharSet() = default;
    CharSet(char32_t first, char32_t last);
    explicit CharSet(char32_t only) : CharSet(only, only) {}

    static CharSet all() { return {0, kLast}; }
    static CharSet of(std::string_view ascii);
    /// Of Unicode's general categories that start with `name`, such as "L" or "Nd".
    static CharSet category(std::string_view name);

    CharSet operator|(const CharSet& other) const;
    CharSet operator&(const CharSet& other) const;
    CharSet operator-(const CharSet& other) const;

    bool empty() const { return ascii_.none() && !wide_; }
    bool contains(char32_t code) const;
    Bounds bounds() const;
    /// What an operation on it takes from a budget.
    size_t cost() const { return 1 + (wide_ ? wide_->size() / 16 : 0); }

private:
    using Ascii = std::bitset<128>;
    using Wide = std::shared_ptr<const Bounds>;

    CharSet(Ascii ascii, Wide wide) : ascii_(ascii), wide_(std::move(wide)) {}

    Ascii ascii_;
    Wide wide_;  ///< The rest, or null if there is none.
};

/// Refuses text that is not UTF-8.
std::u32string code_points(std::string_view text);
/// Each byte as a character of its own.
std::u32string widened(std::string_view bytes);

}  // namespace quern::grammar
