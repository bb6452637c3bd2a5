#include "grammar/schema/syntax.h"

#include "base/ascii.h"
#include "grammar/regex.h"
#include "grammar/schema/json_values.h"

namespace quern::grammar {

namespace {

/// Bounded, because a model that may pad for ever sometimes does.
constexpr std::string_view kSpace = R"(( |\r?\n[ \t]{0,64})?)";
constexpr std::string_view kBareName = R"([a-zA-Z0-9_.$@\u00C0-\u1FFF\u3040-\uD7FF-]+)";

}  // namespace

Syntax::Syntax(Rules& rules, Notation notation, std::string forbidden)
    : rules_(rules), notation_(std::move(notation)), forbidden_(std::move(forbidden)) {}

std::string Syntax::key() const { return equality_key(notation_.quote) + equality_key(forbidden_); }

SymbolId Syntax::pattern(std::string_view regex) {
    return rules_.shared(fmt::format("pattern {}", regex),
                         [&] { return rules_.lexeme(regex_matching(regex, rules_.budget()), Encoding::Bytes); });
}

SymbolId Syntax::separator() { return is_json() ? pattern(fmt::format(",{}", kSpace)) : rules_.literal(","); }

SymbolId Syntax::member(SymbolId name, SymbolId value) {
    return rules_.sequence({name, is_json() ? pattern(": ?") : rules_.literal(":"), value});
}

SymbolId Syntax::enclosed(std::string_view brackets, SymbolId content, bool may_be_empty) {
    const std::string_view space = is_json() ? kSpace : "";
    const SymbolId open = pattern(fmt::format("\\{}{}", brackets[0], space));
    const SymbolId filled = rules_.sequence({open, content, pattern(fmt::format("{}\\{}", space, brackets[1]))});
    return may_be_empty ? rules_.choice({filled, rules_.sequence({open, rules_.literal(brackets.substr(1))})}) : filled;
}

SymbolId Syntax::string(Texts texts) {
    const SymbolId quote = rules_.literal(is_json() ? "\"" : notation_.quote);
    const SymbolId inside =
        is_json() ? rules_.lexeme(without_forbidden(std::move(texts.automaton), ""), Encoding::Json, texts.length)
                  : raw_text(std::move(texts), "");
    return rules_.sequence({quote, inside, quote});
}

SymbolId Syntax::name(const std::string& name) {
    if (!is_writable(name)) return rules_.nothing();
    if (!is_json()) {
        const bool reads_back =
            !name.empty() && quern::trimmed(name) == name && name.find_first_of(":{}") == std::string::npos;
        return reads_back ? rules_.literal(name) : rules_.nothing();
    }
    std::vector<SymbolId> spellings;
    for (const std::string& spelling : json_spellings(name)) spellings.push_back(rules_.literal(spelling));
    return rules_.choice(std::move(spellings));
}

SymbolId Syntax::names(Texts texts) { return is_json() ? string(std::move(texts)) : bare_names(texts); }

SymbolId Syntax::constants(const std::vector<const Json*>& values) {
    std::vector<SymbolId> ways;
    std::vector<std::string> scalars;
    for (const Json* value : values) {
        const Types type = type_of(*value);
        if (type == kString && !is_writable(text_in(*value))) continue;
        if (type == kArray || type == kObject) {
            ways.push_back(container(*value));
        } else if (type == kString && !is_json()) {
            scalars.push_back(notation_.quote + text_in(*value) + notation_.quote);
        } else {
            for (std::string& spelling : json_spellings(*value)) scalars.push_back(std::move(spelling));
        }
    }
    if (!scalars.empty()) ways.push_back(rules_.literals(scalars));
    return rules_.choice(std::move(ways));
}

SymbolId Syntax::container(const Json& value) {
    const bool is_object = type_of(value) == kObject;
    auto members = members_of(value);
    const auto is_before = [](const auto& a, const auto& b) { return ascii_lower(a.first) < ascii_lower(b.first); };
    if (sorts_keys()) std::stable_sort(members.begin(), members.end(), is_before);
    std::vector<SymbolId> parts;
    for (const auto& [key, inner] : members) {
        if (!parts.empty()) parts.push_back(separator());
        parts.push_back(is_object ? member(name(key), constants({inner})) : constants({inner}));
    }
    return enclosed(is_object ? "{}" : "[]", parts.empty() ? rules_.nothing() : rules_.sequence(parts), parts.empty());
}

SymbolId Syntax::raw_text(Texts texts, std::string_view padding) {
    const std::string tail = fmt::format("{}{}", padding, forbidden_);
    return rules_.lexeme(without_forbidden(std::move(texts.automaton), tail), Encoding::Utf8, texts.length);
}

SymbolId Syntax::bare_names(const Texts& texts) {
    const Automaton bare = regex_matching(kBareName, rules_.budget());
    return rules_.lexeme(both(texts.automaton, bare, rules_.budget()), Encoding::Utf8, texts.length);
}

bool Syntax::is_writable(const std::string& text) const {
    return forbidden_.empty() || text.find(forbidden_) == std::string::npos;
}

/// Nor may it occur before the last character of `tail`, which follows the text.
Automaton Syntax::without_forbidden(Automaton texts, std::string_view tail) {
    if (forbidden_.empty()) return texts;
    const std::u32string after = code_points(tail);
    Budget& budget = rules_.budget();
    return both(texts, without({code_points(forbidden_)}, after.substr(0, after.size() - 1), CharSet::all(), budget),
                budget);
}

}  // namespace quern::grammar
