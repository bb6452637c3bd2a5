#pragma once

#include <string>
#include <string_view>

#include "base/marked_text.h"
#include "jinja/render_limits.h"

namespace quern::test {

/// `variables` is JSON text. Defined in language_test.cpp, so that only that file compiles the JSON library.
MarkedText render(std::string_view source, std::string_view variables = "{}", const jinja::Limits& limits = {});

/// The text with «» around each part that came from input.
inline std::string show_marks(const MarkedText& marked) {
    std::string shown = marked.text;
    for (auto range = marked.from_input.rbegin(); range != marked.from_input.rend(); ++range) {
        shown.insert(range->end, "»").insert(range->begin, "«");
    }
    return shown;
}

}  // namespace quern::test
