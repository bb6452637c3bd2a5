#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/marked_text.h"
#include "tokenizer/pattern.h"

namespace quern::tokenizer {

/// Text cut into the pieces that no token may cross.
struct Words {
    std::string text;
    std::vector<ByteRange> ranges;  ///< Ascending and never empty.
    bool starts_input = false;      ///< No token or dropped text comes before the first byte of `text`.

    std::string_view at(ByteRange range) const { return {text.data() + range.begin, range.end - range.begin}; }
};

/// What becomes of the matches when a word is split. The names are those of tokenizer.json.
enum class Matches { Isolated, Removed, MergedWithPrevious, MergedWithNext, Contiguous };

/// Which words get a space put before them, if they lack one.
enum class SpacePrefix { Never, First, Always };

/// Reads a `prepend_scheme`. `origin` names the file in errors.
SpacePrefix parse_space_prefix(std::string_view scheme, std::string_view origin);

/// Cuts text into words. Each method but `apply` appends a step that works on the words so far.
class PreTokenizer {
public:
    /// With `invert`, the text between matches is what counts as matched.
    void split(Pattern pattern, Matches matches = Matches::Isolated, bool invert = false);
    void split_at_spaces();
    void split_digits(bool individually);
    void split_punctuation(Matches matches);
    /// Splits words, numbers and contractions by GPT-2's pattern.
    void split_like_gpt2();

    /// Writes spaces as `mark`, and starts words with it as `prefix` says.
    void mark_spaces(std::string mark, SpacePrefix prefix);
    void spell_in_byte_alphabet();

    Words apply(std::string text, bool starts_input) const;

private:
    std::vector<std::function<void(Words&)>> steps_;
};

}  // namespace quern::tokenizer
