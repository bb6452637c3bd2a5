#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/word_model.h"

namespace quern::tokenizer {

/// A parsed tokenizer.json. Its two big lists are read in place; the rest is small enough for `Json`.
class TokenizerJson {
public:
    struct Entry {
        std::string_view spelling;  ///< Lives as long as the file's object.
        int64_t id;
    };

    explicit TokenizerJson(const std::filesystem::path& path);
    TokenizerJson(const TokenizerJson&) = delete;
    TokenizerJson& operator=(const TokenizerJson&) = delete;
    ~TokenizerJson();

    const std::string& origin() const { return origin_; }

    /// The file's JSON text without `model.vocab` and `model.merges`.
    std::string settings() const;
    std::vector<Entry> vocabulary() const;
    /// By id. Only a Unigram model has them.
    std::vector<double> scores() const;
    std::vector<Merge> merges(const Vocabulary& vocabulary) const;

private:
    struct Document;

    std::string origin_;
    std::unique_ptr<Document> document_;
};

}  // namespace quern::tokenizer
