#include "tokenizer/tokenizer_json.h"

#include <simdjson.h>

#include <algorithm>

#include "base/byte_order_mark.h"
#include "base/error.h"
#include "base/files.h"
#include "base/json.h"

namespace quern::tokenizer {

namespace {

namespace dom = simdjson::dom;

[[noreturn]] void fail_corrupt(std::string_view origin, std::string_view fault) {
    fail("{}: {}; correct the file or fetch it again", origin, fault);
}

std::string without_lists(dom::object object) {
    std::string text;
    for (const auto [key, value] : object) {
        if (key == "vocab" || key == "merges") continue;
        // No key that means anything needs escaping, and one that is refused stays recognisable.
        std::string name(key);
        std::ranges::replace_if(
            name, [](char c) { return c == '"' || c == '\\' || (c >= 0 && c < ' '); }, '?');
        const bool is_model = key == "model" && value.is_object();
        text += fmt::format("{}\"{}\":{}", text.empty() ? "" : ",", name,
                            is_model ? without_lists(dom::object(value)) : simdjson::minify(value));
    }
    return "{" + text + "}";
}

// Older files write a merge as "left right", newer ones as ["left", "right"].
bool read_pair(dom::element merge, std::string_view& left, std::string_view& right) {
    std::string_view line;
    if (merge.get(line) == simdjson::SUCCESS) {
        const size_t space = line.find(' ');
        if (space == std::string_view::npos) return false;
        left = line.substr(0, space);
        right = line.substr(space + 1);
        return true;
    }
    dom::array pair;
    return merge.get(pair) == simdjson::SUCCESS && pair.size() == 2 && pair.at(0).get(left) == simdjson::SUCCESS &&
           pair.at(1).get(right) == simdjson::SUCCESS;
}

struct Piece {
    std::string_view spelling;
    double score = 0;
};

// A Unigram model's vocabulary is a list of [spelling, score].
std::vector<Piece> read_pieces(dom::array list, std::string_view origin) {
    std::vector<Piece> pieces;
    pieces.reserve(list.size());
    for (const dom::element pair : list) {
        Piece& piece = pieces.emplace_back();
        if (pair.at(0).get(piece.spelling) != simdjson::SUCCESS || pair.at(1).get(piece.score) != simdjson::SUCCESS)
            fail_corrupt(origin, fmt::format("{} is not a token and its score", quote(simdjson::minify(pair))));
    }
    return pieces;
}

}  // namespace

struct TokenizerJson::Document {
    dom::document tape;
    dom::object root;
};

TokenizerJson::TokenizerJson(const std::filesystem::path& path)
    : origin_(path.string()), document_(std::make_unique<Document>()) {
    simdjson::padded_string text;
    // Where simdjson cannot read the file, `read_file` names the cause.
    if (simdjson::padded_string::load(origin_).get(text) != simdjson::SUCCESS) text = read_file(path);
    const std::string_view json = without_byte_order_mark(text, origin_);  // still ends at the padding
    // The text and the parser's index are freed here, before the vocabulary is built.
    dom::parser parser;
    simdjson::error_code error = parser.allocate(text.size(), kMaxJsonDepth);
    if (error == simdjson::SUCCESS) {
        error = parser.parse_into_document(document_->tape, json.data(), json.size(), /*realloc_if_needed=*/false)
                    .get(document_->root);
    }
    if (error != simdjson::SUCCESS) {
        fail("{} is not a valid JSON object ({}); correct it or fetch it again", origin_,
             simdjson::error_message(error));
    }
}

TokenizerJson::~TokenizerJson() = default;

std::string TokenizerJson::settings() const { return without_lists(document_->root); }

std::vector<TokenizerJson::Entry> TokenizerJson::vocabulary() const {
    std::vector<Entry> entries;
    if (dom::array list; document_->root["model"]["vocab"].get(list) == simdjson::SUCCESS) {
        for (const Piece& piece : read_pieces(list, origin_)) entries.push_back({piece.spelling, std::ssize(entries)});
        return entries;
    }
    dom::object vocab;
    if (document_->root["model"]["vocab"].get(vocab) != simdjson::SUCCESS) {
        fail_corrupt(origin_, "model.vocab should be an object");
    }
    entries.reserve(vocab.size());
    for (const auto [spelling, value] : vocab) {
        int64_t id = 0;
        if (value.get(id) != simdjson::SUCCESS) {
            fail_corrupt(origin_,
                         fmt::format("the token {} has the id {}", quote(spelling), quote(simdjson::minify(value))));
        }
        entries.push_back({spelling, id});
    }
    return entries;
}

std::vector<double> TokenizerJson::scores() const {
    dom::array list;
    if (document_->root["model"]["vocab"].get(list) != simdjson::SUCCESS)
        fail_corrupt(origin_, "model.vocab should be a list");
    std::vector<double> scores;
    for (const Piece& piece : read_pieces(list, origin_)) scores.push_back(piece.score);
    return scores;
}

std::vector<Merge> TokenizerJson::merges(const Vocabulary& vocabulary) const {
    dom::array list;
    if (document_->root["model"]["merges"].get(list) != simdjson::SUCCESS) {
        fail_corrupt(origin_, "model.merges should be a list");
    }
    std::vector<Merge> merges;
    merges.reserve(list.size());
    for (const dom::element element : list) {
        std::string_view left;
        std::string_view right;
        const bool is_pair = read_pair(element, left, right);
        const std::optional<Merge> merge = is_pair ? find_merge(vocabulary, left, right) : std::nullopt;
        if (!merge) {
            fail_corrupt(origin_, fmt::format("the merge {} {}", quote(simdjson::minify(element)),
                                              is_pair ? "needs a token that the vocabulary lacks" : "is not a pair"));
        }
        merges.push_back(*merge);
    }
    return merges;
}

}  // namespace quern::tokenizer
