// The grammar of a schema's instances.
#pragma once

#include "grammar/builder.h"
#include "grammar/rules.h"
#include "grammar/schema/keywords.h"

namespace quern::grammar {

/// Those of these types.
SymbolId add_instances(Rules& rules, const Schema& schema, Types types, const Notation& notation);
SymbolId add_tagged_instances(Rules& rules, const Schema& schema, const Tags& tags);

}  // namespace quern::grammar
