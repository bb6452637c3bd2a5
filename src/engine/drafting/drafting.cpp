#include "engine/drafting/drafting.h"

#include <algorithm>

#include "base/error.h"
#include "base/stopwatch.h"

namespace quern {

namespace {

/// A drafter leaves a sequence to the next one, unless its first guess is this likely.
constexpr double kSureEnough = 0.75;

bool is_generating(const Generation* generation) { return generation->is_generating(); }

/// Whether the generation has sampled all of the draft up to this position, and wants more.
bool has_reached(const Draft& draft, int position) {
    const std::span<const Token> tokens = draft.generation->tokens();
    return draft.generation->status() == Generation::Status::Running && std::ssize(tokens) == position + 1 &&
           tokens.back() == draft.text[position];
}

}  // namespace

Drafting::Drafting(Engine& engine, const DraftOptions& options, std::unique_ptr<Engine> small)
    : engine_(engine), shortest_(options.shortest), longest_(options.longest) {
    const auto add = [&](std::unique_ptr<Drafter> drafter) {
        const TrackRecord record(drafter->likely_cost());
        sources_.push_back({std::move(drafter), record});
    };
    if (options.looks_up) add(make_lookup_drafter());
    if (engine.has_predictor()) add(make_predictor_drafter(engine));
    if (small) add(make_model_drafter(engine, std::move(small)));
    // A GPU's results depend on the batch, so there it must not depend on the clock.
    for (int sequences = 1; sequences <= DraftOptions::kMostSequences; ++sequences)
        costs_.emplace_back(sequences, !engine.uses_gpu());
}

StateAmount Drafting::extra_state(std::span<Generation* const> generations, int most_drafted) const {
    const int64_t count = std::ranges::count_if(generations, is_generating);
    if (sources_.empty() || count == 0 || count > DraftOptions::kMostSequences) return {};
    static_assert(DraftOptions::kMostTokens <= kPagePositions);
    const StateLayout& layout = engine_.capacity().state;
    StateAmount amount{.slots = layout.slots > 0 ? std::min<int64_t>(count * longest_, most_drafted) : 0};
    for (const StateLayout::Group& group : layout.groups)
        amount.pages.push_back(group.of == CacheSpec::Of::Sequence ? count : 0);
    return amount;
}

int Drafting::most_that_fit(std::span<Generation* const> generations,
                            const std::function<bool(const StateAmount&)>& has_room) const {
    int most = engine_.most_drafted();
    while (most > 0 && !has_room(extra_state(generations, most))) most /= 2;
    return most;
}

int Drafting::spare_rows(std::span<const Engine::Input> inputs) const {
    int64_t rows = engine_.capacity().batch.rows;
    int64_t wanted = engine_.capacity().batch.wanted_rows;
    for (const Engine::Input& input : inputs) {
        rows -= std::ssize(input.tokens);
        wanted -= input.wanted == Engine::Logits::All ? std::ssize(input.tokens) : input.tokens.empty() ? 0 : 1;
    }
    return static_cast<int>(std::max<int64_t>(std::min(rows, wanted), 0));
}

void Drafting::step(std::span<Generation* const> generations, std::span<Engine::Input> inputs, int most_drafted,
                    const Engine::LogitsHandler& on_logits) {
    if (sources_.empty()) return engine_.step(inputs, on_logits);
    std::vector<size_t> generating;
    bool is_pure = true;  // only such a step says what decoding costs
    for (size_t i = 0; i < inputs.size(); ++i) {
        if (inputs[i].tokens.empty()) continue;
        if (is_generating(generations[i])) generating.push_back(i);
        is_pure &= is_generating(generations[i]);
    }
    StepCosts* costs =
        generating.empty() || generating.size() > costs_.size() ? nullptr : &costs_[generating.size() - 1];

    std::vector<const Draft*> tried(inputs.size());
    int drafted = 0;
    for (Source& source : sources_) source.drafts.clear();
    // With no row to spare, some of the inputs may not be computed at all.
    const int spare = std::min(spare_rows(inputs), most_drafted);
    if (costs != nullptr && spare > 0 && (shortest_ > 0 || !is_pure || !costs->needs_plain_step())) {
        Outlook outlook{*costs, static_cast<double>(generating.size()), spare};
        for (Source& source : sources_) {
            for (const size_t i : generating) {
                const std::span<const Token> text = generations[i]->tokens();
                if (const int room = std::min(generations[i]->room_for_draft(), longest_);
                    room > 0 && tried[i] == nullptr)
                    source.drafts.push_back({generations[i], i, room, {text.begin(), text.end()}});
            }
            write_drafts(source, outlook);
            for (const Draft& draft : source.drafts) {
                if (draft.tried == 0) continue;
                tried[draft.input] = &draft;
                drafted += draft.tried;
                Engine::Input& input = inputs[draft.input];
                input.tokens = std::span(draft.text).subspan(draft.start() - 1, draft.tried + 1);
                input.wanted = Engine::Logits::All;
                input.tentative = draft.tried;
            }
        }
    }

    const Stopwatch watch;
    engine_.step(inputs, [&](size_t input, int position, std::span<const float> logits) {
        if (tried[input] == nullptr || has_reached(*tried[input], position)) on_logits(input, position, logits);
    });
    if (costs != nullptr && is_pure) costs->note_step(drafted, watch.seconds());
    for (Source& source : sources_) settle(source);
    for (const Source& source : sources_) source.drafter->follow(generations);
}

void Drafting::write_drafts(Source& source, Outlook& outlook) {
    std::vector<Draft*> open;
    open.reserve(source.drafts.size());
    for (Draft& draft : source.drafts) open.push_back(&draft);
    TrackRecord& record = source.record;
    record.earn_trial();
    const bool is_trial = !is_worth_a_round(source, open, outlook);
    if (open.empty() || outlook.spare_rows == 0 || (is_trial && !record.can_afford_trial())) return;

    const Stopwatch preparing;
    source.drafter->prepare(open);
    if (is_trial) record.pay_for_trial(record.cost() + outlook.costs.in_steps(preparing.seconds()).value_or(0));
    do {
        const Stopwatch guessing;
        const std::vector<std::optional<Guess>> guesses = source.drafter->guess(open);
        const std::optional<double> cost = outlook.costs.in_steps(guessing.seconds());
        if (cost && guesses.front()) record.note_cost(*cost);
        outlook.cost += record.cost();
        std::vector<Draft*> going_on;
        for (size_t i = 0; i < open.size(); ++i) {
            if (guesses[i] && add_guess(source, *open[i], *guesses[i], outlook)) going_on.push_back(open[i]);
        }
        open = std::move(going_on);
    } while (outlook.spare_rows > 0 && is_worth_a_round(source, open, outlook));
}

/// Work is worth doing if it yields tokens faster than the step would without it.
bool Drafting::is_worth_a_round(const Source& source, std::span<Draft* const> drafts, const Outlook& outlook) const {
    if (drafts.empty()) return false;
    double surplus = 0;
    for (const Draft* draft : drafts)
        surplus += source.record.surplus(draft->chance, outlook.rate() * outlook.costs.row_cost());
    return drafts.front()->length() < shortest_ || surplus > outlook.rate() * source.record.cost();
}

bool Drafting::add_guess(const Source& source, Draft& draft, Guess guess, Outlook& outlook) const {
    const double chance = draft.chance * source.record.odds(guess.cue);
    const bool is_left_to_next = draft.length() == 0 && &source != &sources_.back() && chance < kSureEnough;
    const bool pays = draft.length() < shortest_ || chance > outlook.rate() * outlook.costs.row_cost();
    // A prompt may hold tokens that cannot be sampled, or that stand for an image.
    const bool is_plain = guess.token < std::min(engine_.vocabulary(), engine_.input_tokens()) &&
                          engine_.count_images({&guess.token, 1}) == 0;
    draft.text.push_back(guess.token);
    draft.cues.push_back(guess.cue);
    if (is_left_to_next || !pays || !is_plain || outlook.spare_rows == 0) return false;
    draft.chance = chance;
    outlook.tokens += chance;
    outlook.cost += outlook.costs.row_cost();
    --outlook.spare_rows;
    return ++draft.tried < draft.room;
}

void Drafting::settle(Source& source) {
    for (const Draft& draft : source.drafts) {
        Generation& generation = *draft.generation;
        const std::span<const Token> sampled = generation.tokens().subspan(draft.start());
        int right = 0;
        for (; right < std::min<int>(draft.length(), std::ssize(sampled)); ++right) {
            const bool is_right = sampled[right] == draft.text[draft.start() + right];
            source.record.note_guess(draft.cues[right], is_right);
            if (!is_right) break;
        }
        generation.draft_counts += {draft.tried, std::min(right, draft.tried)};
        // The last token that was sampled has not been computed.
        const int length = draft.start() + std::max<int>(std::ssize(sampled) - 1, 0);
        const int kept = generation.sequence().truncate(length);
        QUERN_ASSERT(kept == length);
    }
}

}  // namespace quern
