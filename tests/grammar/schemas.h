#pragma once

#include <nlohmann/json.hpp>

#include "grammar/matching.h"

namespace quern::grammar {

inline SharedGrammar json(std::string_view schema, const Notation& notation = {}) {
    Builder builder;
    return builder.finish(builder.json({parse_json(schema, "the test's schema"), "schema"}, notation));
}

inline SharedGrammar tagged(std::string_view schema, const Tags& tags) {
    Builder builder;
    return builder.finish(builder.tagged_object({parse_json(schema, "the test's schema"), "schema"}, tags));
}

inline Notation bare_notation() { return {"<|\"|>", true}; }
inline Tags parameter_tags() { return {"<p=", ">\n", ">\n", "\n", "</p>", "\n"}; }

}  // namespace quern::grammar
