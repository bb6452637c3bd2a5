// Guesses that the text goes on as it did after the longest earlier copy of its end.
#include <algorithm>
#include <array>

#include "engine/drafting/drafter.h"

namespace quern {

namespace {

/// The shortest match for each cue.
constexpr std::array<int, Guess::kCues> kMatches{1, 2, 3, 4, 6, 9, 16, 32};
/// Longer matches than this count alike, which bounds the work on repetitive text.
constexpr int kLongestMatch = 64;

std::optional<Guess> look_up(std::span<const Token> text) {
    int longest = 0;
    Token next = 0;
    // Of equal matches, the latest wins.
    for (auto end = text.rbegin() + 1; longest < kLongestMatch; ++end) {
        end = std::find(end, text.rend(), text.back());
        if (end == text.rend()) break;
        const auto limit = end + std::min<ptrdiff_t>(kLongestMatch, text.rend() - end);
        const auto length = static_cast<int>(std::mismatch(end, limit, text.rbegin()).first - end);
        if (length > longest) std::tie(longest, next) = std::pair(length, end[-1]);
    }
    if (longest == 0) return std::nullopt;
    return Guess{next, static_cast<int>(std::ranges::upper_bound(kMatches, longest) - kMatches.begin()) - 1};
}

class LookupDrafter : public Drafter {
public:
    double likely_cost() const override { return 0; }

    std::vector<std::optional<Guess>> guess(std::span<Draft* const> drafts) override {
        std::vector<std::optional<Guess>> guesses;
        for (const Draft* draft : drafts) guesses.push_back(look_up(draft->text));
        return guesses;
    }
};

}  // namespace

std::unique_ptr<Drafter> make_lookup_drafter() { return std::make_unique<LookupDrafter>(); }

}  // namespace quern
