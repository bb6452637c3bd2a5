#include "grammar/matcher.h"

#include "grammar/grammar.h"
#include "grammar/masker.h"

namespace quern::grammar {

struct Workspace {
    Workspace(std::span<const Rule> rules, std::shared_ptr<const TokenTrie> tokens)
        : trie(std::move(tokens)),
          lexer(rules, allowance),
          parser(rules, lexer, allowance),
          masker(*trie, lexer, parser, allowance) {}

    std::shared_ptr<const TokenTrie> trie;
    Allowance allowance;
    Lexer lexer;
    Parser parser;
    Masker masker;
};

struct Matcher::State {
    std::shared_ptr<const Grammar> grammar;
    std::shared_ptr<Workspace> workspace;
    Position position;
    Mask mask{};
};

Matcher::Matcher(std::shared_ptr<const Grammar> grammar, std::shared_ptr<const TokenTrie> trie) {
    // Rows and states are never freed, so a workspace that earlier texts have filled is left to their matchers.
    std::shared_ptr<Workspace>& workspace = grammar->workspace;
    if (!workspace || workspace->trie != trie || workspace->allowance.memory.left() < Allowance::kBytes / 8 * 7)
        workspace = std::make_shared<Workspace>(grammar->rules, std::move(trie));
    workspace->allowance.work.refill(Allowance::kWorkPerStep);
    state_ = std::make_unique<State>(State{std::move(grammar), workspace, workspace->parser.start()});
}

Matcher::Matcher(const Matcher& other)
    : state_(std::make_unique<State>(State{other.state_->grammar, other.state_->workspace, other.state_->position})) {}

Matcher::Matcher(Matcher&& other) noexcept = default;

Matcher& Matcher::operator=(Matcher other) noexcept {
    std::swap(state_, other.state_);
    return *this;
}

Matcher::~Matcher() = default;

std::span<const uint64_t> Matcher::allowed_tokens() {
    Workspace& workspace = *state_->workspace;
    workspace.allowance.work.refill(Allowance::kWorkPerStep);
    if (state_->mask.empty()) state_->mask = workspace.trie->empty_mask();
    workspace.masker.fill(state_->mask, state_->position);
    return state_->mask;
}

bool Matcher::accept(std::string_view bytes) {
    constexpr size_t kWorkPerByte = 1000;
    Workspace& workspace = *state_->workspace;
    workspace.allowance.work.refill(Allowance::kWorkPerStep + kWorkPerByte * bytes.size());
    Position position = state_->position;
    for (const char byte : bytes) {
        position = workspace.parser.step(position, byte);
        if (position.is_dead()) return false;
    }
    state_->position = std::move(position);
    return true;
}

bool Matcher::is_complete() const { return state_->position.is_complete; }

}  // namespace quern::grammar
