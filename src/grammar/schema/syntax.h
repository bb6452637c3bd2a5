// How the parts of a value are written, in JSON or in a notation like it.
#pragma once

#include "grammar/builder.h"
#include "grammar/rules.h"
#include "grammar/schema/shapes.h"

namespace quern::grammar {

class Syntax {
public:
    /// No string or name holds `forbidden`, unless that is empty.
    Syntax(Rules& rules, Notation notation, std::string forbidden);

    bool sorts_keys() const { return notation_.sorts_keys; }
    /// Equal for two that write strings alike.
    std::string key() const;

    SymbolId separator();
    SymbolId member(SymbolId name, SymbolId value);
    /// `content` is at least one item or member.
    SymbolId enclosed(std::string_view brackets, SymbolId content, bool may_be_empty);

    SymbolId string(Texts texts);
    SymbolId name(const std::string& name);
    SymbolId names(Texts texts);
    SymbolId constants(const std::vector<const Json*>& values);

    /// Without quotes or escapes. The first `forbidden` after its start is the one that follows `padding`.
    SymbolId raw_text(Texts texts, std::string_view padding);
    /// Only of characters that no notation takes for syntax.
    SymbolId bare_names(const Texts& texts);

private:
    bool is_json() const { return notation_.quote.empty(); }
    bool is_writable(const std::string& text) const;
    Automaton without_forbidden(Automaton texts, std::string_view tail);
    SymbolId pattern(std::string_view regex);
    SymbolId container(const Json& value);

    Rules& rules_;
    Notation notation_;
    std::string forbidden_;
};

}  // namespace quern::grammar
