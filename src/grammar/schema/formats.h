#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "grammar/count.h"

namespace quern::grammar {

/// Every text that it allows has the format. Rare forms, such as leap seconds, are left out.
struct Format {
    std::string regex;
    Count length{};
};

/// Empty for a name that JSON Schema does not define, which is only a note. Refuses one that cannot be enforced.
std::optional<Format> find_format(std::string_view name);

}  // namespace quern::grammar
