#include "grammar/regex.h"

#include "grammar/expression.h"
#include "grammar/scanner.h"

namespace quern::grammar {

namespace {

using Kind = Expression::Kind;

constexpr std::string_view kNameCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";

/// What each dialect takes a class to mean.
struct Class {
    CharSet ecmascript{};
    CharSet python{};
    std::optional<char32_t> only{};  ///< If it was written as one character, which can bound a range.

    static Class of(const CharSet& set) { return {set, set}; }
    static Class single(char32_t code) { return {CharSet(code), CharSet(code), code}; }

    Class operator|(const Class& other) const { return {ecmascript | other.ecmascript, python | other.python}; }
    Class operator~() const { return {CharSet::all() - ecmascript, CharSet::all() - python}; }
};

Class digits() { return {CharSet('0', '9'), CharSet::category("Nd")}; }

Class word_characters() {
    static const CharSet python = CharSet::category("L") | CharSet::category("N") | CharSet('_');
    return {CharSet::of(kNameCharacters), python};
}

Class spaces() {
    const CharSet common = CharSet('\t', '\r') | CharSet::category("Z");
    return {common | CharSet(0xFEFF), common | CharSet(0x1C, 0x1F) | CharSet(0x85)};
}

Class line_ends() { return {CharSet::of("\r\n") | CharSet(0x2028, 0x2029), CharSet('\n')}; }

Expression anything() { return Expression::repeat(Expression::character(CharSet::all()), {}); }

class RegexParser {
public:
    RegexParser(std::string_view pattern, Dialects dialects, Budget& budget)
        : in_(pattern, budget), dialects_(dialects), budget_(budget) {}

    /// The texts that are a match with `padding` on either side.
    Automaton parse(const Expression& padding) {
        const bool is_anchored = in_.skip("^");
        std::vector<Automaton> conditions;
        while (is_anchored && (in_.sees("(?=") || in_.sees("(?!"))) conditions.push_back(lookahead());
        Expression whole = choice(0);
        if (!in_.at_end()) in_.refuse("a parenthesis closes no group");
        if (!conditions.empty() && whole.parts.size() > 1) unsupported("lookahead in only one alternative");
        if (is_anchored) whole.parts[0].parts.insert(whole.parts[0].parts.begin(), {Kind::Start});

        Expression padded{Kind::Sequence, {padding, {}, padding}};
        padded.parts[1] = std::move(whole);
        Automaton result = automaton_of(padded, {}, budget_);
        for (const Automaton& condition : conditions) result = both(result, condition, budget_);
        return result;
    }

private:
    /// At the start of the text, it is a condition on all of it.
    Automaton lookahead() {
        const bool is_negative = in_.skip("(?!");
        if (!is_negative) in_.expect("(?=");
        // What fails in both dialects is what matches in neither.
        const Dialects outside = dialects_;
        if (is_negative) dialects_ = outside == Dialects::Both ? Dialects::Either : Dialects::Both;
        Expression start{Kind::Sequence, {{}, anything()}};
        start.parts[0] = choice(1);
        dialects_ = outside;
        in_.expect(")");
        const Automaton found = automaton_of(start, {}, budget_);
        return is_negative ? complement(found, CharSet::all(), budget_) : found;
    }

    Expression choice(int depth) {
        if (depth > Scanner::kMaxDepth) in_.refuse("groups nest too deeply", "flatten them");
        Expression result{Kind::Choice};
        do {
            Expression& sequence = result.parts.emplace_back();
            while (!in_.at_end() && !in_.sees_one_of("|)")) sequence.parts.push_back(repeated(atom(depth)));
        } while (in_.skip("|"));
        return result;
    }

    Expression repeated(Expression part) {
        const std::optional<Count> count = in_.take_count();
        if (!count) return part;
        if (in_.sees("+")) unsupported("a possessive quantifier");
        in_.skip("?");  // laziness changes which match is found, not whether there is one
        return Expression::repeat(std::move(part), *count);
    }

    Expression atom(int depth) {
        if (in_.take_count()) in_.refuse("a quantifier has nothing to repeat");
        if (in_.skip("(")) return group(depth);
        if (in_.skip("^") || in_.skip("\\A")) return {Kind::Start};
        if (in_.skip("\\Z") || in_.skip("\\z")) return {Kind::End};
        if (in_.skip("$")) return end_of_line();
        if (in_.sees("\\b") || in_.sees("\\B")) unsupported("a word boundary");
        const Class set = in_.skip(".") ? ~line_ends() : in_.skip("[") ? bracketed() : member();
        budget_.spend(4 * set.python.cost());
        return Expression::character(dialects_ == Dialects::Both ? set.ecmascript & set.python
                                                                 : set.ecmascript | set.python);
    }

    /// Python's `$` also holds before a last line feed.
    Expression end_of_line() const {
        if (dialects_ == Dialects::Both) return {Kind::End};
        return {Kind::Sequence, {Expression::repeat(Expression::character(CharSet('\n')), {0, 1}), {Kind::End}}};
    }

    Expression group(int depth) {
        if (in_.sees("?=") || in_.sees("?!")) unsupported("lookahead anywhere but after a first ^");
        if (in_.sees("?<=") || in_.sees("?<!")) unsupported("lookbehind");
        if (in_.sees("?P=")) unsupported("a backreference");
        if (in_.sees("?>")) unsupported("an atomic group");
        if (in_.skip("?<") || in_.skip("?P<")) {
            in_.take_all_of(kNameCharacters);
            in_.expect(">");
        } else if (!in_.skip("?:") && in_.sees("?")) {
            unsupported("an inline flag or a condition");
        }
        Expression inside = choice(depth + 1);
        in_.expect(")");
        return inside;
    }

    Class bracketed() {
        const bool is_negated = in_.skip("^");
        if (in_.sees("]")) in_.refuse("dialects differ on a class that starts with ]", "write \\] or [\\s\\S]");
        Class set;
        while (!in_.skip("]")) {
            Class next = member();
            if (next.only && !in_.sees("-]") && in_.skip("-")) next = range(*next.only, member());
            set = set | next;
            budget_.spend(set.ecmascript.cost() + set.python.cost());
        }
        return is_negated ? ~set : set;
    }

    Class range(char32_t first, const Class& last) const {
        if (!last.only) return Class::single(first) | Class::single('-') | last;
        if (*last.only < first) in_.refuse("a range is out of order");
        return Class::of({first, *last.only});
    }

    Class member() {
        if (!in_.skip("\\")) return Class::single(in_.take());
        if (in_.sees_one_of("123456789k")) unsupported("a backreference");
        const bool is_named = in_.sees_one_of(kNameCharacters) && !in_.sees("_");
        const char32_t code = in_.take();
        switch (code) {
            case 'd': return digits();
            case 'D': return ~digits();
            case 'w': return word_characters();
            case 'W': return ~word_characters();
            case 's': return spaces();
            case 'S': return ~spaces();
            case 'p': return category();
            case 'P': return ~category();
            case 'b': return Class::single('\b');
            case 'f': return Class::single('\f');
            case 'n': return Class::single('\n');
            case 'r': return Class::single('\r');
            case 't': return Class::single('\t');
            case 'v': return Class::single('\v');
            case 'x': return Class::single(in_.take_hex(2));
            case 'u': return Class::single(utf16());
            case 'U': return Class::single(in_.take_hex(8));
            case '0':
                if (in_.sees_one_of("01234567")) unsupported("an octal escape");
                return Class::single(0);
            default:
                if (is_named) unsupported(fmt::format("the escape \\{}", static_cast<char>(code)));
                return Class::single(code);
        }
    }

    char32_t utf16() {
        const char32_t high = in_.take_hex(4);
        if (high >> 10 != 0xD800 >> 10 || !in_.skip("\\u")) return high;
        const char32_t low = in_.take_hex(4);
        if (low >> 10 != 0xDC00 >> 10) in_.refuse("a surrogate lacks its second half");
        return 0x10000 + ((high & 0x3FF) << 10) + (low & 0x3FF);
    }

    Class category() {
        in_.expect("{");
        const CharSet set = CharSet::category(in_.take_all_of(kNameCharacters));
        if (set.empty() || !in_.skip("}")) unsupported("a Unicode property other than a general category");
        return Class::of(set);
    }

    [[noreturn]] void unsupported(std::string_view feature) const {
        in_.refuse(fmt::format("{} is not supported", feature), "write the pattern without it");
    }

    Scanner in_;
    Dialects dialects_;
    Budget& budget_;
};

}  // namespace

Automaton regex_matching(std::string_view pattern, Budget& budget) {
    return RegexParser(pattern, Dialects::Both, budget).parse({});
}

Automaton regex_searching(std::string_view pattern, Dialects dialects, Budget& budget) {
    return RegexParser(pattern, dialects, budget).parse(anything());
}

}  // namespace quern::grammar
