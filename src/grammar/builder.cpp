#include "grammar/builder.h"

#include "base/ascii.h"
#include "grammar/gbnf.h"
#include "grammar/grammar.h"
#include "grammar/regex.h"
#include "grammar/schema/instances.h"

namespace quern::grammar {

struct Builder::Parts : Rules {};

namespace {

using Symbol = Builder::Symbol;

CharSet any_byte() { return {0, 0xFF}; }

std::vector<SymbolId> ids_of(const std::vector<Symbol>& symbols) {
    std::vector<SymbolId> ids(symbols.size());
    std::ranges::transform(symbols, ids.begin(), &Symbol::id);
    return ids;
}

std::vector<std::u32string> words_of(const std::vector<std::string>& markers) {
    std::vector<std::u32string> words(markers.size());
    std::ranges::transform(markers, words.begin(), widened);
    return words;
}

Symbol blaming(std::string_view name, const std::function<SymbolId()>& compile) {
    try {
        return {compile()};
    } catch (const Error& error) {
        fail("{}: {}", name, error.what());
    }
}

}  // namespace

Builder::Builder() : parts_(std::make_unique<Parts>()) {}

Builder::~Builder() = default;

Symbol Builder::literal(std::string_view bytes) { return {parts_->literal(bytes)}; }

Symbol Builder::text_without(const std::vector<std::string>& markers, const std::vector<std::string>& openings) {
    Budget& budget = parts_->budget();
    const Automaton opened =
        followed_by(any_text(CharSet::of(kAsciiSpaces)),
                    followed_by(one_of(words_of(openings), budget), any_text(any_byte()), budget), budget);
    const Automaton unmarked = without(words_of(markers), U"", any_byte(), budget);
    return {parts_->lexeme(both(unmarked, complement(opened, any_byte(), budget), budget), Encoding::Bytes)};
}

Symbol Builder::sequence(const std::vector<Symbol>& parts) { return {parts_->sequence(ids_of(parts))}; }

Symbol Builder::choice(const std::vector<Symbol>& alternatives) { return {parts_->choice(ids_of(alternatives))}; }

Symbol Builder::optional(Symbol part) { return {parts_->optional(part.id)}; }

Symbol Builder::repeat(Symbol part, int least, std::optional<int> most) {
    return {parts_->repeat(part.id, {least, most.value_or(kUnbounded)})};
}

Symbol Builder::regex(std::string_view pattern, std::string_view name) {
    return blaming(name, [&] { return parts_->lexeme(regex_matching(pattern, parts_->budget()), Encoding::Utf8); });
}

Symbol Builder::gbnf(std::string_view source, std::string_view name) {
    return blaming(name, [&] { return add_gbnf(*parts_, source); });
}

Symbol Builder::json(const Schema& schema, const Notation& notation) {
    return {add_instances(*parts_, schema, kAnyType, notation)};
}

Symbol Builder::json_object(const Schema& schema, const Notation& notation) {
    return {add_instances(*parts_, schema, kObject, notation)};
}

Symbol Builder::tagged_object(const Schema& schema, const Tags& tags) {
    return {add_tagged_instances(*parts_, schema, tags)};
}

std::shared_ptr<const Grammar> Builder::finish(Symbol root) {
    return std::make_shared<const Grammar>(parts_->finish(root.id));
}

}  // namespace quern::grammar
