#include "grammar/masker.h"

namespace quern::grammar {

namespace {

constexpr size_t kMaxCachedBytes = size_t{32} << 20;
/// A mask whose exits took more work than this is worth its memory.
constexpr size_t kCostly = 8'000;

}  // namespace

Masker::Masker(const TokenTrie& trie, Lexer& lexer, Parser& parser, Allowance& allowance)
    : trie_(trie),
      lexer_(lexer),
      parser_(parser),
      allowance_(allowance),
      finder_(trie, lexer, allowance),
      path_(trie.longest_token() + 1) {}

void Masker::fill(Mask& mask, Position position) {
    if (cached_bytes_ > kMaxCachedBytes) forget();
    for (Thread& thread : position.threads)
        thread.cursor.count = lexer_.lexeme(thread.cursor).equivalent_count(thread.cursor.count, trie_.longest_token());
    make_set(position.threads);
    if (const auto found = costly_masks_.find(position); found != costly_masks_.end()) {
        mask = found->second;
        return;
    }

    std::ranges::fill(mask, 0);
    size_t work = 0;
    for (const Thread& thread : position.threads) {
        const Parser::Opening& next = parser_.after(thread);
        const Reach& reach = reach_of(thread.cursor, next.first_bytes);
        allowance_.work.spend(4 * Allowance::kSearch + reach.list.size() + reach.mask.size() / 4);
        if (!reach.mask.empty()) allow_all(mask, reach.mask);
        for (const Token token : reach.list) allow(mask, token);
        if (reach.exits.empty()) continue;

        const size_t before = allowance_.work.left();
        const int start = number(next.position);
        for (const uint32_t exit : reach.exits) follow_exit(exit, start, mask);
        work += before - allowance_.work.left();
    }
    if (work > kCostly) {
        keep(sizeof(mask[0]) * mask.size() + sizeof(Thread) * position.threads.size());
        costly_masks_.emplace(std::move(position), mask);
    }
}

const Reach& Masker::reach_of(Cursor cursor, const ByteSet& next_bytes) {
    std::unordered_map<ByteSet, Reach>& known = reaches_[cursor];
    if (const auto found = known.find(next_bytes); found != known.end()) return found->second;
    Reach reach = finder_.find(cursor, next_bytes);
    keep(reach.bytes());
    return known.emplace(next_bytes, std::move(reach)).first->second;
}

void Masker::follow_exit(uint32_t exit, int position, Mask& mask) {
    path_[trie_.node(exit).depth] = position;
    size_t visited = 0;
    for (uint32_t index = exit, end = trie_.node(exit).end; index < end; ++visited) {
        const TokenTrie::Node& node = trie_.node(index);
        const int from = path_[node.depth];
        int& next = steps_[from][node.byte];
        if (next == kUnknown) next = number(parser_.step(positions_[from], node.byte));
        if (next == kDead) {
            index = node.end;
            continue;
        }
        path_[node.depth + 1] = next;
        if (node.token != TokenTrie::kNoToken) allow(mask, node.token);
        ++index;
    }
    allowance_.work.spend(visited);
}

int Masker::number(Position position) {
    if (position.is_dead()) return kDead;
    allowance_.work.spend(Allowance::kSearch + position.threads.size());
    const int number = positions_.number(std::move(position));
    if (number == std::ssize(steps_)) {
        steps_.emplace_back().fill(kUnknown);
        keep(sizeof(steps_[0]) + sizeof(Thread) * positions_[number].threads.capacity());
    }
    return number;
}

/// Paying for memory with work bounds what a single mask can add.
void Masker::keep(size_t bytes) {
    cached_bytes_ += bytes;
    allowance_.work.spend(bytes / 4);
}

void Masker::forget() {
    cached_bytes_ = 0;
    reaches_.clear();
    positions_.clear();
    steps_.clear();
    costly_masks_.clear();
}

}  // namespace quern::grammar
