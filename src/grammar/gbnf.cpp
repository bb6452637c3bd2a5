#include "grammar/gbnf.h"

#include "grammar/expression.h"
#include "grammar/numbering.h"
#include "grammar/scanner.h"

namespace quern::grammar {

namespace {

using Kind = Expression::Kind;

constexpr std::string_view kNameCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_";

class GbnfParser {
public:
    GbnfParser(std::string_view source, Budget& budget) : in_(source, budget), budget_(budget) {}

    /// The first is `root`.
    std::vector<Expression> parse() {
        names_.number("root");
        std::map<int, Expression> defined;
        for (skip_spaces(true); !in_.at_end(); skip_spaces(true)) {
            const int rule = name();
            if (defined.contains(rule)) in_.refuse(fmt::format("the rule {} is defined twice", quote(names_[rule])));
            skip_spaces(false);
            in_.expect("::=");
            defined[rule] = choice(0);
            if (in_.sees(")")) in_.refuse("a parenthesis closes no group");
        }
        std::vector<Expression> rules;
        for (int rule = 0; rule < names_.size(); ++rule) {
            if (!defined.contains(rule)) fail("the rule {} is not defined; add it", quote(names_[rule]));
            rules.push_back(std::move(defined[rule]));
        }
        return rules;
    }

private:
    void skip_spaces(bool and_line_ends) {
        const std::string_view spaces = and_line_ends ? " \t\r\n" : " \t";
        for (in_.take_all_of(spaces); in_.skip("#"); in_.take_all_of(spaces))
            while (!in_.at_end() && !in_.sees_one_of("\r\n")) in_.take();
    }

    int name() {
        const std::string_view text = in_.take_all_of(kNameCharacters);
        if (text.empty()) in_.refuse("a rule's name is expected");
        return names_.number(text);
    }

    Expression choice(int depth) {
        Expression result{Kind::Choice};
        do {
            skip_spaces(true);
            Expression sequence;
            while (!in_.at_end() && !in_.sees_one_of("|)\r\n")) sequence.parts.push_back(repeated(depth));
            result.parts.push_back(std::move(sequence));
        } while (in_.skip("|"));
        return result;
    }

    Expression repeated(int depth) {
        if (depth > Scanner::kMaxDepth) in_.refuse("groups nest too deeply", "flatten them");
        Expression part = atom(depth);
        for (int counts = 0;; ++counts) {
            skip_spaces(depth > 0);
            const std::optional<Count> count = in_.take_count(" \t");
            if (!count) return part;
            if (counts == 2) in_.refuse("too many quantifiers follow each other");
            part = Expression::repeat(std::move(part), *count);
        }
    }

    Expression atom(int depth) {
        if (in_.skip("\"")) return literal();
        if (in_.skip("[")) return Expression::character(bracketed());
        if (in_.skip(".")) return Expression::character(CharSet::all());
        if (in_.sees_one_of("<!")) in_.refuse("matching a token is not supported", "write its text in quotes");
        if (!in_.skip("(")) return {.kind = Kind::Rule, .rule = name()};
        Expression inside = choice(depth + 1);
        in_.expect(")");
        return inside;
    }

    Expression literal() {
        Expression text;
        while (!in_.skip("\"")) text.parts.push_back(Expression::character(CharSet(character())));
        return text;
    }

    CharSet bracketed() {
        const bool is_negated = in_.skip("^");
        CharSet set;
        while (!in_.skip("]")) {
            const char32_t first = character();
            const char32_t last = !in_.sees("-]") && in_.skip("-") ? character() : first;
            if (last < first) in_.refuse("a range is out of order");
            set = set | CharSet(first, last);
            budget_.spend(set.cost());
        }
        return is_negated ? CharSet::all() - set : set;
    }

    char32_t character() {
        if (!in_.skip("\\")) return in_.take();
        if (in_.sees_one_of("\\\"[]-^")) return in_.take();
        switch (in_.take()) {
            case 'n': return '\n';
            case 'r': return '\r';
            case 't': return '\t';
            case 'x': return in_.take_hex(2);
            case 'u': return in_.take_hex(4);
            case 'U': return in_.take_hex(8);
            default: in_.refuse("an escape is unknown");
        }
    }

    Scanner in_;
    Budget& budget_;
    Numbering<std::string_view> names_;
};

/// Masks are cached by lexeme, so whatever is regular and small becomes one. The parser gets the rest.
class Lowering {
public:
    Lowering(Rules& rules, std::vector<Expression> bodies)
        : rules_(rules), bodies_(std::move(bodies)), sizes_(bodies_.size()), symbols_(bodies_.size()) {}

    SymbolId root() {
        const SymbolId root = symbol_of(0);
        while (!pending_.empty()) {
            const auto [symbol, rule] = pending_.back();
            pending_.pop_back();
            rules_.define(symbol, {lower(bodies_[rule])});
        }
        return root;
    }

private:
    static constexpr int64_t kTooLarge = 1000;

    /// With its rules and repeats written out.
    int64_t size_of(const Expression& expression, int depth) {
        rules_.budget().spend(1);
        if (depth >= kTooLarge) return kTooLarge;
        int64_t size = 0;
        if (expression.kind == Kind::Rule) {
            int64_t& known = sizes_[expression.rule];
            if (known == 0) {
                known = kTooLarge;  // which is what a rule finds if it leads back to itself
                known = size_of(bodies_[expression.rule], depth + 1);
            }
            size = known;
        }
        for (const Expression& part : expression.parts) size += size_of(part, depth + 1);
        if (expression.kind == Kind::Repeat)
            size *= expression.count.most == kUnbounded ? expression.count.least + 1 : expression.count.most;
        return std::min(size + 1, kTooLarge);
    }

    SymbolId symbol_of(int rule) {
        std::optional<SymbolId>& symbol = symbols_[rule];
        if (!symbol) {
            symbol = rules_.declare();
            pending_.emplace_back(*symbol, rule);
        }
        return *symbol;
    }

    SymbolId lower(const Expression& expression) {
        if (expression.kind == Kind::Rule) return symbol_of(expression.rule);
        if (size_of(expression, 0) < kTooLarge)
            return rules_.lexeme(automaton_of(expression, bodies_, rules_.budget()), Encoding::Utf8);
        if (expression.kind == Kind::Repeat && expression.parts[0].kind == Kind::Character)
            return rules_.lexeme(any_text(expression.parts[0].characters), Encoding::Utf8, expression.count);

        std::vector<SymbolId> parts;
        parts.reserve(expression.parts.size());
        for (const Expression& part : expression.parts) parts.push_back(lower(part));
        if (expression.kind == Kind::Repeat) return rules_.repeat(parts[0], expression.count);
        return expression.kind == Kind::Choice ? rules_.choice(parts) : rules_.sequence(parts);
    }

    Rules& rules_;
    std::vector<Expression> bodies_;
    std::vector<int64_t> sizes_;  ///< Zero until known.
    std::vector<std::optional<SymbolId>> symbols_;
    std::vector<std::pair<SymbolId, int>> pending_;
};

}  // namespace

SymbolId add_gbnf(Rules& rules, std::string_view source) {
    return Lowering(rules, GbnfParser(source, rules.budget()).parse()).root();
}

}  // namespace quern::grammar
