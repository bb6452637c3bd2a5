#include "tokenizer/spelling_trie.h"

#include "base/error.h"

namespace quern::tokenizer {

namespace {

/// A match may read this far and then fall back to one byte, so it is the constant in the linear time.
constexpr size_t kLongestToken = 1024;

}  // namespace

SpellingTrie::SpellingTrie(const Vocabulary& vocabulary, std::string_view origin) {
    size_t most_nodes = 1;  // the root
    for (Token token = 0; token < vocabulary.size(); ++token) most_nodes += vocabulary.spelling(token).size();
    children_ = HashIndex(most_nodes);
    for (Token token = 0; token < vocabulary.size(); ++token) {
        if (vocabulary.kind(token) != TokenKind::Normal) continue;
        const std::string_view bytes = vocabulary.spelling(token);
        if (bytes.size() > kLongestToken) {
            fail("token {} in {} has {} bytes, and the limit is {}; correct the file or fetch it again", token, origin,
                 bytes.size(), kLongestToken);
        }
        Node node = kRoot;
        for (const char byte : bytes) node = find_or_add_child(node, byte);
        edges_[node].token = token;
    }
}

SpellingTrie::Node SpellingTrie::after(std::string_view prefix) const {
    Node node = kRoot;
    for (const char byte : prefix) node = find_child(node, byte);
    return node;
}

SpellingTrie::Node SpellingTrie::find_or_add_child(Node parent, char byte) {
    if (const Node known = find_child(parent, byte); known != HashIndex::kAbsent) return known;
    const auto node = static_cast<Node>(edges_.size());
    edges_.push_back({parent, byte});
    children_.insert(hash_of(parent, byte), is_child(parent, byte), node);
    return node;
}

}  // namespace quern::tokenizer
