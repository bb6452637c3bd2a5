#include "grammar/token_trie.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "grammar/matcher.h"
#include "tokenizer/pipeline.h"
#include "tokenizer/tokenizer.h"
#include "tokenizer/unicode.h"

namespace quern::grammar {

struct TokenTrie::Entry {
    std::string_view bytes;
    Token token;
    uint8_t length;  ///< In characters; but 1 in the last slice.
};

namespace {

/// Each length costs a slice one mask.
constexpr int kMaxSlicedLength = 64;

/// Each holds the one before, and only characters that stand for themselves in a JSON string.
std::vector<CharSet> alphabets() {
    const CharSet lower('a', 'z');
    const CharSet alphanumeric = lower | CharSet('A', 'Z') | CharSet('0', '9');
    const CharSet words = alphanumeric | CharSet(' ');
    const CharSet any_script = words | CharSet(0x80, CharSet::kLast);
    return {lower, alphanumeric, words, any_script, any_script | (CharSet(' ', '~') - CharSet::of("\"\\"))};
}

struct Placement {
    size_t slice = 0;
    uint8_t length = 0;
};

Placement place(std::string_view bytes, std::span<const CharSet> alphabets) {
    const Placement rest{alphabets.size(), 1};
    Placement placement;
    for (size_t position = 0; position < bytes.size();) {
        const tokenizer::Character character = tokenizer::character_at(bytes, position);
        if (!alphabets.back().contains(character.code) || ++placement.length > kMaxSlicedLength) return rest;
        while (!alphabets[placement.slice].contains(character.code)) ++placement.slice;
        position += character.size;
    }
    return placement;
}

}  // namespace

void allow_all(Mask& mask, const Mask& others) {
    for (size_t word = 0; word < mask.size(); ++word) mask[word] |= others[word];
}

TokenTrie::TokenTrie(std::span<const std::string> tokens) : words_((tokens.size() + 63) / 64) {
    const std::vector<CharSet> sets = alphabets();
    std::vector<std::vector<Entry>> entries(sets.size() + 1);
    for (Token token = 0; token < std::ssize(tokens); ++token) {
        const std::string& bytes = tokens[token];
        if (bytes.empty()) continue;
        if (bytes.size() > std::numeric_limits<uint16_t>::max())
            fail("token {} has {} bytes, too many for constrained output; use another model", token, bytes.size());
        longest_token_ = std::max(longest_token_, static_cast<int>(bytes.size()));
        const Placement placement = place(bytes, sets);
        entries[placement.slice].push_back({bytes, token, placement.length});
    }
    slices_.resize(entries.size());
    for (size_t i = 0; i < slices_.size(); ++i) add_nodes(slices_[i], entries[i]);
    nodes_.push_back({0, static_cast<uint32_t>(tokens_.size()), 0, 0, 0});
    for (size_t i = 0; i < sets.size(); ++i) {
        slices_[i].alphabet = sets[i];
        add_masks(slices_[i], entries[i]);
    }
}

void TokenTrie::add_nodes(Slice& slice, std::vector<Entry>& entries) {
    std::sort(entries.begin(), entries.end(), [](const Entry& a, const Entry& b) { return a.bytes < b.bytes; });
    slice.begin = nodes_.size();
    std::vector<uint32_t> path;
    std::string_view previous;
    for (const Entry& entry : entries) {
        const auto fork = std::mismatch(previous.begin(), previous.end(), entry.bytes.begin(), entry.bytes.end());
        path.resize(fork.first - previous.begin());
        while (path.size() < entry.bytes.size()) {
            const auto byte = static_cast<uint8_t>(entry.bytes[path.size()]);
            slice.bytes.set(byte);
            nodes_.push_back({0, static_cast<uint32_t>(tokens_.size()), static_cast<uint16_t>(path.size()), byte, 0});
            path.push_back(nodes_.size() - 1);
        }
        for (const uint32_t above : path) {
            nodes_[above].end = nodes_.size();
            nodes_[above].longest = std::max(nodes_[above].longest, entry.length);
        }
        tokens_.push_back(entry.token);
        previous = entry.bytes;
    }
    slice.end = nodes_.size();
}

void TokenTrie::add_masks(Slice& slice, std::span<const Entry> entries) const {
    for (const Entry& entry : entries) {
        if (slice.by_length.size() < entry.length) slice.by_length.resize(entry.length, empty_mask());
        allow(slice.by_length[entry.length - 1], entry.token);
    }
    for (size_t i = 1; i < slice.by_length.size(); ++i) allow_all(slice.by_length[i], slice.by_length[i - 1]);
}

std::shared_ptr<const TokenTrie> make_token_trie(const Tokenizer& tokenizer, std::span<const Token> spelled) {
    std::vector<std::string> tokens(tokenizer.size());
    for (Token token = 0; token < tokenizer.size(); ++token) {
        const tokenizer::TokenKind kind = tokenizer.pipeline().vocabulary.kind(token);
        if (kind == tokenizer::TokenKind::Normal || kind == tokenizer::TokenKind::Added)
            tokens[token] = tokenizer.bytes_of(token);
    }
    for (const Token token : spelled) tokens.at(token) = tokenizer.bytes_of(token);
    return std::make_shared<const TokenTrie>(tokens);
}

}  // namespace quern::grammar
