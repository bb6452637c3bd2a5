#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/marked_text.h"

namespace quern::tokenizer {

/// Something to look for in text. Cheap to copy, and shared between threads.
class Pattern {
public:
    /// `text` is not empty.
    static Pattern literal(std::string text);
    /// `source` is in Oniguruma's syntax, as in tokenizer.json.
    static Pattern regex(std::string_view source);

private:
    friend class Matcher;
    struct Code;

    std::string text_;
    std::shared_ptr<const Code> code_;  // null for a literal
};

/// One thread's working memory for searches with a pattern, which must outlive it.
class Matcher {
public:
    explicit Matcher(const Pattern& pattern);
    Matcher(const Matcher&) = delete;
    Matcher& operator=(const Matcher&) = delete;
    ~Matcher();

    /// The matches from left to right, until the next call. `text` need not be valid UTF-8.
    const std::vector<ByteRange>& find_all(std::string_view text);

private:
    class Search;

    const Pattern& pattern_;
    std::unique_ptr<Search> search_;
    std::vector<ByteRange> matches_;
};

}  // namespace quern::tokenizer
