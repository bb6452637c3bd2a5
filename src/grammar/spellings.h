// The bytes that stand for one character of a set.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <vector>

#include "grammar/lexeme.h"
#include "grammar/numbering.h"

namespace quern::grammar {

/// A graph without cycles or dead ends, in which equal nodes are one. No spelling is the beginning of another.
class Spellings {
public:
    struct Arc {
        uint8_t first;
        uint8_t last;
        int target;

        auto operator<=>(const Arc&) const = default;  // NOLINT(modernize-use-nullptr)
    };

    /// The node at the end of every character.
    static constexpr int kDone = 0;

    explicit Spellings(Allowance& allowance);

    /// The node at which the set's spellings start.
    int start(const CharSet& characters, Encoding encoding);
    const std::vector<Arc>& arcs(int node) const { return nodes_[node]; }

private:
    struct Form;

    static const std::vector<Form>& forms(Encoding encoding);
    int spell(const CharSet::Bounds& bounds, const Form& form, size_t place, char32_t first);
    int add(std::vector<Arc> arcs);

    Allowance& allowance_;
    Numbering<std::vector<Arc>> nodes_;
    std::map<std::pair<Encoding, CharSet::Bounds>, int> starts_;
    std::map<std::pair<const Form*, CharSet::Bounds>, int> form_starts_;
};

}  // namespace quern::grammar
