#include "tokenizer/added_tokens.h"

#include <algorithm>
#include <span>

#include "tokenizer/marks.h"
#include "tokenizer/unicode.h"

namespace quern::tokenizer {

namespace {

bool is_whole_word(std::string_view text, ByteRange range) {
    return (range.begin == 0 || !is_word_character(character_before(text, range.begin).code)) &&
           (range.end == text.size() || !is_word_character(character_at(text, range.end).code));
}

}  // namespace

AddedTokens::AddedTokens(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
    std::erase_if(tokens_, [](const AddedToken& token) { return token.text.empty(); });
    std::ranges::stable_sort(tokens_, {}, &AddedToken::text);
    const auto same_text = [](const AddedToken& a, const AddedToken& b) { return a.text == b.text; };
    tokens_.erase(std::unique(tokens_.begin(), tokens_.end(), same_text), tokens_.end());
    for (const AddedToken& token : tokens_) first_bytes_.set(static_cast<unsigned char>(token.text.front()));
}

const AddedToken* AddedTokens::longest_at(const MarkedText& marked, size_t position) const {
    if (!first_bytes_[static_cast<unsigned char>(marked.text[position])]) return nullptr;
    const AddedToken* longest = nullptr;
    // The sorted list serves as a trie: these are the tokens that go on past the `size` bytes read so far.
    std::span<const AddedToken> candidates = tokens_;
    for (size_t size = 0; !candidates.empty() && position + size < marked.text.size(); ++size) {
        const auto next_byte = [size](const AddedToken& token) { return static_cast<unsigned char>(token.text[size]); };
        const auto wanted = static_cast<unsigned char>(marked.text[position + size]);
        candidates = {std::ranges::lower_bound(candidates, wanted, {}, next_byte),
                      std::ranges::upper_bound(candidates, wanted, {}, next_byte)};
        if (candidates.empty() || candidates.front().text.size() > size + 1) continue;
        const AddedToken& whole = candidates.front();
        if (!whole.is_control || !touches(marked.from_input, {position, position + size + 1})) longest = &whole;
        candidates = candidates.subspan(1);
    }
    return longest;
}

std::vector<Segment> AddedTokens::split(const MarkedText& marked) const {
    const std::string_view text = marked.text;
    std::vector<Segment> segments;
    size_t done = 0;
    for (size_t position = 0; position < text.size();) {
        const AddedToken* token = longest_at(marked, position);
        if (token == nullptr) {
            ++position;
            continue;
        }
        ByteRange range{position, position + token->text.size()};
        position = range.end;
        if (token->whole_word_only && !is_whole_word(text, range)) continue;
        if (token->takes_spaces_before)
            range.begin = done + skip_spaces_backward(text.substr(done), range.begin - done);
        if (token->takes_spaces_after) range.end = skip_spaces(text, range.end);
        if (done < range.begin) segments.push_back({{done, range.begin}});
        segments.push_back({range, token->id});
        done = position = range.end;
    }
    if (done < text.size()) segments.push_back({{done, text.size()}});
    return segments;
}

}  // namespace quern::tokenizer
