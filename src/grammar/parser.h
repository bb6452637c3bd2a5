// Earley's parser, with lexemes for terminals.
//
// A row says what the rules under way are waiting for at one place in the text. It does not record the place, and equal
// rows are one, so a long text that repeats its structure keeps coming back to the same few rows.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "grammar/lexer.h"

namespace quern::grammar {

/// A lexeme under way, and the row that asked for it.
struct Thread {
    int row;
    Cursor cursor;

    auto operator<=>(const Thread&) const = default;  // NOLINT(modernize-use-nullptr)
};

/// All that matters of a text so far.
struct Position {
    std::vector<Thread> threads;  ///< Sorted. Each can be completed to a match.
    bool is_complete = false;

    auto operator<=>(const Position&) const = default;  // NOLINT(modernize-use-nullptr)
    bool is_dead() const { return threads.empty() && !is_complete; }
};

class Parser {
public:
    /// What can come when some lexemes have just ended.
    struct Opening {
        Position position;
        ByteSet first_bytes;
    };

    Parser(std::span<const Rule> rules, Lexer& lexer, Allowance& allowance);

    Position start();
    Position step(const Position& from, uint8_t byte);
    /// If this thread alone were to end. The reference stays valid.
    const Opening& after(const Thread& thread) { return after({{thread.row, lexer_.symbol(thread.cursor)}}); }

private:
    static constexpr int kThisRow = -1;
    static constexpr int kFinished = -1;

    /// A rule under way.
    struct Item {
        SymbolId symbol;
        int progress;  ///< How many parts it has matched, or `kFinished`.
        int origin;    ///< The row in which it began, or one with all of that row that it can lead to.

        auto operator<=>(const Item&) const = default;  // NOLINT(modernize-use-nullptr)
    };
    struct Wait {
        SymbolId awaited;
        Item then;

        auto operator<=>(const Wait&) const = default;  // NOLINT(modernize-use-nullptr)
    };
    struct Row {
        std::vector<Wait> waits;  ///< Sorted.
        bool is_complete = false;

        auto operator<=>(const Row&) const = default;  // NOLINT(modernize-use-nullptr)
    };
    /// Rows, each with a lexeme that began there.
    using Endings = std::vector<std::pair<int, SymbolId>>;

    const Opening& after(Endings endings);
    const Opening& open(Row row);
    Row close(std::vector<Item> pending);
    void visit(const Item& item, Row& row, std::vector<Item>& pending);
    void resume(int row, SymbolId finished, std::vector<Item>& pending);
    Item shortened(Item item) const;
    Item narrowed(Item item);
    std::span<const Wait> waits(int row, SymbolId awaited) const;

    std::span<const Rule> rules_;
    Lexer& lexer_;
    Allowance& allowance_;
    Numbering<Row> rows_;
    std::map<int, Opening> openings_;  ///< By row.
    std::map<Endings, const Opening*> known_endings_;
    std::map<std::pair<int, SymbolId>, int> narrow_rows_;
};

}  // namespace quern::grammar
