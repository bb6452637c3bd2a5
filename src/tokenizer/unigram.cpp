#include <algorithm>

#include "base/error.h"
#include "tokenizer/spelling_trie.h"
#include "tokenizer/unicode.h"
#include "tokenizer/word_model.h"

namespace quern::tokenizer {

namespace {

/// How far an unknown character scores below the rarest token.
constexpr double kUnknownPenalty = 10;

class Unigram final : public WordModel {
public:
    Unigram(const Vocabulary& vocabulary, std::vector<double> scores, UnigramOptions options, std::string_view origin)
        : trie_(vocabulary, origin), scores_(std::move(scores)), options_(options) {
        if (options.unknown == kNoToken)
            fail("{} has no token for unknown characters; correct the file or fetch it again", origin);
        scores_.resize(vocabulary.size());
        for (Token token = 0; token < vocabulary.size(); ++token) {
            if (vocabulary.kind(token) == TokenKind::Normal)
                unknown_score_ = std::min(unknown_score_, scores_[token] - kUnknownPenalty);
        }
    }

    void encode(const Words& words, const Vocabulary& vocabulary, std::vector<Token>& tokens) const override {
        std::vector<Path> best;
        for (const ByteRange range : words.ranges) {
            find_best_paths(words.at(range), best);
            append_path(words.at(range), best, vocabulary, tokens);
        }
    }

private:
    /// A way to spell the start of a word, known by its last step.
    struct Path {
        double score = 0;
        SpellingTrie::Match last;  ///< No token for an unknown character, and no size if there is no such path.
    };

    /// Viterbi's algorithm. `best[n]` is for the first n bytes. Of equals, the one with the longer last step wins.
    void find_best_paths(std::string_view word, std::vector<Path>& best) const {
        best.assign(word.size() + 1, {});
        for (size_t begin = 0; begin < word.size();) {
            const auto offer = [&](SpellingTrie::Match step, double score) {
                Path& known = best[begin + step.size];
                score += best[begin].score;
                if (known.last.size == 0 || score > known.score) known = {score, step};
            };
            const size_t character = character_at(word, begin).size;
            bool is_known = false;
            trie_.for_each_match(SpellingTrie::kRoot, word.substr(begin), [&](SpellingTrie::Match match) {
                offer(match, scores_[match.token]);
                is_known = is_known || match.size == character;
            });
            if (!is_known) offer({kNoToken, character}, unknown_score_);
            begin += character;
        }
    }

    /// A run of unknown characters counts as one.
    void append_path(std::string_view word, const std::vector<Path>& best, const Vocabulary& vocabulary,
                     std::vector<Token>& tokens) const {
        std::vector<SpellingTrie::Match> steps;  // the last first
        for (size_t end = word.size(); end > 0; end -= best[end].last.size) {
            const SpellingTrie::Match step = best[end].last;
            if (step.token == kNoToken && !steps.empty() && steps.back().token == kNoToken) {
                steps.back().size += step.size;
            } else {
                steps.push_back(step);
            }
        }
        for (auto step = steps.rbegin(); step != steps.rend(); word.remove_prefix(step++->size)) {
            if (step->token != kNoToken) {
                tokens.push_back(step->token);
            } else if (!options_.byte_fallback || !vocabulary.append_byte_tokens(word.substr(0, step->size), tokens)) {
                tokens.push_back(options_.unknown);
            }
        }
    }

    SpellingTrie trie_;
    std::vector<double> scores_;
    UnigramOptions options_;
    double unknown_score_ = -kUnknownPenalty;
};

}  // namespace

std::unique_ptr<WordModel> make_unigram(const Vocabulary& vocabulary, std::vector<double> scores,
                                        UnigramOptions options, std::string_view origin) {
    return std::make_unique<Unigram>(vocabulary, std::move(scores), options, origin);
}

}  // namespace quern::tokenizer
