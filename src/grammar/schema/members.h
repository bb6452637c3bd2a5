// Which properties an object may have, and in which order, however they are written.
#pragma once

#include <functional>

#include "grammar/rules.h"
#include "grammar/schema/shapes.h"

namespace quern::grammar {

struct MemberSyntax {
    std::function<SymbolId(const std::string&)> declared_name;
    std::function<SymbolId(Texts)> other_name;
    std::function<SymbolId(SymbolId name, const Conjunction& value)> member;
    SymbolId separator;
    bool sorts_names;
    bool is_closed;  ///< No other names are allowed, unless the shape says something about them.
    bool is_strict;
};

struct Members {
    SymbolId some;  ///< At least one.
    bool may_be_none;
};

/// The declared properties come first, in order, and then any others.
Members members(const Shape& shape, const MemberSyntax& syntax, Shapes& shapes, Rules& rules);

}  // namespace quern::grammar
