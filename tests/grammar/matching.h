#pragma once

#include <string>
#include <vector>

#include "grammar/builder.h"
#include "grammar/matcher.h"
#include "grammar/token_trie.h"

namespace quern::grammar {

using SharedGrammar = std::shared_ptr<const Grammar>;

inline Matcher matcher_of(const SharedGrammar& grammar) {
    static const auto no_tokens = std::make_shared<const TokenTrie>(std::vector<std::string>());
    return {grammar, no_tokens};
}

inline bool matches(const SharedGrammar& grammar, std::string_view text) {
    Matcher matcher = matcher_of(grammar);
    return matcher.accept(text) && matcher.is_complete();
}

/// Whether some match starts with the text.
inline bool starts(const SharedGrammar& grammar, std::string_view text) { return matcher_of(grammar).accept(text); }

inline SharedGrammar regex(std::string_view pattern) {
    Builder builder;
    return builder.finish(builder.regex(pattern, "regex"));
}

inline SharedGrammar gbnf(std::string_view source) {
    Builder builder;
    return builder.finish(builder.gbnf(source, "grammar"));
}

inline std::string repeated(std::string_view text, int count) {
    std::string whole;
    for (int i = 0; i < count; ++i) whole += text;
    return whole;
}

}  // namespace quern::grammar
