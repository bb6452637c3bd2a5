#include "measure/perplexity.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "backend/cpu/kernels/kernels.h"
#include "backend/cpu/thread_team.h"
#include "base/error.h"

namespace quern {

namespace {

/// The models take turns after this many scored tokens, which bounds the logits that are kept.
constexpr int kTurnTokens = 128;

/// Combines `term(i)` over i. Several running results let the steps overlap.
template <class T, class Term, class Combine>
T fold(size_t count, T start, Term term, Combine combine) {
    constexpr size_t kLanes = 8;
    std::array<T, kLanes> lanes{};
    lanes.fill(start);
    size_t i = 0;
    for (; i + kLanes <= count; i += kLanes) {
        for (size_t lane = 0; lane < kLanes; ++lane) lanes[lane] = combine(lanes[lane], term(i + lane));
    }
    for (; i < count; ++i) start = combine(start, term(i));
    return std::accumulate(lanes.begin(), lanes.end(), start, combine);
}

/// The softmax of one row of logits.
struct Prediction {
    /// Leaves in `weights` the probabilities times `total`.
    Prediction(const cpu::Kernels& kernels, std::span<const float> row, std::span<float> weights) : logits(row) {
        const float largest = fold(
            row.size(), row[0], [&](size_t i) { return row[i]; }, [](float a, float b) { return a > b ? a : b; });
        top = std::ranges::find(row, largest) - row.begin();
        const auto size = static_cast<int>(row.size());
        std::ranges::fill(weights, -largest);
        kernels.add_scaled(1, row.data(), size, weights.data());
        kernels.apply(Function::Exp, {weights.data(), 0}, {}, 1, size);
        total = fold(
            row.size(), 0.0, [&](size_t i) { return double{weights[i]}; }, std::plus());
        log_total = largest + std::log(total);
    }

    double surprise(Token token) const { return log_total - logits[token]; }

    std::span<const float> logits;
    ptrdiff_t top;
    double total;
    double log_total;  ///< Of exp(logit).
};

struct TokenScores {
    double surprise = 0;
    double reference_surprise = 0;
    double divergence = 0;
    bool same_top = false;
};

/// One model's place in a chunk, and the logits of its last turn.
class Reader {
public:
    explicit Reader(Engine& engine)
        : engine_(engine), sequence_(engine.new_sequence()), logits_(size_t{kTurnTokens} * engine.vocabulary()) {}

    void begin(std::span<const Token> unscored) {
        const int kept = sequence_.truncate(0);
        QUERN_ASSERT(kept == 0);
        engine_.run({{&sequence_, unscored, Engine::Logits::None}}, {});
    }

    void read(std::span<const Token> tokens) {
        auto next = logits_.begin();
        engine_.run({{&sequence_, tokens, Engine::Logits::All}},
                    [&](size_t, int, std::span<const float> row) { next = std::ranges::copy(row, next).out; });
    }

    std::span<const float> logits(size_t row) const {
        return std::span(logits_).subspan(row * engine_.vocabulary(), engine_.vocabulary());
    }

private:
    Engine& engine_;
    Sequence sequence_;
    std::vector<float> logits_;
};

class Scorer {
public:
    Scorer(Engine& model, Engine* reference, const std::string& instruction_set)
        : kernels_(cpu::select_kernels(instruction_set)),
          team_(model.threads()),
          weights_(model.threads(), std::vector<float>(model.vocabulary())) {
        readers_.emplace_back(model);
        if (reference != nullptr) readers_.emplace_back(*reference);
    }

    void score(std::span<const Token> chunk, Scores& scores) {
        for (Reader& reader : readers_) reader.begin(chunk.first(chunk.size() / 2));
        for (size_t first = chunk.size() / 2; first + 1 < chunk.size(); first += kTurnTokens) {
            const size_t count = std::min<size_t>(kTurnTokens, chunk.size() - 1 - first);
            for (Reader& reader : readers_) reader.read(chunk.subspan(first, count));
            std::vector<TokenScores> turn(count);
            team_.for_each(static_cast<int>(count), [&](int row, int worker) {
                turn[row] = score_row(row, chunk[first + row + 1], weights_[worker]);
            });
            for (const TokenScores& token : turn) record(token, scores);
        }
    }

private:
    bool has_reference() const { return readers_.size() > 1; }

    TokenScores score_row(int row, Token next, std::span<float> weights) const {
        const Prediction model(kernels_, readers_.front().logits(row), weights);
        if (!has_reference()) return {model.surprise(next)};
        const Prediction reference(kernels_, readers_.back().logits(row), weights);
        const double shift = reference.log_total - model.log_total;
        const auto term = [&](size_t i) {
            return weights[i] * (double{reference.logits[i]} - model.logits[i] - shift);
        };
        return {model.surprise(next), reference.surprise(next),
                fold(weights.size(), 0.0, term, std::plus()) / reference.total, model.top == reference.top};
    }

    void record(const TokenScores& token, Scores& scores) const {
        if (!std::isfinite(token.surprise) || !std::isfinite(token.reference_surprise + token.divergence)) {
            fail("the {}'s logits are not finite; the weights may be corrupt, so fetch them again",
                 std::isfinite(token.reference_surprise) ? "model" : "reference");
        }
        scores.surprise.add(token.surprise);
        if (!has_reference()) return;
        scores.reference_surprise.add(token.reference_surprise);
        scores.divergence.add(std::max(token.divergence, 0.0));  // rounding can take it just below
        scores.same_top.add(token.same_top ? 1 : 0);
    }

    cpu::Kernels kernels_;
    cpu::ThreadTeam team_;
    std::vector<std::vector<float>> weights_;  // scratch memory, by worker
    std::vector<Reader> readers_;              // the model's, then the reference's
};

}  // namespace

double Sample::mean() const {
    return std::accumulate(values_.begin(), values_.end(), 0.0) / static_cast<double>(size());
}

double Sample::standard_error() const {
    if (size() < 2) return 0;
    const double centre = mean();
    double squares = 0;
    for (const double value : values_) squares += (value - centre) * (value - centre);
    return std::sqrt(squares / static_cast<double>(size() - 1) / static_cast<double>(size()));
}

double Sample::quantile(double share) const {
    std::vector<double> sorted = values_;
    std::ranges::sort(sorted);
    const double place = share * static_cast<double>(size() - 1);
    const auto below = static_cast<size_t>(place);
    return std::lerp(sorted[below], sorted[std::min(below + 1, size() - 1)], place - std::floor(place));
}

Scores score_text(Engine& model, Engine* reference, const TextChunks& chunks, const EngineOptions& options,
                  const std::function<void(int chunks_done)>& on_progress) {
    QUERN_ASSERT(chunks.size() >= kLeastScoredChunk);
    if (reference != nullptr && reference->vocabulary() != model.vocabulary()) {
        fail("the model's vocabulary has {} tokens, and the reference's {}; compare two forms of one model",
             model.vocabulary(), reference->vocabulary());
    }
    for (int index = 0; index < chunks.count(); ++index) {
        if (const Token highest = std::ranges::max(chunks.at(index)); highest >= model.vocabulary())
            fail("the text has token {}, which the model never predicts; check its tokenizer", highest);
    }
    Scorer scorer(model, reference, options.instruction_set);
    Scores scores;
    for (int index = 0; index < chunks.count(); ++index) {
        scorer.score(chunks.at(index), scores);
        on_progress(index + 1);
    }
    return scores;
}

}  // namespace quern
