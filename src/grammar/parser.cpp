#include "grammar/parser.h"

#include <set>

namespace quern::grammar {

using Kind = Rule::Kind;

Parser::Parser(std::span<const Rule> rules, Lexer& lexer, Allowance& allowance)
    : rules_(rules), lexer_(lexer), allowance_(allowance) {}

Position Parser::start() { return open(close({{static_cast<SymbolId>(rules_.size()) - 1, 0, kThisRow}})).position; }

Position Parser::step(const Position& from, uint8_t byte) {
    allowance_.work.spend(Allowance::kSearch + 2 * from.threads.size());
    Position to;
    Endings endings;
    for (const Thread& thread : from.threads) {
        const Cursor cursor = lexer_.step(thread.cursor, byte);
        if (cursor.is_dead()) continue;
        to.threads.push_back({thread.row, cursor});
        if (lexer_.can_end(cursor)) endings.emplace_back(thread.row, lexer_.symbol(cursor));
    }
    if (!endings.empty()) {
        const Position& begun = after(std::move(endings)).position;
        to.threads.insert(to.threads.end(), begun.threads.begin(), begun.threads.end());
        to.is_complete = begun.is_complete;
    }
    allowance_.work.spend(Allowance::kSearch * to.threads.size());
    make_set(to.threads);
    return to;
}

const Parser::Opening& Parser::after(Endings endings) {
    make_set(endings);
    if (const auto found = known_endings_.find(endings); found != known_endings_.end()) return *found->second;
    allowance_.memory.spend(96 + sizeof(endings[0]) * endings.capacity());
    std::vector<Item> resumed;
    for (const auto& [row, lexeme] : endings) resume(row, lexeme, resumed);
    const Opening& opening = open(close(std::move(resumed)));
    known_endings_.emplace(std::move(endings), &opening);
    return opening;
}

const Parser::Opening& Parser::open(Row row) {
    const int number = rows_.number(std::move(row));
    if (const auto found = openings_.find(number); found != openings_.end()) return found->second;
    const std::vector<Wait>& all = rows_[number].waits;
    allowance_.memory.spend(256 + (sizeof(Wait) + sizeof(Thread)) * all.capacity());

    Opening opening;
    opening.position.is_complete = rows_[number].is_complete;
    for (const Wait& wait : all)
        if (rules_[wait.awaited].lexeme) opening.position.threads.push_back({number, lexer_.start(wait.awaited)});
    make_set(opening.position.threads);
    allowance_.work.spend(256 * opening.position.threads.size());
    for (const Thread& thread : opening.position.threads) opening.first_bytes |= lexer_.next_bytes(thread.cursor);
    return openings_.emplace(number, std::move(opening)).first->second;
}

Parser::Row Parser::close(std::vector<Item> pending) {
    Row row;
    std::set<Item> seen;
    while (!pending.empty()) {
        allowance_.work.spend(2 * Allowance::kSearch);
        const Item item = pending.back();
        pending.pop_back();
        if (seen.insert(item).second) visit(item, row, pending);
    }
    make_set(row.waits);
    return row;
}

// An empty match is never resumed from: whoever waits for a symbol that can be empty also goes on without it.
void Parser::visit(const Item& item, Row& row, std::vector<Item>& pending) {
    const Rule& rule = rules_[item.symbol];
    const auto at = [&](int progress) { return Item{item.symbol, progress, item.origin}; };
    const auto await = [&](SymbolId part, int progress) {
        if (!rules_[part].matches_something) return;
        row.waits.push_back({part, narrowed(shortened(at(progress)))});
        if (!rules_[part].lexeme) pending.push_back({part, 0, kThisRow});
    };

    if (item.progress == kFinished) {
        row.is_complete |= &rule == &rules_.back();
        if (item.origin != kThisRow) resume(item.origin, item.symbol, pending);
    } else if (rule.kind == Kind::Choice) {
        for (const SymbolId part : rule.parts) await(part, kFinished);
    } else if (rule.kind == Kind::Repeat) {
        const int next = rule.count.next(item.progress);
        if (item.progress < rule.count.most) await(rule.parts[0], next == rule.count.most ? kFinished : next);
        if (item.progress >= rule.count.least || rules_[rule.parts[0]].matches_empty) pending.push_back(at(kFinished));
    } else if (!rule.parts.empty()) {
        const SymbolId part = rule.parts[item.progress];
        const int next = item.progress + 1 == std::ssize(rule.parts) ? kFinished : item.progress + 1;
        await(part, next);
        if (rules_[part].matches_empty) pending.push_back(at(next));
    }
}

void Parser::resume(int row, SymbolId finished, std::vector<Item>& pending) {
    const std::span<const Wait> waiting = waits(row, finished);
    allowance_.work.spend(Allowance::kSearch + 4 * waiting.size());
    for (const Wait& wait : waiting) {
        pending.push_back(wait.then);
        if (wait.then.origin == kThisRow) pending.back().origin = row;
    }
}

// Leo's shortcut: a finished rule for which only one other waits stands for that one. Without it, each step of a right
// recursion would finish all the levels before it.
Parser::Item Parser::shortened(Item item) const {
    while (item.progress == kFinished && item.origin != kThisRow) {
        allowance_.work.spend(Allowance::kSearch);
        const int row = item.origin;
        const std::span<const Wait> waiting = waits(row, item.symbol);
        if (waiting.size() != 1) break;
        item = waiting[0].then;
        if (item.origin == kThisRow) item.origin = row;
    }
    return item;
}

// Of its origin, an item needs only what waits for it, and what waits for that in turn. Dropping the rest makes one
// item of those that began in different places but end alike, as in `(a+)*`. It saves time, and so is given up if it is
// costly.
Parser::Item Parser::narrowed(Item item) {
    constexpr size_t kMaxWaits = 16;
    if (item.origin == kThisRow) return item;
    allowance_.work.spend(Allowance::kSearch);
    const auto [known, is_new] = narrow_rows_.try_emplace({item.origin, item.symbol}, item.origin);
    if (is_new) {
        allowance_.memory.spend(192);
        Row narrow;
        std::vector<SymbolId> needed{item.symbol};
        for (size_t i = 0; i < needed.size(); ++i) {
            for (const Wait& wait : waits(item.origin, needed[i])) {
                if (narrow.waits.size() == kMaxWaits) return item;
                narrow.waits.push_back(wait);
                if (wait.then.origin == kThisRow && std::ranges::count(needed, wait.then.symbol) == 0)
                    needed.push_back(wait.then.symbol);
            }
        }
        allowance_.memory.spend(sizeof(Wait) * narrow.waits.capacity());
        make_set(narrow.waits);
        known->second = rows_.number(std::move(narrow));
    }
    return {item.symbol, item.progress, known->second};
}

std::span<const Parser::Wait> Parser::waits(int row, SymbolId awaited) const {
    const std::vector<Wait>& all = rows_[row].waits;
    const auto [first, last] = std::equal_range(all.begin(), all.end(), Wait{awaited, {}},
                                                [](const Wait& a, const Wait& b) { return a.awaited < b.awaited; });
    return {first, last};
}

}  // namespace quern::grammar
