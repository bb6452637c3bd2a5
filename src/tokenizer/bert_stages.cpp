#include "tokenizer/bert_stages.h"

#include "tokenizer/unicode.h"

namespace quern::tokenizer {

namespace {

constexpr std::string_view kContinuationMark = "##";

/// The reference leaves out U+2B820 to U+2B91F.
constexpr std::string_view kIdeograph = R"([\u3400-\u4DBF\u4E00-\u9FFF\uF900-\uFAFF\x{20000}-\x{2A6DF})"
                                        R"(\x{2A700}-\x{2B81F}\x{2B920}-\x{2CEAF}\x{2F800}-\x{2FA1F}])";

}  // namespace

void normalize_like_bert(Normalizer& normalizer, BertNormalizing options) {
    if (options.cleans) {
        normalizer.replace(Pattern::regex(R"([\p{Cc}\p{Cf}\p{Co}\uFFFD&&[^\t\n\r]])"), "");
        normalizer.replace(Pattern::regex(R"(\s)"), " ");
    }
    if (options.splits_ideographs) normalizer.set_apart(Pattern::regex(kIdeograph));
    if (options.strips_accents) {
        normalizer.unicode_form(UnicodeForm::Nfd);
        normalizer.replace(Pattern::regex(R"(\p{Mn})"), "");
    }
    if (options.lowers_case) normalizer.lowercase();
}

void split_like_bert(PreTokenizer& steps) {
    steps.split_at_spaces();
    steps.split_punctuation(Matches::Isolated);
}

Decoding word_piece_decoding(std::string continuation_mark, bool closes_up_punctuation) {
    Decoding decoding;
    decoding.space_before_each = true;
    decoding.continuation_mark = std::move(continuation_mark);
    decoding.closes_up_punctuation = closes_up_punctuation;
    decoding.leading_space = Decoding::LeadingSpace::DropOne;
    return decoding;
}

std::string word_piece_in_gguf(std::string_view spelling) {
    if (spelling.starts_with(kContinuationMark)) return std::string(spelling.substr(kContinuationMark.size()));
    return std::string(kSpaceMark).append(spelling);
}

std::string word_piece_in_folder(std::string_view spelling) {
    if (spelling.starts_with(kSpaceMark) && spelling != kSpaceMark)
        return std::string(spelling.substr(kSpaceMark.size()));
    return std::string(kContinuationMark).append(spelling);
}

}  // namespace quern::tokenizer
