// Greedy longest match over bytes, on a trie.
#include "base/error.h"
#include "tokenizer/word_model.h"

namespace quern::tokenizer {

namespace {

/// A match may read this far and then fall back to one byte, so it is the constant in the linear time.
constexpr size_t kLongestToken = 1024;

class GreedyMatch : public WordModel {
public:
    GreedyMatch(const Vocabulary& vocabulary, std::string_view origin) {
        size_t most_nodes = 1;  // the root
        for (Token token = 0; token < vocabulary.size(); ++token) most_nodes += vocabulary.spelling(token).size();
        children_ = HashIndex(most_nodes);
        for (Token token = 0; token < vocabulary.size(); ++token) {
            if (vocabulary.kind(token) != TokenKind::Normal) continue;
            const std::string_view bytes = vocabulary.spelling(token);
            if (bytes.size() > kLongestToken) {
                fail("token {} in {} has {} bytes, and the limit is {}; correct the file or fetch it again", token,
                     origin, bytes.size(), kLongestToken);
            }
            int32_t node = kRoot;
            for (const char byte : bytes) node = find_or_add_child(node, byte);
            nodes_[node].token = token;
        }
    }

    void encode(const Words& words, const Vocabulary& vocabulary, std::vector<Token>& tokens) const override {
        for (const ByteRange range : words.ranges) {
            for (std::string_view rest = words.at(range); !rest.empty();) {
                tokens.push_back(longest_start_of(rest));
                rest.remove_prefix(vocabulary.spelling(tokens.back()).size());
            }
        }
    }

private:
    static constexpr int32_t kRoot = 0;

    struct Node {
        int32_t parent = HashIndex::kAbsent;
        char byte = 0;
        Token token = kNoToken;  // the one that the path from the root spells
    };

    static uint64_t hash_of(int32_t parent, char byte) { return uint64_t(parent) << 8 | uint8_t(byte); }

    auto is_child(int32_t parent, char byte) const {
        return [=, this](int32_t node) { return nodes_[node].parent == parent && nodes_[node].byte == byte; };
    }

    int32_t find_child(int32_t parent, char byte) const {
        return children_.find(hash_of(parent, byte), is_child(parent, byte));
    }

    int32_t find_or_add_child(int32_t parent, char byte) {
        if (const int32_t known = find_child(parent, byte); known != HashIndex::kAbsent) return known;
        const auto node = static_cast<int32_t>(nodes_.size());
        nodes_.push_back({parent, byte});
        children_.insert(hash_of(parent, byte), is_child(parent, byte), node);
        return node;
    }

    Token longest_start_of(std::string_view text) const {
        Token longest = kNoToken;
        int32_t node = kRoot;
        for (const char byte : text) {
            node = find_child(node, byte);
            if (node == HashIndex::kAbsent) break;
            if (nodes_[node].token != kNoToken) longest = nodes_[node].token;
        }
        if (longest == kNoToken) {
            fail("the vocabulary has no token for the byte {:#04x}; fetch the model again", uint8_t(text[0]));
        }
        return longest;
    }

    std::vector<Node> nodes_{Node{}};
    HashIndex children_;
};

}  // namespace

std::unique_ptr<WordModel> make_greedy_match(const Vocabulary& vocabulary, std::string_view origin) {
    return std::make_unique<GreedyMatch>(vocabulary, origin);
}

}  // namespace quern::tokenizer
