// Templates for well-known formats, for models whose files have none.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace quern {

struct BuiltinTemplate {
    std::string_view name;
    std::string_view body;

    /// The whole template: the body, after the definitions that all of them share.
    std::string source() const;
};

std::span<const BuiltinTemplate> builtin_templates();

/// Null if there is none of that name.
const BuiltinTemplate* find_builtin_template(std::string_view name);

}  // namespace quern
