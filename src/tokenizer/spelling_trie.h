#pragma once

#include <string_view>
#include <vector>

#include "tokenizer/vocabulary.h"

namespace quern::tokenizer {

/// Finds the normal tokens that a text starts with.
class SpellingTrie {
public:
    using Node = int32_t;
    static constexpr Node kRoot = 0;

    struct Match {
        Token token = kNoToken;
        size_t size = 0;  ///< In bytes of the text.
    };

    /// `origin` names the file in errors.
    SpellingTrie(const Vocabulary& vocabulary, std::string_view origin);

    /// Where the spellings that start with `prefix` go on. If there are none, nothing matches from there.
    Node after(std::string_view prefix) const;

    /// The shortest comes first.
    template <class Visit>
    void for_each_match(Node node, std::string_view text, Visit visit) const {
        for (size_t size = 1; size <= text.size(); ++size) {
            node = find_child(node, text[size - 1]);
            if (node == HashIndex::kAbsent) return;
            if (edges_[node].token != kNoToken) visit(Match{edges_[node].token, size});
        }
    }

    Match longest_match(Node node, std::string_view text) const {
        Match longest;
        for_each_match(node, text, [&](Match match) { longest = match; });
        return longest;
    }

private:
    /// The one that leads to a node.
    struct Edge {
        Node parent = HashIndex::kAbsent;
        char byte = 0;
        Token token = kNoToken;  // the one that the path from the root spells
    };

    static uint64_t hash_of(Node parent, char byte) { return uint64_t(parent) << 8 | uint8_t(byte); }

    auto is_child(Node parent, char byte) const {
        return [=, this](Node node) { return edges_[node].parent == parent && edges_[node].byte == byte; };
    }

    Node find_child(Node parent, char byte) const {
        return children_.find(hash_of(parent, byte), is_child(parent, byte));
    }

    Node find_or_add_child(Node parent, char byte);

    std::vector<Edge> edges_{Edge{}};
    HashIndex children_;
};

}  // namespace quern::tokenizer
