#include "tokenizer/pre_tokenizer.h"

#include "base/error.h"
#include "tokenizer/byte_alphabet.h"
#include "tokenizer/new_characters.h"
#include "tokenizer/unicode.h"

namespace quern::tokenizer {

namespace {

bool joins_previous(Matches matches, bool previous_matched, bool matched) {
    switch (matches) {
        case Matches::MergedWithPrevious: return matched && !previous_matched;
        case Matches::MergedWithNext: return previous_matched && !matched;
        case Matches::Contiguous: return previous_matched == matched;
        default: return false;
    }
}

void split_word(ByteRange word, const std::vector<ByteRange>& found, Matches matches, bool invert,
                std::vector<ByteRange>& pieces) {
    const size_t first_piece = pieces.size();
    size_t position = word.begin;
    bool previous_matched = false;
    const auto add_up_to = [&](size_t end, bool matched) {
        if (pieces.size() > first_piece && joins_previous(matches, previous_matched, matched)) {
            pieces.back().end = end;
        } else if (!matched || matches != Matches::Removed) {
            pieces.push_back({position, end});
        }
        position = end;
        previous_matched = matched;
    };
    for (const ByteRange match : found) {
        if (position < word.begin + match.begin) add_up_to(word.begin + match.begin, invert);
        add_up_to(word.begin + match.end, !invert);
    }
    if (position < word.end) add_up_to(word.end, invert);
}

// `append(out, word, starts_input)` writes a word's new spelling.
template <class Append>
void respell(Words& words, Append append) {
    std::string text;
    words.starts_input = words.starts_input && !words.ranges.empty() && words.ranges.front().begin == 0;
    for (ByteRange& range : words.ranges) {
        const size_t begin = text.size();
        append(text, words.at(range), words.starts_input && range.begin == 0);
        range = {begin, text.size()};
    }
    words.text = std::move(text);
}

}  // namespace

SpacePrefix parse_space_prefix(std::string_view scheme, std::string_view origin) {
    if (scheme == "never") return SpacePrefix::Never;
    if (scheme == "first") return SpacePrefix::First;
    if (scheme == "always") return SpacePrefix::Always;
    fail("{}: prepend_scheme is {}, not never, first or always; correct the file or fetch it again", origin,
         quote(scheme));
}

void PreTokenizer::split(Pattern pattern, Matches matches, bool invert) {
    steps_.emplace_back([pattern = std::move(pattern), matches, invert](Words& words) {
        Matcher matcher(pattern);
        std::vector<ByteRange> pieces;
        for (const ByteRange word : words.ranges) {
            split_word(word, matcher.find_all(words.at(word)), matches, invert, pieces);
        }
        std::erase_if(pieces, [](ByteRange piece) { return piece.begin == piece.end; });
        words.ranges = std::move(pieces);
    });
}

void PreTokenizer::split_at_spaces() { split(Pattern::regex(R"(\s+)"), Matches::Removed); }

void PreTokenizer::split_digits(bool individually) { split(Pattern::regex(individually ? R"(\p{N})" : R"(\p{N}+)")); }

void PreTokenizer::split_punctuation(Matches matches) {
    // With ASCII's symbols, and two characters that were punctuation when the reference's table was made.
    constexpr std::string_view kPunctuation = R"(\p{P}$+<=>^`|~\u166D\x{111C9})";
    split(Pattern::regex(fmt::format("[{}&&[^{}]]", kPunctuation, kNewPunctuation)), matches);
}

void PreTokenizer::split_like_gpt2() {
    split(Pattern::regex(R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)"));
}

void PreTokenizer::mark_spaces(std::string mark, SpacePrefix prefix) {
    steps_.emplace_back([mark = std::move(mark), prefix](Words& words) {
        respell(words, [&](std::string& out, std::string_view word, bool starts_input) {
            const bool wants_space = prefix == SpacePrefix::Always || (prefix == SpacePrefix::First && starts_input);
            if (wants_space && !word.starts_with(' ') && !word.starts_with(mark)) out += mark;
            append_replacing(out, word, " ", mark);
        });
    });
}

void PreTokenizer::spell_in_byte_alphabet() {
    steps_.emplace_back([](Words& words) {
        respell(words, [](std::string& out, std::string_view word, bool) { append_in_byte_alphabet(out, word); });
    });
}

Words PreTokenizer::apply(std::string text, bool starts_input) const {
    Words words{std::move(text), {}, starts_input};
    if (!words.text.empty()) words.ranges.push_back({0, words.text.size()});
    for (const auto& step : steps_) step(words);
    return words;
}

}  // namespace quern::tokenizer
