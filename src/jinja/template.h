// The interface of the Jinja interpreter. docs/templates.md describes the dialect.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <span>
#include <string_view>

#include "base/json.h"
#include "base/marked_text.h"
#include "jinja/render_limits.h"

namespace quern::jinja {

/// Whether a string among the variables counts as the template's own text. `keys` lead to it from the top, through any
/// lists: {"messages", "role"}.
using Trust = std::function<bool(std::span<const std::string_view> keys, std::string_view text)>;

/// A parsed template. Copies share it, and any number of threads may render it at once.
///
/// Errors read "line N: CAUSE", for the caller to say which template and what to do. `raise_exception` throws a
/// `Refusal` with the template's own words.
class Template {
public:
    explicit Template(std::string_view source, const Limits& limits = {});

    /// `variables` is a JSON object. Without `trust`, all its strings and keys are input.
    MarkedText render(const Json& variables, const Trust& trust = {},
                      std::chrono::system_clock::time_point now = std::chrono::system_clock::now()) const;

private:
    struct Parsed;

    std::shared_ptr<const Parsed> parsed_;
};

}  // namespace quern::jinja
