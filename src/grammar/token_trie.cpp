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
    size_t slice;
    uint8_t length;  ///< In characters; but 1 in the last slice.
};

namespace {

/// Each length costs a slice one mask.
constexpr int kMaxSlicedLength = 48;

/// Modelled on the classes that patterns use. Each holds the one before.
std::vector<CharSet> growing_alphabets() {
    const CharSet visible = CharSet(0xA0, CharSet::kLast) - CharSet::category("Z") - CharSet(0xFEFF);
    std::vector<CharSet> alphabets{{'a', 'z'}};
    for (const CharSet& more : {CharSet('A', 'Z') | CharSet('0', '9'), CharSet::of("_.-"), CharSet::of("/(),:=&'"),
                                visible, CharSet(' ', '~') - CharSet::of(" \"\\"), CharSet(' ')})
        alphabets.push_back(alphabets.back() | more);
    return alphabets;
}

}  // namespace

void allow_all(Mask& mask, const Mask& others) {
    // Two words at a time, read before either is written, become one vector instruction even at -O2.
    size_t word = 0;
    for (; word + 2 <= mask.size(); word += 2) {
        const uint64_t first = mask[word] | others[word];
        const uint64_t second = mask[word + 1] | others[word + 1];
        mask[word] = first;
        mask[word + 1] = second;
    }
    if (word < mask.size()) mask[word] |= others[word];
}

TokenTrie::TokenTrie(std::span<const std::string> tokens)
    : size_(static_cast<int>(tokens.size())), alphabets_(growing_alphabets()) {
    for (size_t alphabet = 0; alphabet < alphabets_.size(); ++alphabet)
        slices_.insert(slices_.end(), {{alphabet, false}, {alphabet, true}});
    slices_.emplace_back();

    std::vector<std::vector<Entry>> entries(slices_.size());
    for (Token token = 0; token < size_; ++token) {
        const std::string& bytes = tokens[token];
        if (bytes.empty()) continue;
        if (bytes.size() > std::numeric_limits<uint16_t>::max())
            fail("token {} has {} bytes, too many for constrained output; use another model", token, bytes.size());
        longest_token_ = std::max(longest_token_, static_cast<int>(bytes.size()));
        const Entry entry = entry_of(bytes, token);
        entries[entry.slice].push_back(entry);
    }
    for (size_t i = 0; i < slices_.size(); ++i) {
        add_nodes(slices_[i], entries[i]);
        if (i + 1 < slices_.size()) add_masks(slices_[i], entries[i]);
    }
}

TokenTrie::Entry TokenTrie::entry_of(std::string_view bytes, Token token) const {
    const bool follows_space = bytes.size() > 1 && bytes[0] == ' ';
    size_t alphabet = 0;
    uint8_t length = 0;
    for (size_t position = follows_space; position < bytes.size();) {
        const tokenizer::Character character = tokenizer::character_at(bytes, position);
        while (alphabet < alphabets_.size() && !alphabets_[alphabet].contains(character.code)) ++alphabet;
        if (alphabet == alphabets_.size() || ++length > kMaxSlicedLength) return {bytes, token, slices_.size() - 1, 1};
        position += character.size;
    }
    return {bytes, token, 2 * alphabet + follows_space, length};
}

void TokenTrie::add_nodes(Slice& slice, std::vector<Entry>& entries) {
    std::sort(entries.begin(), entries.end(), [](const Entry& a, const Entry& b) { return a.bytes < b.bytes; });
    slice.begin = nodes_.size();
    std::vector<uint32_t> path;
    std::string_view previous;
    for (const Entry& entry : entries) {
        const auto fork = std::mismatch(previous.begin(), previous.end(), entry.bytes.begin(), entry.bytes.end());
        path.resize(std::min<size_t>(fork.first - previous.begin(), entry.bytes.size() - 1));
        while (path.size() < entry.bytes.size()) {
            const auto byte = static_cast<uint8_t>(entry.bytes[path.size()]);
            slice.bytes.set(byte);
            nodes_.push_back({0, kNoToken, static_cast<uint16_t>(path.size()), byte, 0});
            path.push_back(nodes_.size() - 1);
        }
        for (const uint32_t above : path) {
            nodes_[above].end = nodes_.size();
            nodes_[above].longest = std::max(nodes_[above].longest, entry.length);
        }
        nodes_.back().token = entry.token;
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
